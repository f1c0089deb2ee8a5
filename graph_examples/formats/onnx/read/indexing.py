"""Converters for nodes that pick or repeat elements by their indices."""

import math

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.onnx.axes import permute
from graph_examples.formats.onnx.read.movement import cut
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Tensor, ops
from graph_examples.graph.ops.gather import take
from graph_examples.graph.tensor import TO_NHWC


def _natural(reader: NodeReader, index: int = 0) -> Tensor:
    return reader.state.arranged(reader.movable(index))


def _gather(reader: NodeReader) -> Permuted:
    x, indices, axis = reader.movable(), reader.number(1), reader.axis(0)
    length = x.shape[axis]
    if indices.tensor.constant:
        places = reader.values(1).reshape(-1)
        need(places.size and -length <= places.min() <= places.max() < length, "a stray index")
        places = places % length
        step = int(places[-1] - places[0]) // max(places.size - 1, 1) or 1
        evenly = range(places[0], places[0] + step * places.size, step)
        if step > 0 and np.array_equal(places, evenly):
            return reader.reshaped(cut(reader, {axis: evenly}), reader.results[0].shape)
    if len(indices.order) == 1 and not x.tensor.constant:
        y = reader.add(ops.Gather(x.order.index(axis)), x.tensor, indices.tensor)
        return Permuted(y, x.order)
    operands = map(reader.state.arranged, (x, indices))
    return Permuted.plain(reader.add(ops.Gather(axis), *operands))


def _by_indices(reader: NodeReader, op: ops.Op) -> Permuted:
    return Permuted.plain(reader.add(op, _natural(reader), reader.state.arranged(reader.number(1))))


def _scatter_nd(reader: NodeReader) -> Permuted:
    """Gather from the data and the updates. This is how an assignment to a slice is exported."""
    reader.choice("reduction", "none")
    x, indices, updates, steps = (
        _natural(reader),
        reader.values(1),
        _natural(reader, 2),
        reader.steps,
    )
    grid = x.shape[: indices.shape[-1]]
    count, places = math.prod(grid), np.arange(math.prod(grid)).reshape(grid)
    rows = indices.reshape(-1, len(grid))
    places[tuple(rows.T)] = count + np.arange(len(rows))
    parts = steps.reshape(x, (count, -1)), steps.reshape(updates, (len(rows), -1))
    y = take(steps, steps(ops.Concat(0), *parts), 0, places.reshape(-1))
    return Permuted.plain(steps.reshape(y, x.shape))


def _repeat(reader: NodeReader) -> Permuted:
    """Expand and Tile alike repeat the input until it fills the result."""
    x, shape = reader.movable(), reader.results[0].shape
    reader.constant(1)
    x = reader.reshaped(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return Permuted(composites.tile(reader.steps, x.tensor, permute(shape, x.order)), x.order)


def _one_hot(reader: NodeReader) -> Permuted:
    steps, shape = reader.steps, reader.results[0].shape
    axis, indices = (
        reader.attribute("axis", -1) % len(shape),
        reader.state.arranged(reader.number()),
    )
    reader.constant(1)
    if indices.is_float:
        indices = steps(ops.Cast("int32"), indices)
    is_negative = composites.compare(
        steps, "less", indices, composites.constant_like(steps, indices, 0)
    )
    indices = composites.combine(
        steps, "add", indices, composites.combine(steps, "mul", is_negative, shape[axis])
    )
    off, on = (steps.cut(_natural(reader, 2), 0, place, 1) for place in (0, 1))
    return Permuted.plain(composites.one_hot(steps, indices, axis, shape[axis], on, off))


def _triangle(reader: NodeReader) -> Permuted:
    x, diagonal = reader.state.arranged(reader.number()), np.ravel(reader.setting("k", 1, 0))[0]
    keep = np.triu if reader.attribute("upper", 1) else np.tril
    kept = Tensor.of(f"{reader.name}/kept", keep(np.ones(x.shape[-2:], np.int32), diagonal))
    zero = composites.constant_like(reader.steps, x, 0)
    return Permuted.plain(reader.add(ops.Select(), x, zero, kept))


def _grid_sample(reader: NodeReader) -> Permuted:
    need(len(reader.permuted().order) == 4, "other than two spatial axes")
    mode = reader.choice("mode", "linear", "bilinear", "nearest")
    op = ops.GridSample(
        "nearest" if mode == "nearest" else "linear",
        reader.choice("padding_mode", "zeros", "border", "reflection"),
        bool(reader.attribute("align_corners", 0)),
    )
    return Permuted(reader.add(op, reader.operand(0, TO_NHWC), reader.operand(1)), TO_NHWC)


CONVERTERS: dict[str, Converter] = {
    "Expand": _repeat,
    "Gather": _gather,
    "GatherElements": lambda reader: _by_indices(reader, ops.GatherElements(reader.axis(0))),
    "GatherND": lambda reader: _by_indices(reader, ops.GatherNd(reader.attribute("batch_dims", 0))),
    "GridSample": _grid_sample,
    "OneHot": _one_hot,
    "ScatterND": _scatter_nd,
    "Tile": _repeat,
    "Trilu": _triangle,
}
