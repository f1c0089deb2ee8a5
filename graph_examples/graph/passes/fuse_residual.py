"""Moves a residual add into the epilogue of the convolution that makes one of its operands."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import merging, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def fuse_residual(graph: Graph) -> Graph:
    return rewrite(graph, [merging(_fuse, ops.Eltwise)], if_any=ops.Eltwise)


def _fuse(conv: Node, add: Node) -> Node | None:
    if not isinstance(add.op, ops.Eltwise) or add.op.function != "add":
        return None
    if not isinstance(conv.op, ops.Conv) or conv.op.activation != ops.IDENTITY:
        return None
    (other,) = (tensor for tensor in add.inputs if tensor is not conv.output)
    if conv.residual or not other.is_float or other.shape != conv.output.shape:
        return None
    fused = replace(conv.op, activation=add.op.activation)
    return replace(conv, op=fused).with_operands(residual=other)
