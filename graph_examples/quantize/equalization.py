"""Evens out the ranges of a tensor's channels, which must all share one 8-bit scale.

A layer's filter may be multiplied by any positive gain if the layers that read that channel divide
by it, and only ReLU, pooling and adds lie between. The network's outputs do not change.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize.observation import ChannelStatistics, coverage
from graph_examples.quantize.topology import connected

# The limit leaves room for a channel that was quiet during calibration, and spares the readers'
# weights, whose ranges grow uneven as those of the activations even out.
_MAX_GAIN = 8


def choose_gains(graph: Graph, observed: Mapping[Tensor, ChannelStatistics]) -> dict[Tensor, Array]:
    """Choose a gain for each channel of the tensors that can take one."""
    links: list[tuple[Tensor, ...]] = []
    fixed = {*graph.inputs, *graph.outputs, *graph.constants()}
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            links.append(node.outputs)
            if not _commutes(node.op.activation):
                fixed.add(node.output)
        elif _carries_gains(node):
            links.append(node.inputs + node.outputs)
        else:
            fixed.update(node.inputs + node.outputs)
    gains = {}
    for group in connected(links):
        if fixed.isdisjoint(group):
            share = np.max([_share_of_range(observed[tensor]) for tensor in group], axis=0)
            gain = np.maximum(share, 1 / _MAX_GAIN) ** -min(map(coverage, group))
            gains.update(dict.fromkeys(group, gain.astype(np.float32)))
    return gains


@graph_pass
def apply_gains(graph: Graph, gains: Mapping[Tensor, Array]) -> Graph:
    """Rescale the weights so that the tensors between layers hold their values times `gains`."""

    def gain_of(tensor: Tensor) -> Constant:
        return Constant.of(gains.get(tensor, np.ones(tensor.shape[-1], np.float32)))

    def rescale(steps: Steps, node: Node) -> Node | None:
        if not isinstance(node.op, ops.Weighted):
            return None
        x, weights, bias = node.inputs
        before, after = gain_of(x), gain_of(node.output)
        filters = Constant.derive("equalize", _rescale_filters, weights.data, before, after)
        shifts = Constant.derive("multiply", np.multiply, bias.data, after)
        return replace(
            node, inputs=(x, Tensor.of(weights.name, filters), Tensor.of(bias.name, shifts))
        )

    return rewrite(graph, [rescale], once=True)


def _commutes(activation: ops.Activation) -> bool:
    return activation.function in ("identity", "relu", "leaky_relu")


def _carries_gains(node: Node) -> bool:
    op = node.op
    if any(tensor.shape[-1:] != node.output.shape[-1:] for tensor in node.inputs):
        return False
    if isinstance(op, ops.Eltwise):
        return op.function in ("add", "sub") and _commutes(op.activation)
    if isinstance(op, ops.Activation):
        return _commutes(op)
    return isinstance(op, ops.Pool | ops.Reshape | ops.Upsample)


def _share_of_range(seen: ChannelStatistics) -> Array:
    return np.asarray(seen.peaks / max(seen.peaks.max(), 1e-30))


def _rescale_filters(weights: Array, before: Array, after: Array) -> Array:
    width = weights.shape[-1]
    groups = before.size // width
    grouped = weights.reshape(groups, len(weights) // groups, -1, width)
    return np.asarray(grouped * (after.reshape(groups, -1, 1, 1) / before.reshape(-1, 1, 1, width)))
