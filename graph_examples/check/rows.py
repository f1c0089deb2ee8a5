"""Matches the rows that a TopK or a detector keeps as a set, since rounding reorders them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accessors.comparison import magnitudes
from graph_examples.check.rounding import MULTIPLE, ROWS
from graph_examples.graph import Array, Shape, Tensor
from graph_examples.graph.lengths import padded


@dataclass(frozen=True)
class RowSet:
    """One list of rows, each of which is whole: a box with its class and its score.

    A row that is not `steady` stands at a tie or a threshold. It may give way to any row between
    `low` and `high`, the range of those that came or went in the noisy runs.
    """

    values: Array
    allowed: Array  # For each column.
    steady: Array
    low: Array
    high: Array
    passing: int  # How many distinct rows came or went.

    @staticmethod
    def measure(values: Array, least: Array, runs: Sequence[Array]) -> "RowSet":
        """Allow `least`, or more as the `runs` show: `ref`'s own, and then the noisy ones."""
        exact, *noisy = runs or [values]
        peaks = magnitudes(exact).max(axis=0) + np.finfo(np.float32).tiny
        moves = [
            np.abs(run[(np.abs(run - row) / peaks).max(axis=1).argmin()] - row)
            for run in noisy
            for row in exact[exact.any(axis=1)]
        ]
        allowed = np.fmax(least, ROWS * MULTIPLE * np.median(moves, axis=0) if moves else 0)
        loose = exact[:0]
        for run in noisy:
            _, places, rows = _pair(exact, run, allowed)
            loose = np.concatenate([loose, exact[places], run[rows]])
        low = loose.min(axis=0, initial=np.inf) - allowed
        high = loose.max(axis=0, initial=-np.inf) + allowed
        kept = exact[~_among(exact, loose, allowed)]
        steady = ~_between(values, low, high) | _among(values, kept, allowed)
        if (exact == np.rint(exact)).all():  # Indices say nothing of how near a tie they are.
            steady |= ~_among(values, loose, allowed)
        distinct = loose[:0]
        for row in loose[loose.any(axis=1)]:
            if not _is_near(distinct, row, allowed).any():
                distinct = np.vstack([distinct, row])
        return RowSet(values, allowed, steady, low, high, len(distinct))

    def line_up(self, actual: Array) -> Array:
        """Put each row where it is expected, and the expected one in place of one excused."""
        result, places, rows = _pair(self.values, actual, self.allowed)
        excused = ~self.steady[places] & _between(actual[rows], self.low, self.high)
        result[places] = np.where(excused[:, None], self.values[places], actual[rows])
        return result


def to_rows(array: Array, tensor: Tensor, ranked: Shape) -> Array:
    """Arrange an output, perhaps of several batches, as lists × rows × columns."""
    array = padded(array, tensor).reshape(-1, *tensor.shape[1:]).astype(np.float64)
    axes = [axis for axis, size in enumerate(tensor.shape) if size == ranked[-1]]
    axis = min(axes, key=lambda axis: abs(axis + 1 - len(ranked)))
    lists = math.prod(array.shape[: min(axis, len(ranked) - 1)])
    return np.moveaxis(array, axis, -1).reshape(lists, -1, array.shape[axis]).swapaxes(1, 2)


def _pair(expected: Array, actual: Array, allowed: Array) -> tuple[Array, Array, Array]:
    """Move rows to the places that they match. Also list the places and rows that are left."""
    result, vacant = actual.copy(), ~_is_near(actual, expected, allowed)
    free = vacant.copy()
    for place in np.flatnonzero(vacant):
        if (near := np.flatnonzero(free & _is_near(actual, expected[place], allowed))).size:
            result[place], vacant[place], free[near[0]] = actual[near[0]], False, False
    return result, np.flatnonzero(vacant), np.flatnonzero(free)


def _is_near(rows: Array, others: Array, allowed: Array) -> Array:
    return np.asarray(((rows == others) | (np.abs(rows - others) <= allowed)).all(axis=1))


def _among(rows: Array, others: Array, allowed: Array) -> Array:
    return np.array([_is_near(others, row, allowed).any() for row in rows], bool)


def _between(rows: Array, low: Array, high: Array) -> Array:
    return np.asarray(((low <= rows) & (rows <= high)).all(axis=1))
