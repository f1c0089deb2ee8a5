"""Half precision."""

import numpy as np

from graph_examples.graph import Graph, ops
from graph_examples.graph.passes import optimize
from graph_examples.quantize.retyping import ElementType, Retyper, require_float

_HALF = ElementType(np.dtype(np.float16))


def to_half(graph: Graph) -> Graph:
    """The same network with float16 weights and activations. Its inputs keep their types."""
    require_float(graph)
    graph = optimize(graph)  # First, so that batch norm is folded before the one rounding.
    retyper = Retyper(graph)
    for node in graph.nodes:
        if isinstance(node.op, ops.DetectionOutput | ops.Opaque | ops.Convert):
            retyper.keep(node)
        else:
            retyper.add(node, [retyper.read(tensor, _HALF) for tensor in node.inputs], _HALF)
    return retyper.finish({})
