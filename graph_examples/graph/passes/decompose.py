"""Takes apart the layers that a target, a format or a type cannot hold whole."""

from collections.abc import Callable
from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node, Supports
from graph_examples.graph.rewrite import Rule, Steps, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass


@graph_pass
def decompose(graph: Graph, supports: Supports) -> Graph:
    """Decompose every node that `supports` refuses, and then any such piece of one.

    A node with no decomposition stays, for the caller to hand on or refuse. The last piece of a
    node keeps its name and output.
    """
    if all(map(supports, graph.nodes)):
        return graph.with_nodes(graph.nodes)
    return rewrite(graph, [decomposing(supports)])


def expand_transposed(graph: Graph) -> Graph:
    """Decompose transposed convolutions, so that a backend needs no kernel for them."""
    return decompose(graph, lambda node: not isinstance(node.op, ops.ConvTranspose))


def decomposing(supports: Supports) -> Rule:
    """Make `decompose` a rule, for use among other rules."""

    def rule(steps: Steps, node: Node) -> Tensor | None:
        return None if supports(node) else node.op.decompose(steps, node)

    return rule


def describe_unsupported(graph: Graph, supports: Supports) -> str:
    """Name each operator that `supports` refuses, with one layer of it. Empty if there is none."""
    layers: dict[str, str] = {}
    for node in graph.nodes:
        if not supports(node):
            kind = node.op.description if isinstance(node.op, ops.Opaque) else node.op.kind
            kind = node.op.function if isinstance(node.op, ops.Activation) else kind
            layers.setdefault(kind, node.name)
    return ", ".join(f"{kind} (layer '{layers[kind]}')" for kind in sorted(layers))


def unfuse(kept: Callable[[ops.Activation], bool]) -> Rule:
    """Make a rule that separates a fused residual, and any fused activation that is not `kept`."""

    def rule(steps: Steps, node: Node) -> Tensor | None:
        op = node.op
        if not isinstance(op, ops.FusesActivation):
            return None
        bare = replace(op, activation=ops.IDENTITY)
        if node.residual:
            y = steps(bare, *node.with_operands(residual=None).inputs)
            return steps(ops.Eltwise("add", op.activation), y, node.residual)
        if op == bare or kept(op.activation):
            return None
        return steps(op.activation, steps.like(node.output, bare, *node.inputs))

    return rule


def through_floats(steps: Steps, node: Node) -> Tensor:
    """Dequantise, compute and quantise, in place of an integer layer."""
    op = replace(node.op, points=()) if isinstance(node.op, ops.Activation) else node.op
    return steps.like(node.output, ops.Convert(), steps(op, *map(steps.real, node.inputs)))
