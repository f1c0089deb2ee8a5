"""Exponentials and logarithms on vectors, by polynomials. The other functions are made of them."""

import math
from collections.abc import Sequence

from graph_examples.codegen.values import Operand, Value

LN2_HIGH = 0.693359375  # Short enough for its product with any exponent to be exact.
LN2_LOW = math.log(2) - LN2_HIGH
LOG2_E = 1 / math.log(2)
# Floats near 1.5 · 2²³ are whole numbers, so a sum's last bits become a power's exponent field.
_POWER_OFFSET = 1.5 * 2**23 + 127
# Minimax fits of 2^x from −½ to ½, with relative errors of 9e-8 and 3e-6.
_EXP2_TERMS = (1, 0.693147004, 0.240222424, 0.0555073358, 0.00967151765, 0.00132647424)
ROUGH_EXP2_TERMS = (1, 0.693124175, 0.240240991, 0.055906482, 0.0095828753)
_LEAST_RATE = 1e-30


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def exp(x: Value) -> Value:
    x = x.at_least(-105).at_most(89)
    power = (x * (1 / math.log(2))).intrinsic("roundeven")
    rest = power.multiply_add(-LN2_LOW, power.multiply_add(-LN2_HIGH, x))
    result = polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    whole = (power > -256).choose(power, 0).to("i32")  # A NaN has no integer value.
    # Two factors, so that the result can overflow and underflow as it should.
    for part in (whole >> 1, whole - (whole >> 1)):
        result = result * ((part + 127) << 23).bits_as("float")
    return result


def exp2_factors(
    x: Value, scale: Operand, terms: Sequence[float] = _EXP2_TERMS, shift: int = 0
) -> tuple[Value, Value]:
    """Two factors of 2^(x · scale + shift). That power must round to −127..128: from 0 to inf."""
    rounded = x.multiply_add(scale, _POWER_OFFSET + shift)
    rest = x.multiply_add(scale, (_POWER_OFFSET + shift) - rounded)
    return polynomial(rest, terms), (rounded.bits_as("i32") << 23).bits_as("float")


def decay(x: Value, rate: float = 1) -> Value:
    """exp(x · rate) where that is at most 1, in half the instructions. It gives no denormals."""
    scale = rate * LOG2_E
    if scale < _LEAST_RATE:
        return exp(x * rate)
    fraction, power = exp2_factors(x.at_least(-127 / scale), scale)
    return fraction * power


def twice_atanh(t: Value, terms: int) -> Value:
    return t * polynomial(t * t, [2 / (2 * n + 1) for n in range(terms)])


def log(x: Value) -> Value:
    """The natural logarithm of a positive, finite x."""
    bits = x.bits_as("i32")
    power = (bits - 0x3F3504F3) >> 23  # Leaves a factor between √½ and √2.
    factor = (bits - (power << 23)).bits_as("float")
    series = twice_atanh((factor - 1) / (factor + 1), 5)
    return power.to("float").multiply_add(math.log(2), series)
