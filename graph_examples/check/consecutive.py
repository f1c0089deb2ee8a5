"""Checks a model that keeps state over several consecutive runs, as one run cannot."""

from collections.abc import Sequence
from dataclasses import replace

from graph_examples.check.expectation import Expectation, is_all_ref, on_cpu
from graph_examples.check.reference import Reference
from graph_examples.check.rounding import Arithmetic
from graph_examples.check.verdict import Verdict
from graph_examples.graph import Array, Graph, ops
from graph_examples.graph.state import CHECKED_RUNS
from graph_examples.runtime import Session


def follow_state(session: Session, inputs: Sequence[Array], verdict: Verdict) -> Verdict:
    """Follow up the verdict on a first run: judge the last of several, and the state it leaves.

    The state is judged too because a quiet model's outputs may not show it for a long time.
    """
    recurrence = session.recurrence
    is_hidden = any(isinstance(n.op, ops.Opaque) and n.op.keeps_state for n in session.graph.nodes)
    if not (verdict.passed and verdict.matches and recurrence.initial) or is_hidden:
        return verdict
    session.reset()
    for _ in range(CHECKED_RUNS):
        outputs = session.run(*inputs)
    outputs += session.state
    session.reset()
    graph = recurrence.unrolled(CHECKED_RUNS)
    graph = graph.with_outputs(graph.outputs[: len(outputs)])  # LiteRT does not show its state.
    reference = _from_cpu(graph, inputs) if is_all_ref(session) else None
    later = Expectation(graph, inputs, Arithmetic.of(session), reference).judge(outputs)
    if not later.passed:
        return replace(later, note="The first run is right, so the state is carried over wrongly.")
    note = f"The state was followed through {CHECKED_RUNS} consecutive runs."
    return replace(verdict, note=" ".join(filter(None, [verdict.note, note])))


def _from_cpu(graph: Graph, inputs: Sequence[Array]) -> Reference:
    with on_cpu(graph) as cpu:
        return Reference("cpu", cpu.run(*inputs), arithmetic=Arithmetic(own_kernels=False))
