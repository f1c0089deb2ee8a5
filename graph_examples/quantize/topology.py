"""Finds parts of a graph by how they are connected: groups, sources and the decoding head."""

from collections.abc import Callable, Iterable, Sequence

from graph_examples.graph import Graph, Node, Tensor, ops


def connected(links: Iterable[Sequence[Tensor]]) -> list[list[Tensor]]:
    """Find the connected components of the tensors that `links` join."""
    group_of: dict[Tensor, list[Tensor]] = {}
    for link in links:
        merged = list(dict.fromkeys(t for tensor in link for t in group_of.get(tensor, [tensor])))
        group_of.update(dict.fromkeys(merged, merged))
    return list({id(group): group for group in group_of.values()}.values())


def head_nodes(graph: Graph) -> set[Node]:
    """Find the nodes that only decode: no learnt sum over channels is in them or after them."""
    producers = graph.producers()

    def is_learnt_sum(node: Node) -> bool:
        if not sums_channels(node):
            return False
        # A weighted sum of a softmax is an expectation, as YOLOv8 decodes a box's sides.
        maker = producers.get(node.inputs[0])
        while maker and isinstance(maker.op, ops.Movement):
            maker = producers.get(maker.inputs[0])
        return not (maker and isinstance(maker.op, ops.Softmax) and node.output.shape[-1] == 1)

    sums = [node for node in graph.nodes if is_learnt_sum(node)]
    body = upstream(graph, (node.output for node in sums), lambda _: True)
    return set(graph.nodes) - body


def upstream(graph: Graph, tensors: Iterable[Tensor], enters: Callable[[Node], bool]) -> set[Node]:
    """Collect the nodes that lead to `tensors`, going back only through those that `enters`."""
    wanted, nodes = set(tensors), set()
    for node in reversed(graph.nodes):
        if not wanted.isdisjoint(node.outputs) and enters(node):
            nodes.add(node)
            wanted.update(node.inputs)
    return nodes


def sums_channels(node: Node) -> bool:
    """Test for a weighted layer that does more than scale each channel."""
    return isinstance(node.op, ops.Weighted) and not scales_channels(node)


def scales_channels(node: Node) -> bool:
    """Test for a convolution that only scales and shifts each channel."""
    return isinstance(node.op, ops.Conv) and node.inputs[1].shape[1:] == (1, 1, 1)


def is_depthwise(node: Node) -> bool:
    """Test for a convolution that filters each of several channels apart."""
    return isinstance(node.op, ops.Conv) and node.op.groups == node.inputs[0].shape[-1] > 1
