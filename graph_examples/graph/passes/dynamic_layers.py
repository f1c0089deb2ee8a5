"""Restates dynamically quantised layers in floats, for what cannot multiply their codes."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.ops.dynamic import real_weights
from graph_examples.graph.passes.decompose import decompose
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.sum_bounds import MAX_INT32_PRODUCTS
from graph_examples.graph.verify import graph_pass


def expand_dynamic(graph: Graph) -> Graph:
    """Decompose the dynamic layers that are not one matrix product of codes in 32 bits.

    They round their inputs all the same. Most are depthwise, and floats are as quick for those.
    """
    return decompose(graph, lambda node: not ops.dynamic_span(node.op) or _is_product(node))


def _is_product(node: Node) -> bool:
    weights = node.operand("weights")
    is_whole = weights.shape[-1] == node.operand("x").shape[-1]
    fits = weights.size // weights.shape[0] <= MAX_INT32_PRODUCTS
    return is_whole and fits and not weights.is_float


@graph_pass
def without_dynamic(graph: Graph) -> Graph:
    """Make each dynamic layer a float one, which leaves its input unrounded."""

    def rule(steps: Steps, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Weighted) or not node.op.dynamic:
            return None
        plain = replace(node, op=replace(node.op, dynamic=None))
        return plain.with_operands(weights=real_weights(node.operand("weights")))

    return rewrite(graph, [rule])
