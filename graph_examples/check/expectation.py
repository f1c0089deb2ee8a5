"""The one judge: what a graph's outputs should be on given inputs, and whether a run gave that."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from accessors.arrays import check_shape
from accessors.comparison import compare_within, magnitudes
from graph_examples.check import allowances, rounding
from graph_examples.check.allowances import Expected, real
from graph_examples.check.reference import Reference, likely_cause
from graph_examples.check.rounding import Arithmetic
from graph_examples.check.rows import RowSet, from_rows, to_rows
from graph_examples.check.verdict import Match, Verdict
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.origins import chooser, common_step, ranked_shape, rankings, role_of
from graph_examples.runtime import Session
from graph_examples.support.notices import warnings_to

Batch = Sequence[Array]
_Record = tuple[list[Expected], dict[Node, list[RowSet]]]
_MEASURED = ", as rounding was measured"
_WEAK = "The outputs are saturated, or rounding could hide a fault in them, on this input."


def expect(
    session: Session,
    inputs: Batch,
    *,
    reference: Reference | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    more: Iterable[Batch] = (),
) -> "Expectation":
    """Say what a session should give: `reference`, or else what an independent target gives.

    `more` are the further batches of a folder, whose outputs follow those of `inputs` row by row.
    """
    graph, unchecked = session.graph, None
    if reference is None:
        unchecked = nothing_independent(session)
        if session.target == "ref" and not unchecked:
            more = list(more)
            with on_cpu(graph) as cpu:
                runs = [cpu.run(*batch) for batch in (inputs, *more)]
            reference = Reference("cpu", _joined(runs), is_target=True)
    arithmetic = Arithmetic.of(session)
    return Expectation(
        graph, inputs, arithmetic, reference, atol, rtol, more=more, unchecked=unchecked
    )


def on_cpu(graph: Graph) -> Session:
    """Prepare the target that is independent of `ref`."""
    with warnings_to(lambda _: None):
        return Session(graph.with_nodes(graph.nodes), "cpu")


def nothing_independent(session: Session) -> str | None:
    """Say why no other target can check a session, if that is so."""
    nodes = session.graph.nodes
    if any(isinstance(node.op, ops.Opaque) for node in nodes) and all(
        isinstance(node.op, ops.Opaque | ops.Movement | ops.Convert | ops.Cast) for node in nodes
    ):
        return "Only one runtime can run this model, so nothing independent can check it."
    return session.file_differs or None


class Expectation:
    """What the outputs of an optimised `graph` should be: those of `reference`, or else `ref`'s.

    A quick, strict test comes first. Only a result that fails it pays for the noisy runs.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Batch,
        arithmetic: Arithmetic,
        reference: Reference | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        *,
        more: Iterable[Batch] = (),
        unchecked: str | None = None,
        keep: bool = True,
    ) -> None:
        self.against = reference.name if reference else "ref"
        self._graph, self._arithmetic, self._reference = graph, arithmetic, reference
        self._inputs, self._more, self._unchecked, self._keep = inputs, more, unchecked, keep
        self._tolerance = (atol, rtol) if atol is not None or rtol is not None else None
        if reference and reference.is_packaged:
            self._tolerance = 1e-3 if atol is None else atol, rtol or 0.0  # That of nnpkg-test.
        self._choosers = {t: node for t in graph.outputs if (node := chooser(graph, t))}
        scores = (tensor for node in self._choosers.values() for tensor in node.inputs)
        watched = list(dict.fromkeys([*graph.outputs, *scores]))
        self._watched = Graph(graph.inputs, graph.nodes, watched)
        self._runs: dict[Arithmetic | None, list[dict[Tensor, Array]]] = {}
        self._last: tuple[list[tuple[object, bytes]], Verdict] | None = None

    @property
    def values(self) -> list[Array]:
        """The expected outputs."""
        if self._reference:
            return list(self._reference.arrays)
        return [self._simulated(None)[0][tensor] for tensor in self._graph.outputs]

    @property
    def measured(self) -> list[Expected]:
        """Each output's role, values and whole allowance, as plain data."""
        return self._measured[0]

    @property
    def weak(self) -> str | None:
        """Why a pass within the whole allowance would prove nothing, or None."""
        return self._unchecked or _weakness(self.measured)

    def judge(self, outputs: Sequence[Array]) -> Verdict:
        """Compare a run's outputs. If they are those of the last call, it costs next to nothing."""
        if self._unchecked:
            return Verdict(self.against, [], self._unchecked)
        content: list[tuple[object, bytes]] = [(array.shape, array.tobytes()) for array in outputs]
        if not self._last or self._last[0] != content:
            self._last = content, self._judged(outputs)
        return self._last[1]

    def judge_quickly(self, outputs: Sequence[Array]) -> Verdict:
        """Apply only the strict test, which a sound run may well fail."""
        return self._apply(self._quick, outputs)

    def _judged(self, outputs: Sequence[Array]) -> Verdict:
        verdict = self.judge_quickly(outputs)
        if not verdict.passed and not self._tolerance:
            verdict = self._apply(self._measured, outputs)
        if not (reference := self._reference):
            return verdict
        cause = None
        if not verdict.passed and not reference.is_target:
            own = self._own.judge(outputs)
            cause = likely_cause(reference, self._graph, outputs, verdict, own)
        return replace(verdict, note=" ".join(filter(None, (reference.note, cause))) or None)

    @cached_property
    def _own(self) -> "Expectation":
        """The same with `ref` in place of the reference, which tells whose fault a mismatch is."""
        own = Expectation(self._graph, self._inputs, self._arithmetic)
        own._simulated = self._simulated  # type: ignore[method-assign]
        return own

    @np.errstate(all="ignore")
    def _apply(self, record: _Record, outputs: Sequence[Array]) -> Verdict:
        actual: dict[Tensor, Array] = {}
        for expected, output in zip(record[0], outputs, strict=True):
            check_shape(expected.values.shape, output.shape, self.against)
            actual[expected.tensor] = expected.with_ties_settled(expected.in_units(output))
        for ranker, lists in record[1].items():
            tensors, ranked = self._ranked[ranker], ranked_shape(ranker)
            rows = to_rows([actual[t].astype(np.float64) for t in tensors], ranked)
            rows = np.stack([one.line_up(each) for one, each in zip(lists, rows, strict=True)])
            shapes = [actual[tensor].shape for tensor in tensors]
            actual |= zip(tensors, from_rows(rows, shapes, ranked), strict=True)
        matches = [
            Match(
                e.tensor.name,
                compare_within(actual[e.tensor], e.values, e.allowed, zero_point=e.zero_point),
                e.rule,
                float(e.allowed.max(initial=0.0)),
            )
            for e in record[0]
        ]
        return Verdict(self.against, matches, _weakness(record[0]))

    @cached_property
    def _quick(self) -> _Record:
        graph, outputs = self._graph, []
        for tensor, values in zip(graph.outputs, self.values, strict=True):
            role = role_of(graph, tensor)
            if self._tolerance:
                outputs.append(_within(graph, tensor, values, *self._tolerance))
            else:
                outputs.append(allowances.quick(graph, tensor, role, values, self._arithmetic))
        return (outputs, {}) if self._tolerance else self._with_rows(outputs, [])

    @cached_property
    def _measured(self) -> _Record:
        if self._tolerance:
            return self._quick
        own = self._arithmetic
        # Whatever made a reference may round in its own way, so it may be that far from `ref`.
        may_differ = self._reference and any(map(rounding.depends_on_runtime, self._graph.nodes))
        theirs = replace(own, own_kernels=False) if may_differ else own
        outputs = [
            self._with_ties(expected, own, theirs)
            if expected.role == "indices"
            else self._with_spread(expected, own, theirs)
            for expected in self._quick[0]
        ]
        return self._with_rows(outputs, [*self._simulated(None), *self._simulated(theirs)])

    def _allowance(self, tensor: Tensor, arithmetic: Arithmetic) -> Array:
        noisy = [run[tensor] for run in self._simulated(arithmetic)]
        exact = self._simulated(None)[0][tensor]
        return allowances.spread_allowance(self._graph, tensor, exact, noisy)

    @np.errstate(invalid="ignore")
    def _with_spread(self, expected: Expected, own: Arithmetic, theirs: Arithmetic) -> Expected:
        tensor, values = expected.tensor, expected.values
        exact = self._simulated(None)[0][tensor]
        if expected.role == "rows" or exact.size != values.size:
            return expected
        least = expected.allowed * (1.0 if values.dtype.kind == "f" else tensor.scale)
        least = least.reshape(exact.shape)
        gap = magnitudes(real(tensor, values).reshape(exact.shape) - real(tensor, exact))
        gap = np.minimum(gap, np.maximum(self._allowance(tensor, theirs), least))
        allowed = np.maximum(self._allowance(tensor, own), least) + gap
        return allowances.widened(expected, allowed.reshape(values.shape), _MEASURED)

    def _with_ties(self, expected: Expected, own: Arithmetic, theirs: Arithmetic) -> Expected:
        """An index is right if it and the reference's both tie with the best score."""
        node, exact = self._choosers[expected.tensor], self._simulated(None)[0]
        scores = [real(tensor, exact[tensor]) for tensor in node.inputs]
        ours, others = (
            allowances.tied_choices(node, scores, [self._allowance(t, side) for t in node.inputs])
            for side in (own, theirs)
        )
        places, choices = np.arange(len(ours)), np.arange(ours.shape[1])
        best = exact[expected.tensor].ravel().astype(np.int64)
        ours[places, best] = others[places, best] = True
        is_expected = expected.values.reshape(-1, 1) == choices
        ties = np.argwhere(ours & ~is_expected & (others & is_expected).any(axis=1, keepdims=True))
        rule = f"an index whose score ties with the best{_MEASURED}"
        return replace(expected, ties=ties.astype(np.int64), rule=rule)

    @cached_property
    def _ranked(self) -> dict[Node, list[Tensor]]:
        """The outputs that hold the rows of each TopK or detector."""
        rankers, groups = rankings(self._graph), dict[Node, list[Tensor]]()
        for tensor in filter(rankers.__contains__, dict.fromkeys(self._graph.outputs)):
            groups.setdefault(rankers[tensor], []).append(tensor)
        return groups

    @np.errstate(all="ignore")
    def _with_rows(self, outputs: list[Expected], runs: list[dict[Tensor, Array]]) -> _Record:
        by_tensor, sets = {expected.tensor: expected for expected in outputs}, {}
        for ranker, tensors in self._ranked.items():
            group, ranked = [by_tensor[tensor] for tensor in tensors], ranked_shape(ranker)
            shapes = [(-1, *tensor.shape[1:]) for tensor in tensors]
            shaped = [e.values.reshape(shape) for e, shape in zip(group, shapes, strict=True)]
            shapes = [array.shape for array in shaped]
            values = to_rows([array.astype(np.float64) for array in shaped], ranked)
            each = [e.allowed.reshape(shape) for e, shape in zip(group, shapes, strict=True)]
            least = to_rows(each, ranked).max(axis=1)
            seen = [
                to_rows([e.in_units(run[e.tensor]).astype(np.float64) for e in group], ranked)
                for run in runs
            ]
            sets[ranker] = lists = [
                RowSet.measure(rows, least[index], [run[index] for run in seen])
                for index, rows in enumerate(values)
            ]
            allowed = np.broadcast_to([one.allowed[None] for one in lists], values.shape)
            steady = [one.steady & one.values.any(axis=1) for one in lists]
            sure = np.broadcast_to(np.array(steady)[..., None], values.shape)
            loose = sum(np.count_nonzero(~one.steady & one.values.any(axis=1)) for one in lists)
            rule = f"rows match as a set, and {loose} at a tie or a threshold may come or go"
            for e, most, mask in zip(
                group, *(from_rows(a, shapes, ranked) for a in (allowed, sure)), strict=True
            ):
                most, mask = most.reshape(e.values.shape), mask.reshape(e.values.shape) > 0
                by_tensor[e.tensor] = replace(e, allowed=most, rule=rule, steady=mask)
        return [by_tensor[e.tensor] if e.role == "rows" else e for e in outputs], sets

    def _simulated(self, arithmetic: Arithmetic | None) -> list[dict[Tensor, Array]]:
        """Give the watched tensors of `ref`'s run, or of each noisy one, over all the batches."""
        if arithmetic not in self._runs:
            self._more = list(self._more)
            batches = [
                rounding.simulate(self._watched, batch, arithmetic, self._keep)
                for batch in (self._inputs, *self._more)
            ]
            rows = self._reference.rows if self._reference else None
            self._runs[arithmetic] = [
                dict(zip(self._watched.outputs, _joined(run, rows), strict=True))
                for run in zip(*batches, strict=True)
            ]
        return self._runs[arithmetic]


def _joined(batches: Sequence[Batch], rows: int | None = None) -> list[Array]:
    if len(batches) == 1 and not rows:
        return list(batches[0])
    return [np.concatenate(parts)[:rows] for parts in zip(*batches, strict=True)]


def _weakness(outputs: Sequence[Expected]) -> str | None:
    return None if any(expected.could_fail for expected in outputs) else _WEAK


def _within(
    graph: Graph, tensor: Tensor, values: Array, atol: float | None, rtol: float | None
) -> Expected:
    """Allow atol + rtol·|value|, in the unit of `values`. The one that is left out goes by type."""
    is_real = values.dtype.kind == "f"
    sizes = magnitudes(values.astype(np.float64) - (0 if is_real else tensor.zero_point))
    if not is_real:
        usual = 3.0 if tensor.quantization else 0.0, 0.0
    elif step := common_step(graph, tensor):
        usual = 3.5 * step, 0.0  # With half a step more, so that scale · code may round.
    elif rounding.is_half(graph.nodes):
        usual = 0.02 * sizes.max(initial=0.0), 0.02
    else:
        usual = 1e-4, 1e-4
    atol, rtol = usual[0] if atol is None else atol, usual[1] if rtol is None else rtol
    allowed = np.asarray(atol + rtol * sizes)
    return Expected(tensor, "values", values, allowed, f"atol {atol:g}, rtol {rtol:g}")
