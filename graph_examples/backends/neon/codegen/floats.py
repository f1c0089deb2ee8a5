"""Float functions on vectors, to within a few units in the last place."""

import math
from collections.abc import Callable, Sequence

from graph_examples.backends.neon.codegen.values import Value
from graph_examples.graph import ops

_LN2_HIGH = 0.693359375  # Short enough for its product with any exponent to be exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
# Abramowitz and Stegun, 7.1.26.
_ERFC_SCALE = 0.3275911
_ERFC_TERMS = (0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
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
    return _half_logistic(x) if x.type.element == "half" else 1 / (exp(-x) + 1)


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
    return (abs(x) < 0.3).choose(near_zero, 1 - 2 / (exp(x + x) + 1))


def _soft_relu(x: Value) -> Value:
    small = exp(-abs(x))
    return x.at_least(0) + _twice_atanh(small / (small + 2), 8)


def _gelu(x: Value) -> Value:
    z = abs(x) * math.sqrt(0.5)
    tail = _polynomial(1 / z.multiply_add(_ERFC_SCALE, 1), _ERFC_TERMS) * exp(-(z * z)) * 0.5
    return x * (x < 0).choose(tail, 1 - tail)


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
    "swish": lambda x, a, b: x * logistic(x * a),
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
