"""Converts a float32 graph to half precision."""

import math
from collections.abc import Container, Sequence
from dataclasses import replace

import numpy as np

from graph_examples.graph import Graph, Node, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize.lowering import lower, pieces_by_layer
from graph_examples.quantize.masks_and_floors import norm_nodes
from graph_examples.quantize.precision import float_region, named_nodes
from graph_examples.quantize.retyping import ElementType, Retyper, require_float

_HALF = ElementType(np.dtype(np.float16))
_LARGEST = float(np.finfo(np.float16).max)


def to_half(graph: Graph, *, keep_float: Sequence[str] = (), widened: Container[str] = ()) -> Graph:
    """Give the network float16 weights and activations. Its inputs keep their types.

    `keep_float` names the layers and operator kinds that stay float32, as norms and floors do.
    `widened` names single nodes of the optimised graph that do.
    """
    require_float(graph)
    optimised = optimize(graph)  # First, so that batch norm is folded before the one rounding.
    kept = {*_named_layers(graph, optimised, keep_float), *norm_nodes(optimised)}
    kept.update(node for node in optimised.nodes if node.name in widened)
    return halve(optimised, float_region(optimised, kept))


@graph_pass
def halve(graph: Graph, kept: Container[Node]) -> Graph:
    """Make every layer float16, but those that are `kept` and those whose types are fixed."""
    retyper = Retyper(graph)

    def retype(node: Node) -> Node:
        fixed = isinstance(node.op, ops.DetectionOutput | ops.Opaque | ops.Convert | ops.Cast)
        if node in kept or fixed or not node.output.is_float:
            return retyper.kept(node)
        inputs = [retyper.read(tensor, _HALF) for tensor in node.inputs]
        return retyper.typed(_with_filler_in_range(node), inputs, _HALF)

    return retyper.apply(retype)


def _named_layers(stored: Graph, optimised: Graph, names: Sequence[str]) -> list[Node]:
    """Match names as the 8-bit types do, and keep a fused layer whole if a piece is named."""
    if not names:
        return []
    lowered = lower(stored)
    named = named_nodes(stored, lowered, names)
    kept = {node.name for node in named}
    kept.update(name for name, nodes in pieces_by_layer(lowered).items() if named & set(nodes))
    return [node for node in optimised.nodes if node.name in kept]


def _with_filler_in_range(node: Node) -> Node:
    """Saturate a pad's filler, as constants are, so that -1e9 before a max pool stays finite."""
    if isinstance(node.op, ops.Pad) and _LARGEST < abs(node.op.value) < math.inf:
        return replace(node, op=replace(node.op, value=math.copysign(_LARGEST, node.op.value)))
    return node
