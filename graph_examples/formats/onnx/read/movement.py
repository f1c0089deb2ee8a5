"""Converters for nodes that only move elements."""

import numpy as np

from graph_examples.formats.onnx.axes import natural, permute
from graph_examples.formats.onnx.read.call import Call, Converter, Held, need
from graph_examples.formats.onnx.read.elementwise import common_order
from graph_examples.graph import Shape, ops
from graph_examples.graph.tensor import TO_NHWC

# The ways of placing and rounding coordinates that come to repeating each pixel.
_REPEATING = {
    ("asymmetric", "floor"),
    *((mode, f"round_prefer_{tie}") for mode in ("half_pixel", "pytorch_half_pixel")
      for tie in ("floor", "ceil")),
}  # fmt: skip


def _transposed(held: Held, order: tuple[int, ...]) -> Held:
    need(sorted(order) == sorted(held.order))
    return Held(held.tensor, tuple(map(order.index, held.order)))


def _transpose(call: Call) -> Held:
    held = call.held()
    need(held.tensor.constant or held.tensor.quantization or held.tensor.dtype.char in "ef")
    return _transposed(held, tuple(call.attribute("perm", natural(len(held.order))[::-1])))


def _reshape(call: Call) -> Held:
    call.settled("allowzero", "axis", "axes")
    return call.reshaped(call.held(), call.results[0].shape)


def _dropout(call: Call) -> Held:
    need(call.attribute("is_test", call.builder.opset > 6))
    need(not (call.has(2) and call.values(2).any()))
    call.settled("ratio", "seed")
    return call.held()


def _axis(call: Call, default: int = 0) -> int:
    axis, rank = int(call.attribute("axis", default)), len(call.held().order)
    need(-rank <= axis < rank)
    return axis % rank


def _concat(call: Call) -> Held:
    parts = [call.real(index) for index in range(len(call.node.input))]
    need(len({len(part.order) for part in parts}) == 1)
    order = common_order(parts, len(parts[0].order))
    op = ops.Concat(order.index(_axis(call, 1)))
    return Held(call.add(op, *(call.builder.arranged(part, order) for part in parts)), order)


def _cut(call: Call, starts: dict[int, int], sizes: Shape, steps: dict[int, int]) -> Held:
    held = call.real()
    op = ops.Slice(
        tuple(starts.get(axis, 0) for axis in held.order),
        permute(sizes, held.order),
        tuple(steps.get(axis, 1) for axis in held.order),
    )
    return Held(call.add(op, held.tensor), held.order)


def _slice(call: Call) -> Held:
    shape, starts = call.held().shape, call.setting("starts", 1)
    call.settled("ends")
    axes = [axis % len(shape) for axis in call.setting("axes", 3, range(len(starts)))]
    steps = call.setting("steps", 4, [1] * len(axes))
    firsts = {
        axis: max(start + shape[axis], 0) if start < 0 else start
        for axis, start in zip(axes, starts, strict=True)
    }
    return _cut(call, firsts, call.results[0].shape, dict(zip(axes, steps, strict=True)))


def _split(call: Call) -> list[Held]:
    call.settled("split", "num_outputs")
    axis, start, parts = _axis(call), 0, []
    need(len(call.results) == len(call.node.output))
    for result in call.results:
        parts.append(_cut(call, {axis: start}, result.shape, {}))
        start += result.shape[axis]
    return parts


def _gather(call: Call) -> Held:
    axis, shape, index = _axis(call), call.held().shape, call.values(1)
    need(index.size == 1 and -shape[axis] <= index.item() < shape[axis])
    row = _cut(call, {axis: index.item() % shape[axis]}, (*shape[:axis], 1, *shape[axis + 1 :]), {})
    return call.reshaped(row, call.results[0].shape)


def _pad(call: Call) -> Held:
    held, pads = call.real(), call.setting("pads", 1, ())
    filler = np.ravel(call.setting("value", 2, 0.0))
    axes = [axis % len(held.order) for axis in call.setting("axes", 3, range(len(held.order)))]
    need(call.attribute("mode", "constant") == "constant" and len(pads) == 2 * len(axes))
    need(filler.size == 1 and np.isfinite(filler[0]))
    widths = {axis: (pads[index], pads[len(axes) + index]) for index, axis in enumerate(axes)}
    op = ops.Pad(tuple(widths.get(axis, (0, 0)) for axis in held.order), float(filler[0]))
    return Held(call.add(op, held.tensor), held.order)


def _resize(call: Call) -> Held:
    shape, result = call.held().shape, call.results[0].shape
    need(len(shape) == 4 and all(shape) and call.attribute("mode", "nearest") == "nearest")
    factors = tuple(new // old for new, old in zip(result, shape, strict=True))
    if call.builder.opset < 11:
        scales = call.setting("scales", 1)
    else:
        placing = call.attribute("coordinate_transformation_mode", "half_pixel")
        need((placing, call.attribute("nearest_mode", "round_prefer_floor")) in _REPEATING)
        need(call.attribute("keep_aspect_ratio_policy", "stretch") == "stretch")
        need(not call.attribute("antialias", 0))
        call.settled("cubic_coeff_a", "exclude_outside", "extrapolation_value", "axes")
        scales = call.setting("scales", 2)
    need(all(scale % 1 == 0 for scale in scales or ()))
    order = TO_NHWC if factors[1] == 1 else natural(4)
    op = ops.Upsample((factors[order[1]], factors[order[2]]))
    return Held(call.add(op, call.operand(0, order)), order)


def _shuffle(call: Call, split: Shape, order: tuple[int, ...]) -> Held:
    return call.reshaped(
        _transposed(call.reshaped(call.real(), split), order), call.results[0].shape
    )


def _depth_to_space(call: Call) -> Held:
    (batch, _, height, width), block = call.held().shape, call.attribute("blocksize")
    channels, mode = call.results[0].shape[1], call.attribute("mode", "DCR")
    if mode == "CRD":
        return _shuffle(call, (batch, channels, block, block, height, width), (0, 1, 4, 2, 5, 3))
    need(mode == "DCR")
    return _shuffle(call, (batch, block, block, channels, height, width), (0, 3, 4, 1, 5, 2))


def _space_to_depth(call: Call) -> Held:
    (batch, _, height, width), block = call.results[0].shape, call.attribute("blocksize")
    split = batch, call.held().shape[1], height, block, width, block
    return _shuffle(call, split, (0, 3, 5, 1, 2, 4))


# These move constants too, without loading them.
VIEWS: dict[str, Converter] = {
    "Dropout": _dropout,
    "Flatten": _reshape,
    "Identity": Call.held,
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
