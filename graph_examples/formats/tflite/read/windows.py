"""Convolutions, dense layers, pools, reductions and resizing."""

from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.tflite.read.reader import OperatorReader, Translation, axis_of
from graph_examples.formats.tflite.subgraph import SAME, TRANSPOSED_WITH_BIAS, VALID, dynamic_span
from graph_examples.graph import Shape, Tensor, ops
from graph_examples.support.errors import GraphError

MAX_PADDING = 4096
MAX_RESIZED_SIDE = 8192


def _stride(layer: OperatorReader) -> ops.Pair:
    """Read the stride, cut to the image: the result is the same, and kernels size buffers by it."""
    down, across = layer.options["StrideH"], layer.options["StrideW"]
    if layer.operator.name in ("TRANSPOSE_CONV", TRANSPOSED_WITH_BIAS):
        return down, across
    return min(down, layer.x.shape[1]), min(across, layer.x.shape[2])


def _pads(layer: OperatorReader, sizes: Shape, reach: Shape) -> ops.Pads:
    if layer.options["Padding"] not in (SAME, VALID):
        raise GraphError("its padding is neither SAME nor VALID")
    if layer.options["Padding"] == VALID:
        return 0, 0, 0, 0
    (top, bottom), (left, right) = map(ops.same_padding, sizes, reach, _stride(layer))
    return _limited((top, left, bottom, right))


def _limited(pads: ops.Pads) -> ops.Pads:
    if max(map(abs, pads)) > MAX_PADDING:
        raise GraphError(f"its windows reach more than {MAX_PADDING} elements beyond the image")
    return pads


def _weighted(
    layer: OperatorReader, op: ops.Weighted, x: Tensor, weights: Tensor, bias: Tensor | None
) -> Tensor:
    if weights.constant is None:
        raise GraphError("its weights must be constants")
    if weights.quantization and x.is_float:
        op = replace(op, dynamic=dynamic_span(op, weights.shape))
    elif weights.quantization and weights.dtype != x.dtype:
        raise GraphError(f"its weights are {weights.dtype}, and its input is {x.dtype}")
    if weights.dtype == np.int8 and weights.zero_point and len(weights.shape) == 4:
        raise GraphError("int8 filters must have the zero point 0")
    if bias is None:
        bias = Tensor.of("bias", np.zeros(weights.shape[0], x.dtype if x.is_float else np.int32))
    return layer.result(op, x, weights, layer.reshape(bias, [-1]))


def _convolve(layer: OperatorReader, weights: Tensor) -> Tensor:
    x, dilation = layer.x, (layer.options["DilationHFactor"], layer.options["DilationWFactor"])
    reach = tuple((weights.shape[1 + i] - 1) * dilation[i] + 1 for i in (0, 1))
    pads = _pads(layer, x.shape[1:3], reach)
    op = ops.Conv(_stride(layer), pads, dilation, groups=x.shape[3] // weights.shape[3])
    return _weighted(layer, op, x, weights, layer.optional(2))


def _depthwise(layer: OperatorReader) -> Tensor:
    if layer.inputs[1].shape[0] != 1:
        raise GraphError("its weights must have shape (1, height, width, channels)")
    return _convolve(layer, layer(ops.Transpose((3, 1, 2, 0)), layer.inputs[1]))


def _transposed(layer: OperatorReader) -> Tensor:
    _, weights, x, *_ = layer.inputs
    return _spread(layer, tuple(layer.integers(0)[1:3]), x, weights, layer.optional(3))


def _transposed_with_bias(layer: OperatorReader) -> Tensor:
    """Translate MediaPipe's transposed convolution, which has its own rule for the size."""
    x, weights, bias = layer.inputs
    sizes = []
    for old, taps, stride in zip(x.shape[1:3], weights.shape[1:3], _stride(layer), strict=True):
        cut = max(taps - (old - 1) % stride - 1, 0) if layer.options["Padding"] == SAME else 0
        sizes.append(stride * (old - 1) + taps - cut)
    return _spread(layer, tuple(sizes), x, weights, bias)


def _spread(
    layer: OperatorReader, sizes: Shape, x: Tensor, weights: Tensor, bias: Tensor | None
) -> Tensor:
    stride = _stride(layer)
    before = _pads(layer, sizes, weights.shape[1:3])[:2]
    bottom, right = (
        (x.shape[1 + i] - 1) * stride[i] + weights.shape[1 + i] - before[i] - sizes[i]
        for i in (0, 1)
    )
    op = ops.ConvTranspose(stride, _limited((*before, bottom, right)))
    return _weighted(layer, op, x, weights, bias)


def _dense(layer: OperatorReader) -> Tensor:
    x, weights, *_ = layer.inputs
    if layer.options["WeightsFormat"]:
        raise GraphError("shuffled weights are not supported")
    if not layer.options["KeepNumDims"] and x.shape[1:] != weights.shape[1:]:
        x = layer.reshape(x, [-1, weights.shape[1]])
    bias = layer.optional(2)
    if weights.constant is None and x.is_float:
        y = layer(ops.MatMul(transposed=True), x, weights)
        return layer.activated(layer.combine("add", y, bias) if bias else y)
    if weights.constant is None:
        if bias and (bias.constant is None or bias.values().any()):
            raise GraphError("computed 8-bit weights cannot have a bias")
        op = ops.MatMul(transposed=True, rounding=ops.Dense().rounding)
        return layer.result(op, x, weights)
    return _weighted(layer, ops.Dense(), x, weights, bias)


def _batch_matmul(layer: OperatorReader) -> Tensor:
    def turned(x: Tensor) -> Tensor:
        rank = len(x.shape)
        return layer(ops.Transpose((*range(rank - 2), rank - 1, rank - 2)), x)

    (left, right), transposed = layer.inputs, bool(layer.options["AdjY"])
    left = turned(left) if layer.options["AdjX"] else left
    if right.constant and len(right.shape) == 2 and not right.zero_point:
        weights = right if transposed else turned(right)
        return _weighted(layer, ops.Dense(), left, weights, None)
    return layer.result(ops.MatMul(transposed), left, right)


def _pool(function: Literal["max", "avg", "l2"], layer: OperatorReader) -> Tensor:
    kernel = layer.options["FilterHeight"], layer.options["FilterWidth"]
    pads = _pads(layer, layer.x.shape[1:3], kernel)
    op = ops.Pool(function, kernel, _stride(layer), pads, exclude_padding=True)
    return layer.activated(layer(op, layer.x))


def _reduce(function: composites.Reduction, layer: OperatorReader) -> Tensor:
    x, shape = layer.x, layer.x.shape
    axes = tuple(sorted({axis_of(axis, len(shape)) for axis in layer.integers(1)}))
    if x.quantization and function != "sum" and function != "product":
        y = layer.like(layer.out, ops.Reduce(function, axes), x)
    else:
        y = composites.reduce(layer, function, layer.number(x), axes)
    if layer.options["KeepDims"]:
        return y
    return layer.reshape(y, [size for axis, size in enumerate(shape) if axis not in axes])


def _resize(method: Literal["nearest", "linear"], layer: OperatorReader) -> Tensor:
    x, (height, width) = layer.x, layer.integers(1)
    if not all(0 < side <= MAX_RESIZED_SIDE for side in (x.shape[1], x.shape[2], height, width)):
        raise GraphError(f"a resized image may have sides of 1 to {MAX_RESIZED_SIDE}")
    corners, centres = layer.options["AlignCorners"], layer.options["HalfPixelCenters"]
    if corners and centres:
        raise GraphError("it cannot both align corners and sample at pixel centres")
    coordinates: ops.Coordinates = (
        "align_corners" if corners else "half_pixel" if centres else "asymmetric"
    )
    op = ops.Resize((height, width), method, coordinates, coarse=x.dtype == np.int8)
    return layer(op.as_upsample(x.shape) or op, x)


TRANSLATIONS: dict[str, Translation] = {
    "CONV_2D": lambda layer: _convolve(layer, layer.inputs[1]),
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed,
    TRANSPOSED_WITH_BIAS: _transposed_with_bias,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _batch_matmul,
    "MAX_POOL_2D": partial(_pool, "max"),
    "AVERAGE_POOL_2D": partial(_pool, "avg"),
    "L2_POOL_2D": partial(_pool, "l2"),
    "MEAN": partial(_reduce, "avg"),
    "SUM": partial(_reduce, "sum"),
    "REDUCE_PROD": partial(_reduce, "product"),
    **dict.fromkeys(("REDUCE_MAX", "REDUCE_ANY"), partial(_reduce, "max")),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL"), partial(_reduce, "min")),
    "RESIZE_BILINEAR": partial(_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
}
