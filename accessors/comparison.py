"""Compares an output with a reference."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from accessors.arrays import check_shape, read_array
from accessors.base import Array, FilePath, Shape

_SHARE, _HALF_SHARE = 1e-4, 2e-2
_ENOUGH_VALUES = 16


@dataclass(frozen=True)
class Comparison:
    """How many of an output's values match their reference, and how far off the rest are."""

    matches: int
    count: int
    max_abs_error: float  # NaN if either side has one.
    where: Shape  # The index of that error.
    relative_l2: float
    top_class_agrees: bool | None  # None unless the output is rows of scores.

    @property
    def passed(self) -> bool:
        return self.matches == self.count

    @property
    def percent(self) -> float:
        """Rounded down to two decimals, so that 100 means every element."""
        return self.matches * 10_000 // self.count / 100 if self.count else 100.0

    def report(self, reference: FilePath) -> str:
        """Compute Library's two lines, then the figures that a percentage hides."""
        suffix = f"matches with the provided output[{reference}]."
        top = {None: "", True: "; the top class agrees", False: "; the top class differs"}
        return (
            f"Results: {self.percent:g} % {suffix}\n"
            f"         {self.matches} out of {self.count} {suffix}\n"
            f"         Relative L2 error {self.relative_l2:.3g}; largest error "
            f"{self.max_abs_error:.3g} at {list(self.where)}{top[self.top_class_agrees]}."
        )


def compare(
    actual: ArrayLike,
    expected: ArrayLike,
    atol: float | None = None,
    rtol: float | None = None,
    *,
    zero_point: int = 0,
) -> Comparison:
    """Compare value by value. NaN never matches.

    Integers must be equal, and a float may be off by 0.01 % (in float16 2 %) of the peak of the
    quietest row, column or channel that holds it and has 16 values besides zeros.

    Given `atol` or `rtol`, a value matches if |actual − expected| ≤ atol + rtol·|expected|, and the
    other is 0.0001. Codes are measured from their `zero_point`, lest it flatter the relative error.
    """
    actual, expected = np.asarray(actual), np.asarray(expected)
    sizes = magnitudes(expected.astype(np.float64) - zero_point)
    if atol is not None or rtol is not None:
        allowed = (_SHARE if atol is None else atol) + (_SHARE if rtol is None else rtol) * sizes
    elif "f" in (actual.dtype.kind, expected.dtype.kind):
        share = _HALF_SHARE if np.float16 in (actual.dtype, expected.dtype) else _SHARE
        allowed = (1 + 1e-9) * share * quietest_peaks(sizes, _ENOUGH_VALUES)  # The edge counts.
    else:
        allowed = np.zeros(sizes.shape)
    return compare_within(actual, expected, allowed, zero_point=zero_point)


def compare_within(
    actual: ArrayLike, expected: ArrayLike, allowed: Array, *, zero_point: int = 0
) -> Comparison:
    """Compare value by value, where `allowed` holds the largest error for each."""
    check_shape(np.shape(expected), np.shape(actual), "The reference")
    ours = np.array(actual, np.float64, ndmin=1) - zero_point
    theirs = np.asarray(expected, np.float64).reshape(ours.shape) - zero_point
    if not ours.size:
        return Comparison(0, 0, 0.0, (), 0.0, None)
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.where(ours == theirs, 0.0, np.abs(ours - theirs))
        sizes = magnitudes(theirs)
        matches = int(np.count_nonzero(errors <= np.reshape(allowed, ours.shape)))
        distance, length = (math.sqrt(np.square(values).sum()) for values in (errors, sizes))
    worst = np.unravel_index(errors.argmax(), errors.shape)
    return Comparison(
        matches=matches,
        count=ours.size,
        max_abs_error=float(errors[worst]),
        where=tuple(int(index) for index in worst),
        relative_l2=distance / length if length else distance and math.inf,
        top_class_agrees=_top_class_agrees(ours, theirs),
    )


def magnitudes(values: Array) -> Array:
    """Take absolute values. What is not finite becomes 0, so that it cannot widen a tolerance."""
    return np.where(np.isfinite(values), np.abs(values), 0.0)


def quietest_peaks(sizes: Array, enough: int) -> Array:
    """Give each place the peak of the quietest slice through it that has `enough` besides zeros.

    So scores have a scale of their own beside boxes that are measured in pixels.
    """
    peak = sizes.max(initial=0.0)
    peaks = np.full(sizes.shape, peak)
    for axis in range(sizes.ndim):
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        counts = np.count_nonzero(sizes, others, keepdims=True) >= enough
        along = np.where(counts, sizes.max(others, keepdims=True, initial=0.0), peak)
        np.minimum(peaks, along, out=peaks)
    return peaks


def _top_class_agrees(ours: Array, theirs: Array) -> bool | None:
    classes = ours.shape[:2][-1]
    if classes < 2 or math.prod(ours.shape[2:]) != 1:
        return None
    ours, theirs = ours.reshape(-1, classes), theirs.reshape(-1, classes)
    chosen = np.take_along_axis(theirs, ours.argmax(axis=1, keepdims=True), axis=1)
    return bool((chosen[:, 0] == theirs.max(axis=1)).all() and not np.isnan(ours).any())


class NumPyAccessor:
    """Compares each tensor with a .npy file and prints the result. A mismatch ends the run.

    The tolerances are those of `compare`.
    """

    def __init__(
        self, path: FilePath, atol: float | None = None, rtol: float | None = None
    ) -> None:
        self.comparison: Comparison | None = None
        self._path, self._atol, self._rtol = path, atol, rtol
        self._expected = read_array(path)

    def access_tensor(self, tensor: Array) -> bool:
        check_shape(self._expected.shape, tensor.shape, self._path)
        self.comparison = compare(tensor, self._expected, self._atol, self._rtol)
        print(self.comparison.report(self._path))
        return self.comparison.passed
