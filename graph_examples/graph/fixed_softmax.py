"""8-bit softmax in fixed point, as LiteRT's reference kernel computes it.

A kernel looks up `exponentials` by each code's distance below the row's largest, and then follows
`normalise`. Qm.n is an int32 with n fractional bits.
"""

import math

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array
from graph_examples.graph.fixed_point import Rescale, shift_away
from graph_examples.graph.graph import Node

SUM_INTEGER_BITS = 12
NEWTON_STEPS = 3
NEWTON_OFFSET = round(48 / 17 * 2**29)
NEWTON_SLOPE = round(-32 / 17 * 2**29)
_ONE = 2**31 - 1
_DIFFERENCE_BITS = 26


def _multiply(a: Array | int, b: Array | int) -> Array:
    """The rounded high half of the doubled product."""
    return np.asarray((np.asarray(a, np.int64) * b + 2**30) >> 31)


def _q31(value: float) -> int:
    return round(value * 2**31)


def exponentials(node: Node) -> Array:
    """exp(−beta · scale · d) in Q0.31 for d in 0..255, as int32."""
    assert isinstance(node.op, ops.Softmax)
    factor = min(node.op.beta * node.inputs[0].scale * 2**_DIFFERENCE_BITS, 2**30 - 1)
    rescale = Rescale.of(factor)
    reach = math.floor(31 * 2.0 ** (_DIFFERENCE_BITS - int(rescale.exponent[0])))
    distances = np.arange(256)
    table = _exp_of_negative(rescale.apply(-np.minimum(distances, reach)))
    return np.where(distances <= reach, table, 0).astype(np.int32)


def _exp_of_negative(x: Array) -> Array:
    """Q5.26 to Q0.31: a Taylor series about −⅛ for the last quarter, then a factor for each bit."""
    quarter = 1 << _DIFFERENCE_BITS - 2
    fraction = (x & quarter - 1) - quarter
    t = (fraction << 5) + (1 << 28)
    t2 = _multiply(t, t)
    cubic = shift_away(_multiply(t2, t2), 2) + _multiply(t2, t)
    series = t + shift_away(_multiply(cubic, _q31(1 / 3)) + t2, 1)
    result = _q31(math.exp(-1 / 8)) + _multiply(_q31(math.exp(-1 / 8)), series)
    for power in range(-2, 5):
        present = (fraction - x) >> _DIFFERENCE_BITS + power & 1
        result = np.where(present, _multiply(result, _q31(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, _ONE, result)


def normalise(terms: Array) -> Array:
    """Rows of looked-up exponentials to steps of 1/256, in 0..255."""
    terms = terms.astype(np.int64)
    total = np.minimum(shift_away(terms, SUM_INTEGER_BITS).sum(-1, keepdims=True), _ONE)
    leading_zeros = 32 - np.frexp(total)[1].astype(np.int64)
    # Newton's method inverts the total, normalised to ½..1 in Q0.31; the estimate is Q2.29.
    half = (total << leading_zeros) >> 1
    estimate = NEWTON_OFFSET + _multiply(half, NEWTON_SLOPE)
    for _ in range(NEWTON_STEPS):
        estimate = estimate + (_multiply(estimate, 2**29 - _multiply(half, estimate)) << 2)
    reciprocal = np.minimum(estimate << 1, _ONE)
    steps = shift_away(_multiply(reciprocal, terms), SUM_INTEGER_BITS - leading_zeros + 23)
    return np.asarray(np.minimum(steps, 255))
