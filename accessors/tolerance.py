"""How far each value of an output may lie from its reference.

A value is judged against its *scale*: the largest magnitude in the reference, or in any slice of it
that holds the value and has enough values to show a scale of its own. So scores cannot hide beside
pixel boxes, nor can an output that is tiny as a whole. The result depends on the reference alone,
so it can be computed once and stored.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from accessors.base import Array

ENOUGH_VALUES = 8
_SLICES_A_VALUE = 4  # Among many short slices, some are quiet by chance.
_LEAST_SCALE = 0.1  # Of the peak or of 1, whichever is less: the tail of a sigmoid has no scale.


@dataclass(frozen=True, kw_only=True)
class Allowance:
    """A value may be off by share · its scale + floor · the reference's peak + absolute."""

    share: float = 0.0
    floor: float = 0.0
    absolute: float = 0.0
    # Sums can cancel and be clipped, so a slice of them with few distinct values shows no scale.
    sums: bool = True
    # Caps, each a share and an absolute part: of the value's quietest slice, and of itself.
    most_of_slice: tuple[float, float] | None = None
    most_of_value: tuple[float, float] | None = None

    def of(self, expected: ArrayLike) -> Array:
        """The largest error that each value of this reference allows."""
        values = np.array(expected, np.float64, ndmin=1)
        sizes = magnitudes(values)
        peak = sizes.max(initial=0.0)
        quietest = slice_peaks(values, self.sums) if self.share or self.most_of_slice else sizes
        scale = np.maximum(quietest, _LEAST_SCALE * min(peak, 1.0))
        allowed = self.share * scale + self.floor * peak + self.absolute
        for cap, measure in ((self.most_of_slice, quietest), (self.most_of_value, sizes)):
            if cap:
                allowed = np.minimum(allowed, cap[0] * measure + cap[1])
        return np.asarray(allowed)


EXACT = Allowance()
F32 = Allowance(share=1e-4, floor=4e-6)
F16 = Allowance(share=2e-2, floor=2**-15, absolute=2**-24)


def allowance_by_type(actual: np.dtype[Any], expected: np.dtype[Any]) -> Allowance:
    """Choose an allowance from two types alone: that of the narrower float, or none."""
    if np.float16 in (actual, expected):
        return F16
    return F32 if "f" in (actual.kind, expected.kind) else EXACT


def magnitudes(values: Array) -> Array:
    """Take absolute values. What is not finite becomes 0, so that it cannot widen a tolerance."""
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def slice_peaks(values: Array, sums: bool = True) -> Array:
    """For each value, the peak of the quietest slice that holds it and has enough values."""
    sizes = magnitudes(values)
    peak = float(sizes.max(initial=0.0))
    result = np.full(values.shape, peak)
    for axis, count in enumerate(values.shape):
        if count < 2 or values.size // count < max(ENOUGH_VALUES, count / _SLICES_A_VALUE):
            continue
        peaks = slices_along(sizes, axis).max(axis=1)
        if sums:
            peaks[count_distinct(slices_along(values, axis)) < ENOUGH_VALUES] = peak
        np.minimum(result, peaks.reshape(-1, *[1] * (values.ndim - 1 - axis)), out=result)
    return result


def slices_along(values: Array, axis: int) -> Array:
    """A row for each index of `axis`."""
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def count_distinct(rows: Array) -> Array:
    ordered = np.sort(rows, axis=1)
    return np.asarray(1 + np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1))
