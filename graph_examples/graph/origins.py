"""Looks back from a tensor, past copies and conversions, to what computed its values."""

from typing import Literal

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Shape, Tensor

Role = Literal["values", "probabilities", "indices", "rows"]


def role_of(graph: Graph, tensor: Tensor) -> Role:
    """Say what an output means, which decides how it is judged."""
    if tensor in rankings(graph):
        return "rows"
    if chooser(graph, tensor):
        return "indices"
    return "probabilities" if all(map(gives_scores, origins(graph, tensor))) else "values"


def chooser(graph: Graph, tensor: Tensor) -> Node | None:
    """Find the arg-max or the comparison whose choices `tensor` holds, in the same order."""
    for node in reversed(graph.nodes):
        if node.output is tensor and isinstance(node.op, ops.ArgMax | ops.Compare):
            return node
        if node.output is tensor and isinstance(node.op, ops.Reshape | ops.Cast | ops.Convert):
            tensor = node.inputs[0]
    return None


def rankings(graph: Graph) -> dict[Tensor, Node]:
    """Find the tensors that have a row for each item that a TopK or a detector keeps, and that."""
    ranked: dict[Tensor, Node] = {}
    for node in graph.nodes:
        rankers = [node] if ranked_shape(node) else [ranked[t] for t in node.inputs if t in ranked]
        for ranker in rankers:
            count = ranked_shape(ranker)[-1]
            ranked |= {tensor: ranker for tensor in node.outputs if count in tensor.shape}
    return ranked


def ranked_shape(node: Node) -> Shape:
    """Give the shape of the lists that a node ranks, which ends with their length, or else ()."""
    op, shape = node.op, node.output.shape
    if isinstance(op, ops.DetectionOutput) or (isinstance(op, ops.Opaque) and op.detects):
        return shape[:2]
    if isinstance(op, ops.Opaque) and op.description in ("TopK", "TOPK_V2"):
        sizes = enumerate(zip(shape, node.inputs[0].shape, strict=True))
        return next((shape[: axis + 1] for axis, (kept, given) in sizes if kept != given), shape)
    return ()


def ancestors(graph: Graph, tensor: Tensor) -> list[Node]:
    """Every node that `tensor` depends on, in running order."""
    wanted, found = {tensor}, []
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            wanted.update(node.inputs)
    return found[::-1]


def origins(graph: Graph, tensor: Tensor) -> list[ops.Op | None]:
    """The operators whose results `tensor` holds. None stands for an input or a constant."""
    producers = graph.producers()
    return [producers[t].op if t in producers else None for t in _sources(graph, tensor, False)]


def common_step(graph: Graph, tensor: Tensor) -> float | None:
    """The step of the codes that `tensor` holds, or was dequantised from, if all share one."""
    steps = {t.scale if t.quantization else None for t in _sources(graph, tensor, True)}
    return steps.pop() if len(steps) == 1 else None


def gives_scores(op: ops.Op | None) -> bool:
    """Whether the operator squeezes its results into 0..1."""
    last = op.activation if isinstance(op, ops.FusesActivation) else op
    is_logistic = isinstance(last, ops.Activation) and last.function == "logistic"
    return is_logistic or isinstance(op, ops.Softmax)


def _sources(graph: Graph, tensor: Tensor, stop_at_codes: bool) -> list[Tensor]:
    wanted = {tensor: None}
    for node in reversed(graph.nodes):
        copies = isinstance(node.op, ops.Convert | ops.Movement)
        if copies and node.output in wanted and not (stop_at_codes and node.output.quantization):
            del wanted[node.output]
            wanted.update(dict.fromkeys(node.inputs))
    return list(wanted)
