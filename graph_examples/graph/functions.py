"""What each activation function computes, in NumPy."""

import math
from collections.abc import Callable

import numpy as np

from graph_examples.graph.constant import Array
from graph_examples.graph.ops import Activation, Function


def _each(function: Callable[[float], float], x: Array) -> Array:
    """Apply a function that NumPy lacks."""
    values = np.ravel(x).astype(np.float64, copy=False)
    return np.fromiter(map(function, values.data), np.float64, values.size).reshape(np.shape(x))


def logistic(x: Array) -> Array:
    result: Array = np.exp(-np.logaddexp(0, -x))
    return result


_FUNCTIONS: dict[Function, Callable[[Array, float, float], Array]] = {
    "identity": lambda x, a, b: x,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "clamp": lambda x, a, b: np.clip(x, b, a),
    "leaky_relu": lambda x, a, b: np.where(x < 0, a * x, x),
    "linear": lambda x, a, b: a * x + b,
    "logistic": lambda x, a, b: logistic(x),
    "tanh": lambda x, a, b: a * np.tanh(b * x),
    "elu": lambda x, a, b: np.where(x < 0, a * np.expm1(x), x),
    "soft_relu": lambda x, a, b: np.logaddexp(0, x),
    "swish": lambda x, a, b: x * logistic(a * x),
    "hard_swish": lambda x, a, b: x * np.clip(x / 6 + 0.5, 0, 1),
    "gelu": lambda x, a, b: x * _each(math.erfc, -x / math.sqrt(2)) / 2,
    "abs": lambda x, a, b: np.abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "erf": lambda x, a, b: _each(math.erf, x),
    "reciprocal": lambda x, a, b: 1 / x,
    "rsqrt": lambda x, a, b: 1 / np.sqrt(x),
    "pow": lambda x, a, b: np.power(x, a),
    "sin": lambda x, a, b: np.sin(x),
    "cos": lambda x, a, b: np.cos(x),
    "floor": lambda x, a, b: np.floor(x),
    "ceil": lambda x, a, b: np.ceil(x),
    "round": lambda x, a, b: np.rint(x),
    "sign": lambda x, a, b: np.sign(x),
}


def activate(activation: Activation, x: Array) -> Array:
    if activation.points:
        return np.asarray(np.interp(x, *np.transpose(activation.points)))
    with np.errstate(all="ignore"):
        return _FUNCTIONS[activation.function](x, activation.a, activation.b)
