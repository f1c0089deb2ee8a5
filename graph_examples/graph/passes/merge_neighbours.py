"""Merges padding, residual adds and activations into the layers beside them."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import merging, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def fold_padding(graph: Graph) -> Graph:
    """Turn explicit zero padding into the padding of the convolution after it."""
    return rewrite(graph, [merging(_with_padding, ops.Conv)], if_any=ops.Pad)


def _with_padding(pad: Node, conv: Node) -> Node | None:
    if not isinstance(pad.op, ops.Pad) or not isinstance(conv.op, ops.Conv):
        return None
    batch, rows, columns, channels = pad.op.widths
    if conv.operand("x") is not pad.output or pad.op.value != 0 or any(batch + channels):
        return None
    top, left, bottom, right = conv.op.pads
    pads = (top + rows[0], left + columns[0], bottom + rows[1], right + columns[1])
    return replace(conv, op=replace(conv.op, pads=pads)).with_operands(x=pad.operand("x"))


@graph_pass
def fuse_residual(graph: Graph) -> Graph:
    """Move a residual add into the epilogue of the layer that makes one of its operands."""
    return rewrite(graph, [merging(_with_residual, ops.Eltwise)], if_any=ops.Eltwise)


def _with_residual(layer: Node, add: Node) -> Node | None:
    if not isinstance(add.op, ops.Eltwise) or add.op.function != "add":
        return None
    if not isinstance(layer.op, ops.Conv | ops.Dense) or layer.op.activation != ops.IDENTITY:
        return None
    (other,) = (tensor for tensor in add.inputs if tensor is not layer.output)
    if layer.residual or not other.is_float or other.shape != layer.output.shape:
        return None
    fused = replace(layer.op, activation=add.op.activation)
    return replace(layer, op=fused).with_operands(residual=other)


@graph_pass
def fuse_activation(graph: Graph) -> Graph:
    """Move an activation into the epilogue of the layer before it."""
    return rewrite(graph, [merging(_with_activation, ops.Activation)], if_any=ops.Activation)


def _with_activation(layer: Node, after: Node) -> Node | None:
    if not isinstance(after.op, ops.Activation) or not isinstance(layer.op, ops.FusesActivation):
        return None
    if layer.op.activation != ops.IDENTITY:
        return None
    only_clamps_codes = after.op.bounds and after.output.quantization == layer.output.quantization
    if not (layer.output.is_float or only_clamps_codes):
        return None
    return replace(layer, op=replace(layer.op, activation=after.op))
