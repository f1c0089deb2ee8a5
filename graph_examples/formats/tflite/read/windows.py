"""Convolutions, dense layers, pools, reductions and resizing."""

import math
from functools import partial
from typing import Literal

import numpy as np

from graph_examples.formats.tflite.read.layer import Layer, Translation, axis_of
from graph_examples.formats.tflite.subgraph import SAME, VALID, same_padding
from graph_examples.graph import Array, Constant, Shape, Tensor, ops
from graph_examples.support.errors import GraphError

MAX_PADDING = 4096
MAX_RESIZED_SIDE = 8192


def _stride(layer: Layer) -> ops.Pair:
    """Any stride beyond the image gives one window, and kernels size buffers by the stride."""
    down, across = layer.options["StrideH"], layer.options["StrideW"]
    if layer.operator.name == "TRANSPOSE_CONV":
        return down, across
    return min(down, layer.x.shape[1]), min(across, layer.x.shape[2])


def _pads(layer: Layer, sizes: Shape, reach: Shape) -> ops.Pads:
    if layer.options["Padding"] not in (SAME, VALID):
        raise GraphError("its padding is neither SAME nor VALID")
    if layer.options["Padding"] == VALID:
        return 0, 0, 0, 0
    (top, bottom), (left, right) = map(same_padding, sizes, reach, _stride(layer))
    return _limited((top, left, bottom, right))


def _limited(pads: ops.Pads) -> ops.Pads:
    if max(map(abs, pads)) > MAX_PADDING:
        raise GraphError(f"its windows reach more than {MAX_PADDING} elements beyond the image")
    return pads


def _parameters(layer: Layer, x: Tensor, weights: Tensor, bias: Tensor | None) -> list[Tensor]:
    if weights.constant is None:
        raise GraphError("its weights must be constants")
    if weights.quantization and weights.dtype != x.dtype:
        raise GraphError(f"its weights are {weights.dtype}, and its input is {x.dtype}")
    if weights.dtype == np.int8 and weights.zero_point and len(weights.shape) == 4:
        raise GraphError("int8 filters must have the zero point 0")
    if bias is None:
        bias = Tensor.of("bias", np.zeros(weights.shape[0], x.dtype if x.is_float else np.int32))
    return [x, weights, layer.reshaped(bias, [-1])]


def _convolve(layer: Layer, weights: Tensor) -> Tensor:
    x, dilation = layer.x, (layer.options["DilationHFactor"], layer.options["DilationWFactor"])
    reach = tuple((weights.shape[1 + i] - 1) * dilation[i] + 1 for i in (0, 1))
    pads = _pads(layer, x.shape[1:3], reach)
    op = ops.Conv(_stride(layer), pads, dilation, groups=x.shape[3] // weights.shape[3])
    return layer.result(op, *_parameters(layer, x, weights, layer.optional(2)))


def _depthwise(layer: Layer) -> Tensor:
    if layer.inputs[1].shape[0] != 1:
        raise GraphError("its weights must have shape (1, height, width, channels)")
    return _convolve(layer, layer(ops.Transpose((3, 1, 2, 0)), layer.inputs[1]))


def _transposed(layer: Layer) -> Tensor:
    _, weights, x, *_ = layer.inputs
    stride, sizes = _stride(layer), tuple(layer.integers(0)[1:3])
    before = _pads(layer, sizes, weights.shape[1:3])[:2]
    bottom, right = (
        (x.shape[1 + i] - 1) * stride[i] + weights.shape[1 + i] - before[i] - sizes[i]
        for i in (0, 1)
    )
    op = ops.ConvTranspose(stride, _limited((*before, bottom, right)))
    return layer.result(op, *_parameters(layer, x, weights, layer.optional(3)))


def _dense(layer: Layer) -> Tensor:
    x, weights, *_ = layer.inputs
    if layer.options["WeightsFormat"]:
        raise GraphError("shuffled weights are not supported")
    if not layer.options["KeepNumDims"] and x.shape[1:] != weights.shape[1:]:
        x = layer.reshaped(x, [-1, weights.shape[1]])
    return layer.result(ops.Dense(), *_parameters(layer, x, weights, layer.optional(2)))


def _pool(function: Literal["max", "avg", "l2"], layer: Layer) -> Tensor:
    kernel = layer.options["FilterHeight"], layer.options["FilterWidth"]
    pads = _pads(layer, layer.x.shape[1:3], kernel)
    op = ops.Pool(function, kernel, _stride(layer), pads, exclude_padding=True)
    return layer.activated(layer(op, layer.x))


def _reduce(name: str, layer: Layer) -> Tensor:
    """A pool over the reduced axes, once they are next to each other."""
    x, shape = layer.real(layer.x) if name == "SUM" else layer.x, layer.x.shape
    axes = sorted({axis_of(axis, len(shape)) for axis in layer.integers(1)})
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    count = math.prod(shape[axis] for axis in axes)
    if (len(shape), axes) != (4, [1, 2]):
        leading = [axis for axis in kept if axes and axis < axes[0]]
        x = layer(ops.Transpose((*leading, *axes, *kept[len(leading) :])), x)
        x = layer.reshaped(x, [math.prod(x.shape[: len(leading)]), count, 1, -1])
    window = ops.Pool("max" if name == "REDUCE_MAX" else "avg", (x.shape[1], x.shape[2]))
    y = layer.like(layer.out if name == "MEAN" else x, window, x)
    if name == "SUM":
        y = layer.combine("mul", y, count)
    if layer.options["KeepDims"]:
        return layer.reshaped(y, [1 if axis in axes else size for axis, size in enumerate(shape)])
    return layer.reshaped(y, [shape[axis] for axis in kept])


def _resize(bilinear: bool, layer: Layer) -> Tensor:
    """Repeats pixels where that is all it takes; otherwise a dense layer along each axis."""
    x, (height, width) = layer.x, layer.integers(1)
    sides = [(x.shape[1], height), (x.shape[2], width)]
    if not all(0 < side <= MAX_RESIZED_SIDE for pair in sides for side in pair):
        raise GraphError(f"a resized image may have sides of 1 to {MAX_RESIZED_SIDE}")
    if bilinear and layer.options["AlignCorners"] and layer.options["HalfPixelCenters"]:
        raise GraphError("it cannot both align corners and sample at pixel centres")
    places = [_places(layer, old, new, bilinear) for old, new in sides]
    if all(
        new % old == 0 and np.array_equal(at, np.arange(new) // (new // old))
        for (old, new), at in zip(sides, places, strict=True)
    ):
        return layer(ops.Upsample((height // x.shape[1], width // x.shape[2])), x)
    y = layer.real(x)
    for order, at in zip([(0, 3, 2, 1), (0, 1, 3, 2)], places, strict=True):
        y = layer(ops.Transpose(order), y)
        shape = (len(at), y.shape[3])
        blend = partial(_blend, shape[1])
        weights = Tensor.of(
            "weights", Constant.derive("blend", blend, Constant.of(at), shape=shape)
        )
        y = layer(ops.Dense(), *_parameters(layer, y, weights, None))
    return layer(ops.Transpose((0, 2, 3, 1)), y)


def _places(layer: Layer, old: int, new: int, bilinear: bool) -> Array:
    """Where on the input's axis each output pixel lies, in float32 as LiteRT has it."""
    corners, offset = layer.options["AlignCorners"], 0.5 * layer.options["HalfPixelCenters"]
    step = np.float32((old - 1) / (new - 1) if corners and new > 1 else old / new)
    at = (np.arange(new, dtype=np.float32) + offset) * step
    at = at - offset if bilinear else np.floor(at + 0.5 * corners)
    return np.asarray(np.clip(at, 0, old - 1), np.float32)


def _blend(size: int, places: Array) -> Array:
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(size, dtype="f")), 0))


TRANSLATIONS: dict[str, Translation] = {
    "CONV_2D": lambda layer: _convolve(layer, layer.inputs[1]),
    "DEPTHWISE_CONV_2D": _depthwise,
    "TRANSPOSE_CONV": _transposed,
    "FULLY_CONNECTED": _dense,
    "MAX_POOL_2D": partial(_pool, "max"),
    "AVERAGE_POOL_2D": partial(_pool, "avg"),
    "L2_POOL_2D": partial(_pool, "l2"),
    **{name: partial(_reduce, name) for name in ("MEAN", "SUM", "REDUCE_MAX")},
    "RESIZE_BILINEAR": partial(_resize, True),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, False),
}
