"""The checks of a run that is given nothing to compare with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_examples.check.expectation import (
    Expectation,
    expect,
    from_cpu,
    is_all_ref,
    on_cpu,
    runs_elsewhere,
)
from graph_examples.check.layers import compare_layers, compare_traces, trace_layers
from graph_examples.check.reference import Reference
from graph_examples.check.rounding import Arithmetic, is_dynamic
from graph_examples.check.verdict import Verdict
from graph_examples.graph import Array, Graph, ops
from graph_examples.graph.state import CHECKED_RUNS
from graph_examples.model.default_inputs import ATTEMPTS, default_inputs
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_inputs
from graph_examples.runtime import Session
from graph_examples.support.errors import BoardError, InputError, TargetError


def strengthen(
    model: Model, session: Session, inputs: Sequence[Array], verdict: Verdict
) -> Verdict:
    """Follow up a verdict of `expect(session, inputs)` that passed, if it could hardly have failed.

    That is so if it is weak or blunt, or if another input gives the same outputs. The default input
    is then checked too, and if that is no better, each layer. Other verdicts come back as they are,
    but for those on a dynamically quantised model, whose layers are always checked.
    """
    if not verdict.passed or not verdict.matches:
        return verdict
    graph, other = session.graph, _other_inputs(model)
    if is_dynamic(graph.nodes) and not session.runs_file:
        # One code that rounds the other way spreads, so its outputs are held only loosely.
        sound = default_inputs(model)
        return _by_layers(session, sound if _outputs(session, sound) else inputs, verdict)
    if _tells(verdict, session, inputs, other):
        return verdict
    # The trace of a runtime that runs the user's file is not of that code, so only inputs can help.
    for attempt in range(ATTEMPTS if session.runs_file else 1):
        sound = default_inputs(model, attempt)
        if all(map(np.array_equal, inputs, sound)) or not (outputs := _outputs(session, sound)):
            continue
        expectation = expect(session, sound)
        if all(np.isfinite(values).all() for values in expectation.values):
            inputs, second = sound, expectation.judge(outputs)
            if not second.passed or _tells(second, session, sound, other):
                return replace(second, note="This input tells little, so another was checked.")
    return verdict if session.runs_file else _by_layers(session, inputs, verdict)


def _by_layers(session: Session, inputs: Sequence[Array], verdict: Verdict) -> Verdict:
    graph = session.graph
    if is_all_ref(session):
        with on_cpu(graph) as cpu:
            layers = compare_layers(session, cpu, *inputs)
    else:
        layers = compare_traces(
            graph, inputs, trace_layers(session, inputs), None, Arithmetic.of(session)
        )
    note = f"The outputs tell little, so {len(layers.layers)} layer(s) were checked one by one."
    return replace(verdict, weak=None, note=note, bad_layer=layers.first_bad)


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
    reference = from_cpu(graph, [inputs]) if is_all_ref(session) else None
    later = Expectation(graph, inputs, Arithmetic.of(session), reference).judge(outputs)
    if not later.passed:
        return replace(later, note="The first run is right, so the state is carried over wrongly.")
    note = f"The state was followed through {CHECKED_RUNS} consecutive runs."
    return replace(verdict, note=" ".join(filter(None, [verdict.note, note])))


def sound_inputs(model: Model, graph: Graph, arithmetic: Arithmetic) -> list[Array]:
    """Choose a golden's input: the first default one on which a check of the outputs can fail.

    `graph` is the optimised graph that will run. If no input is any better, it is the first.
    """
    if runs_elsewhere(graph):
        return default_inputs(model)
    others = Expectation(graph, _other_inputs(model), arithmetic).values
    for attempt in range(ATTEMPTS):
        inputs = default_inputs(model, attempt)
        expectation = Expectation(graph, inputs, arithmetic)
        quick = expectation.judge_quickly(others)  # It spares a hopeless input its noisy runs.
        if not (quick.weak or expectation.weak or expectation.judge(others).passed):
            return inputs
    return default_inputs(model)


def _other_inputs(model: Model) -> list[Array]:
    arrays = default_inputs(model, ATTEMPTS)
    for place in picture_inputs(model.graph) if model.preprocessing else ():
        arrays[place] = np.ascontiguousarray(np.flip(arrays[place]))
    return arrays


def _tells(
    verdict: Verdict, session: Session, inputs: Sequence[Array], other: Sequence[Array]
) -> bool:
    """Say whether a pass is sharp, and covers the early layers, whose results may die out."""
    if verdict.weak or verdict.is_blunt:
        return False
    same = Reference(
        session.target, session.run_from_reset(*inputs), arithmetic=Arithmetic.of(session)
    )
    outputs = _outputs(session, other)
    return not (outputs and expect(session, inputs, reference=same).judge_quickly(outputs).passed)


def _outputs(session: Session, made_up: Sequence[Array]) -> list[Array] | None:
    """Run on inputs that we made up, which the model may well refuse."""
    try:
        return session.run_from_reset(*made_up)
    except BoardError:
        raise
    except (InputError, TargetError):
        return None
