"""The one judge: what a graph's outputs should be on given inputs, and whether a run gave that."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from accessors.arrays import check_shape
from graph_examples.check import rounding
from graph_examples.check.allowances import Allowances, Expected, Values
from graph_examples.check.reference import Reference, likely_cause
from graph_examples.check.rounding import Arithmetic
from graph_examples.check.verdict import Match, Verdict
from graph_examples.graph import Array, Graph, ops
from graph_examples.graph.origins import origins
from graph_examples.runtime import Session
from graph_examples.support.notices import warnings_to

Batch = Sequence[Array]
_WEAK = "The outputs are saturated, or the tolerance could hide a fault, on this input."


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
        if is_all_ref(session) and not unchecked:
            more = list(more)
            reference = from_cpu(graph, [inputs, *more])
    arithmetic = Arithmetic.of(session)
    return Expectation(
        graph, inputs, arithmetic, reference, atol, rtol, more=more, unchecked=unchecked
    )


def is_all_ref(session: Session) -> bool:
    """Say whether `ref` runs every layer, so that it cannot be what checks them."""
    return session.target == "ref" or set(session.devices) == {"ref"}


def on_cpu(graph: Graph) -> Session:
    """Prepare the target that is independent of `ref`."""
    with warnings_to(lambda _: None):
        return Session(graph.with_nodes(graph.nodes), "cpu")


def from_cpu(graph: Graph, batches: Sequence[Batch]) -> Reference:
    with on_cpu(graph) as cpu:
        runs = [cpu.run(*batch) for batch in batches]
    return Reference("cpu", _joined(runs), arithmetic=Arithmetic(own_kernels=False))


def nothing_independent(session: Session) -> str | None:
    """Say why no other target can check a session, if that is so."""
    if runs_elsewhere(session.graph):
        return "Only one runtime can run this model, so nothing independent can check it."
    return session.file_differs or None


def runs_elsewhere(graph: Graph) -> bool:
    """Say whether all of a graph's arithmetic is in nodes that only another runtime can run."""
    kinds = ops.Movement | ops.Convert | ops.Cast
    return {type(node.op) for node in graph.nodes if not isinstance(node.op, kinds)} == {ops.Opaque}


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
        if reference and reference.is_packaged:  # The rule of nnpkg-test.
            atol, rtol = 1e-3 if atol is None else atol, rtol or 0.0
        self._tolerance = None if atol is None and rtol is None else (atol, rtol)
        self._allowances = Allowances(
            graph, self._simulated, arithmetic, reference.arithmetic if reference else arithmetic
        )
        self._runs: dict[Arithmetic | None, list[Values]] = {}
        self._last: tuple[object, Verdict] | None = None

    @property
    def values(self) -> list[Array]:
        """The expected outputs."""
        if self._reference:
            return list(self._reference.arrays)
        return [self._simulated(None)[0][tensor] for tensor in self._graph.outputs]

    @cached_property
    def measured(self) -> list[Expected]:
        """Each output's role, values and whole allowance."""
        return self._expected(self.values, True)

    @property
    def weak(self) -> str | None:
        """Why a pass within the whole allowance would prove nothing, or None."""
        return self._unchecked or _weakness(self.measured)

    def judge(self, outputs: Sequence[Array]) -> Verdict:
        """Compare a run's outputs. If they are those of the last call, it costs next to nothing."""
        if self._unchecked:
            return Verdict(self.against, [], self._unchecked)
        content = [(array.shape, array.tobytes()) for array in outputs]
        if self._last and self._last[0] == content:
            return self._last[1]
        try:
            verdict = self.judge_quickly(outputs)
        except rounding.TooLargeError as error:
            return Verdict(self.against, [], str(error))
        if not verdict.passed:
            verdict = self._apply(self.measured, outputs)
        if (reference := self._reference) and not reference.arithmetic:
            notes = [reference.note]
            if not verdict.passed:
                agrees = self._apply(self._of_ref, outputs).passed
                notes.append(likely_cause(reference, self._graph, outputs, verdict, agrees))
            verdict = replace(verdict, note=" ".join(filter(None, notes)) or None)
        elif shared := sum(isinstance(node.op, ops.Opaque) for node in self._graph.nodes):
            verdict = replace(verdict, note=f"{shared} layer(s) ran in one runtime on both sides.")
        self._last = content, verdict
        return verdict

    def judge_quickly(self, outputs: Sequence[Array]) -> Verdict:
        """Apply only the strict test, which a sound run may well fail."""
        return self._apply(self._strict, outputs)

    @cached_property
    def _strict(self) -> list[Expected]:
        return self._expected(self.values, False)

    @cached_property
    def _of_ref(self) -> list[Expected]:
        """What `ref` gives, which tells whose fault it is that a reference does not match."""
        exact = {tensor: self._simulated(None)[0][tensor] for tensor in self._graph.outputs}
        return [*map(self._allowances.of(exact, True).__getitem__, self._graph.outputs)]

    def _expected(self, values: Sequence[Array], is_measured: bool) -> list[Expected]:
        pairs = list(zip(self._graph.outputs, values, strict=True))
        if self._tolerance:
            return [self._allowances.given(*pair, *self._tolerance) for pair in pairs]
        found = self._allowances.of(dict(pairs), is_measured)
        # A tensor that is an output twice has two references.
        return [found[t] if found[t].line_up else replace(found[t], values=v) for t, v in pairs]

    @np.errstate(all="ignore")
    def _apply(self, record: Sequence[Expected], outputs: Sequence[Array]) -> Verdict:
        given, matches = dict(zip(self._graph.outputs, outputs, strict=True)), []
        for expected, output in zip(record, outputs, strict=True):
            if not expected.line_up:
                check_shape(expected.values.shape, output.shape, self.against)
            given[expected.tensor], most = output, float(expected.allowed.max(initial=0.0))
            result, rule = expected.compare(given), expected.rule
            if expected.ties.size and result.passed:
                rule += f", as {(output.ravel() != expected.values.ravel()).sum():,} others do here"
            matches.append(Match(expected.tensor.name, result, rule, most))
        is_blunt = all(expected.is_blunt for expected in record)
        return Verdict(self.against, matches, _weakness(record), is_blunt=is_blunt)

    def _simulated(self, arithmetic: Arithmetic | None) -> list[Values]:
        """Give the outputs of `ref`'s run or of each noisy one, and the scores behind indices."""
        if arithmetic not in self._runs:
            graph, found, self._more = self._graph, origins(self._graph), list(self._more)
            choosers = filter(None, (found[tensor].chooser for tensor in graph.outputs))
            scores = (tensor for node in choosers for tensor in node.inputs if not tensor.constant)
            watched = [*graph.outputs, *scores]
            batches = [
                rounding.simulate(graph.with_outputs(watched), batch, arithmetic, self._keep)
                for batch in (self._inputs, *self._more)
            ]
            rows = self._reference.rows if self._reference else None
            runs = (_joined(run, rows) for run in zip(*batches, strict=True))
            self._runs[arithmetic] = [dict(zip(watched, run, strict=True)) for run in runs]
        return self._runs[arithmetic]


def _joined(batches: Sequence[Batch], rows: int | None = None) -> list[Array]:
    if len(batches) == 1 and not rows:
        return list(batches[0])
    return [np.concatenate(parts)[:rows] for parts in zip(*batches, strict=True)]


def _weakness(outputs: Sequence[Expected]) -> str | None:
    return None if any(expected.could_fail for expected in outputs) else _WEAK
