"""Restates a float graph in the operators that have integer forms."""

from dataclasses import replace

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.rewrite import Steps, rewrite


def lower(graph: Graph) -> Graph:
    """Optimise, then take apart what integers cannot fuse.

    The last piece of a layer keeps its name and output, so a name means the same in every type.
    """
    return rewrite(optimize(graph), [_affine_as_convolution, _unfuse])


def pieces_by_layer(lowered: Graph) -> dict[str, list[Node]]:
    """Map the name of each layer of the optimised graph to the nodes that it became, in order."""
    layers: dict[str, list[Node]] = {}
    owner = ""
    for node in reversed(lowered.nodes):
        if not _is_piece(node, owner):
            owner = node.name
        layers.setdefault(owner, []).insert(0, node)
    return layers


def rejoin(narrowed: Graph) -> Graph:
    """Fuse again the pieces of the layers that stayed float, under each layer's own name."""

    def renamed(node: Node) -> Node:
        layer = next((name for name in node.fused if _is_piece(node, name)), None)
        if layer is None:
            return node
        return replace(node, name=layer, fused=tuple(n for n in node.fused if n != layer))

    optimised = optimize(narrowed)
    return optimised.with_nodes(map(renamed, optimised.nodes))


def _is_piece(node: Node, layer: str) -> bool:
    return node.name.rstrip("_0123456789") == f"{layer}/{node.op.kind}"


def _affine_as_convolution(steps: Steps, node: Node) -> Tensor | None:
    """Restate a scale and shift for each channel as a depthwise 1 × 1 convolution."""
    if not isinstance(node.op, ops.Affine):
        return None
    x, scale, shift = node.inputs
    channels, (clamp, function) = x.shape[-1], _split_activation(node.op)
    if len(x.shape) != 4:
        x = steps.reshape(x, (1, 1, -1, channels))
    filters = Tensor.of(scale.name, scale.data.reshape(channels, 1, 1, 1))
    y = steps(ops.Conv(groups=channels, activation=clamp), x, filters, shift)
    y = steps.reshape(y, node.output.shape)
    return steps(function, y) if function else y


def _unfuse(steps: Steps, node: Node) -> Tensor | None:
    """Take a residual, and any activation but a clamp, out of the layer that fused them."""
    op = node.op
    if not isinstance(op, ops.FusesActivation):
        return None
    clamp, function = _split_activation(op)
    if len(node.inputs) == 4:
        *operands, residual = node.inputs
        y = steps(replace(op, activation=ops.IDENTITY), *operands)
        y = steps(ops.Eltwise("add", clamp), y, residual)
    elif function:
        y = steps(replace(op, activation=clamp), *node.inputs)
    else:
        return None
    return steps(function, y) if function else y


def _split_activation(op: ops.FusesActivation) -> tuple[ops.Activation, ops.Activation | None]:
    """Give the clamp that an integer layer can fuse, and the function that must follow it."""
    return (op.activation, None) if op.activation.bounds else (ops.IDENTITY, op.activation)
