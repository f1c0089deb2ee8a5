"""Merges padding, residual adds and activations into the layers beside them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Rewriter, merging, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass


@graph_pass
def fold_padding(graph: Graph) -> Graph:
    """Turn explicit padding into that of the convolution or max pool after it."""

    def into_pool(steps: Rewriter, node: Node) -> Node | Tensor | None:
        return merging(partial(_padded_pool, steps), ops.Pool)(steps, node)

    return rewrite(graph, [merging(_padded_conv, ops.Conv), into_pool], if_any=ops.Pad)


def _joined_pads(pad: ops.Pad, window: ops.Conv | ops.Pool) -> ops.Pads | None:
    batch, rows, columns, channels = pad.widths
    top, left, bottom, right = window.pads
    pads = (top + rows[0], left + columns[0], bottom + rows[1], right + columns[1])
    return None if any(batch + channels) else pads


def _padded_conv(pad: Node, conv: Node) -> Node | None:
    if not isinstance(pad.op, ops.Pad) or not isinstance(conv.op, ops.Conv):
        return None
    if conv.operand("x") is not pad.output or pad.op.value != 0 or conv.op.dynamic == "row":
        return None
    if not (pads := _joined_pads(pad.op, conv.op)):
        return None
    return replace(conv, op=replace(conv.op, pads=pads)).with_operands(x=pad.operand("x"))


def _padded_pool(steps: Rewriter, pad: Node, pool: Node) -> Node | None:
    """A max pool skips its padding. That changes nothing if each window has a pixel no lower."""
    op = pool.op
    if not isinstance(pad.op, ops.Pad) or not isinstance(op, ops.Pool):
        return None
    if op.function != "max" or op.ceil or not (pads := _joined_pads(pad.op, op)):
        return None
    if any(width >= side for width, side in zip(pads, op.kernel * 2, strict=True)):
        return None
    (x,) = pad.inputs
    is_lowest_code = x.quantization and to_codes(pad.op.value, x) == np.iinfo(x.dtype).min
    if not (is_lowest_code or pad.op.value <= _lowest_result(steps.producer(x))):
        return None
    return replace(pool, op=replace(op, pads=pads), inputs=(x,))


def _lowest_result(node: Node | None) -> float:
    last = node and (node.op.activation if isinstance(node.op, ops.FusesActivation) else node.op)
    return min(last.bounds) if isinstance(last, ops.Activation) and last.bounds else -math.inf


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
