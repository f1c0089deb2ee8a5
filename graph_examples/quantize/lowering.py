"""Restates a float graph in the operators that have integer forms."""

from dataclasses import replace

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.quantize.retyping import emptied


def lower(graph: Graph) -> Graph:
    """Optimise, then take apart what integers cannot fuse.

    The last piece of a layer keeps its name and output, so a name means the same in every type.
    """
    optimised = optimize(graph)
    lowered = emptied(optimised)
    for node in optimised.nodes:
        if isinstance(node.op, ops.FusesActivation):
            _take_apart(lowered, node, node.op)
        else:
            lowered.nodes.append(node)
    return lowered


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


def has_integer_form(op: ops.Op) -> bool:
    if isinstance(op, ops.Eltwise | ops.Pool):
        return op.function in (
            ("max", "avg") if isinstance(op, ops.Pool) else ("add", "sub", "mul")
        )
    return isinstance(op, ops.Weighted | ops.Activation | ops.Softmax | ops.Movement)


def _take_apart(graph: Graph, node: Node, op: ops.FusesActivation) -> None:
    def add(piece: ops.Op, *inputs: Tensor) -> Tensor:
        return graph.add(piece, *inputs, name=f"{node.name}/{piece.kind}")

    clamp = op.activation if op.activation.bounds else ops.IDENTITY
    if isinstance(op, ops.Affine):
        x, scale, shift = node.inputs
        channels = x.shape[-1]
        if len(x.shape) != 4:
            x = add(ops.Reshape((1, 1, x.size // channels, channels)), x)
        filters = Tensor.of(scale.name, scale.data.reshape(channels, 1, 1, 1))
        y = add(ops.Conv(groups=channels, activation=clamp), x, filters, shift)
        if y.shape != node.output.shape:
            y = add(ops.Reshape(node.output.shape), y)
    elif len(node.inputs) == 4:
        y = add(replace(op, activation=ops.IDENTITY), *node.inputs[:3])
        y = add(ops.Eltwise("add", clamp), y, node.inputs[3])
    else:
        y = add(replace(op, activation=clamp), *node.inputs)
    if clamp != op.activation:
        add(op.activation, y)
    last = graph.nodes.pop()
    graph.nodes.append(replace(node, op=last.op, inputs=last.inputs))
