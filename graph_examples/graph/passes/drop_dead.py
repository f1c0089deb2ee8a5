"""Removes the nodes that no output depends on."""

from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.verify import graph_pass


@graph_pass
def drop_dead(graph: Graph) -> Graph:
    return graph.with_nodes(live_nodes(graph))


def live_nodes(graph: Graph) -> list[Node]:
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]
