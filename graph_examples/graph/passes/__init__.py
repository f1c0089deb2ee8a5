"""Rewrites that keep a graph's results. Each returns a new graph with the same ends."""

from graph_examples.graph.graph import Graph
from graph_examples.graph.passes.align_names import align_names
from graph_examples.graph.passes.decompose import Supports, decompose
from graph_examples.graph.passes.drop_dead import drop_dead
from graph_examples.graph.passes.fold_affine import fold_affine
from graph_examples.graph.passes.fold_padding import fold_padding
from graph_examples.graph.passes.fuse_activation import fuse_activation
from graph_examples.graph.passes.fuse_residual import fuse_residual
from graph_examples.graph.passes.recognise_attention import recognise_attention
from graph_examples.graph.passes.recognise_gates import recognise_gates
from graph_examples.graph.passes.recognise_norms import recognise_norms
from graph_examples.graph.passes.regroup_filters import regroup_filters
from graph_examples.graph.passes.simplify_layout import simplify_layout
from graph_examples.graph.passes.subsample_early import subsample_early


def optimize(graph: Graph, *, residuals: bool = True, supports: Supports | None = None) -> Graph:
    """Run every pass.

    Operators that are not primitive are decomposed first, unless the target `supports` them, or
    there is no target yet and they stay whole. A layer's name then stands for the same tensor on
    every target, so that runs can be compared.
    `residuals=False` keeps adds apart, for formats that cannot fuse them.
    """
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
        graph = subsample_early(fuse_activation(fuse_residual(graph)))
    return drop_dead(fuse_activation(graph))
