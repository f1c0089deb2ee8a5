"""Turns each node of a graph into the kernels that compute it."""

from collections.abc import Callable
from dataclasses import dataclass

from graph_examples.backends.cl.kernels.attention import attention
from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.elementwise import copy, elementwise
from graph_examples.backends.cl.kernels.integers import integer_elementwise
from graph_examples.backends.cl.kernels.matmul import matmul
from graph_examples.backends.cl.kernels.microkernels import Features
from graph_examples.backends.cl.kernels.pool import pool
from graph_examples.backends.cl.kernels.reductions import arg_max, has_reduction, reduce
from graph_examples.backends.cl.kernels.rows import layer_norm, lrn, softmax
from graph_examples.backends.cl.kernels.sampling import gather, resize
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.plans import ConvPlan, kernels_for
from graph_examples.backends.cl.tiles import Family
from graph_examples.backends.copies import copies_for
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes.expand_transposed import expand_transposed
from graph_examples.graph.views import View, find_views


@dataclass(frozen=True)
class LoweredNode:
    """One node of the graph. It has no kernels if views have done its work."""

    node: Node
    kernels: list[Kernel]


@dataclass(frozen=True)
class Lowered:
    graph: Graph
    views: dict[Tensor, View]
    stages: list[LoweredNode]

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for stage in self.stages for kernel in stage.kernels]


@dataclass(frozen=True)
class _Context:
    views: dict[Tensor, View]
    family: Family
    features: Features
    choose: Callable[[Convolution], ConvPlan]


_Lowering = Callable[[Node, _Context], list[Kernel]]


def _convolution(node: Node, context: _Context) -> list[Kernel]:
    layer = Convolution.place(node, context.views)
    return kernels_for(layer, context.choose(layer), context.family, context.features)


def _copies(node: Node, context: _Context) -> list[Kernel]:
    return [copy(piece, context.family) for piece in copies_for(node, context.views)]


def _one(generate: Callable[[Node, dict[Tensor, View], Family], Kernel]) -> _Lowering:
    return lambda node, context: [generate(node, context.views, context.family)]


LOWERINGS: dict[type[ops.Op], _Lowering] = {
    **dict.fromkeys((ops.Conv, ops.Dense), _convolution),
    **dict.fromkeys(
        (
            ops.Reshape,
            ops.Transpose,
            ops.Concat,
            ops.Slice,
            ops.Pad,
            ops.ChannelShuffle,
            ops.Upsample,
        ),
        _copies,
    ),
    **dict.fromkeys(
        (ops.Activation, ops.Affine, ops.Convert, ops.Eltwise, ops.Yolo), _one(elementwise)
    ),
    ops.Pool: _one(pool),
    ops.Softmax: _one(softmax),
    ops.Lrn: _one(lrn),
    ops.LayerNorm: _one(layer_norm),
    ops.MatMul: lambda node, on: matmul(node, on.views, on.family, on.features),
    ops.Attention: _one(attention),
    ops.Reduce: lambda node, on: reduce(node, on.views, on.family),
    ops.ArgMax: _one(arg_max),
    ops.Gather: _one(gather),
    ops.Resize: _one(resize),
    **dict.fromkeys((ops.Cast, ops.Compare, ops.IntegerEltwise), _one(integer_elementwise)),
}


def supports(node: Node) -> bool:
    """A transposed convolution becomes ordinary ones first."""
    if isinstance(node.op, ops.Reduce):
        return has_reduction(node)
    return type(node.op) in LOWERINGS or isinstance(node.op, ops.ConvTranspose)


def lower(
    graph: Graph, family: Family, features: Features, choose: Callable[[Convolution], ConvPlan]
) -> Lowered:
    expanded = expand_transposed(graph)
    context = _Context(find_views(expanded), family, features, choose)
    originals = {node.output: node for node in graph.nodes}
    stages, kernels = [], []
    for node in expanded.nodes:
        kernels += LOWERINGS[type(node.op)](node, context)
        if node.output in originals:
            stages.append(LoweredNode(originals[node.output], kernels))
            kernels = []
    return Lowered(graph, context.views, stages)
