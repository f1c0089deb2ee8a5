"""The checks of a run that is given nothing to compare with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_examples.check.expectation import Expectation, expect, nothing_independent, on_cpu
from graph_examples.check.layers import compare_layers, compare_traces, trace_layers
from graph_examples.check.rounding import Arithmetic
from graph_examples.check.verdict import Verdict
from graph_examples.graph import Array, Graph
from graph_examples.model.default_inputs import ATTEMPTS, default_inputs
from graph_examples.model.description import Model
from graph_examples.runtime import Session


def strengthen(
    model: Model, session: Session, inputs: Sequence[Array], verdict: Verdict
) -> Verdict:
    """Follow up a verdict of `expect(session, inputs)` that passed, but could not have failed.

    It checks the default input too, and if that is no better, each layer. Any other verdict comes
    back as it is.
    """
    if not (verdict.passed and verdict.weak) or nothing_independent(session):
        return verdict
    sound = default_inputs(model)
    if not all(map(np.array_equal, inputs, sound)):
        verdict = expect(session, sound).judge(session.run(*sound))
        verdict = replace(verdict, note="This input tells little, so the default one was checked.")
        if not (verdict.passed and verdict.weak):
            return verdict
    graph = session.graph
    if session.target == "ref":
        with on_cpu(graph) as cpu:
            layers = compare_layers(session, cpu, *sound)
    else:
        traced = trace_layers(session, sound)
        layers = compare_traces(graph, sound, traced, None, Arithmetic.of(session))
    note = f"The outputs tell little, so {len(layers.layers)} layers were checked one by one."
    return replace(verdict, weak=None, note=note, bad_layer=layers.first_bad)


def sound_inputs(model: Model, graph: Graph, arithmetic: Arithmetic) -> list[Array]:
    """Choose a golden's input: the first default one on which a check of the outputs can fail.

    `graph` is the optimised graph that will run. If no input is any better, it is the first.
    """
    for attempt in range(ATTEMPTS):
        inputs = default_inputs(model, attempt)
        if not Expectation(graph, inputs, arithmetic).weak:
            return inputs
    return default_inputs(model)
