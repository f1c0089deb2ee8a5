"""Splits a hard swish or swish into x · gate(x), so that its channels can be equalised.

A gain does not pass through such a function, but it passes through the product if the gate divides
by it. The gate is a depthwise 1 × 1 convolution, so all of it stays in ordinary 8-bit operators.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.quantize.observation import ChannelStatistics
from graph_examples.quantize.topology import is_depthwise

# A split costs two passes over the tensor in place of a table. It pays above this much of
# `_rounding_noise`, of which a tensor with even channels makes about 0.002.
_NOISE_WORTH_SPLITTING = 0.008
_HARD_GATE_SHUT = -3.0
_LOGISTIC_FLAT = 6.5  # Beyond this, an 8-bit logistic gives its first or its last code.


def find_uneven(graph: Graph, observed: Mapping[Tensor, ChannelStatistics]) -> list[Tensor]:
    """Find the results of gated activations whose quiet channels a depthwise layer amplifies."""
    consumers, found = graph.consumers(), []
    for node in graph.nodes:
        readers = consumers.get(node.output, [])
        is_private = len(readers) == 1 and node.output not in graph.outputs
        if isinstance(node.op, ops.Conv) and is_private and _can_split(readers[0].op):
            result = readers[0].output
            later = consumers.get(result, [])
            if result in graph.outputs or not all(map(_can_take_gains, later)):
                continue
            layers = filter(is_depthwise, later)
            if any(_rounding_noise(layer, observed) > _NOISE_WORTH_SPLITTING for layer in layers):
                found.append(result)
    return found


@graph_pass
def split_gates(graph: Graph, uneven: Collection[Tensor]) -> Graph:
    """Restate the activations that make the `uneven` tensors.

    An add reads such a tensor through a layer of its own, or the sum would have to share its gains.
    """

    def split(steps: Steps, node: Node) -> Tensor | None:
        op = node.op
        if isinstance(op, ops.Activation) and node.output in uneven:
            (x,) = node.inputs
            if op.function == "hard_swish":
                gate = _ramp(steps, x, 1 / 6, 0.5, ops.Activation("clamp", 1, 0))
            else:
                gate = steps(ops.Activation("logistic"), _ramp(steps, x, op.a))
            return steps(ops.Eltwise("mul"), x, gate)
        if _adds(op) and any(x in uneven for x in node.inputs):
            return steps(op, *(_ramp(steps, x, 1) if x in uneven else x for x in node.inputs))
        return None

    return rewrite(graph, [split], once=True)


def saturations(graph: Graph, split: Collection[Tensor]) -> dict[Tensor, tuple[float, float]]:
    """Give the limits beyond which the operands of split activations make no difference."""
    producers, limits = graph.producers(), {}
    for result in split:
        x, gate = producers[result].inputs
        limits[x] = _HARD_GATE_SHUT, math.inf
        if isinstance(producers[gate].op, ops.Activation):
            (logits,) = producers[gate].inputs
            slope = float(producers[logits].operand("weights").values().max())
            limits[x] = -_LOGISTIC_FLAT / slope, math.inf
            limits[logits] = -_LOGISTIC_FLAT, _LOGISTIC_FLAT
    return limits


def _ramp(
    steps: Steps, x: Tensor, slope: float, shift: float = 0, clamp: ops.Activation = ops.IDENTITY
) -> Tensor:
    """Add slope · x + shift as a convolution, whose weights can take a gain for each channel."""
    channels = x.shape[-1]
    weights = Tensor.of(f"{steps.name}/slope", np.full((channels, 1, 1, 1), slope, np.float32))
    bias = Tensor.of(f"{steps.name}/shift", np.full(channels, shift, np.float32))
    return steps(ops.Conv(groups=channels, activation=clamp), x, weights, bias)


def _can_split(op: ops.Op) -> bool:
    if not isinstance(op, ops.Activation):
        return False
    return op.function == "hard_swish" or (op.function == "swish" and op.a > 0)


def _can_take_gains(reader: Node) -> bool:
    return isinstance(reader.op, ops.Weighted) or _adds(reader.op)


def _adds(op: ops.Op) -> bool:
    return isinstance(op, ops.Eltwise) and op.function == "add"


def _rounding_noise(layer: Node, observed: Mapping[Tensor, ChannelStatistics]) -> float:
    """Estimate what a layer makes of its input's rounding, as a share of its channels' ranges."""
    before, after = observed[layer.inputs[0]], observed[layer.output]
    deviation = (before.highs.max() - before.lows.min()) / 255 / math.sqrt(12)
    ranges = np.linalg.norm(after.highs.max(0) - after.lows.min(0))
    return float(deviation * np.linalg.norm(layer.operand("weights").values()) / max(ranges, 1e-30))
