"""Fixed-point rescaling on vectors, bit for bit as `graph.fixed_point` defines it."""

from dataclasses import dataclass

from graph_examples.backends.common.epilogue import Requantization
from graph_examples.backends.neon.codegen.values import Type, Value
from graph_examples.graph import fixed_point, ops

_INT32_MAX = 2**31 - 1


def high_product(x: Value, multiplier: Value) -> Value:
    """(x · multiplier + 2³⁰) >> 31."""
    f, lanes = x.function, x.type.lanes
    if f.machine.is_arm:
        return f.call(x.type, f"llvm.aarch64.neon.sqrdmulh.{x.type.suffix}", x, multiplier)

    def even_products(a: Value, b: Value) -> Value:
        first, second = (value.bits_as("i64") << 32 >> 32 for value in (a, b))
        return first * second + 2**30

    odd_down = [lane | 1 for lane in range(lanes)]
    even = even_products(x, multiplier).shift_unsigned(31)
    odd = even_products(x.shuffle(odd_down), multiplier.shuffle(odd_down)) << 1
    interleaved = [lane + lanes * (lane % 2) for lane in range(lanes)]
    return even.bits_as("i32").shuffle(interleaved, odd.bits_as("i32"))


def shift_away(x: Value, bits: Value) -> Value:
    """Divide by 2^bits, with ties away from zero."""
    sign = x >> x.type.bits - 1
    return (_shift_up(abs(x), bits) ^ sign) - sign


def _shift_up(magnitude: Value, bits: Value) -> Value:
    return (magnitude + (magnitude.like(1) << bits).shift_unsigned(1)).shift_unsigned(bits)


def _rescale_wide(sums: Value, multiplier: Value, exponent: Value, rounding: ops.Rounding) -> Value:
    """`Rescale.apply` on 64-bit lanes."""

    def saturate(x: Value) -> Value:
        return x.at_most(_INT32_MAX).at_least(-1 - _INT32_MAX)

    def product(x: Value, nudge: int) -> Value:
        return (x >> 31) * multiplier + (((x & _INT32_MAX) * multiplier + nudge) >> 31)

    left, right, one = exponent.at_least(0), (-exponent).at_least(0), sums.like(1)
    if rounding == "single":
        enlarged = (saturate(sums) * multiplier + (one << 30 - left)) >> 31 - left
        return (exponent < 0).choose((product(sums, 0) + (one << right >> 1)) >> right, enlarged)
    raised = (exponent < 0).choose(sums, saturate(saturate(sums) << left))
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
