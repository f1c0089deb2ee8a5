"""Fixed-point rescaling on vectors, bit for bit as `graph.fixed_point` defines it."""

from collections.abc import Sequence
from dataclasses import dataclass

from graph_examples.backends.common.epilogue import Requantization
from graph_examples.codegen.values import Type, Value
from graph_examples.graph import fixed_point, ops

_INT32_MAX = 2**31 - 1


def _neon(name: str, x: Value, other: Value) -> Value:
    return x.function.call(x.type, f"llvm.aarch64.neon.{name}.{x.type.suffix}", x, other)


def _odd_down(x: Value) -> Value:
    return x.shuffle([lane | 1 for lane in range(x.type.lanes)])


def _even_products(a: Value, b: Value) -> Value:
    """The 64-bit products of the even lanes, which is all that x86 can multiply at once."""
    first, second = (value.bits_as("i64") << 32 >> 32 for value in (a, b))
    return first * second


def high_product(x: Value, multiplier: Value) -> Value:
    """(x · multiplier + 2³⁰) >> 31."""
    if x.function.machine.is_arm:
        return _neon("sqrdmulh", x, multiplier)
    lanes = x.type.lanes
    even = (_even_products(x, multiplier) + 2**30).shift_unsigned(31)
    odd = (_even_products(_odd_down(x), _odd_down(multiplier)) + 2**30) << 1
    interleaved = [lane + lanes * (lane % 2) for lane in range(lanes)]
    return even.bits_as("i32").shuffle(interleaved, odd.bits_as("i32"))


def shift_away(x: Value, bits: Value) -> Value:
    """Divide by 2^bits, with ties away from zero."""
    if x.function.machine.is_arm and x.type.bits == 32:
        return _neon("srshl", x + ((x & -bits) >> 31), -bits)
    sign = x >> x.type.bits - 1
    return (_shift_up(abs(x), bits) ^ sign) - sign


def _shift_up(magnitude: Value, bits: Value) -> Value:
    return (magnitude + (magnitude.like(1) << bits).shift_unsigned(1)).shift_unsigned(bits)


def _rescale_wide(sums: Value, multiplier: Value, exponent: Value, rounding: ops.Rounding) -> Value:
    """`Rescale.apply` on 64-bit lanes."""

    def within(x: Value) -> Value:
        return x.at_most(_INT32_MAX).at_least(-1 - _INT32_MAX)

    def product(x: Value, nudge: int) -> Value:
        return (x >> 31) * multiplier + (((x & _INT32_MAX) * multiplier + nudge) >> 31)

    left, right, one = exponent.at_least(0), (-exponent).at_least(0), sums.like(1)
    if rounding == "single":
        enlarged = (within(sums) * multiplier + (one << 30 - left)) >> 31 - left
        return (exponent < 0).choose((product(sums, 0) + (one << right >> 1)) >> right, enlarged)
    raised = (exponent < 0).choose(sums, within(within(sums) << left))
    return shift_away(product(raised, 2**30), right)


@dataclass(frozen=True)
class Factor:
    """One scale for all lanes."""

    multiplier: int
    exponent: int

    @staticmethod
    def of(rescale: fixed_point.Rescale) -> "Factor":
        return Factor(int(rescale.multiplier[0]), int(rescale.exponent[0]))

    def vectors(self, like: Value) -> tuple[Value, Value]:
        return like.like(self.multiplier), like.like(self.exponent)

    def shrink(self, x: Value) -> Value:
        """Apply a factor that is below 1."""
        product = high_product(x, x.like(self.multiplier))
        return shift_away(product, x.like(-self.exponent)) if self.exponent else product


def requantize(how: Requantization, sums: Value, multiplier: Value, exponent: Value) -> Value:
    """Turn sums into output codes, in 32-bit lanes."""
    if how.wide:
        steps = _rescale_wide(sums, multiplier.to("i64"), exponent.to("i64"), how.rounding)
    elif how.rounding == "single":
        steps = _round_once(sums, multiplier, exponent)
    else:
        steps = _round_twice(how, sums, multiplier, exponent)
    clamped = steps.at_least(how.low - how.zero_point).at_most(how.high - how.zero_point)
    return clamped.to("i32") + how.zero_point


def _round_once(sums: Value, multiplier: Value, exponent: Value) -> Value:
    bits = (31 - exponent).to("i64")
    half = sums.function.constant(Type("i64", sums.type.lanes), 1) << bits - 1
    return (sums.to("i64") * multiplier.to("i64") + half) >> bits


def _round_twice(how: Requantization, sums: Value, multiplier: Value, exponent: Value) -> Value:
    if how.enlarges:
        left = exponent.at_least(0)
        limit = sums.like(_INT32_MAX) >> left
        sums = sums.at_most(limit).at_least(-1 - limit) << left
        exponent = exponent.at_most(0)
    product = high_product(sums, multiplier)
    if how.low >= how.zero_point:  # Negative results all clamp, however they round.
        return _shift_up(product.at_least(0), -exponent)
    return shift_away(product, -exponent)


@dataclass(frozen=True)
class Shrinking:
    """Rescales 32-bit sums by factors below ½, as nearly all layers do, in a few instructions.

    Both roundings are then a product and a shift that rounds ties up. Rounding twice sends negative
    ties down instead, which matters only if `keeps_negatives` says that they do not all clamp.
    """

    rounding: ops.Rounding
    keeps_negatives: bool

    def prepare(self, multiplier: Value, exponent: Value) -> tuple[Value, ...]:
        """Make what `apply` needs, once for all the sums of a vector of filters."""
        if multiplier.function.machine.is_arm:
            return multiplier, exponent

        def nudge(bits: Value) -> Value:
            shift = bits.bits_as("i64") & 63
            return (shift.like(2**30) << shift) + 2**30 * (self.rounding == "double")

        bits = -exponent
        return multiplier, _odd_down(multiplier), nudge(bits), nudge(_odd_down(bits)), bits - 1

    def apply(self, sums: Value, prepared: Sequence[Value]) -> Value:
        lowers_ties = self.rounding == "double" and self.keeps_negatives
        if sums.function.machine.is_arm:
            multiplier, exponent = prepared
            product = _neon(
                "sqrdmulh" if self.rounding == "double" else "sqdmulh", sums, multiplier
            )
            return _neon("srshl", product + (product >> 31) if lowers_ties else product, exponent)

        def nudged(x: Value, multiplier: Value, nudge: Value) -> Value:
            total = _even_products(x, multiplier) + nudge
            return (total - (x.bits_as("i64") & 2**31) if lowers_ties else total).bits_as("i32")

        even_multiplier, odd_multiplier, even_nudge, odd_nudge, bits = prepared
        even = nudged(sums, even_multiplier, even_nudge)
        odd = nudged(_odd_down(sums), odd_multiplier, odd_nudge)
        lanes = sums.type.lanes
        return even.shuffle([(lane | 1) + lanes * (lane % 2) for lane in range(lanes)], odd) >> bits
