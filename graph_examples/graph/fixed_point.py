"""The integer arithmetic of 8-bit graphs, which is that of LiteRT's reference kernels.

Every target takes its multipliers, ranges and tables from here, and must give the same codes.
Unlike LiteRT's, a sum never wraps: `sum_bounds` says which nodes need more than 32 bits for it.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graph_examples.graph import ops
from graph_examples.graph.constant import Array
from graph_examples.graph.functions import activate
from graph_examples.graph.graph import Node
from graph_examples.graph.tensor import Tensor

ADD_HEADROOM_BITS = 20
# A smaller factor takes every sum to zero: one of 32 bits, and a wide one.
_LEAST_EXPONENT, _LEAST_WIDE_EXPONENT = -31, -62


@dataclass(frozen=True, eq=False)
class Rescale:
    """A real factor as multiplier · 2^(exponent − 31); both arrays hold 1 value or 1 a channel."""

    multiplier: Array
    exponent: Array
    rounding: ops.Rounding = "double"

    @staticmethod
    def of(
        factor: ArrayLike, rounding: ops.Rounding = "double", *, wide: bool = False
    ) -> "Rescale":
        fraction, exponent = np.frexp(np.atleast_1d(np.asarray(factor, np.float64)))
        multiplier = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carried = multiplier == 2**31
        multiplier, exponent = multiplier >> carried, exponent + carried
        vanishes = exponent < (_LEAST_WIDE_EXPONENT if wide else _LEAST_EXPONENT)
        return Rescale(
            np.where(vanishes, 0, multiplier).astype(np.int32),
            np.where(vanishes, 0, np.minimum(exponent, 30)).astype(np.int32),
            rounding,
        )

    def apply(self, sums: Array) -> Array:
        """Scale sums of up to 62 bits to int32, saturating. No step needs more than 64 bits.

        A factor of ½ or more first saturates the sums, since they are then far beyond any code.
        """
        values, exponent = sums.astype(np.int64), self.exponent.astype(np.int64)
        left, right = np.maximum(exponent, 0), np.maximum(-exponent, 0)
        narrow = _saturate(values)
        if self.rounding == "single":
            enlarged = (narrow * self.multiplier + (1 << 30 - left)) >> 31 - left
            shrunk = (_high_product(values, self.multiplier, 0) + (1 << right >> 1)) >> right
            return _saturate(np.where(exponent < 0, shrunk, enlarged))
        raised = np.where(exponent < 0, values, _saturate(narrow << left))
        return _saturate(shift_away(_high_product(raised, self.multiplier, 2**30), right))


def _high_product(values: Array, multiplier: Array, nudge: int) -> Array:
    """(values · multiplier + nudge) >> 31, exactly, from the two parts of each value."""
    high, low = values >> 31, values & 2**31 - 1
    return np.asarray(high * multiplier + ((low * multiplier + nudge) >> 31))


def _saturate(values: Array) -> Array:
    return np.asarray(np.clip(values, -(2**31), 2**31 - 1))


def shift_away(values: Any, bits: Any) -> Array:
    """Divide by 2^bits, with ties away from zero."""
    half = (np.int64(1) << bits) >> 1
    return np.asarray(np.sign(values) * ((np.abs(values) + half) >> bits))


def to_codes(real: ArrayLike, tensor: Tensor, ties: str = "away") -> Array:
    """Quantise to a tensor's type. The division is in float32, and NaN becomes the lowest code."""
    codes = np.iinfo(tensor.dtype)
    with np.errstate(all="ignore"):
        steps = (np.asarray(real, np.float32) / np.float32(tensor.scale)).astype(np.float64)
        whole = np.rint(steps) if ties == "even" else np.trunc(steps + np.copysign(0.5, steps))
    clamped = np.fmin(np.fmax(whole + tensor.zero_point, codes.min), codes.max)
    return np.asarray(clamped, tensor.dtype)


def recentring(stored: DTypeLike, wanted: DTypeLike) -> int:
    """What a change of sign adds to an 8-bit code."""
    return 128 * ((np.dtype(wanted) == np.uint8) - (np.dtype(stored) == np.uint8))


def code_range(node: Node) -> tuple[int, int]:
    """The lowest and highest code that a node may write, given the clamp it has fused."""
    fused = node.op.activation if isinstance(node.op, ops.FusesActivation) else ops.IDENTITY
    assert fused.bounds is not None
    low, high = to_codes(fused.bounds, node.output).tolist()
    return low, high


def output_rescale(node: Node, *, wide: bool = False) -> Rescale:
    """The factor from a node's integer result to its output's steps.

    That result is the sum of centred products for `MatMul`, plus the bias for a weighted layer; the
    sum of the rescaled operands for add and sub, the product of the centred inputs for mul, the sum
    of the centred window for an average that changes quantisation, and the centred input for
    `Convert`. For `wide` sums the exponent may be as low as −62, and otherwise −31.
    """
    op, x, out = node.op, node.inputs[0], node.output
    if isinstance(op, ops.Weighted):
        weights = node.inputs[1].quantization
        assert weights is not None
        return Rescale.of(x.scale * np.array(weights.scales) / out.scale, op.rounding, wide=wide)
    if isinstance(op, ops.MatMul):  # LiteRT multiplies these scales in float32.
        product = float(np.float32(x.scale) * np.float32(node.inputs[1].scale))
        return Rescale.of(product / out.scale, op.rounding)
    if isinstance(op, ops.Pool):
        return _divided(Rescale.of(x.scale / out.scale), math.prod(op.kernel))
    if isinstance(op, ops.Eltwise) and op.function == "mul":
        return Rescale.of(x.scale * node.inputs[1].scale / out.scale)
    if isinstance(op, ops.Eltwise):
        return Rescale.of(_common_scale(node) / (2**ADD_HEADROOM_BITS * out.scale))
    return Rescale.of(x.scale / out.scale)


def _divided(rescale: Rescale, count: int) -> Rescale:
    """Return a rescale that also divides by `count`.

    The multiplier is truncated and not normalised again, so it may be as low as 2^29.
    """
    bits = min(count.bit_length() - 1, 31 + int(rescale.exponent[0]))
    multiplier = (rescale.multiplier.astype(np.int64) << bits) // count
    return Rescale(multiplier.astype(np.int32), rescale.exponent - bits)


def operand_rescales(node: Node) -> list[Rescale]:
    """For add and sub: the factor of each centred input, once shifted up by the headroom."""
    return [Rescale.of(tensor.scale / _common_scale(node)) for tensor in node.inputs]


def _common_scale(node: Node) -> float:
    return 2 * max(tensor.scale for tensor in node.inputs)


def activation_table(node: Node) -> Array:
    """An integer activation's output for each input code, indexed by the code's unsigned byte."""
    op, x, out = node.op, node.inputs[0], node.output
    assert isinstance(op, ops.Activation)
    codes, limits = np.arange(256, dtype=np.uint8).view(x.dtype), np.iinfo(out.dtype)
    centred = codes.astype(np.int64) - x.zero_point
    before, after = np.float32(x.scale), np.float32(out.scale)
    # Beyond this ratio of scales LiteRT's fixed point overflows, and the real function serves.
    moderate = 2**-20 < x.scale / out.scale < 127
    if moderate and op.bounds:
        steps = Rescale.of(before / after).apply(centred)
    elif moderate and op.function == "leaky_relu" and 0 <= op.a <= 1:
        below = Rescale.of(before * np.float32(op.a) / after).apply(centred)
        steps = np.where(centred < 0, below, Rescale.of(before / after).apply(centred))
    elif moderate and op.function == "hard_swish" and x.scale < 2**20:
        steps = _hard_swish(centred, before, after)
    else:
        return to_codes(activate(op, x.real(codes).astype(np.float64)), out)
    low, high = to_codes(op.bounds, out) if op.bounds else (limits.min, limits.max)
    return np.asarray(np.clip(steps + out.zero_point, low, high), out.dtype)


def _hard_swish(centred: Array, before: np.float32, after: np.float32) -> Array:
    """Compute hard swish in 16-bit fixed point, as x times a ramp from 0 at −3 to 1 at 3."""

    def scaled(values: Array, rescale: Rescale) -> Array:
        multiplier = min((int(rescale.multiplier[0]) + 2**15) >> 16, 2**15 - 1)
        return np.asarray((values * multiplier + 2**14) >> 15)

    def doubled(values: Array, times: int) -> Array:
        return np.asarray(np.clip(values << times, -(2**15), 2**15 - 1))

    fine, fine_scale = centred << 7, before / np.float32(128)
    to_output = Rescale.of(fine_scale / after)
    to_ramp = Rescale.of(fine_scale / np.float32(3 / 2**15))
    exponent = int(to_ramp.exponent[0])
    if exponent > 0:
        ramp = doubled(scaled(doubled(fine, exponent - 1), to_ramp), 1)
    else:
        ramp = shift_away(scaled(fine, to_ramp), -exponent)
    product = ((ramp + 2**15) >> 1) * scaled(fine, to_output)
    return shift_away(np.sign(product) * (np.abs(product) >> 15), -int(to_output.exponent[0]))
