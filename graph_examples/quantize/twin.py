"""Sets a narrow graph beside the float graph that it follows layer for layer, its twin."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.backends import ref
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize.int8 import equalized
from graph_examples.quantize.observation import Samples
from graph_examples.quantize.retyping import ElementType, Retyper
from graph_examples.runtime import Session

Values = dict[Tensor, Array]
_FLOAT = ElementType(np.dtype(np.float32))


@dataclass(frozen=True)
class LayerDrift:
    """Relative L2 errors against float. `own` and `inherited` add up as vectors to `total`."""

    name: str
    kind: str
    own: float  # From this layer's rounded weights and results, and the conversion of its inputs.
    inherited: float  # What a float layer would make of the errors in its inputs.
    total: float


def widened(graph: Graph) -> Graph:
    """A graph that is stored in F16, computing in F32. Any other comes back as it is."""
    if not any(node.output.dtype == np.float16 for node in graph.nodes):
        return graph
    return widen(optimize(graph))


@graph_pass
def widen(graph: Graph) -> Graph:
    """Make every float16 layer of ours float32."""
    retyper = Retyper(graph)

    def retype(node: Node) -> Node:
        if isinstance(node.op, ops.Opaque) or node.output.dtype != np.float16:
            return retyper.kept(node)
        inputs = [retyper.read(t, _FLOAT if t.is_float else _type_of(t)) for t in node.inputs]
        return retyper.typed(node, inputs, _FLOAT)

    return retyper.apply(retype)


def float_twin(graph: Graph, narrowed: Graph, calibration: Samples) -> Graph:
    """`graph` with the layers of `narrowed`, and with the gains that equalising gave them."""
    if any(node.output.quantization for node in narrowed.nodes):
        return equalized(graph, calibration)[0]
    return optimize(widened(graph))


def exposing(graph: Graph, tensors: Iterable[Tensor], target: str) -> Session:
    """A session whose outputs are `tensors`. What only `cpu` can run goes there, unremarked."""
    exposed = Graph(graph.inputs, graph.nodes, list(dict.fromkeys(tensors)))
    return Session(exposed, target, op_targets={ops.Opaque.kind: "cpu"})


def run_for_values(session: Session, inputs: Sequence[Array]) -> Values:
    return dict(zip(session.graph.outputs, session.run(*inputs), strict=True))


def all_values(graph: Graph, inputs: Sequence[Array], target: str) -> Values:
    """The value of every tensor that a layer makes."""
    with exposing(graph, graph.producers(), target) as session:
        return run_for_values(session, inputs)


def as_twin_values(twin: Graph, narrowed: Graph, values: Mapping[Tensor, Array]) -> Values:
    """The real numbers that a narrow run made, under the twin's tensors."""
    narrow = {node.name: node.outputs for node in narrowed.nodes}
    pairs = [
        pair
        for node in twin.nodes
        for pair in zip(node.outputs, narrow.get(node.name, ()), strict=False)
    ]
    pairs += zip(twin.outputs, narrowed.outputs, strict=True)
    return {
        wide: tensor.real(values[tensor]).astype(wide.dtype)
        for wide, tensor in pairs
        if tensor in values and tensor.shape == wide.shape
    }


def layer_drifts(twin: Graph, narrow: Values, inputs: Sequence[Array]) -> list[LayerDrift]:
    """Split each layer's error, by running its float form on what the narrow run fed it.

    A layer that `narrow` lacks has no row, and its error counts as that of the next.
    """
    exact = all_values(twin, inputs, "cpu")
    fed = dict(zip(twin.inputs, inputs, strict=True)) | narrow
    rows = []
    for node in twin.nodes:
        out = node.output
        if isinstance(node.op, ops.Opaque | ops.DetectionOutput):
            fed = {tensor: exact[tensor] for tensor in node.outputs} | fed
            unrounded = fed[out]  # These run in float on both sides.
        else:
            operands = [t.values() if t.constant else fed[t] for t in node.inputs]
            unrounded = ref.evaluate(node, operands)
            fed.setdefault(out, unrounded)
        if out in narrow and narrow[out].shape == exact[out].shape:
            pairs = (narrow[out], unrounded), (unrounded, exact[out]), (narrow[out], exact[out])
            errors = (_relative_distance(*pair, exact[out]) for pair in pairs)
            rows.append(LayerDrift(node.name, node.op.kind, *errors))
    return rows


def _type_of(tensor: Tensor) -> ElementType:
    return ElementType(tensor.dtype, tensor.quantization)


@np.errstate(invalid="ignore", over="ignore")
def _relative_distance(first: Array, second: Array, exact: Array) -> float:
    errors = np.where(first == second, 0.0, first.astype(np.float64) - second)
    distance = float(np.linalg.norm(errors.ravel()))
    length = float(np.linalg.norm(exact[np.isfinite(exact)].astype(np.float64)))
    return distance / length if length else distance and math.inf
