"""Moves a residual add into the epilogue of the layer that makes one of its operands."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import merging, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def fuse_residual(graph: Graph) -> Graph:
    return rewrite(graph, [merging(_fuse, ops.Eltwise)], if_any=ops.Eltwise)


def _fuse(layer: Node, add: Node) -> Node | None:
    if not isinstance(add.op, ops.Eltwise) or add.op.function != "add":
        return None
    if not isinstance(layer.op, ops.Conv | ops.Dense) or layer.op.activation != ops.IDENTITY:
        return None
    (other,) = (tensor for tensor in add.inputs if tensor is not layer.output)
    if layer.residual or not other.is_float or other.shape != layer.output.shape:
        return None
    fused = replace(layer.op, activation=add.op.activation)
    return replace(layer, op=fused).with_operands(residual=other)
