"""Lets a kernel multiply 8-bit codes as they are, and make up for their zero points outside.

    Σ (x − zx)(w − zw)  =  Σ x·w  −  zx · Σ (w − zw)  −  zw · Σ x

The middle term is folded into the bias. The last is one number for each row of x, and is zero for
symmetric weights. The terms may each wrap in 32 bits, so this is not for wide sums.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import Array, Constant, Tensor
from graph_examples.graph.fixed_point import recentring


class Coded(Protocol):
    """A tensor, or anything else that says how its elements are stored."""

    @property
    def dtype(self) -> DTypeLike: ...

    @property
    def zero_point(self) -> int: ...


@dataclass(frozen=True)
class ZeroPoints:
    """What stands for a real zero in each operand, in the types that a kernel multiplies."""

    input: int = 0
    weights: int = 0

    @staticmethod
    def of(x: Coded, weights: Coded, x_as: DTypeLike, weights_as: DTypeLike) -> "ZeroPoints":
        """Find the zero points of two operands once they are held in the given types.

        Codes that stay 8 bits wide may change sign. Those that widen are centred on the way.
        """

        def moved(operand: Coded, wanted: DTypeLike) -> int:
            if np.dtype(wanted).itemsize > 1:
                return 0
            return operand.zero_point + recentring(operand.dtype, wanted)

        return ZeroPoints(moved(x, x_as), moved(weights, weights_as))

    @property
    def row_factor(self) -> int:
        """What the sum of a row's input codes is multiplied by, to correct that row's results."""
        return -self.weights

    def weight_codes(self, centred: Array) -> Array:
        """The weights to store, from centred ones."""
        return centred + self.weights if self.weights else centred

    def folded_bias(self, bias: Array, centred: Array) -> Array:
        """The bias to store. `centred` has the bias's axes, and then those of a filter."""
        if not self.input:
            return bias
        totals = centred.reshape(*bias.shape, -1).sum(axis=-1, dtype=np.int64)
        return np.asarray(bias - self.input * totals).astype(np.int32)


def centred_weights(weights: Tensor) -> Constant:
    """Codes less their zero point, as int16. Floats stay as they are."""
    if weights.is_float:
        return weights.data
    zero_point = weights.zero_point
    return Constant.derive(
        f"minus {zero_point}",
        lambda codes: codes.astype(np.int16) - zero_point,
        weights.data,
        dtype=np.int16,
    )
