"""Ranks the layers of a narrow model by what each one's own error does to the outputs.

A layer's own error is its result less what float makes of the same inputs. That error alone is
added to the layer's result in the float network, and the outputs' move is measured.
"""

import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.model.description import Model
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.calibration import CACHE_KIND
from graph_examples.quantize.float_form import (
    LayersApart,
    comparison_key,
    float_graph,
    float_samples,
    paired_values,
)
from graph_examples.quantize.mixed_ranges import quiet_group
from graph_examples.quantize.observation import all_values, exposing, simulator
from graph_examples.runtime.feeds import Feed
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress

# Each trial is one float run. A network too large to try every layer within this many operations
# has those with the largest own errors tried.
_TRIAL_FLOPS, _FEWEST_TRIALS = 3e11, 12
_ENOUGH_VALUES = 16


@dataclass(frozen=True)
class Sensitivity:
    """Relative L2 errors: of the layer's result (`own`), and of the outputs because of it."""

    name: str
    own: float
    output_error: float


def rank_layers(model: Model, inputs: Sequence[Feed]) -> tuple[Sensitivity, ...]:
    """Rank the narrow layers on the first of `float_samples`, the most sensitive first."""
    key = digest("ranking", comparison_key(model, inputs))
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        return tuple(Sensitivity(*row) for row in json.loads(bytes(entry)))
    wide, sample = float_graph(model), float_samples(model, inputs)[0]
    rows = sensitivities(wide, model.graph, sample, int(_TRIAL_FLOPS / max(wide.flops, 1)))
    cache.store(CACHE_KIND, key, json.dumps([astuple(row) for row in rows]).encode())
    return tuple(rows)


def sensitivities(
    wide: Graph,
    narrowed: Graph,
    sample: Sequence[Array],
    trials: int,
    among: Container[str] | None = None,
) -> list[Sensitivity]:
    """Rank about `trials` layers, those with the largest own errors, on one sample."""
    errors, own = _own_errors(wide, narrowed, sample)
    named = (node for node in errors if among is None or node.name in among)
    suspects = sorted(named, key=lambda node: -own[node])[: max(trials, _FEWEST_TRIALS)]
    moves = _output_errors(wide, {node: errors[node] for node in suspects}, sample)
    rows = [Sensitivity(n.name, own[n], move) for n, move in zip(suspects, moves, strict=True)]
    return sorted(rows, key=lambda row: -row.output_error)


def _own_errors(
    wide: Graph, narrowed: Graph, sample: Sequence[Array]
) -> tuple[dict[Node, Array], dict[Node, float]]:
    """Run each float layer on the narrow run's values. Returns the errors, and their sizes.

    A layer that only moves values gets no row: their rounding counts against the next one.
    """
    (values,) = all_values(narrowed, [retyped_inputs(sample, wide, narrowed)], simulator(narrowed))
    rounded = {
        node.name: values[node.output]
        for node in narrowed.nodes
        if (
            node.output.quantization or node.output.dtype == np.float16 or ops.dynamic_span(node.op)
        )
        and (isinstance(node.op, ops.Concat) or not isinstance(node.op, ops.Movement | ops.Opaque))
    }
    narrow = paired_values(wide, narrowed, rounded)
    apart = LayersApart(wide, narrow)
    with apart.session:
        exact = apart.run(sample, narrow)
    errors = {n: narrow[n.output] - exact[n.output] for n in wide.nodes if n.output in narrow}
    return errors, {node: _relative(error, exact[node.output]) for node, error in errors.items()}


def _output_errors(
    wide: Graph, errors: dict[Node, Array], sample: Sequence[Array]
) -> Iterator[float]:
    """Add the errors to the float graph one at a time, and yield how far the outputs move."""
    by_name = {node.name: replace(node.output, layout=None) for node in errors}

    def disturb(steps: Steps, node: Node) -> Tensor | None:
        if node.name not in by_name:
            return None
        clean = steps.make(replace(node.output), node.op, *node.inputs)
        return steps(ops.Eltwise("add"), clean, steps.input(by_name[node.name]))

    disturbed = rewrite(wide, [disturb], once=True)
    nothing = {node: np.zeros_like(errors[node]) for node in wide.nodes if node in errors}
    with exposing(disturbed, wide.outputs, "cpu") as session:
        exact = session.run(*sample, *nothing.values())
        for node in progress(errors, "Ranking layers"):
            moved = session.run(*sample, *(nothing | {node: errors[node]}).values())
            yield max(map(_distance, moved, exact))


def _distance(moved: Array, exact: Array) -> float:
    """Measure an output's relative error, or that of its small values if they stand apart."""
    if moved.shape != exact.shape or not exact.size:
        return float(moved.shape != exact.shape)
    exact = exact.astype(np.float64)
    distances = [_relative(moved - exact, exact)]
    for axis, length in enumerate(exact.shape):
        if exact.size >= _ENOUGH_VALUES * length:
            ours, theirs = (np.moveaxis(a, axis, 0).reshape(length, -1) for a in (moved, exact))
            quiet = quiet_group(np.abs(theirs).max(1))
            distances.append(_relative(ours[quiet] - theirs[quiet], theirs[quiet]))
    return max(distances)


def _relative(error: Array, exact: Array) -> float:
    finite = np.isfinite(exact)
    return float(np.linalg.norm(error[finite])) / max(float(np.linalg.norm(exact[finite])), 1e-30)
