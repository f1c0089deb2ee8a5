"""The gate functions of an 8-bit LSTM, in 16-bit fixed point, as LiteRT computes them.

Each is a table with an entry for every int16, from the lowest up. Results are Q0.15.
"""

import math

import numpy as np

from graph_examples.graph.constant import Array
from graph_examples.graph.fixed_point import shift_away

LOWEST, HIGHEST = -(2**15), 2**15 - 1
_ONE_OF_Q2 = 2**13


def logistic_table(integer_bits: int) -> Array:
    x = np.arange(LOWEST, HIGHEST + 1)
    upper = _saturate(_twice_reciprocal(_exp_of_negative(-abs(x), integer_bits)) << 1)
    return np.select([x > 0, x < 0], [upper, HIGHEST - upper], 2**14).astype(np.int32)


def tanh_table(integer_bits: int) -> Array:
    x = np.arange(LOWEST, HIGHEST + 1)
    doubled = _twice_reciprocal(_exp_of_negative(-abs(x), integer_bits + 1))
    return np.asarray(np.sign(x) * _saturate(doubled - _ONE_OF_Q2 << 2), np.int32)


def _multiply(a: Array | int, b: Array | int) -> Array:
    """The rounded high half of the doubled product."""
    return np.asarray((np.asarray(a, np.int64) * b + 2**14) >> 15)


def _saturate(x: Array) -> Array:
    return np.asarray(np.clip(x, LOWEST, HIGHEST))


def _q15(value: float) -> int:
    return round(value * 2**15)


def _exp_of_negative(x: Array, integer_bits: int) -> Array:
    """Sum a Taylor series about −⅛ for the last quarter, and then apply a factor for each bit."""
    point = 15 - integer_bits
    quarter = 1 << point - 2
    fraction = (x & quarter - 1) - quarter
    t = (fraction << integer_bits) + _q15(1 / 8)
    t2 = _multiply(t, t)
    cubic = shift_away(_multiply(t2, t2), 2) + _multiply(t2, t)
    series = t + shift_away(_multiply(cubic, _q15(1 / 3)) + t2, 1)
    centre = _q15(math.exp(-1 / 8))
    result = _saturate(centre + _multiply(centre, series))
    for power in range(-2, integer_bits):
        present = (fraction - x) >> point + power & 1
        result = np.where(present, _multiply(result, _q15(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, HIGHEST, result)


def _twice_reciprocal(x: Array) -> Array:
    """Find 2 / (1 + x) in Q2.13, by Newton's method."""
    half = (x + HIGHEST + 1) >> 1
    estimate = round(48 / 17 * _ONE_OF_Q2) + _multiply(half, round(-32 / 17 * _ONE_OF_Q2))
    for _ in range(3):
        estimate = estimate + (_multiply(estimate, _ONE_OF_Q2 - _multiply(half, estimate)) << 2)
    return estimate
