"""Turns explicit zero padding into the padding of the convolution after it."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import merging, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def fold_padding(graph: Graph) -> Graph:
    return rewrite(graph, [merging(_fold, ops.Conv)], if_any=ops.Pad)


def _fold(pad: Node, conv: Node) -> Node | None:
    if not isinstance(pad.op, ops.Pad) or not isinstance(conv.op, ops.Conv):
        return None
    batch, rows, columns, channels = pad.op.widths
    if conv.operand("x") is not pad.output or pad.op.value != 0 or any(batch + channels):
        return None
    top, left, bottom, right = conv.op.pads
    pads = (top + rows[0], left + columns[0], bottom + rows[1], right + columns[1])
    return replace(conv, op=replace(conv.op, pads=pads)).with_operands(x=pad.operand("x"))
