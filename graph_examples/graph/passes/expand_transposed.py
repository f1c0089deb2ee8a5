"""Decomposes transposed convolutions, so that a backend needs no kernel for them."""

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph
from graph_examples.graph.passes.decompose import decompose


def expand_transposed(graph: Graph) -> Graph:
    return decompose(graph, lambda node: not isinstance(node.op, ops.ConvTranspose))
