"""Looks back from a tensor, past copies and conversions, to what computed its values."""

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor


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
