"""Float functions on vectors, to within a few units in the last place unless they say otherwise."""

import math
from collections.abc import Callable, Sequence

from graph_examples.backends.neon.codegen.values import Operand, Value
from graph_examples.graph import ops

_LN2_HIGH = 0.693359375  # Short enough for its product with any exponent to be exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_LOG2_E = 1 / math.log(2)
# Floats near 1.5 · 2²³ are whole numbers, so a sum's last bits become a power's exponent field.
_POWER_OFFSET = 1.5 * 2**23 + 127
# Minimax fits of 2^x from −½ to ½, with relative errors of 9e-8 and 3e-6.
_EXP2_TERMS = (1, 0.693147004, 0.240222424, 0.0555073358, 0.00967151765, 0.00132647424)
_ROUGH_EXP2_TERMS = (1, 0.693124175, 0.240240991, 0.055906482, 0.0095828753)
# A minimax fit of log₂(2 Φ(−x)) / x, weighted by its effect on GELU.
_TAIL_TERMS = (-1.15107012, -0.459368199, -0.0523880646, 0.00730068004, -0.000502870826)
_TAIL_REACH = 10
_LEAST_RATE = 1e-30
_SLOW_DIVISION_LANES = 16  # So wide a division takes longer than all the rest of a logistic.
_HALF_LOGISTIC_REACH = 17.5  # Beyond it the result rounds to 0 or 1.
_HALF_LOGISTIC_SCALE = 13


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.multiply_add(x, coefficient)
    return result


def exp(x: Value) -> Value:
    x = x.at_least(-105).at_most(89)
    power = (x * (1 / math.log(2))).intrinsic("roundeven")
    rest = power.multiply_add(-_LN2_LOW, power.multiply_add(-_LN2_HIGH, x))
    result = _polynomial(rest, [1 / math.factorial(n) for n in range(8)])
    whole = (power > -256).choose(power, 0).to("i32")  # A NaN has no integer value.
    # Two factors, so that the result can overflow and underflow as it should.
    for part in (whole >> 1, whole - (whole >> 1)):
        result = result * ((part + 127) << 23).bits_as("float")
    return result


def _exp2_factors(
    x: Value, scale: Operand, terms: Sequence[float] = _EXP2_TERMS, shift: int = 0
) -> tuple[Value, Value]:
    """Two factors of 2^(x · scale + shift). That power must round to −127..128: from 0 to inf."""
    rounded = x.multiply_add(scale, _POWER_OFFSET + shift)
    rest = x.multiply_add(scale, (_POWER_OFFSET + shift) - rounded)
    return _polynomial(rest, terms), (rounded.bits_as("i32") << 23).bits_as("float")


def decay(x: Value, rate: float = 1) -> Value:
    """exp(x · rate) where that is at most 1, in half the instructions. It gives no denormals."""
    scale = rate * _LOG2_E
    if scale < _LEAST_RATE:
        return exp(x * rate)
    fraction, power = _exp2_factors(x.at_least(-127 / scale), scale)
    return fraction * power


def _twice_atanh(t: Value, terms: int) -> Value:
    return t * _polynomial(t * t, [2 / (2 * n + 1) for n in range(terms)])


def log(x: Value) -> Value:
    """The natural logarithm of a positive, finite x."""
    bits = x.bits_as("i32")
    power = (bits - 0x3F3504F3) >> 23  # Leaves a factor between √½ and √2.
    factor = (bits - (power << 23)).bits_as("float")
    series = _twice_atanh((factor - 1) / (factor + 1), 5)
    return power.to("float").multiply_add(math.log(2), series)


def logistic(x: Value) -> Value:
    if x.type.element == "half":
        return _half_logistic(x)
    return 1 / _logistic_divisor(x.at_least(-128 / _LOG2_E))


def _logistic_divisor(x: Value) -> Value:
    """1 + exp(−x), for an x that the caller has bounded from below."""
    fraction, power = _exp2_factors(x.at_most(127 / _LOG2_E), -_LOG2_E)
    return fraction.multiply_add(power, 1)


def _swish(x: Value, slope: float) -> Value:
    if slope != 1 or x.type.element == "half":
        return x * logistic(x * slope)
    x = x.at_least(-125 / _LOG2_E)
    divisor = _logistic_divisor(x)
    if x.type.lanes < _SLOW_DIVISION_LANES:
        return x / divisor
    # These flags let LLVM refine an estimate instead.
    return x * x.function.compute(x.type, f"fdiv arcp ninf {x.like(1)}, {divisor.name}")


def _half_logistic(x: Value) -> Value:
    """Works from exp(−|x|), scaled up so that it is a normal half for as long as it counts."""
    size = abs(x).at_most(_HALF_LOGISTIC_REACH)
    # Halves near 1536 are whole numbers, so the last five bits become a power's exponent field.
    offset = 1536 + 15 + _HALF_LOGISTIC_SCALE
    rounded = size.multiply_add(-1 / math.log(2), offset)
    power = rounded - offset
    rest = power.multiply_add(_LN2_LOW, power.multiply_add(_LN2_HIGH, size))
    factor = (rounded.bits_as("i16") << 10).bits_as("half")
    small = _polynomial(rest, [(-1) ** n / math.factorial(n) for n in range(5)]) * factor
    one = 1 << _HALF_LOGISTIC_SCALE
    return (x >= 0).choose(x.like(one), small) / (small + one)


def _tanh(x: Value) -> Value:
    near_zero = x * _polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
    return (abs(x) < 0.3).choose(near_zero, logistic(x + x).multiply_add(2, -1))


def _soft_relu(x: Value) -> Value:
    small = exp(-abs(x))
    return x.at_least(0) + _twice_atanh(small / (small + 2), 8)


def _gelu(x: Value) -> Value:
    """max(x, 0) − |x| Φ(−|x|), to within 1.5e-6, with no division."""
    size = abs(x).at_most(_TAIL_REACH)
    slope = _polynomial(size, _TAIL_TERMS)
    fraction, power = _exp2_factors(size, slope, _ROUGH_EXP2_TERMS, shift=-1)
    return (-fraction).multiply_add(size * power, x.at_least(0))


ACTIVATIONS: dict[ops.Function, Callable[[Value, float, float], Value]] = {
    "identity": lambda x, a, b: x,
    "relu": lambda x, a, b: x.at_least(0),
    "clamp": lambda x, a, b: x.at_least(b).at_most(a),
    "leaky_relu": lambda x, a, b: (x < 0).choose(x * a, x),
    "linear": lambda x, a, b: x.multiply_add(a, b),
    "logistic": lambda x, a, b: logistic(x),
    "tanh": lambda x, a, b: _tanh(x * b) * a,
    "elu": lambda x, a, b: (x < 0).choose((exp(x) - 1) * a, x),
    "soft_relu": lambda x, a, b: _soft_relu(x),
    "swish": lambda x, a, b: _swish(x, a),
    "hard_swish": lambda x, a, b: x * x.multiply_add(1 / 6, 0.5).at_least(0).at_most(1),
    "gelu": lambda x, a, b: _gelu(x),
    "abs": lambda x, a, b: abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: x.intrinsic("sqrt"),
    "exp": lambda x, a, b: exp(x),
}


def activate(activation: ops.Activation, x: Value) -> Value:
    return ACTIVATIONS[activation.function](x, activation.a, activation.b)


def larger(a: Value, b: Value) -> Value:
    """The maximum, or NaN if either is."""
    if a.type.is_float and not a.function.machine.is_arm:
        return b.differs(b).choose(b, a.at_least(b))
    return a.at_least(b)
