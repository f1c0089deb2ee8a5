"""Rounds the input of a dynamically quantised layer, as `graph/ops/dynamic.py` defines it."""

import numpy as np

from graph_examples.graph import Array, Node, ops
from graph_examples.graph.ops.dynamic import LEAST_WIDTH, STEPS, filter_scales, span_count


def real_operands(node: Node, x: Array, weights: Array, lean: float = 0) -> tuple[Array, Array]:
    """Give what the codes of the input and of the weights stand for, in float64.

    `lean` is added to whatever is rounded to a whole number of steps.
    """
    span, stored = ops.dynamic_span(node.op), node.operand("weights")
    assert span is not None
    if stored.quantization:
        scales = filter_scales(stored).reshape(-1, *[1] * (weights.ndim - 1))
        weights = (weights.astype(np.float64) - stored.zero_point) * scales
    spans = x.astype(np.float32).reshape(span_count(span, x.shape), -1)
    lowest, highest = spans.min(1, keepdims=True, initial=0), spans.max(1, keepdims=True, initial=0)
    width = np.maximum(highest - lowest, LEAST_WIDTH)
    gain = STEPS / width
    zero_point = np.rint(lean - lowest * gain)
    centred = np.clip(np.rint(spans * gain + lean), -zero_point, STEPS - zero_point)
    return (centred.astype(np.float64) * (width / STEPS)).reshape(x.shape), weights
