"""Converters for nodes that only move elements."""

from typing import get_args

import numpy as np

from graph_examples.formats.onnx.axes import natural, permute
from graph_examples.formats.onnx.read.elementwise import common_order
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Shape, ops
from graph_examples.graph.tensor import TO_NHWC

_MAX_SIDE = 8192  # Of a bilinear resize, whose decomposition grows with it.
# The ways of placing and rounding coordinates that come to repeating each pixel.
_REPEATING = {
    ("asymmetric", "floor"),
    *((mode, f"round_prefer_{tie}") for mode in ("half_pixel", "pytorch_half_pixel")
      for tie in ("floor", "ceil")),
}  # fmt: skip


def _transposed(permuted: Permuted, order: tuple[int, ...]) -> Permuted:
    need(sorted(order) == sorted(permuted.order))
    return Permuted(permuted.tensor, tuple(map(order.index, permuted.order)))


def _transpose(reader: NodeReader) -> Permuted:
    permuted = reader.permuted()
    need(
        permuted.tensor.constant
        or permuted.tensor.quantization
        or permuted.tensor.dtype.char in "ef"
    )
    return _transposed(
        permuted, tuple(reader.attribute("perm", natural(len(permuted.order))[::-1]))
    )


def _reshape(reader: NodeReader) -> Permuted:
    reader.settled("allowzero", "axis", "axes")
    return reader.reshaped(reader.permuted(), reader.results[0].shape)


def _dropout(reader: NodeReader) -> Permuted:
    need(reader.attribute("is_test", reader.state.opset > 6))
    need(not (reader.has(2) and reader.values(2).any()))
    reader.settled("ratio", "seed")
    return reader.permuted()


def _axis(reader: NodeReader, default: int = 0) -> int:
    axis, rank = int(reader.attribute("axis", default)), len(reader.permuted().order)
    need(-rank <= axis < rank)
    return axis % rank


def _concat(reader: NodeReader) -> Permuted:
    parts = [reader.real(index) for index in range(len(reader.node.input))]
    need(len({len(part.order) for part in parts}) == 1)
    order = common_order(parts, len(parts[0].order))
    op = ops.Concat(order.index(_axis(reader, 1)))
    return Permuted(reader.add(op, *(reader.state.arranged(part, order) for part in parts)), order)


def _cut(
    reader: NodeReader, starts: dict[int, int], sizes: Shape, steps: dict[int, int]
) -> Permuted:
    permuted = reader.real()
    op = ops.Slice(
        tuple(starts.get(axis, 0) for axis in permuted.order),
        permute(sizes, permuted.order),
        tuple(steps.get(axis, 1) for axis in permuted.order),
    )
    return Permuted(reader.add(op, permuted.tensor), permuted.order)


def _slice(reader: NodeReader) -> Permuted:
    shape, starts = reader.permuted().shape, reader.setting("starts", 1)
    reader.settled("ends")
    axes = [axis % len(shape) for axis in reader.setting("axes", 3, range(len(starts)))]
    steps = reader.setting("steps", 4, [1] * len(axes))
    firsts = {
        axis: max(start + shape[axis], 0) if start < 0 else start
        for axis, start in zip(axes, starts, strict=True)
    }
    return _cut(reader, firsts, reader.results[0].shape, dict(zip(axes, steps, strict=True)))


def _split(reader: NodeReader) -> list[Permuted]:
    reader.settled("split", "num_outputs")
    axis, start, parts = _axis(reader), 0, []
    need(len(reader.results) == len(reader.node.output))
    for result in reader.results:
        parts.append(_cut(reader, {axis: start}, result.shape, {}))
        start += result.shape[axis]
    return parts


def _gather(reader: NodeReader) -> Permuted:
    axis, shape, index = _axis(reader), reader.permuted().shape, reader.values(1)
    need(index.size == 1 and -shape[axis] <= index.item() < shape[axis])
    row = _cut(
        reader, {axis: index.item() % shape[axis]}, (*shape[:axis], 1, *shape[axis + 1 :]), {}
    )
    return reader.reshaped(row, reader.results[0].shape)


def _pad(reader: NodeReader) -> Permuted:
    permuted, pads = reader.real(), reader.setting("pads", 1, ())
    filler = np.ravel(reader.setting("value", 2, 0.0))
    axes = [
        axis % len(permuted.order) for axis in reader.setting("axes", 3, range(len(permuted.order)))
    ]
    need(reader.attribute("mode", "constant") == "constant" and len(pads) == 2 * len(axes))
    need(filler.size == 1 and np.isfinite(filler[0]))
    widths = {axis: (pads[index], pads[len(axes) + index]) for index, axis in enumerate(axes)}
    op = ops.Pad(tuple(widths.get(axis, (0, 0)) for axis in permuted.order), float(filler[0]))
    return Permuted(reader.add(op, permuted.tensor), permuted.order)


def _resize(reader: NodeReader) -> Permuted:
    mode = reader.attribute("mode", "nearest")
    need(
        len(reader.permuted().shape) == 4
        and all(reader.permuted().shape)
        and mode in ("nearest", "linear")
    )
    return _repeat(reader) if mode == "nearest" else _bilinear(reader)


def _bilinear(reader: NodeReader) -> Permuted:
    shape, result, is_old = (
        reader.permuted().shape,
        reader.results[0].shape,
        reader.state.opset < 11,
    )
    coordinates = reader.attribute(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    need(coordinates in get_args(ops.Coordinates) and max(*shape[2:], *result[2:]) <= _MAX_SIDE)
    need(reader.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
    need(not reader.attribute("antialias", 0) and not reader.attribute("exclude_outside", 0))
    reader.settled("cubic_coeff_a", "extrapolation_value", "nearest_mode")
    scales = np.divide(result, shape, dtype=np.float32)
    axes = list(reader.attribute("axes", range(4)))
    if given := reader.setting("scales", 1 if is_old else 2):
        scales[axes] = given
    need(scales[0] == scales[1] == 1)
    # The standard aligns the corners of a fractional size, and ONNX Runtime those of the real one.
    need(coordinates != "align_corners" or np.allclose(scales * shape, result, rtol=1e-6, atol=0))
    if result == shape:  # ONNX Runtime then copies, whatever the scales.
        return reader.real()
    op = ops.Resize((result[2], result[3]), "linear", coordinates, (*scales[2:].tolist(),))
    return Permuted(reader.add(op, reader.operand(0, TO_NHWC)), TO_NHWC)


def _repeat(reader: NodeReader) -> Permuted:
    shape, result = reader.permuted().shape, reader.results[0].shape
    factors = tuple(new // old for new, old in zip(result, shape, strict=True))
    if reader.state.opset < 11:
        scales = reader.setting("scales", 1)
    else:
        placing = reader.attribute("coordinate_transformation_mode", "half_pixel")
        need((placing, reader.attribute("nearest_mode", "round_prefer_floor")) in _REPEATING)
        need(reader.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
        need(not reader.attribute("antialias", 0))
        reader.settled("cubic_coeff_a", "exclude_outside", "extrapolation_value", "axes")
        scales = reader.setting("scales", 2)
    need(all(scale % 1 == 0 for scale in scales or ()))
    order = TO_NHWC if factors[1] == 1 else natural(4)
    op = ops.Upsample((factors[order[1]], factors[order[2]]))
    return Permuted(reader.add(op, reader.operand(0, order)), order)


def _depth_to_space(reader: NodeReader) -> Permuted:
    mode = reader.attribute("mode", "DCR")
    need(mode in ("DCR", "CRD") and len(reader.permuted().order) == 4)
    op = ops.DepthToSpace(reader.attribute("blocksize"), channel_major=mode == "CRD")
    return Permuted(reader.add(op, reader.operand(0, TO_NHWC)), TO_NHWC)


def _space_to_depth(reader: NodeReader) -> Permuted:
    need(len(reader.permuted().order) == 4)
    op = ops.SpaceToDepth(reader.attribute("blocksize"))
    return Permuted(reader.add(op, reader.operand(0, TO_NHWC)), TO_NHWC)


# These move constants too, without loading them.
VIEWS: dict[str, Converter] = {
    "Dropout": _dropout,
    "Flatten": _reshape,
    "Identity": NodeReader.permuted,
    "Reshape": _reshape,
    "Squeeze": _reshape,
    "Transpose": _transpose,
    "Unsqueeze": _reshape,
}
CONVERTERS: dict[str, Converter] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Gather": _gather,
    "Pad": _pad,
    "Resize": _resize,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Upsample": _resize,
}
