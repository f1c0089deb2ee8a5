"""Chooses between the ways to run a convolution that multiply every weight as it is."""

from graph_examples.backends.common.window import ConvGeometry
from graph_examples.backends.neon.planning.dot_conv import dot_conv_plan
from graph_examples.backends.neon.planning.gemm import GemmPlan
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.sliding import SlidingPlan, sliding_microkernel
from graph_examples.graph import Node

_WIDEST_GROUP = 32
_FIRST_LAYER_CHANNELS = 4
# A row of taps is unrolled anew for each tile that meets the padding: the code grows as its square.
_WIDEST_KERNEL = 96
_LEAST_PATCH = 8  # Of windows that do not overlap, im2col copies each pixel once, in long runs.


def lower(plan: GraphPlan, node: Node) -> LayerPlan:
    if _suits_sliding(node, plan.machine.lanes):
        if by_dot_products := dot_conv_plan(plan, node):
            return by_dot_products
        if kernel := sliding_microkernel(plan, node):
            return SlidingPlan(plan, node, kernel)
    return GemmPlan(plan, node)


def _suits_sliding(node: Node, lanes: int) -> bool:
    """Whether im2col would cost more than a matrix product saves."""
    conv = ConvGeometry.of(node)
    filters, width = conv.group_filters, conv.across.kernel
    if width > _WIDEST_KERNEL:
        return False
    if conv.groups > 1:
        return filters < lanes or (conv.down.kernel * width > 1 and filters <= _WIDEST_GROUP)
    if conv.across.stride >= width >= _LEAST_PATCH and filters > lanes:
        return False
    narrow = conv.group_inputs <= _FIRST_LAYER_CHANNELS or filters <= lanes
    return narrow and width > 1 and node.output.dtype == "float32"
