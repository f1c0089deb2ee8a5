"""Evens out the ranges of a tensor's channels, which must all share one 8-bit scale.

A layer's filter may be multiplied by any positive gain if the layers that read that channel divide
by it, and only ReLU, pooling, adds and gates lie between. The network's outputs do not change.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize.observation import ChannelStatistics, coverage
from graph_examples.quantize.topology import connected, is_depthwise

# The limit leaves room for a channel that was quiet during calibration, and spares the readers'
# weights, whose ranges grow uneven as those of the activations even out.
_MAX_GAIN = 8
# Where no ReLU hides a channel's spread, any sample shows it to within a margin, the widest for a
# small feature map. Gains ahead of a depthwise layer are then bold, as its weights lose nothing.
_MAX_BOLD_GAIN, _WIDEST_MARGIN = 32, 2
_ABOVE_TO_BELOW = 2  # Of a split gate's range. Or its gains would spend half the codes below zero.
# In the sums between norms a few channels grow far beyond the rest, which all take one gain.
_OUTLIERS = 0.1
_GAIN_WORTH_UNDOING = 2  # Ahead of a norm, that takes a pass of its own.


def choose_gains(
    graph: Graph, observed: Mapping[Tensor, ChannelStatistics], split: Collection[Tensor]
) -> dict[Tensor, Array]:
    """Choose a gain for each channel of the tensors that can take one.

    `split` are the results of the activations that `split_gates` took apart.
    """
    norms = [node for node in graph.nodes if isinstance(node.op, ops.LayerNorm)]
    normed = {tensor for node in norms for tensor in (node.inputs[0], node.output)}
    filtered = {node.inputs[0] for node in graph.nodes if is_depthwise(node)}
    gains = {}
    for group in _free_groups(graph):
        seen, trust = [observed[tensor] for tensor in group], min(map(coverage, group))
        if not normed.isdisjoint(group):
            gain = _bold_gains(_shares(np.max([each.peaks for each in seen], axis=0)), trust)
            gain = np.minimum(gain, np.quantile(gain, _OUTLIERS))
            if filtered.isdisjoint(group) or gain.max() < _GAIN_WORTH_UNDOING:
                continue
        elif any(tensor in split for tensor in group):
            reaches = (np.maximum(each.highs, -_ABOVE_TO_BELOW * each.lows).max(0) for each in seen)
            gain = _bold_gains(np.max([*map(_shares, reaches)], axis=0), trust)
        else:
            shares = np.max([_shares(each.peaks) for each in seen], axis=0)
            gain = np.maximum(shares, 1 / _MAX_GAIN) ** -trust
        gains.update(dict.fromkeys(group, gain.astype(np.float32)))
    return gains


def _free_groups(graph: Graph) -> list[list[Tensor]]:
    """List the groups of tensors that can take a gain for each channel, if all take the same."""
    producers, links = graph.producers(), list[tuple[Tensor, ...]]()
    fixed = {*graph.inputs, *graph.outputs, *graph.constants()}
    for node in graph.nodes:
        if isinstance(node.op, ops.Weighted):
            links.append(node.outputs)
            if not _commutes(node.op.activation):
                fixed.add(node.output)
        elif isinstance(node.op, ops.LayerNorm):
            links.append(node.outputs)
        elif gated := _gated_operand(node, producers):
            links.append((gated, node.output))
            fixed.update(set(node.inputs) - {gated})
        elif _carries_gains(node):
            links.append(node.inputs + node.outputs)
        else:
            fixed.update(node.inputs + node.outputs)
    return [group for group in connected(links) if fixed.isdisjoint(group)]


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
        return replace(node, inputs=(x, Tensor.of(weights.name, filters), _multiplied(bias, after)))

    def rescale_norm(steps: Steps, node: Node) -> Node | None:
        if not isinstance(node.op, ops.LayerNorm):
            return None
        x, *parameters = node.inputs
        if x in gains:
            undoing = Tensor.of(f"{node.name}/scale", 1 / gains[x])
            zeros = Tensor.of(f"{node.name}/shift", np.zeros_like(gains[x]))
            x = steps(ops.Affine(), x, undoing, zeros)
        if node.output in gains:
            parameters = [_multiplied(tensor, gain_of(node.output)) for tensor in parameters]
        return replace(node, inputs=(x, *parameters))

    return rewrite(graph, [rescale, rescale_norm], once=True)


def _multiplied(tensor: Tensor, gains: Constant) -> Tensor:
    return Tensor.of(tensor.name, Constant.derive("multiply", np.multiply, tensor.data, gains))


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


def _gated_operand(node: Node, producers: Mapping[Tensor, Node]) -> Tensor | None:
    """Find the operand of a product that the other, a factor from 0 to 1, lets through."""
    op = node.op
    if isinstance(op, ops.Eltwise) and op.function == "mul" and _commutes(op.activation):
        for x, gate in (node.inputs, node.inputs[::-1]):
            if x.shape == node.output.shape and gate in producers and _is_gate(producers[gate]):
                return x
    return None


def _is_gate(node: Node) -> bool:
    op = node.op.activation if isinstance(node.op, ops.FusesActivation) else node.op
    return isinstance(op, ops.Activation) and (op.function == "logistic" or op.bounds == (0, 1))


def _shares(peaks: Array) -> Array:
    return np.asarray(peaks / max(peaks.max(), 1e-30))


def _bold_gains(shares: Array, trust: float) -> Array:
    return np.asarray(1 / np.clip(shares * _WIDEST_MARGIN ** (1 - trust), 1 / _MAX_BOLD_GAIN, 1))


def _rescale_filters(weights: Array, before: Array, after: Array) -> Array:
    width = weights.shape[-1]
    groups = before.size // width
    grouped = weights.reshape(groups, len(weights) // groups, -1, width)
    return np.asarray(grouped * (after.reshape(groups, -1, 1, 1) / before.reshape(-1, 1, 1, width)))
