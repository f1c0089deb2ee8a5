"""Follows the lists that NonZero and NonMaxSuppression make, whose length depends on the data.

A list has room for its longest, and a count of the rows that are real. The usual converters work
on all that room, and the rules here prove that the real rows come out as they would alone.

A size that is worked out from a list's shape is linear in its count. It is held as the constant
that it is for the longest list, beside its slope: what each row adds to it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx

from graph_examples.formats import composites
from graph_examples.formats.onnx.protos import DEFAULT_DOMAINS, numpy_type
from graph_examples.formats.onnx.read.reader import (
    Declined,
    ImportState,
    NodeReader,
    Permuted,
    need,
)
from graph_examples.graph import Array, Tensor, ops

SOURCES = ("NonZero", "NonMaxSuppression")
MAX_ROWS = 2**16  # Beyond that, work on the empty room would cost more than it saves.
_ELEMENTWISE = (
    "Abs", "Add", "And", "Cast", "Ceil", "Clip", "Div", "Equal", "Exp", "Floor", "Greater",
    "GreaterOrEqual", "Identity", "Less", "LessOrEqual", "Log", "Max", "Min", "Mod", "Mul", "Neg",
    "Not", "Or", "Pow", "Reciprocal", "Relu", "Round", "Sigmoid", "Sqrt", "Sub", "Tanh", "Where",
)  # fmt: skip
_MOVES = (
    "Concat",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


class Unbounded(Exception):
    """The node of this operator does more with a list than the rules can follow."""


@dataclass(frozen=True)
class Rows:
    """A value's `axis` holds `count` real rows of `unit` entries, and then whatever fills it."""

    axis: int
    count: Tensor
    unit: int = 1


@dataclass(frozen=True)
class _Slope:
    count: Tensor
    values: Array


class Lists:
    """Takes the nodes that make or read lists. `convert` takes a node as if all were fixed."""

    def __init__(self, state: ImportState, convert: Callable[[onnx.NodeProto], None]) -> None:
        self._state, self._convert = state, convert
        self._rows: dict[str, Rows] = {}
        self._slopes: dict[str, _Slope] = {}
        self._places: dict[str, int] = {}  # Lists of indices, in every row from 0 to below this.
        self._true: dict[Permuted, tuple[Tensor, Tensor]] = {}  # A mask's places, and their count.

    def follows(self, name: str) -> bool:
        return name in self._rows or name in self._slopes

    def concerns(self, node: onnx.NodeProto) -> bool:
        return node.op_type in SOURCES or any(map(self.follows, node.input))

    def take(self, node: onnx.NodeProto) -> None:
        reader, kind = NodeReader(self._state, node, ()), node.op_type
        try:
            need(node.domain in DEFAULT_DOMAINS)
            if kind in SOURCES:
                (self._non_zero if kind == "NonZero" else self._suppress)(reader)
            elif kind == "Shape":
                self._shape(reader)
            elif kind == "Pad":
                self._pad(reader)
            elif any(name in self._rows for name in node.input):
                self._follow_rows(reader)
            else:
                self._follow_sizes(reader)
        except (Declined, ValueError, TypeError, LookupError) as error:
            raise Unbounded(kind) from error

    def finish(self, name: str) -> None:
        """Make an output of the model one that a session trims, if it is a list."""
        if not self.follows(name):
            return
        reader = NodeReader(self._state, onnx.helper.make_node("", [name], [name]), ())
        try:
            x, rows = self._state.arranged(reader.number()), self._rows.pop(name)
        except (Declined, KeyError) as error:
            raise Unbounded("Shape") from error
        op = ops.Prefix(rows.axis, trims=True)  # Its count is of entries, which a bundle shows.
        unit = composites.constant_like(reader.steps, rows.count, rows.unit)
        count = self._state.graph.add(
            ops.IntegerEltwise("mul"), rows.count, unit, name=f"{name}/count"
        )
        self._state.values[name] = Permuted.plain(composites.prefix(reader.steps, x, count, op))

    def _define(self, reader: NodeReader, places: Tensor, rows: Rows | None, end: int = 0) -> None:
        (name,) = reader.node.output
        self._state.values[name], self._state.types[name] = Permuted.plain(places), np.dtype("i8")
        if rows:
            self._rows[name] = rows
            self._places[name] = end

    def _non_zero(self, reader: NodeReader) -> None:
        steps, x, (name,) = reader.steps, reader.permuted(), reader.node.input
        need(x.shape and not self.follows(name))
        if x.tensor.constant:
            self._define(
                reader, Tensor.of(reader.name, np.array(np.nonzero(reader.values(0)), "i8")), None
            )
            return
        need(x.tensor.size <= MAX_ROWS)
        if x not in self._true:  # An exporter repeats the node for each use of a mask.
            mask = steps.reshape(self._state.arranged(reader.number()), (-1,))
            if self._state.types[name] != np.bool_:
                mask = composites.compare(
                    steps, "not_equal", mask, composites.constant_like(steps, mask, 0)
                )
            self._true[x] = steps(ops.TopK(mask.size), mask), composites.count_true(steps, mask)
        places, count = self._true[x]
        table = composites.constant_like(
            steps, places, np.indices(x.shape).reshape(len(x.shape), -1)
        )
        self._define(reader, steps(ops.Gather(1), table, places), Rows(1, count), max(x.shape))

    def _suppress(self, reader: NodeReader) -> None:
        steps, boxes, scores = reader.steps, reader.operand(0), reader.operand(1)
        most, overlap, least = (
            np.ravel(reader.setting("", index, default))[0].item()
            for index, default in ((2, 0), (3, 0.0), (4, -math.inf))
        )
        given, scored = (self._rows.get(name) for name in reader.node.input[:2])
        need(not any(map(self.follows, reader.node.input[2:])))
        if not reader.has(4):  # With no threshold, even a score of −∞ passes.
            scores = steps.combine("max", scores, float(np.finfo(scores.dtype).min))
        if given or scored:
            need(given and given.axis == 1 and scored == replace(given, axis=2))
            assert scored is not None
            scores = composites.first_rows(
                steps, scores, scored.count, ops.Prefix(2, scored.unit), -math.inf
            )
        if reader.attribute("center_point_box", 0):
            centre, reach = (
                steps.cut(boxes, 2, 0, 2),
                steps.combine("mul", steps.cut(boxes, 2, 2, 2), 0.5),
            )
            boxes = steps(
                ops.Concat(2),
                steps.combine("sub", centre, reach),
                steps.combine("add", centre, reach),
            )
        op = ops.Suppression(min(most, boxes.shape[1]), overlap, least)
        places, is_kept = composites.suppress(steps, op, boxes, scores)
        need(places.size <= MAX_ROWS)
        lists = composites.constant_like(
            steps, places, np.indices(places.shape)[:2].reshape(2, -1).T
        )
        table = steps(ops.Concat(1), lists, steps.reshape(places, (-1, 1)))
        if places.size > op.most:  # The lists of all images and classes close ranks.
            order = steps(ops.TopK(places.size), steps.reshape(is_kept, (-1,)))
            table = steps(ops.Gather(), table, order)
        self._define(
            reader, table, Rows(0, composites.count_true(steps, is_kept)), max(scores.shape)
        )

    def _shape(self, reader: NodeReader) -> None:
        self._convert(reader.node)
        if rows := self._rows.get(reader.node.input[0]):
            slope = rows.unit * (np.arange(len(reader.permuted().shape)) == rows.axis)
            axes = slice(reader.attribute("start"), reader.attribute("end"))
            self._note_slope(reader.node.output[0], _Slope(rows.count, slope[axes]))

    def _note_slope(self, name: str, slope: _Slope) -> None:
        if slope.values.any():
            self._slopes[name] = slope

    def _follow_sizes(self, reader: NodeReader) -> None:
        """Fold a node on sizes. If it is linear in them, fold it on their slopes too."""
        node, kind, state = reader.node, reader.node.op_type, self._state
        operands = {index: reader.values(index) for index, name in enumerate(node.input) if name}
        slopes = {
            index: self._slopes[node.input[index]]
            for index in operands
            if self.follows(node.input[index])
        }
        (count,) = {slope.count for slope in slopes.values()}
        self._convert(node)
        if kind == "Equal":  # Exporters ask whether a size is −1, and one that grows from 0 is not.
            ((index, slope),) = slopes.items()
            never = (
                (operands[1 - index] < 0)
                & (slope.values > 0)
                & (operands[index] == slope.values * self._most(count))
            )
            need(np.all(never | (slope.values == 0)))
            return
        need(kind in (*_MOVES, "Add", "Sub", "Mul", "Cast", "Where"))
        linear = {"Mul": [min(slopes)], "Where": [1, 2]}.get(kind, [0])
        linear = list(operands) if kind in ("Add", "Sub", "Concat") else linear
        need(set(slopes) <= set(linear) and all(state.types[n] == np.int64 for n in node.output))
        shadow = onnx.NodeProto()
        shadow.CopyFrom(node)
        shadow.output[:] = [f"{name}/slope" for name in node.output]
        for index in linear:
            name = shadow.input[index] = f"{shadow.output[0]}/{index}"
            values = slopes[index].values if index in slopes else np.zeros_like(operands[index])
            state.values[name] = Permuted.plain(Tensor.of(name, np.asarray(values, np.int64)))
            state.types[name] = np.dtype(np.int64)
        self._convert(shadow)
        for name, own in zip(node.output, shadow.output, strict=True):
            self._note_slope(name, _Slope(count, state.arranged(state.values[own]).values()))

    def _most(self, count: Tensor) -> int:
        name, rows = next(entry for entry in self._rows.items() if entry[1].count is count)
        return self._state.values[name].shape[rows.axis] // rows.unit

    def _slope(self, reader: NodeReader, index: int, rows: Rows) -> Array:
        """Return the slope of an operand that holds sizes, against the count of `rows`."""
        slope = self._slopes.get(reader.node.input[index])
        need(slope is None or slope.count is rows.count)
        return slope.values if slope else np.zeros_like(reader.values(index))

    def _pad(self, reader: NodeReader) -> None:
        """Take padding with zeros that brings a list to a fixed length."""
        x, rows = reader.number(), self._rows[reader.node.input[0]]
        rank, pads = len(x.shape), reader.values(1)
        need(
            np.array_equal(
                self._slope(reader, 1, rows), -rows.unit * (np.arange(2 * rank) == rank + rows.axis)
            )
        )
        need(reader.attribute("mode", "constant") == "constant" and not reader.has(3))
        need(
            not (
                pads[rows.axis]
                or any(map(self.follows, reader.node.input[2:]))
                or np.any(reader.setting("", 2, 0))
            )
        )
        op = ops.Prefix(rows.axis, rows.unit)
        zeroed = composites.prefix(reader.steps, self._state.arranged(x), rows.count, op)
        self._convert(self._with_input(reader.node, 0, zeroed))

    def _with_input(self, node: onnx.NodeProto, index: int, zeroed: Tensor) -> onnx.NodeProto:
        """Copy a node, to read `zeroed` in place of one of its inputs."""
        state, copy = self._state, onnx.NodeProto()
        copy.CopyFrom(node)
        copy.input[index] = name = f"{node.output[0]}/zeroed"
        state.values[name] = Permuted.plain(zeroed)
        state.types[name] = state.types[node.input[index]]
        return copy

    def _guarded_input(self, reader: NodeReader) -> int | None:
        """Find the input whose empty rows could trip a guard: indices, or floats made integers."""
        node, x = reader.node, reader.permuted()
        if node.op_type == "Cast":
            to = numpy_type(onnx.helper.get_node_attr_value(node, "to"))
            return 0 if x.tensor.is_float and to is not None and to.kind in "iu" else None
        if node.op_type not in ("Gather", "GatherND") or node.input[1] not in self._rows:
            return None
        if node.op_type == "GatherND":
            length = min(x.shape[: reader.permuted(1).shape[-1]])
        else:  # A reader gives each attribute only once.
            length = x.shape[NodeReader(self._state, node, ()).axis(0)]
        return 1 if self._places.get(node.input[1], math.inf) > length else None

    def _follow_rows(self, reader: NodeReader) -> None:
        node, kind = reader.node, reader.node.op_type
        sized = [index for index, name in enumerate(node.input) if name in self._slopes]
        need(not sized or (sized == [1] and kind in ("Reshape", "Expand")))
        lists = {
            index: self._rows[name] for index, name in enumerate(node.input) if name in self._rows
        }
        if (at := self._guarded_input(reader)) is None:
            self._convert(node)
        else:
            x, op = (
                self._state.arranged(reader.number(at)),
                ops.Prefix(lists[at].axis, lists[at].unit),
            )
            zeroed = composites.first_rows(reader.steps, x, lists[at].count, op, 0)
            self._convert(self._with_input(node, at, zeroed))
        shape = self._state.values[node.output[0]].shape
        if kind in _ELEMENTWISE or kind == "Concat":
            rows = self._aligned(reader, lists, len(shape))
        elif kind in ("Gather", "GatherND"):
            rows = self._gathered(reader, lists)
        else:
            need(list(lists) == [0])
            rows = self._moved(reader, lists[0], shape)
        self._rows.update(dict.fromkeys(node.output, rows))
        moved = node.input if kind == "Concat" else node.input[:1]
        if kind in _MOVES and all(name in self._places for name in moved):
            self._places |= dict.fromkeys(node.output, max(self._places[name] for name in moved))

    def _aligned(self, reader: NodeReader, lists: dict[int, Rows], rank: int) -> Rows:
        """Combine lists of one count row by row, with operands that are the same for every row."""
        shapes = {i: reader.permuted(i).shape for i, name in enumerate(reader.node.input) if name}
        (rows,) = {replace(r, axis=r.axis + rank - len(shapes[i])) for i, r in lists.items()}
        for index, shape in shapes.items():
            need(index in lists or 0 in shape or (*[1] * rank, *shape)[len(shape) + rows.axis] == 1)
        need(reader.node.op_type != "Concat" or reader.axis(1) != rows.axis)
        return rows

    def _gathered(self, reader: NodeReader, lists: dict[int, Rows]) -> Rows:
        data, picks, is_nd = lists.get(0), lists.get(1), reader.node.op_type == "GatherND"
        axis, rank = 0 if is_nd else reader.axis(0), len(reader.permuted(1).shape)
        need(not reader.attribute("batch_dims", 0))
        if picks is None:
            need(data and not is_nd and data.axis != axis)
            assert data is not None
            return replace(data, axis=data.axis + rank - 1) if data.axis > axis else data
        if data:  # An index that counts from the end would miss the list's.
            need(data.axis < reader.permuted(1).shape[-1] if is_nd else data.axis == axis)
            need(reader.node.input[1] in self._places)
        need(not is_nd or picks.axis < rank - 1)
        return replace(picks, axis=axis + picks.axis)

    def _moved(self, reader: NodeReader, rows: Rows, shape: tuple[int, ...]) -> Rows:
        """Find a list's rows in the result, of `shape`, of a node that only moves them."""
        kind, given = reader.node.op_type, reader.permuted().shape
        if kind == "Transpose":
            order = list(reader.attribute("perm", range(len(given))[::-1]))
            return replace(rows, axis=order.index(rows.axis))
        if kind in ("Squeeze", "Unsqueeze"):
            rank = max(len(given), len(shape))
            axes = {axis % rank for axis in reader.setting("axes", 1)}
            kept = [axis for axis in range(rank) if axis not in axes]
            return replace(
                rows, axis=kept.index(rows.axis) if kind == "Squeeze" else kept[rows.axis]
            )
        if kind == "Slice":
            return self._sliced(reader, rows, shape)
        if kind == "Split":
            need(reader.axis(0) != rows.axis)
            return rows
        if kind.startswith("Reduce") or kind in ("ArgMax", "ArgMin"):
            named = reader.setting("axes", 1, ()) if kind.startswith("Reduce") else [reader.axis(0)]
            axes = {axis % len(given) for axis in named}
            need(axes and rows.axis not in axes)
            dropped = 0 if len(shape) == len(given) else sum(axis < rows.axis for axis in axes)
            return replace(rows, axis=rows.axis - dropped)
        need(kind in ("Reshape", "Expand"))
        sizes, slope = reader.values(1), self._slope(reader, 1, rows)
        if kind == "Expand":
            axis = rows.axis + len(shape) - len(given)
            is_list = np.arange(len(shape) - len(sizes), len(shape)) == axis
            is_own = np.array_equal(slope, rows.unit * is_list) and shape[axis] == given[rows.axis]
            need(
                (np.all(sizes[is_list] == shape[axis]) and is_own)
                or not (slope.any() or np.any(sizes[is_list] != 1))
            )
            return replace(rows, axis=axis)
        (axis,) = np.flatnonzero(slope if slope.any() else sizes == -1).tolist()
        unit, spare = divmod(shape[axis] * rows.unit, given[rows.axis])
        need(math.prod(shape[:axis]) == math.prod(given[: rows.axis]) and sizes.all())
        need(not spare and slope[axis] in (0, unit))
        return Rows(axis, rows.count, unit)

    def _sliced(self, reader: NodeReader, rows: Rows, shape: tuple[int, ...]) -> Rows:
        starts, ends = reader.setting("starts", 1), reader.setting("ends", 2)
        axes = [axis % len(shape) for axis in reader.setting("axes", 3, range(len(starts)))]
        if rows.axis not in axes:
            return rows
        at = axes.index(rows.axis)
        need(starts[at] == 0 < ends[at] and reader.setting("steps", 4, [1] * len(axes))[at] == 1)
        most, spare = divmod(shape[rows.axis], rows.unit)
        need(not spare)
        if shape[rows.axis] == reader.permuted().shape[rows.axis]:
            return rows
        return replace(rows, count=composites.combine(reader.steps, "min", rows.count, most))
