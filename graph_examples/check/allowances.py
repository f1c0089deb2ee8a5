"""Works out what each output of a graph may be: its values, and how far each may be off."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from accessors.comparison import Comparison, compare_within, magnitudes, quietest_peaks
from graph_examples.check import rounding
from graph_examples.check.rounding import (
    BLUNT,
    ENOUGH,
    LEAST_SCORE,
    MULTIPLE,
    OTHER_STEPS,
    QUICK,
    QUICK_SCORE,
    Arithmetic,
)
from graph_examples.check.rows import RowSet, to_rows
from graph_examples.graph import Array, Graph, Node, Shape, Tensor, ops
from graph_examples.graph.lengths import counted_lists
from graph_examples.graph.origins import Role, downstream, gives_scores, origins, ranked_shape

Values = Mapping[Tensor, Array]
Runs = Callable[[Arithmetic | None], Sequence[Values]]  # The noisy ones, or for None `ref`'s own.


@dataclass(frozen=True)
class Expected:
    """What one output should be. A bundle's C applies the same record.

    `allowed` is in the unit of `values`: steps if they are codes. Each row of `ties` holds a flat
    place in an output of indices, and another index that is right there too. Of rows, `values` are
    lists × rows × columns, `line_up` gives a run's in the same order, and `counts` marks those that
    cannot come or go.
    """

    tensor: Tensor
    role: Role
    values: Array
    allowed: Array
    rule: str  # The allowance, in words.
    ties: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    line_up: Callable[[Values], Array] | None = None
    counts: Array | bool = True
    sets: Sequence[RowSet] = ()
    ranked: Shape = ()  # The shape of the lists.

    @property
    def zero_point(self) -> int:
        return 0 if self.values.dtype.kind == "f" else self.tensor.zero_point

    def compare(self, outputs: Values) -> Comparison:
        actual = outputs[self.tensor]
        if self.line_up:
            actual = self.line_up(outputs)
        elif self.values.dtype.kind == "f":
            actual = self.tensor.real(actual)
        if self.ties.size:
            places, others = self.ties.T
            tied, actual = places[actual.flat[places] == others], actual.copy()
            actual.flat[tied] = self.values.flat[tied]
        return compare_within(actual, self.values, self.allowed, zero_point=self.zero_point)

    @property
    def is_blunt(self) -> bool:
        sizes = np.abs(self.values.astype(np.float64) - self.zero_point) * self.counts
        return not (BLUNT * sizes.ravel() > self.allowed.ravel()).any()

    @property
    def could_fail(self) -> bool:
        """Whether the output is neither saturated, nor so loosely held that a constant passes."""
        counts = np.ravel(np.isfinite(self.values) & self.counts)
        counts[self.ties[:, 0]] = False
        values = self.values.ravel()[counts].astype(np.float64) - self.zero_point
        margin = 2 * self.allowed.ravel()[counts]
        if self.role == "probabilities":
            one = 1.0 if self.values.dtype.kind == "f" else 1 / self.tensor.scale - 1
            return bool(((values > margin) & (values < one)).any())
        if self.values.size == 1:
            return bool(((np.abs(values) > margin) | (self.role == "indices")).any())
        return bool((values - margin).max(initial=-np.inf) > (values + margin).min(initial=np.inf))


class Allowances:
    """Gives each output of `graph` its `Expected`, by the strict rule or by the measured one.

    The run has the arithmetic `ours`. What gave the expected values has `theirs`, or is a file.
    """

    def __init__(
        self, graph: Graph, runs: Runs, ours: Arithmetic, theirs: Arithmetic | None
    ) -> None:
        self._origins, self._runs, self._is_file = origins(graph), runs, theirs is None
        self._counted = counted_lists(graph)
        self._ours = self._theirs = ours
        if theirs != ours and any(map(rounding.depends_on_runtime, graph.nodes)):
            self._theirs = replace(ours, own_kernels=False)
        self._inexact = downstream(graph, lambda node: rounding.rounds(node, ours))
        self._halves = downstream(graph, lambda node: node.output.dtype == np.float16)

    @np.errstate(all="ignore")
    def of(self, expected: Values, is_measured: bool) -> dict[Tensor, Expected]:
        found, ranked = {}, dict[Node, dict[Tensor, Array]]()
        for tensor, values in expected.items():
            if ranker := self._origins[tensor].ranker:
                ranked.setdefault(ranker, {})[tensor] = values
            else:
                found[tensor] = self._of_values(tensor, values, is_measured)
        for ranker, group in ranked.items():
            found |= self._of_rows(ranker, group, is_measured)
        for count in expected if is_measured else ():
            for ranker in self._counted.get(count, {}).keys() & ranked.keys():
                rows = found[next(iter(ranked[ranker]))]
                found[count] = self._of_count(count, expected[count], ranker, rows.sets)
        return found

    def given(
        self, tensor: Tensor, values: Array, atol: float | None, rtol: float | None
    ) -> Expected:
        """Allow atol + rtol·|value|, in the unit of `values`. One that is left out goes by type."""
        is_real, usual = values.dtype.kind == "f", (1e-4, 1e-4)
        sizes = magnitudes(values.astype(np.float64) - (0 if is_real else tensor.zero_point))
        if not is_real:
            usual = int(OTHER_STEPS) if tensor.quantization else 0, 0
        elif step := self._origins[tensor].step:
            usual = OTHER_STEPS * step, 0
        elif tensor in self._halves:
            usual = 0.02 * sizes.max(initial=0.0), 0.02
        atol, rtol = usual[0] if atol is None else atol, usual[1] if rtol is None else rtol
        return Expected(
            tensor, "values", values, atol + rtol * sizes, f"atol {atol:g}, rtol {rtol:g}"
        )

    def _of_values(self, tensor: Tensor, values: Array, is_measured: bool) -> Expected:
        origin, wanted = self._origins[tensor], _real(tensor, values)
        allowed, source = self._strict(tensor, values), ""
        if is_measured and origin.chooser:
            ties, rule = self._ties(origin.chooser, tensor, values), "ties with the best score"
            return Expected(tensor, "indices", values, allowed, rule, ties)
        if is_measured and (exact := self._exact(tensor)).size == values.size:
            allowed = np.maximum(allowed, self._spread(tensor, self._ours))
            allowed = allowed + self._excused(tensor, values, magnitudes(wanted - exact), allowed)
            source = ", as rounding was measured"
        largest, peak = allowed.max(initial=0.0), magnitudes(wanted).max(initial=0.0)
        rule = f"up to {100 * largest / (peak or 1):.2g} % of the peak{source}"
        if origin.step or not tensor.is_float:
            steps = int(largest / (origin.step or 1))
            rule = f"up to {steps} step(s){source}" if steps else "none"
        unit = 1.0 if values.dtype.kind == "f" else tensor.scale
        return Expected(tensor, origin.role, values, np.asarray(allowed / unit), rule)

    def _strict(self, tensor: Tensor, values: Array) -> Array:
        """Allow so little, in real units, that any arithmetic could explain it."""
        origin, sizes = self._origins[tensor], magnitudes(_real(tensor, values))
        if origin.chooser or not (tensor.is_float or tensor.quantization):
            return np.zeros(values.shape)
        half = values.dtype == np.float16 or tensor in self._halves
        allowed = QUICK[half] * quietest_peaks(sizes, ENOUGH)
        if any(map(gives_scores, origin.makers)):
            allowed = np.minimum(allowed, QUICK_SCORE[half] * sizes) + LEAST_SCORE[half]
        return np.asarray(allowed + (origin.step or 0 if tensor in self._inexact else 0))

    def _excused(self, tensor: Tensor, values: Array, gap: Array, own: Array) -> Array:
        """Give the part of a reference's `gap` from `ref` that its own rounding explains."""
        if self._theirs == self._ours and not self._is_file:
            return np.asarray(np.minimum(gap, own))
        runs = [_real(tensor, run[tensor]) for run in self._runs(self._theirs)]
        exact, step = self._exact(tensor), self._origins[tensor].step or 0.0
        moved = [(np.abs(run - exact) > own).sum() for run in runs if run.shape == exact.shape]
        # Another runtime's rounding is everywhere. A file that mostly has our bits is ours.
        if self._is_file and moved and 2 * (gap > own).sum() < np.mean(moved):
            return np.asarray(np.minimum(gap, own + step))
        least = step * (OTHER_STEPS if values.dtype.kind == "f" else 1)
        return np.asarray(
            np.minimum(gap, np.maximum(own + least, self._spread(tensor, self._theirs)))
        )

    def _exact(self, tensor: Tensor) -> Array:
        return _real(tensor, tensor.values() if tensor.constant else self._runs(None)[0][tensor])

    def _spread(self, tensor: Tensor, arithmetic: Arithmetic) -> Array:
        """Allow a multiple of the most that the noisy runs moved a value of the quietest slice."""
        origin, exact = self._origins[tensor], self._exact(tensor)
        moves = np.zeros(exact.shape)
        for run in () if tensor.constant else self._runs(arithmetic):
            if run[tensor].shape == exact.shape:
                moves = np.maximum(moves, magnitudes(_real(tensor, run[tensor]) - exact))
        spread = quietest_peaks(moves, ENOUGH)
        if origin.role == "probabilities":  # Each rounds in proportion to its size.
            sizes = magnitudes(exact) + (origin.step or LEAST_SCORE[0])
            spread = np.minimum(spread, sizes * quietest_peaks(moves / sizes, ENOUGH))
        return np.asarray(MULTIPLE * spread)

    def _ties(self, node: Node, tensor: Tensor, values: Array) -> Array:
        """List the indices that tie with the best, wherever the expected one does so too."""
        ours, theirs = (self._choices(node, tensor, side) for side in (self._ours, self._theirs))
        is_expected = values.reshape(-1, 1) == np.arange(ours.shape[1])
        return np.argwhere(ours & ~is_expected & (theirs & is_expected).any(axis=1, keepdims=True))

    def _choices(self, node: Node, tensor: Tensor, arithmetic: Arithmetic) -> Array:
        """Mark, for each choice of an arg-max or a comparison, the answers that rounding allows."""
        op, scores = node.op, [self._exact(read) for read in node.inputs]
        allowed = sum(self._spread(read, arithmetic) for read in node.inputs)
        if isinstance(op, ops.ArgMax):
            signed = -scores[0] if op.smallest else scores[0]
            is_tied = signed + allowed > (signed - allowed).max(op.axis, keepdims=True)
            is_tied = np.moveaxis(is_tied, op.axis, -1).reshape(-1, signed.shape[op.axis])
        else:
            is_tied = np.reshape(np.abs(scores[0] - scores[1]) < allowed, (-1, 1)).repeat(2, axis=1)
        best = self._exact(tensor).reshape(-1, 1) == np.arange(is_tied.shape[1])
        return np.asarray(is_tied | best)

    def _of_count(
        self, tensor: Tensor, values: Array, ranker: Node, sets: Sequence[RowSet]
    ) -> Expected:
        """Let the count of a list be off by the rows that may come or go, if rounding moved it."""
        exact = self._exact(tensor)
        runs = (np.abs(_real(tensor, run[tensor]) - exact) for run in self._runs(self._theirs))
        moves = np.max([np.zeros(exact.shape), *runs], axis=0)
        passing = self._counted[tensor][ranker] * max(one.passing for one in sets)
        allowed = np.where(moves > 0, np.maximum(moves, passing), 0.0)
        rule = f"up to {allowed.max():g}, for the rows that may come or go"
        unit = 1.0 if values.dtype.kind == "f" else tensor.scale
        # With no rows to show for it, a count proves nothing.
        return Expected(tensor, "values", values, allowed / unit, rule, counts=False)

    def _of_rows(self, ranker: Node, group: Values, is_measured: bool) -> dict[Tensor, Expected]:
        """Judge the outputs of one ranking together, so that a box stays with its score."""

        def parts(outputs: Values) -> list[Array]:
            return [to_rows(_real(t, outputs[t]), t, ranked_shape(ranker)) for t in group]

        def table(outputs: Values) -> Array:
            return np.concatenate(parts(outputs), axis=2)

        runs = [*self._runs(None), *self._runs(self._theirs)] if is_measured else []
        least = table({t: self._strict(t, values) for t, values in group.items()}).max(axis=1)
        values, *seen = map(table, (group, *runs))
        sets = [
            RowSet.measure(values[i], least[i], [r[i] for r in seen]) for i in range(len(values))
        ]
        allowed = np.broadcast_to([one.allowed[None] for one in sets], values.shape)
        steady, is_row = np.array([one.steady for one in sets]), values.any(axis=2)
        rule = f"rows match as a set, and {(is_row & ~steady).sum()} may come or go at a tie"
        whole = Expected(
            ranker.output, "rows", values, allowed, rule, counts=(is_row & steady)[..., None]
        )
        whole = replace(whole, sets=sets, ranked=ranked_shape(ranker))
        found, end = {}, 0
        for tensor, part in zip(group, parts(group), strict=True):
            own = np.s_[..., end : (end := end + part.shape[2])]

            def line_up(outputs: Values, own: Any = own) -> Array:
                return np.asarray(np.stack([*map(RowSet.line_up, sets, table(outputs))])[own])

            found[tensor] = replace(
                whole, tensor=tensor, values=part, allowed=allowed[own], line_up=line_up
            )
        return found


def _real(tensor: Tensor, array: Array) -> Array:
    """Give what an output, or its reference, stands for."""
    return (array if array.dtype.kind == "f" else tensor.real(array)).astype(np.float64)
