"""Cancels transposes that have element-wise layers between them, as round ConvNeXt's blocks."""

from dataclasses import replace

from graph_examples.graph import ops
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Rewriter, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass

_DEPTH = 8


@graph_pass
def cancel_transposes(graph: Graph) -> Graph:
    return rewrite(graph, [_hoist, _into_product, _after_narrowing], if_any=ops.Transpose)


def _hoist(steps: Rewriter, node: Node) -> Node | None:
    """Move a transpose above an element-wise layer, if it will then meet only its inverses."""
    if not isinstance(node.op, ops.Transpose):
        return None
    order, layer = node.op.order, steps.producer(node.inputs[0])
    if layer is None or not _is_private_layer(steps, layer):
        return None
    if not all(_turns_for_free(steps, x, order, _DEPTH) for x in layer.inputs):
        return None
    steps.absorb(layer)
    turned = {x: _turned(steps, x, node.op) for x in layer.inputs}
    return replace(layer, inputs=tuple(turned[x] for x in layer.inputs), outputs=node.outputs)


def _is_private_layer(steps: Rewriter, node: Node) -> bool:
    return isinstance(node.op, ops.Activation | ops.Eltwise) and steps.readers(node.output) == 1


def _turns_for_free(steps: Rewriter, x: Tensor, order: tuple[int, ...], depth: int) -> bool:
    node = steps.producer(x)
    if node is None or len(x.shape) != len(order):
        return x.constant is not None
    if isinstance(node.op, ops.Transpose):
        return [node.op.order[axis] for axis in order] == sorted(order)
    free = (_turns_for_free(steps, tensor, order, depth - 1) for tensor in node.inputs)
    return depth > 0 and _is_private_layer(steps, node) and all(free)


def _turned(steps: Rewriter, x: Tensor, op: ops.Transpose) -> Tensor:
    if x.constant:
        whole = x.constant.reshape(*[1] * (len(op.order) - len(x.shape)), *x.shape)
        return Tensor.of(x.name, whole.transpose(*op.order), x.quantization)
    node = steps.producer(x)
    return node.inputs[0] if node and isinstance(node.op, ops.Transpose) else steps(op, x)


def _into_product(steps: Rewriter, node: Node) -> Node | None:
    """Let a product read its second operand the other way round."""
    maker = steps.producer(node.inputs[1]) if isinstance(node.op, ops.MatMul) else None
    if maker is None or not isinstance(node.op, ops.MatMul):
        return None
    rank = len(maker.output.shape)
    if maker.op != ops.Transpose((*range(rank - 2), rank - 1, rank - 2)):
        return None
    op = replace(node.op, transposed=not node.op.transposed)
    return replace(node, op=op).with_operands(second=maker.inputs[0])


def _after_narrowing(steps: Rewriter, node: Node) -> Tensor | None:
    """Reorder pixels after a 1×1 convolution, not before it, if it leaves fewer channels."""
    op = node.op
    if not isinstance(op, ops.Conv) or node.residual or op.stride != (1, 1) or any(op.pads):
        return None
    x, weights, bias = node.inputs
    maker = steps.producer(x)
    if maker is None or not isinstance(maker.op, ops.Transpose) or maker.op.order[3] != 3:
        return None
    if weights.shape[1:3] != (1, 1) or weights.shape[0] >= x.shape[3] or steps.readers(x) > 1:
        return None
    steps.absorb(maker)
    return steps(maker.op, steps.like(node.output, op, maker.inputs[0], weights, bias))
