"""Moves an activation into the epilogue of the layer before it."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import merging, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def fuse_activation(graph: Graph) -> Graph:
    return rewrite(graph, [merging(_fuse, ops.Activation)], if_any=ops.Activation)


def _fuse(layer: Node, after: Node) -> Node | None:
    if not isinstance(after.op, ops.Activation) or not isinstance(layer.op, ops.FusesActivation):
        return None
    if layer.op.activation != ops.IDENTITY:
        return None
    only_clamps_codes = after.op.bounds and after.output.quantization == layer.output.quantization
    if not (layer.output.is_float or only_clamps_codes):
        return None
    return replace(layer, op=replace(layer.op, activation=after.op))
