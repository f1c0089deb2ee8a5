"""The passes, in the order in which they run."""

from dataclasses import replace

from graph_examples.graph.graph import Graph, Node, Supports
from graph_examples.graph.passes.decompose import decompose
from graph_examples.graph.passes.fold_affine import fold_affine
from graph_examples.graph.passes.merge_neighbours import (
    fold_padding,
    fuse_activation,
    fuse_residual,
)
from graph_examples.graph.passes.recognise_attention import recognise_attention
from graph_examples.graph.passes.recognise_gates import recognise_gates
from graph_examples.graph.passes.recognise_norms import recognise_norms
from graph_examples.graph.passes.regroup_filters import regroup_filters
from graph_examples.graph.passes.simplify_layout import simplify_layout
from graph_examples.graph.passes.slice_early import slice_early
from graph_examples.graph.passes.subsample_early import subsample_early
from graph_examples.graph.rewrite import Steps, drop_dead, rewrite
from graph_examples.graph.verify import graph_pass


def run_passes(graph: Graph, residuals: bool, supports: Supports | None) -> Graph:
    """Return the optimised graph, as `optimize` describes it."""
    graph = _recognise(drop_dead(graph))
    whole = supports or (lambda node: node.op.stays_whole)
    pieces = decompose(graph, lambda node: node.op.primitive or whole(node))
    optimised = _simplify(pieces, residuals)
    if supports is None or pieces.nodes == graph.nodes:
        return optimised
    return align_names(optimised, _simplify(graph, residuals), graph)


def _recognise(graph: Graph) -> Graph:
    """Recover the layers that exporters spell in small operators. Every target gets the same."""
    graph = recognise_norms(recognise_gates(graph))
    fused = recognise_attention(graph)
    if fused.nodes == graph.nodes:
        return graph
    return drop_dead(regroup_filters(fold_affine(simplify_layout(drop_dead(fused)))))


def _simplify(graph: Graph, residuals: bool) -> Graph:
    graph = fold_affine(fold_padding(simplify_layout(graph)))
    if residuals:
        graph = slice_early(subsample_early(fuse_activation(fuse_residual(graph))))
    return drop_dead(fuse_activation(graph))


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
