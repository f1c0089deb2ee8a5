"""Converters for nodes that only move elements."""

from itertools import accumulate, pairwise

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.read.elementwise import common_order
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Tensor, ops
from graph_examples.graph.tensor import TO_NHWC


def _viewed(reader: NodeReader) -> Permuted:
    """Return the input of a view. A constant keeps its type, whatever that is."""
    return reader.permuted() if reader.permuted().tensor.constant else reader.movable()


def _transpose(reader: NodeReader) -> Permuted:
    x = _viewed(reader)
    return x.transposed(tuple(reader.attribute("perm", natural(len(x.order))[::-1])))


def _reshape(reader: NodeReader) -> Permuted:
    reader.settled("allowzero", "axis", "axes")
    return reader.reshaped(_viewed(reader), reader.results[0].shape)


def _dropout(reader: NodeReader) -> Permuted:
    need(reader.attribute("is_test", reader.state.opset > 6))
    need(not (reader.has(2) and reader.values(2).any()))
    reader.settled("ratio", "seed")
    return reader.permuted()


def _concat(reader: NodeReader) -> Permuted:
    filled = (i for i in range(len(reader.node.input)) if reader.permuted(i).tensor.size)
    parts = [*map(reader.movable, filled)]
    need(len({len(part.order) for part in parts}) == 1)
    order = common_order(parts, len(parts[0].order))
    op = ops.Concat(order.index(reader.axis(1)))
    return Permuted(reader.add(op, *(reader.state.arranged(part, order) for part in parts)), order)


def cut(reader: NodeReader, picked: dict[int, range]) -> Permuted:
    """Take a range of places along some axes of the first input."""
    x = reader.movable()
    ranges = [picked.get(axis, range(x.shape[axis])) for axis in x.order]
    return Permuted(composites.cut(reader.steps, x.tensor, ranges), x.order)


def _slice(reader: NodeReader) -> Permuted:
    shape, starts = reader.permuted().shape, reader.setting("starts", 1)
    reader.settled("ends")
    axes = [axis % len(shape) for axis in reader.setting("axes", 3, range(len(starts)))]
    steps, picked = reader.setting("steps", 4, [1] * len(axes)), {}
    for axis, start, step in zip(axes, starts, steps, strict=True):
        first = max(start + shape[axis], 0) if start < 0 else min(start, shape[axis] - 1)
        picked[axis] = range(first, first + step * reader.results[0].shape[axis], step)
    return cut(reader, picked)


def _split(reader: NodeReader) -> list[Permuted]:
    reader.settled("split", "num_outputs")
    need(len(reader.results) == len(reader.node.output))
    axis = reader.axis(0)
    ends = accumulate((result.shape[axis] for result in reader.results), initial=0)
    return [cut(reader, {axis: range(*pair)}) for pair in pairwise(ends)]


def _pad(reader: NodeReader) -> Permuted:
    x, pads = reader.movable(), reader.setting("pads", 1, ())
    mode = reader.choice("mode", "constant", "reflect", "edge", "wrap")
    filler = np.ravel(reader.setting("value", 2, 0.0))
    axes = [axis % len(x.order) for axis in reader.setting("axes", 3, range(len(x.order)))]
    need(len(pads) == 2 * len(axes) and filler.size == 1 and not np.isnan(filler[0]))
    need(not x.tensor.is_index or abs(filler[0]) < 2**31, "a constant beyond 32 bits")
    given = {axis: (pads[index], pads[len(axes) + index]) for index, axis in enumerate(axes)}
    if min(pads, default=0) < 0:
        need(mode == "constant", f"mode={mode} and negative pads")
        x = cut(
            reader, {n: range(max(-a, 0), x.shape[n] + min(b, 0)) for n, (a, b) in given.items()}
        )
    pairs = (given.get(axis, (0, 0)) for axis in x.order)
    widths = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    value = float(x.tensor.real(filler)[0])
    op = ops.Pad(widths, value) if mode == "constant" else ops.BorderPad(widths, mode)
    return Permuted(reader.add(op, x.tensor), x.order)


def _image(reader: NodeReader) -> Tensor:
    need(len(reader.permuted().order) == 4)
    return reader.state.arranged(reader.movable(), TO_NHWC)


def _depth_to_space(reader: NodeReader) -> Permuted:
    mode = reader.choice("mode", "DCR", "CRD")
    op = ops.DepthToSpace(reader.attribute("blocksize"), channel_major=mode == "CRD")
    return Permuted(reader.add(op, _image(reader)), TO_NHWC)


def _space_to_depth(reader: NodeReader) -> Permuted:
    op = ops.SpaceToDepth(reader.attribute("blocksize"))
    return Permuted(reader.add(op, _image(reader)), TO_NHWC)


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
    "Pad": _pad,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
}
