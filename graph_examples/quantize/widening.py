"""Searches for the cheapest layers to keep in F32, so that a narrow model agrees with float.

Each layer's own error is weighed by what it does to the outputs. Layers are then put in order of
the error that they remove for their cost, and a binary search finds how many of them it takes.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import cache
from typing import NamedTuple

import numpy as np

from graph_examples.graph import Graph, Node, ops
from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import Model
from graph_examples.quantize.agreement import Agreement, exposures, split_samples
from graph_examples.quantize.faults import narrowing_fault
from graph_examples.quantize.float_form import float_graph
from graph_examples.quantize.observation import Samples, all_values
from graph_examples.quantize.precision import is_wide
from graph_examples.quantize.sensitivity import sensitivities
from graph_examples.support.notices import warnings_to

# Operations to spend on scoring one choice, and on weighing the layers. F16 is scored on `ref`.
_SCORING_FLOPS, _HALF_SCORING_FLOPS, _WEIGHING_FLOPS = 3e11, 2e10, 2e12
_ENOUGH_HELD_OUT = 4
_FURTHER_WEIGHED_SAMPLES = 2  # On these, only the worst quarter of the layers is tried.
_FLOPS_A_VALUE = 16  # What moving a value to or from memory costs, in arithmetic.
_SAFE_IN_HALF = float(np.finfo(np.float16).max) / 2

Convert = Callable[[Samples, Collection[str]], Model]


class Widening(NamedTuple):
    """The layers that were chosen, the agreement without and with them, and their share of work."""

    layers: list[str]
    before: float
    after: float
    share: float


def choose_widened(
    model: Model, convert: Convert, is_half: bool, samples: Samples, target: float
) -> Widening:
    """Find the layers to widen. There are none if `target` is met already, or is out of reach.

    `convert` makes the narrow model from calibration samples and the names of layers to widen.
    """
    if is_half:  # It has no scales, so every sample is unseen.
        calibration, held_out = samples, samples or [default_inputs(model)]
    else:
        calibration, held_out = split_samples(samples)
    are_few = not is_half and len(held_out) < _ENOUGH_HELD_OUT
    judged = [form for sample in held_out for form in exposures(model, sample, mirror=are_few)]
    affordable = (_HALF_SCORING_FLOPS if is_half else _SCORING_FLOPS) // max(model.graph.flops, 1)
    judged = judged[: max(int(affordable), 1 if is_half else 3)]
    with warnings_to(lambda _: None):  # The trials are not the model that the user gets.
        agreement = Agreement(model, judged)
        trial = convert(calibration, ())
        scores = agreement.scores(trial.graph)
        before, widened = float(scores.mean()), list[str]()
        if is_half and (before < target or narrowing_fault(trial)):
            widened = _too_large_for_half(trial, [*held_out, *judged])
            trial = convert(calibration, widened)
            scores = agreement.scores(trial.graph)
        after = float(scores.mean())
        if after < target:
            worst = [judged[index] for index in np.argsort(scores)]
            choices = [[*widened, *more] for more in _choices(trial, agreement, worst)]

            @cache
            def score(index: int) -> float:
                return float(agreement.scores(convert(calibration, choices[index]).graph).mean())

            index = _first(len(choices), lambda index: score(index) >= target)
            if index == len(choices):
                best = max(after, score(index - 1)) if choices else after
                return Widening([], before, best, 0.0)
            widened, after = choices[index], score(index)
    nodes = [node for node in float_graph(trial).nodes if node.name in widened] if widened else []
    share = sum(node.flops for node in nodes) / max(model.graph.flops, 1)
    return Widening([node.name for node in nodes], before, after, share)


def _first(count: int, suffices: Callable[[int], bool]) -> int:
    """Find the first index that suffices, or give `count`. An early one takes few tries."""
    start, probe = 0, 0
    while probe < count and not suffices(probe):
        start, probe = probe + 1, 2 * probe + 1
    return bisect_left(range(count), True, start, min(probe, count), key=suffices)


def _too_large_for_half(trial: Model, samples: Samples) -> list[str]:
    """Name the layers that make or read a value too near the end of F16's range."""
    wide = float_graph(trial)
    large = {
        tensor
        for values in all_values(wide, samples, "cpu")
        for tensor, array in values.items()
        if tensor.is_float and np.abs(array[np.isfinite(array)]).max(initial=0) > _SAFE_IN_HALF
    }
    return [node.name for node in wide.nodes if not large.isdisjoint(node.inputs + node.outputs)]


def _choices(trial: Model, agreement: Agreement, samples: Samples) -> list[list[str]]:
    """List ever larger sets of layers to widen. Each leaves some layer with weights narrow."""
    wide = float_graph(trial)
    names = {node.name for node in trial.graph.nodes if not is_wide(node)}
    narrow = {node for node in wide.nodes if node.name in names}
    errors = _squared_errors(wide.with_outputs(agreement.tensors(wide)), trial.graph, samples)
    # A layer's result is rounded unless its readers are float too, or it is dynamic.
    alone = {node.name for node in trial.graph.nodes if ops.dynamic_span(node.op)}
    groups = {
        node: {node} if node.name in alone else _with_readers(wide, node) & narrow
        for node in wide.nodes
        if node.name in errors
    }
    weighted = {node for node in narrow if isinstance(node.op, ops.Weighted)} or narrow
    chosen, choices = set[Node](), []

    def worth(node: Node) -> float:
        return errors[node.name] / (1 + sum(map(_cost, groups[node] - chosen)))

    while groups:
        group = groups.pop(max(groups, key=worth))
        if not group <= chosen and not weighted <= chosen | group:
            chosen |= group
            choices.append([node.name for node in chosen])
    return choices


def _squared_errors(wide: Graph, narrowed: Graph, samples: Samples) -> dict[str, float]:
    """Give the mean square of how far each layer's own error moves the outputs."""
    trials = int(_WEIGHING_FLOPS // max(wide.flops, 1))
    rows = sensitivities(wide, narrowed, samples[0], trials)
    worst = {row.name for row in rows[: len(rows) // 4]}
    for sample in samples[1 : 1 + _FURTHER_WEIGHED_SAMPLES] if worst else ():
        rows += sensitivities(wide, narrowed, sample, len(worst), among=worst)
    squares = dict[str, list[float]]()
    for row in rows:
        squares.setdefault(row.name, []).append(np.nan_to_num(row.output_error, nan=1) ** 2)
    return {name: float(np.mean(each)) for name, each in squares.items()}


def _with_readers(graph: Graph, first: Node) -> set[Node]:
    """Collect a node and those that compute with its result, however that is moved on the way."""
    nodes, tensors = {first}, {first.output}
    for node in graph.nodes:
        if not tensors.isdisjoint(node.inputs):
            nodes.add(node)
            if isinstance(node.op, ops.Movement):
                tensors.add(node.output)
    return nodes


def _cost(node: Node) -> int:
    return node.flops + _FLOPS_A_VALUE * sum(t.size for t in node.inputs + node.outputs)
