"""Operators that only move elements."""

import math
from itertools import accumulate
from types import EllipsisType

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.tflite.read.reader import OperatorReader, Translation, axis_of
from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError


def _reshape(layer: OperatorReader) -> Tensor:
    given = layer.optional(1)
    shape = layer.integers(1) if given and len(given.shape) == 1 else layer.options["NewShape"]
    return layer.reshape(layer.x, shape)


def _squeeze(layer: OperatorReader) -> Tensor:
    shape = layer.x.shape
    axes = {axis_of(axis, len(shape)) for axis in layer.options["SqueezeDims"]}
    kept = [n for axis, n in enumerate(shape) if (axis not in axes if axes else n != 1)]
    return layer.reshape(layer.x, kept)


def _with_axis(layer: OperatorReader, x: Tensor, axis: int) -> Tensor:
    axis = axis_of(axis, len(x.shape) + 1)
    return layer.reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])


def _rescaled(layer: OperatorReader, x: Tensor) -> Tensor:
    """Give a part the output's quantisation, in LiteRT's float32 and not in fixed point."""
    out = layer.out
    if not x.quantization or x.quantization == out.quantization:
        return x
    limits = np.iinfo(x.dtype)
    codes = np.arange(limits.min, limits.max + 1, dtype=np.float32)
    with np.errstate(all="ignore"):
        ratio = np.float32(x.scale) * (np.float32(1) / np.float32(out.scale))
        steps = (codes * ratio + np.float32(-x.zero_point) * ratio).astype(np.float64)
        results = np.trunc(steps + np.copysign(0.5, steps)) + out.zero_point
        reals = x.real(codes), out.real(np.clip(results, limits.min, limits.max))
    points = tuple(zip(*(values.tolist() for values in reals), strict=True))
    return layer.like(out, ops.Activation("linear", 1.0, 0.0, points), x)


def _join(layer: OperatorReader, parts: list[Tensor]) -> Tensor:
    parts = [_rescaled(layer, x) for x in parts]
    axis = axis_of(layer.options["Axis"], len(parts[0].shape))
    return layer.activated(layer(ops.Concat(axis), *parts))


def _pack(layer: OperatorReader) -> Tensor:
    return _join(layer, [_with_axis(layer, x, layer.options["Axis"]) for x in layer.inputs])


def _parts(
    layer: OperatorReader, x: Tensor, axis: int, sizes: list[int] | None = None
) -> list[Tensor]:
    """Cut `x` into a part for each output: equal, or of `sizes`, of which one may be −1."""
    axis, count = axis_of(axis, len(x.shape)), len(layer.operator.outputs)
    given = sizes or [x.shape[axis] // count] * count
    sizes = [x.shape[axis] - sum(given) - 1 if size == -1 else size for size in given]
    if sum(sizes) != x.shape[axis]:
        raise GraphError("its parts do not add up to the input")
    ends = accumulate(sizes)
    return [layer.cut(x, axis, end - size, size) for end, size in zip(ends, sizes, strict=True)]


def _unpack(layer: OperatorReader) -> list[Tensor]:
    shape = list(layer.x.shape)
    del shape[layer.options["Axis"]]
    return [layer.reshape(part, shape) for part in _parts(layer, layer.x, layer.options["Axis"])]


def _slice(layer: OperatorReader) -> Tensor:
    starts = layer.integers(1)
    axes = zip(layer.x.shape, starts, layer.integers(2), strict=True)
    sizes = tuple(length - start if size == -1 else size for length, start, size in axes)
    return layer(ops.Slice(tuple(starts), sizes), layer.x)


def _strided_slice(layer: OperatorReader) -> Tensor:
    """Translate a strided slice as a NumPy index, whose rules it shares."""
    index: list[slice | int | EllipsisType | None] = []
    for place, (begin, end, step) in enumerate(zip(*map(layer.integers, (1, 2, 3)), strict=True)):
        masks = {name for name, mask in layer.options.items() if mask >> place & 1}
        if layer.options["Offset"]:
            raise GraphError("relative ends are not supported")
        start = None if "BeginMask" in masks else begin
        if masks & {"EllipsisMask", "NewAxisMask"}:
            index.append(... if "EllipsisMask" in masks else None)
        elif "ShrinkAxisMask" in masks:
            index.append(start or 0)
        else:
            index.append(slice(start, None if "EndMask" in masks else end, step))
    x = layer.x
    shape = np.broadcast_to(0, x.shape)[tuple(index)].shape
    axes = [part for part in index if isinstance(part, slice | int)]
    rest = [part for part in (*index, ...) if part is not None].index(...)
    axes[rest:rest] = [slice(None)] * (len(x.shape) - len(axes))
    picked = [
        range(size)[part] if isinstance(part, slice) else range(size)[part:][:1]
        for size, part in zip(x.shape, axes, strict=True)
    ]
    return layer.reshape(composites.cut(layer, x, picked), shape)


def _pad(layer: OperatorReader) -> Tensor:
    filler = layer.optional(2)
    value = float(filler.real(filler.values()).item()) if filler else 0.0
    return layer(ops.Pad(layer.pairs(1), value), layer.x)


def _mirror_pad(layer: OperatorReader) -> Tensor:
    if layer.options["Mode"] not in (0, 1):
        raise GraphError("its mode is neither REFLECT nor SYMMETRIC")
    reflects, widths = layer.options["Mode"] == 0, layer.pairs(1)  # REFLECT skips the edge.
    if any(max(pair) > size - reflects for size, pair in zip(layer.x.shape, widths, strict=True)):
        raise GraphError("it adds more than it can mirror")
    return layer(ops.BorderPad(widths, "reflect" if reflects else "symmetric"), layer.x)


def _shuffled(layer: OperatorReader, x: Tensor, split: list[int], order: tuple[int, ...]) -> Tensor:
    return layer(ops.Transpose(order), layer.reshape(x, split))


def _space_to_batch(layer: OperatorReader) -> Tensor:
    x = layer(ops.Pad(((0, 0), *layer.pairs(2), (0, 0))), layer.x)
    for axis, block in reversed(list(enumerate(layer.integers(1), 1))):
        shape = list(x.shape)
        shape[0], shape[axis] = shape[0] * block, shape[axis] // block
        x = _shuffled(layer, x, [-1, block, math.prod(shape[axis + 1 :])], (1, 0, 2))
        x = layer.reshape(x, shape)
    return x


def _batch_to_space(layer: OperatorReader) -> Tensor:
    x, blocks = layer.x, zip(layer.integers(1), layer.pairs(2), strict=True)
    for axis, (block, (before, after)) in enumerate(blocks, 1):
        shape = list(x.shape)
        shape[0], shape[axis] = shape[0] // block, shape[axis] * block
        x = _shuffled(layer, x, [block, -1, math.prod(shape[axis + 1 :])], (1, 0, 2))
        x = layer.cut(layer.reshape(x, shape), axis, before, shape[axis] - before - after)
    return x


TRANSLATIONS: dict[str, Translation] = {
    "SHAPE": lambda layer: Tensor.of(layer.name, np.array(layer.x.shape, layer.out.dtype)),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda layer: _with_axis(layer, layer.x, *layer.integers(1)),
    "TRANSPOSE": lambda layer: layer(
        ops.Transpose(tuple(axis_of(axis, len(layer.x.shape)) for axis in layer.integers(1))),
        layer.x,
    ),
    "CONCATENATION": lambda layer: _join(layer, [x for x in layer.inputs if x.size]),
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT": lambda layer: _parts(layer, layer.inputs[1], layer.integers(0)[0]),
    "SPLIT_V": lambda layer: _parts(layer, layer.x, layer.integers(2)[0], layer.integers(1)),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "PAD": _pad,
    "PADV2": _pad,
    "MIRROR_PAD": _mirror_pad,
    "DEPTH_TO_SPACE": lambda layer: layer(ops.DepthToSpace(layer.options["BlockSize"]), layer.x),
    "SPACE_TO_DEPTH": lambda layer: layer(ops.SpaceToDepth(layer.options["BlockSize"]), layer.x),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
}
