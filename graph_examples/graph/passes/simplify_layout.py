"""Removes transposes: those that move nothing, that cancel, or that weights can absorb."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.passes.drop_dead import drop_dead
from graph_examples.graph.passes.merging import merge_pairs
from graph_examples.graph.tensor import Tensor


def simplify_layout(graph: Graph) -> Graph:
    graph = merge_pairs(graph, _merge_transposes)
    graph = graph.with_nodes(map(_as_reshape, graph.nodes))
    graph = _absorb_into_dense(merge_pairs(graph, _merge_reshapes))
    return drop_dead(_bypass_idle_reshapes(graph))


def _merge_transposes(first: Node, second: Node) -> Node | None:
    if not isinstance(first.op, ops.Transpose) or not isinstance(second.op, ops.Transpose):
        return None
    return replace(first, op=ops.Transpose(tuple(first.op.order[i] for i in second.op.order)))


def _as_reshape(node: Node) -> Node:
    if isinstance(node.op, ops.Transpose):
        moved = [axis for axis in node.op.order if node.inputs[0].shape[axis] > 1]
        if moved == sorted(moved):
            return replace(node, op=ops.Reshape(node.output.shape))
    return node


def _merge_reshapes(first: Node, second: Node) -> Node | None:
    if isinstance(first.op, ops.Reshape) and isinstance(second.op, ops.Reshape):
        return replace(second, inputs=first.inputs)
    return None


def _bypass_idle_reshapes(graph: Graph) -> Graph:
    """Let readers skip a reshape to the same shape, which would stand in the way of fusing."""
    same: dict[Tensor, Tensor] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(same.get(tensor, tensor) for tensor in node.inputs)
        if isinstance(node.op, ops.Reshape) and inputs[0].shape == node.output.shape:
            same[node.output] = inputs[0]
        nodes.append(replace(node, inputs=inputs))
    return graph.with_nodes(nodes)


def _absorb_into_dense(graph: Graph) -> Graph:
    """For transpose, flatten, dense: reorder the weights' columns once, not the data each run."""
    producers, consumers = graph.producers(), graph.consumers()
    changed: dict[Node, Node] = {}
    for dense in graph.nodes:
        flatten = producers.get(dense.inputs[0]) if isinstance(dense.op, ops.Dense) else None
        if flatten is None or not isinstance(flatten.op, ops.Reshape):
            continue
        transpose = producers.get(flatten.inputs[0])
        if transpose is None or not isinstance(transpose.op, ops.Transpose):
            continue
        order, (batch, *axes) = transpose.op.order, transpose.output.shape
        private = consumers[flatten.output] == [dense] and flatten.output not in graph.outputs
        if not private or order[0] != 0 or flatten.output.shape[:-1] != (batch,):
            continue
        x, weights, bias = dense.inputs
        undo = (order.index(axis) for axis in range(len(order)))
        columns = weights.data.reshape(weights.shape[0], *axes).transpose(*undo)
        reordered = Tensor.of(weights.name, columns.reshape(*weights.shape), weights.quantization)
        flat = replace(x)  # Its elements are now in another order, so it is another tensor.
        changed[flatten] = replace(flatten, inputs=transpose.inputs, outputs=(flat,))
        changed[dense] = replace(dense, inputs=(flat, reordered, bias))
    return graph.with_nodes(changed.get(node, node) for node in graph.nodes)
