"""Dynamic quantisation: a float layer rounds its input to 256 codes that span that input's range.

Each span of the input has a grid of its own, worked out in float32 as the model runs:

    width = max(highest − lowest, LEAST_WIDTH), where both extremes count zero in
    zero point = round(−lowest · (255 / width))
    code = clamp(round(x · (255 / width)) + zero point, 0..255), with ties to even

A code stands for (code − zero point) · (width / 255). A span that is not all finite gives NaN. This
is the grid of ONNX's DynamicQuantizeLinear, and of LiteRT's dynamic-range layers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.ops.elementwise import Activation
from graph_examples.graph.ops.pooling import Reduce
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.rewrite import Steps

# What shares a grid: the last axis, one index of the first axis, or everything.
Span = Literal["row", "image", "tensor"]
STEPS = 255
LEAST_WIDTH = 2.0**-64  # So that a span of zeros needs no case of its own.


def span_count(span: Span, shape: Shape) -> int:
    """Count the grids of an input. Their spans are equal runs of its elements."""
    return int(np.prod({"row": shape[:-1], "image": shape[:1], "tensor": ()}[span]))


def rounded(steps: Steps, x: Tensor, span: Span) -> Tensor:
    """Add float steps that move each element to the value of its code."""
    spans, combine = steps.reshape(x, (span_count(span, x.shape), -1)), steps.combine
    below = combine("max", combine("mul", steps(Reduce("min", (1,)), spans), -1), 0)
    above = combine("max", steps(Reduce("max", (1,)), spans), 0)
    width = combine("max", combine("add", above, below), LEAST_WIDTH)
    gain = combine("div", Tensor.of("steps", np.full((1, 1), STEPS, np.float32)), width)
    lowest = combine("mul", steps(Activation("round"), combine("mul", below, gain)), -1)
    codes = steps(Activation("round"), combine("mul", spans, gain))
    codes = combine("min", codes, combine("add", lowest, STEPS))
    return steps.reshape(combine("mul", codes, combine("div", width, STEPS)), x.shape)


def filter_scales(weights: Tensor) -> Array:
    """Give each filter of 8-bit weights its scale."""
    assert weights.quantization is not None
    return np.resize(np.array(weights.quantization.scales, np.float32), weights.shape[0])


def real_weights(weights: Tensor) -> Tensor:
    """Dequantise a layer's weights on demand, unless they are floats already."""
    if weights.is_float:
        return weights
    zero_point = weights.zero_point

    def dequantize(codes: Array, scales: Array) -> Array:
        return np.asarray((codes.astype(np.float32) - zero_point) * scales)

    scales = Constant.of(filter_scales(weights).reshape(-1, *[1] * (len(weights.shape) - 1)))
    recipe = f"dequantise about {zero_point}"
    values = Constant.derive(recipe, dequantize, weights.data, scales, dtype=np.float32)
    return Tensor.of(weights.name, values)
