"""Makes a layer's name stand for the same tensor, whether or not a target decomposes it."""

from dataclasses import replace

from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass


@graph_pass
def align_names(pieces: Graph, whole: Graph, source: Graph) -> Graph:
    """Rename the nodes of `pieces` after those of `whole` that make the same tensors.

    Both are `source` optimised, with and without decomposing. A piece can fuse with a neighbour
    of its layer, and then holds other values than the layer whose name it has.
    """
    stored = source.producers()
    names = {node.output: node.name for node in whole.nodes if node.output in stored}
    taken, result = set(names.values()), pieces.with_nodes([*pieces.nodes, *whole.nodes])

    def aligned(steps: Steps, node: Node) -> Node | None:
        name = names.get(node.output)
        if name == node.name or (name is None and node.name not in taken):
            return None
        name = name or result.unique_name(f"{node.name}/{node.op.kind}")
        fused = (other for other in (node.name, *node.fused) if other != name)
        return replace(node, name=name, fused=tuple(fused))

    return rewrite(pieces, [aligned], once=True)
