"""Removes transposes: those that move nothing, that cancel, or that weights can absorb."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.passes.cancel_transposes import cancel_transposes
from graph_examples.graph.passes.shorten_chains import shorten_chains
from graph_examples.graph.rewrite import Rewriter, Steps, drop_dead, merging, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass


@graph_pass
def simplify_layout(graph: Graph) -> Graph:
    graph = rewrite(graph, [merging(_merge_transposes, ops.Transpose)], if_any=ops.Transpose)
    graph = drop_dead(shorten_chains(drop_dead(cancel_transposes(graph))))
    graph = rewrite(graph, [_as_reshape, merging(_merge_reshapes, ops.Reshape), _absorb_into_dense])
    outputs = set(graph.outputs)

    def skip_idle_reshape(steps: Steps, node: Node) -> Tensor | None:
        """Skip a reshape to the same shape, which would stand in the way of fusing."""
        idle = isinstance(node.op, ops.Reshape) and node.inputs[0].shape == node.output.shape
        return node.inputs[0] if idle and node.output not in outputs else None

    return drop_dead(rewrite(graph, [skip_idle_reshape], if_any=ops.Reshape))


def _merge_transposes(first: Node, second: Node) -> Node | None:
    if not isinstance(first.op, ops.Transpose) or not isinstance(second.op, ops.Transpose):
        return None
    return replace(first, op=ops.Transpose(tuple(first.op.order[i] for i in second.op.order)))


def _as_reshape(steps: Steps, node: Node) -> Node | None:
    if isinstance(node.op, ops.Concat) and len(node.inputs) == 1:  # Its other parts were empty.
        return replace(node, op=ops.Reshape(node.output.shape))
    if isinstance(node.op, ops.Transpose):
        moved = [axis for axis in node.op.order if node.inputs[0].shape[axis] > 1]
        if moved == sorted(moved):
            return replace(node, op=ops.Reshape(node.output.shape))
    return None


def _merge_reshapes(first: Node, second: Node) -> Node | None:
    if isinstance(first.op, ops.Reshape) and isinstance(second.op, ops.Reshape):
        return replace(second, inputs=first.inputs)
    return None


def _absorb_into_dense(steps: Rewriter, dense: Node) -> Node | None:
    """For transpose, flatten, dense: reorder the weights' columns once, not the data each run."""
    if not isinstance(dense.op, ops.Dense):
        return None
    reshapes = (n for n in steps.feeders(dense) if isinstance(n.op, ops.Reshape))
    flatten = next((n for n in reshapes if n.output is dense.operand("x")), None)
    transpose = flatten and steps.producer(flatten.operand("x"))
    if flatten is None or transpose is None or not isinstance(transpose.op, ops.Transpose):
        return None
    order, (batch, *axes) = transpose.op.order, transpose.output.shape
    if order[0] != 0 or flatten.output.shape[:-1] != (batch,):
        return None
    weights = dense.operand("weights")
    undo = (order.index(axis) for axis in range(len(order)))
    columns = weights.data.reshape(weights.shape[0], *axes).transpose(*undo)
    reordered = Tensor.of(weights.name, columns.reshape(*weights.shape), weights.quantization)
    flat = replace(flatten.output)  # Its elements are in another order, so it is another tensor.
    steps.absorb(flatten)
    steps.insert(replace(flatten, inputs=transpose.inputs, outputs=(flat,)))
    return dense.with_operands(x=flat, weights=reordered)
