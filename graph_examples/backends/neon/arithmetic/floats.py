"""Float functions on vectors, to within a few units in the last place unless they say otherwise."""

import math
from collections.abc import Callable

from graph_examples.backends.neon.arithmetic import rare_floats
from graph_examples.codegen.series import (
    LN2_HIGH,
    LN2_LOW,
    LOG2_E,
    ROUGH_EXP2_TERMS,
    exp,
    exp2_factors,
    polynomial,
    twice_atanh,
)
from graph_examples.codegen.values import Value
from graph_examples.graph import ops

# A minimax fit of log₂(2 Φ(−x)) / x, weighted by its effect on GELU.
_TAIL_TERMS = (-1.15107012, -0.459368199, -0.0523880646, 0.00730068004, -0.000502870826)
_TAIL_REACH = 10
_HALF_LOGISTIC_REACH = 17.5  # Beyond it the result rounds to 0 or 1.
_HALF_LOGISTIC_SCALE = 13


def logistic(x: Value) -> Value:
    if x.type.element == "half":
        return _half_logistic(x)
    return 1 / _logistic_divisor(x.at_least(-128 / LOG2_E))


def _logistic_divisor(x: Value) -> Value:
    """1 + exp(−x), for an x that the caller has bounded from below."""
    fraction, power = exp2_factors(x.at_most(127 / LOG2_E), -LOG2_E)
    return fraction.multiply_add(power, 1)


def _swish(x: Value, slope: float) -> Value:
    if slope != 1 or x.type.element == "half":
        return x * logistic(x * slope)
    x = x.at_least(-128 / LOG2_E)
    return x / _logistic_divisor(x)


def _half_logistic(x: Value) -> Value:
    """Works from exp(−|x|), scaled up so that it is a normal half for as long as it counts."""
    size = abs(x).at_most(_HALF_LOGISTIC_REACH)
    # Halves near 1536 are whole numbers, so the last five bits become a power's exponent field.
    offset = 1536 + 15 + _HALF_LOGISTIC_SCALE
    rounded = size.multiply_add(-1 / math.log(2), offset)
    power = rounded - offset
    rest = power.multiply_add(LN2_LOW, power.multiply_add(LN2_HIGH, size))
    factor = (rounded.bits_as("i16") << 10).bits_as("half")
    small = polynomial(rest, [(-1) ** n / math.factorial(n) for n in range(5)]) * factor
    one = 1 << _HALF_LOGISTIC_SCALE
    return (x >= 0).choose(x.like(one), small) / (small + one)


def _tanh(x: Value) -> Value:
    near_zero = x * polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
    return (abs(x) < 0.3).choose(near_zero, logistic(x + x).multiply_add(2, -1))


def _soft_relu(x: Value) -> Value:
    small = exp(-abs(x))
    return x.at_least(0) + twice_atanh(small / (small + 2), 8)


def _gelu(x: Value) -> Value:
    """max(x, 0) − |x| Φ(−|x|), to within 1.5e-6, with no division."""
    size = abs(x).at_most(_TAIL_REACH)
    slope = polynomial(size, _TAIL_TERMS)
    fraction, power = exp2_factors(size, slope, ROUGH_EXP2_TERMS, shift=-1)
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
    "log": lambda x, a, b: rare_floats.any_log(x),
    "erf": lambda x, a, b: rare_floats.erf(x),
    "reciprocal": lambda x, a, b: 1 / x,
    "rsqrt": lambda x, a, b: 1 / x.intrinsic("sqrt"),
    "pow": lambda x, a, b: rare_floats.power(x, a),
    "sin": lambda x, a, b: rare_floats.sine(x),
    "cos": lambda x, a, b: rare_floats.sine(x, ahead=0.25),
    "floor": lambda x, a, b: x.intrinsic("floor"),
    "ceil": lambda x, a, b: x.intrinsic("ceil"),
    "round": lambda x, a, b: x.intrinsic("roundeven"),
    "sign": lambda x, a, b: rare_floats.sign(x),
}


def activate(activation: ops.Activation, x: Value) -> Value:
    return ACTIVATIONS[activation.function](x, activation.a, activation.b)


def larger(a: Value, b: Value) -> Value:
    """The maximum, or NaN if either is."""
    if a.type.is_float and not a.function.machine.is_arm:
        return b.differs(b).choose(b, a.at_least(b))
    return a.at_least(b)


def smaller(a: Value, b: Value) -> Value:
    """The minimum, or NaN if either is."""
    return -larger(-a, -b) if a.type.is_float else a.at_most(b)
