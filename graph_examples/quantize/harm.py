"""Ranks the layers of an 8-bit graph by what each one's own error does to the outputs.

A layer's own error is its result less what float makes of the same inputs. Its harm is how far the
float network's outputs move when that error alone is added to the layer's result.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from graph_examples.graph import Array, Graph, Node, ops
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.calibration import CACHE_KIND, cache_key
from graph_examples.quantize.int8 import equalized
from graph_examples.quantize.observation import Samples, run_exposed
from graph_examples.quantize.wipeout import quiet_group
from graph_examples.runtime import Session
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress

# Each trial is one float run. A network too large to try every layer within this many operations
# has those with the largest own errors tried.
_TRIAL_FLOPS, _FEWEST_TRIALS = 3e11, 12
_ENOUGH_VALUES = 16


@dataclass(frozen=True)
class LayerHarm:
    """Relative L2 errors: of the layer's result (`own`), and of the outputs because of it."""

    name: str
    own: float
    harm: float


def rank_layers(graph: Graph, narrowed: Graph, samples: Samples) -> list[LayerHarm]:
    """Rank the layers of `to_int8(graph, samples)` on the first sample, the most harmful first."""
    key = digest("harm", cache_key(samples, graph, narrowed), *(n.name for n in narrowed.nodes))
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        return [LayerHarm(*row) for row in json.loads(bytes(entry))]
    reference, _ = equalized(graph, samples)
    errors, own = _own_errors(reference, narrowed, samples[0])
    trials = max(_FEWEST_TRIALS, int(_TRIAL_FLOPS / max(reference.flops, 1)))
    suspects = sorted(errors, key=lambda node: -own[node])[:trials]
    harms = _harms(reference, {node: errors[node] for node in suspects}, samples[0])
    rows = [LayerHarm(n.name, own[n], harm) for n, harm in zip(suspects, harms, strict=True)]
    rows.sort(key=lambda row: -row.harm)
    cache.store(CACHE_KIND, key, json.dumps([astuple(row) for row in rows]).encode())
    return rows


def _own_errors(
    reference: Graph, narrowed: Graph, sample: Sequence[Array]
) -> tuple[dict[Node, Array], dict[Node, float]]:
    """Run each float layer on the 8-bit run's values. Returns the errors, and their sizes.

    A layer that only moves values gets no row: their rounding counts against the next one.
    """
    (codes,) = run_exposed(narrowed, [retyped_inputs(sample, reference, narrowed)], "")
    narrow = {node.name: node.output for node in narrowed.nodes if node.output.quantization}
    rounded = {
        node: narrow[node.name].real(codes[narrow[node.name]])
        for node in reference.nodes
        if node.name in narrow
        and (isinstance(node.op, ops.Concat) or not isinstance(node.op, ops.Movement))
    }
    given = {node.output: replace(node.output) for node in rounded}
    apart = Graph(
        [*reference.inputs, *given.values()],
        [replace(n, inputs=tuple(given.get(t, t) for t in n.inputs)) for n in reference.nodes],
    )
    (exact,) = run_exposed(apart, [[*sample, *rounded.values()]], "")
    errors = {node: values - exact[node.output] for node, values in rounded.items()}
    return errors, {node: _relative(error, exact[node.output]) for node, error in errors.items()}


def _harms(reference: Graph, errors: dict[Node, Array], sample: Sequence[Array]) -> Iterator[float]:
    """Add the errors to the float graph one at a time, and yield how far the outputs move."""
    disturbances = {node: replace(node.output, layout=None) for node in errors}
    disturbed = Graph([*reference.inputs, *disturbances.values()], [], reference.outputs)
    for node in reference.nodes:
        if node in errors:
            clean, name = replace(node.output), f"{node.name}/disturbed"
            add = Node(name, ops.Eltwise("add"), (clean, disturbances[node]), node.outputs)
            disturbed.nodes += [replace(node, outputs=(clean,)), add]
        else:
            disturbed.nodes.append(node)
    nothing = {node: np.zeros_like(error) for node, error in errors.items()}
    with Session(disturbed, "cpu") as session:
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
