"""Restates a float graph in the operators that have integer forms."""

from dataclasses import replace

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.passes.decompose import unfuse
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def lower(graph: Graph) -> Graph:
    """Optimise, then take apart what integers cannot fuse.

    The last piece of a layer keeps its name and output, so a name means the same in every type.
    """
    return rewrite(optimize(graph), [_affine_as_convolution, unfuse(_is_clamp)])


def pieces_by_layer(lowered: Graph) -> dict[str, list[Node]]:
    """Map the name of each layer of the optimised graph to the nodes that it became, in order."""
    layers: dict[str, list[Node]] = {}
    owner = ""
    for node in reversed(lowered.nodes):
        if not _is_piece(node, owner):
            owner = node.name
        layers.setdefault(owner, []).insert(0, node)
    return layers


@graph_pass
def rejoin(narrowed: Graph) -> Graph:
    """Fuse again the pieces of the layers that stayed float, under each layer's own name."""

    def rename(steps: Steps, node: Node) -> Node | None:
        layer = next((name for name in node.fused if _is_piece(node, name)), None)
        if layer is None:
            return None
        return replace(node, name=layer, fused=tuple(n for n in node.fused if n != layer))

    return rewrite(optimize(narrowed), [rename], once=True)


def _is_piece(node: Node, layer: str) -> bool:
    return node.name.rstrip("_0123456789") == f"{layer}/{node.op.kind}"


def _affine_as_convolution(steps: Steps, node: Node) -> Tensor | None:
    """Restate a scale and shift for each channel as a depthwise 1 × 1 convolution."""
    if not isinstance(node.op, ops.Affine):
        return None
    x, scale, shift = node.inputs
    channels, activation = x.shape[-1], node.op.activation
    clamp = activation if _is_clamp(activation) else ops.IDENTITY
    if len(x.shape) != 4:
        x = steps.reshape(x, (1, 1, -1, channels))
    filters = Tensor.of(scale.name, scale.data.reshape(channels, 1, 1, 1))
    y = steps(ops.Conv(groups=channels, activation=clamp), x, filters, shift)
    y = steps.reshape(y, node.output.shape)
    return y if clamp == activation else steps(activation, y)


def _is_clamp(activation: ops.Activation) -> bool:
    return activation.bounds is not None
