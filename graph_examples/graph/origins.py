"""Says what each tensor means, by looking past copies and conversions to what computed it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Shape, Tensor

Role = Literal["values", "probabilities", "indices", "rows"]


class Origin(NamedTuple):
    makers: frozenset[Node | None]  # Those whose results it holds. None is an input or a constant.
    step: float | None  # That of the codes that it holds or was dequantised from, if all share one.
    chooser: Node | None = None  # The arg-max or comparison whose choices it holds, in order.
    ranker: Node | None = None  # The TopK, list or detector for each of whose items it has a row.

    @property
    def role(self) -> Role:
        if self.ranker or self.chooser:
            return "rows" if self.ranker else "indices"
        return "probabilities" if all(map(gives_scores, self.makers)) else "values"


def origins(graph: Graph) -> dict[Tensor, Origin]:
    found = {t: Origin(frozenset([None]), _step(t)) for t in (*graph.inputs, *graph.constants())}
    places, ranked = {node: place for place, node in enumerate(graph.nodes)}, dict[Tensor, Node]()
    for node in graph.nodes:
        op, read = node.op, [found[tensor] for tensor in node.inputs]
        makers: frozenset[Node | None] = frozenset([node])
        step, chooser = None, node if isinstance(op, ops.ArgMax | ops.Compare) else None
        if isinstance(op, ops.Convert | ops.Movement):
            copied = read[:1] if isinstance(op, ops.Gather) else read
            makers = makers.difference([node]).union(*(origin.makers for origin in copied))
            step = read[0].step if len({origin.step for origin in copied}) == 1 else None
        if isinstance(op, ops.Reshape | ops.Cast | ops.Convert | ops.Guard):
            chooser = read[0].chooser
        rankers = {node} if ranked_shape(node) else {ranked[t] for t in node.inputs if t in ranked}
        latest = sorted(rankers, key=places.__getitem__, reverse=True)
        for tensor in node.outputs:
            ranker = next((r for r in latest if ranked_shape(r)[-1] in tensor.shape), None)
            if ranker or (latest and isinstance(op, ops.Movement | ops.Convert)):
                ranked[tensor] = ranker or latest[0]  # Rows may be flattened for a while.
            found[tensor] = Origin(makers, _step(tensor) or step, chooser, ranker)
    return found


def gives_scores(node: Node | None) -> bool:
    """Whether the layer squeezes its results into 0..1."""
    op = node and node.op
    last = op.activation if isinstance(op, ops.FusesActivation) else op
    is_logistic = isinstance(last, ops.Activation) and last.function == "logistic"
    return is_logistic or isinstance(op, ops.Softmax)


def ranked_shape(node: Node) -> Shape:
    """Give the shape of the lists that a node ranks, which ends with their length, or else ()."""
    op, shape = node.op, node.output.shape
    if isinstance(op, ops.Prefix):
        return *shape[: op.axis], shape[op.axis] // op.unit
    return (
        shape[:2]
        if isinstance(op, ops.DetectionOutput)
        else shape
        if isinstance(op, ops.TopK)
        else ()
    )


def ancestors(graph: Graph, tensor: Tensor) -> list[Node]:
    """Every node that `tensor` depends on, in running order."""
    wanted, found = {tensor}, []
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            wanted.update(node.inputs)
    return found[::-1]


def downstream(graph: Graph, is_source: Callable[[Node], bool]) -> set[Tensor]:
    """Every tensor that depends on a node for which `is_source` holds."""
    reached = set[Tensor]()
    for node in graph.nodes:
        if is_source(node) or not reached.isdisjoint(node.inputs):
            reached.update(node.outputs)
    return reached


def _step(tensor: Tensor) -> float | None:
    codes = tensor.quantization
    return codes.scales[0] if codes and len(codes.scales) == 1 else None
