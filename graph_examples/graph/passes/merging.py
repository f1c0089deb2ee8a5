"""The walk that the fusing passes share: merge a node with the one that feeds only it."""

from collections.abc import Callable
from dataclasses import replace

from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor

Rule = Callable[[Node, Node], Node | None]


def merge_pairs(graph: Graph, rule: Rule) -> Graph:
    """Offer `rule` each (producer, sole consumer) pair, the latest producer first.

    It returns one of the two, changed to do the work of both, or None. The result takes the
    consumer's place and outputs, and may merge again with what follows.
    """
    shared = {tensor for tensor, readers in graph.consumers().items() if len(readers) > 1}
    shared.update(graph.outputs)
    nodes: dict[int, Node] = {}
    made_at: dict[Tensor, int] = {}
    for place, node in enumerate(graph.nodes):
        feeders = [made_at[t] for t in node.inputs if t in made_at and t not in shared]
        for feeder in sorted(feeders, reverse=True):
            producer = nodes[feeder]
            if len(producer.outputs) == 1 and (merged := rule(producer, node)):
                absorbed = node if merged.name == producer.name else producer
                fused = (*merged.fused, absorbed.name, *absorbed.fused)
                node = replace(merged, outputs=node.outputs, fused=fused)
                del nodes[feeder]
                break
        nodes[place] = node
        made_at.update(dict.fromkeys(node.outputs, place))
    return graph.with_nodes(nodes.values())
