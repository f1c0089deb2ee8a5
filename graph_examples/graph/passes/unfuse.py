"""Rules that take a layer apart where a format or a type cannot hold it whole."""

from collections.abc import Callable
from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Node
from graph_examples.graph.rewrite import Rule, Steps
from graph_examples.graph.tensor import Tensor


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
