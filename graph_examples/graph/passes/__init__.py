"""Rewrites that keep a graph's results. Each returns a new graph with the same inputs and outputs.

Importing this package imports no pass, since a warm start runs none.
"""

from graph_examples.graph.graph import Graph, Supports


def optimize(graph: Graph, *, residuals: bool = True, supports: Supports | None = None) -> Graph:
    """Run every pass.

    Operators that are not primitive are decomposed first, unless the target `supports` them, or
    there is no target yet and they stay whole. A layer's name then stands for the same tensor on
    every target, so that runs can be compared.
    `residuals=False` keeps adds apart, for formats that cannot fuse them.
    """
    from graph_examples.graph.passes.pipeline import run_passes

    return run_passes(graph, residuals, supports)
