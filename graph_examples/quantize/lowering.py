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
