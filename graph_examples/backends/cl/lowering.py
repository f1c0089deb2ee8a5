"""Turns each node or fused group of a graph into the kernels that compute it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from graph_examples.backends.cl.kernels.attention import attention
from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.elementwise import can_chain, chain, copy, elementwise
from graph_examples.backends.cl.kernels.integers import integer_elementwise
from graph_examples.backends.cl.kernels.matmul import matmul
from graph_examples.backends.cl.kernels.pool import pool
from graph_examples.backends.cl.kernels.ranking import suppression, top_k
from graph_examples.backends.cl.kernels.reductions import arg_max, reduce
from graph_examples.backends.cl.kernels.rows import layer_norm, lrn, softmax
from graph_examples.backends.cl.kernels.sampling import gather, resize
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.operators import LOWERINGS
from graph_examples.backends.cl.plans import ConvPlan, kernels_for
from graph_examples.backends.cl.stripes import Stripes
from graph_examples.backends.cl.tiles import Family, Features
from graph_examples.backends.common.fusion import Group, alone, fuse
from graph_examples.backends.copies import copies_for
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes.decompose import expand_transposed
from graph_examples.graph.passes.dynamic_layers import expand_dynamic
from graph_examples.graph.views import View, find_views

_LONGEST_CHAIN = 8  # Its operands then fit any device's limit on a kernel's arguments.


@dataclass(frozen=True)
class LoweredNode:
    """One node of the graph. It has no kernels if views do its work.

    A fused group's kernels belong to its last node, and the others' outputs are not `in_memory`.
    """

    node: Node
    kernels: list[Kernel]
    in_memory: bool = True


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


EMITTERS: dict[str, _Lowering] = {
    "convolution": _convolution,
    "copies": _copies,
    "elementwise": _one(elementwise),
    "integer_elementwise": _one(integer_elementwise),
    "pool": _one(pool),
    "softmax": _one(softmax),
    "lrn": _one(lrn),
    "layer_norm": _one(layer_norm),
    "matmul": lambda node, on: matmul(node, on.views, on.family, on.features),
    "attention": _one(attention),
    "reduce": lambda node, on: reduce(node, on.views, on.family),
    "arg_max": _one(arg_max),
    "top_k": lambda node, on: top_k(node, on.views, on.family),
    "suppression": lambda node, on: suppression(node, on.views, on.family),
    "gather": _one(gather),
    "resize": _one(resize),
}


class Fusion(NamedTuple):
    """One kind of fused group: which nodes join it, and the kernels that do the work of all."""

    matcher: Callable[[_Context, Sequence[Group], Group], bool]
    emit: Callable[[Group, _Context], list[Kernel]]


def _continues_chain(context: _Context, parts: Sequence[Group], reader: Group) -> bool:
    """A result that is broadcast stays apart, since a chain would compute it again and again."""
    return (
        not context.family.serial
        and len(parts) < _LONGEST_CHAIN
        and all(can_chain(group.first) for group in (parts[-1], reader))
        and parts[-1].output.shape == reader.output.shape
    )


def _stripes(nodes: Sequence[Node], context: _Context) -> Stripes:
    first, second = (Convolution.place(node, context.views) for node in nodes)
    return Stripes(first, context.choose(first), second, context.choose(second), context.family)


def _shares_stripes(context: _Context, parts: Sequence[Group], reader: Group) -> bool:
    nodes = [node for group in (*parts, reader) for node in group.nodes]
    is_pair = len(nodes) == 2 and all(isinstance(node.op, ops.Conv) for node in nodes)
    return is_pair and context.family.launch_work > 0 and _stripes(nodes, context).pays()


# By kind, in the order in which they are matched. A later kind may take in an earlier one's groups.
FUSIONS = {
    "chain": Fusion(_continues_chain, lambda group, on: [chain(group.nodes, on.views, on.family)]),
    "stripes": Fusion(
        _shares_stripes, lambda group, on: [_stripes(group.nodes, on).kernel(on.features)]
    ),
}


def lower(
    graph: Graph,
    family: Family,
    features: Features,
    choose: Callable[[Convolution], ConvPlan],
    *,
    fused: bool = True,
) -> Lowered:
    """Generate a graph's kernels. `choose` gives each convolution's plan."""
    expanded = expand_dynamic(expand_transposed(graph))
    context = _Context(find_views(expanded), family, features, choose)
    groups = alone(expanded.nodes)
    for kind, fusion in FUSIONS.items() if fused else ():
        groups = fuse(groups, kind, partial(fusion.matcher, context), graph.outputs)
    originals = {node.output: node for node in graph.nodes}
    stages: list[LoweredNode] = []
    kernels: list[Kernel] = []
    for group in groups:
        if group.kind:
            kernels += FUSIONS[group.kind].emit(group, context)
        else:
            kernels += EMITTERS[LOWERINGS[type(group.first.op)]](group.first, context)
        inner = (node.output for node in group.nodes[:-1])
        stages += (LoweredNode(originals[x], [], in_memory=False) for x in inner if x in originals)
        if group.output in originals:
            stages.append(LoweredNode(originals[group.output], kernels))
            kernels = []
    return Lowered(graph, context.views, stages)
