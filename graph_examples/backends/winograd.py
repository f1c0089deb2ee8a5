"""The matrices of Winograd's F(m × m, 3 × 3), which trades multiplies for cheap additions."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from graph_examples.graph import Array


@dataclass(frozen=True, eq=False)
class Matrices:
    """Along one axis, output = outputs · ((filters · taps) ⊙ (inputs · pixels))."""

    inputs: Array
    filters: Array
    outputs: Array


@cache
def toom_cook(*magnitudes: float) -> Matrices:
    """Evaluate at 0, at ± each magnitude and at infinity, multiply, and interpolate.

    Each magnitude gives two outputs.
    """
    points = np.array([0.0, *(sign * point for point in magnitudes for sign in (1, -1))])
    others = [np.delete(points, index) for index in range(len(points))]
    inputs = [*(np.append(np.poly(rest)[::-1], 0) for rest in others), np.poly(points)[::-1]]
    norms = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    filters = powers(3) / np.array([*norms, 1])[:, None]
    return Matrices(np.array(inputs), filters, powers(2 * len(magnitudes)).T)
