"""Turns each node of a graph into the kernels that compute it."""

from collections.abc import Callable
from dataclasses import dataclass

from graph_examples.backends.cl.kernels.elementwise import copy, elementwise
from graph_examples.backends.cl.kernels.filters import Layer
from graph_examples.backends.cl.kernels.pool import pool
from graph_examples.backends.cl.kernels.products import Features
from graph_examples.backends.cl.kernels.rows import lrn, softmax
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.plans import Plan, kernels_for
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import copies_for
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes.expand_transposed import expand_transposed
from graph_examples.graph.views import View, find_views


@dataclass(frozen=True)
class Stage:
    """One node of the graph. It has no kernels if views have done its work."""

    node: Node
    kernels: list[Kernel]


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    views: dict[Tensor, View]
    stages: list[Stage]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for stage in self.stages for kernel in stage.kernels]


def lower(
    graph: Graph, family: Family, features: Features, choose: Callable[[Layer], Plan]
) -> Lowered:
    expanded = expand_transposed(graph)
    views = find_views(expanded)
    originals = {node.output: node for node in graph.nodes}
    stages, kernels = [], []
    for node in expanded.nodes:
        match node.op:
            case ops.Conv() | ops.Dense():
                layer = Layer.of(node, views)
                kernels += kernels_for(layer, choose(layer), family, features)
            case ops.Movement():
                kernels += [copy(piece, family) for piece in copies_for(node, views)]
            case ops.Pool():
                kernels.append(pool(node, views, family))
            case ops.Softmax():
                kernels.append(softmax(node, views, family))
            case ops.Lrn():
                kernels.append(lrn(node, views, family))
            case _:
                kernels.append(elementwise(node, views, family))
        if node.output in originals:
            stages.append(Stage(originals[node.output], kernels))
            kernels = []
    return Lowered(graph, views, stages)
