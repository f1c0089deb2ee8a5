"""Emits the arithmetic from a head's values to the input's pixels, and on to the frame's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from accessors.decoding.candidates import softmax_terms
from accessors.decoding.decoders import Detector, Level
from accessors.decoding.reading import AXES, logistic, number, real
from accessors.decoding.tables import Table
from graph_examples.codegen import series
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Value

_LARGEST_FRACTION = 4  # No head in pixels is as small throughout, and none in fractions as large.


class Axis(NamedTuple):
    """Maps the input's pixels to the frame's, across or down."""

    start: Value  # Of the region, in the input.
    gain: Value  # Input pixels for each of the frame's.
    first: Value  # The region's edges in the frame.
    last: Value

    def in_frame(self, place: Value) -> Value:
        return (place - self.start) / self.gain + self.first

    def in_input(self, place: Value) -> Value:
        return (place - self.first) * self.gain + self.start

    def clipped(self, place: Value) -> Value:
        return place.at_least(self.first).at_most(self.last)


def frame_axes(f: Function, head: Detector) -> list[Axis]:
    views = [[f.integer(name).to("float") for name in names] for names in AXES]
    axes = [Axis(at, span / size, first, first + size) for at, span, first, size in views]
    if not head.unrounded:
        return axes
    across, down = (side / view[3] for side, view in zip(head.size, views, strict=True))
    gain, starts, misses = across.at_most(down), [], []
    for side, (at, span, _, size) in zip(head.size, views, strict=True):
        spare = side - (span if head.unrounded == "bars" else size * gain)
        starts.append(spare * (0 if head.unrounded == "corner" else 0.5))
        misses.append(abs(starts[-1] - at).at_least(abs(size * gain - span)))
    is_letterbox = misses[0].at_least(misses[1]) < 1
    return [
        axis._replace(
            start=is_letterbox.choose(start, axis.start), gain=is_letterbox.choose(gain, axis.gain)
        )
        for axis, start in zip(axes, starts, strict=True)
    ]


def units(f: Function, head: Detector, places: Table) -> list[Value]:
    """Give the pixels for each unit of these places, across and down."""
    if head.unit != "either" or places.output.largest <= _LARGEST_FRACTION:
        return [number(f, 1 if head.unit == "pixels" else side) for side in head.size]
    row = f.variable(0)
    with f.forever() as done:
        done.when(row.get() >= places.rows)
        for column in range(places.columns):
            done.when(real(f, places, row.get(), column) > _LARGEST_FRACTION)
        row.add(1)
    return [(row.get() < places.rows).choose(number(f, 1), side) for side in head.size]


def decode_box(
    f: Function, head: Detector, level: Level, row: Value, unit: Sequence[Value]
) -> list[Value]:
    """Give a row's corners in the input's pixels, and its angle."""
    angle = real(f, level.extras, row) if head.is_rotated and level.extras else number(f, 0)
    bins = level.boxes.columns // 4
    values = [_expected(f, level.boxes.cut(side * bins, bins), row) for side in range(4)]
    if head.coding == "corners_yx":
        values = [values[side ^ 1] for side in range(4)]
    if head.coding == "distances" and head.is_rotated:
        angle = (angle - 0.25) * math.pi
        values = _turned(values, angle)
    (left, right), (top, bottom) = (
        _sides(f, head, level, row, axis, values[axis], values[axis + 2]) for axis in (0, 1)
    )
    return [left * unit[0], top * unit[1], right * unit[0], bottom * unit[1], angle]


def _sides(
    f: Function, head: Detector, level: Level, row: Value, axis: int, first: Value, second: Value
) -> tuple[Value, Value]:
    """Give a box's two edges along one axis, from its two values for that axis."""
    cell, stride = _cell(head, level, row, axis)
    anchor, centre, size = level.anchor[axis], first, second
    match head.coding:
        case "corners" | "corners_yx":
            return first, second
        case "distances":
            return (cell + 0.5 - first) * stride, (cell + 0.5 + second) * stride
        case "yolov3":
            centre, half = (cell + first) * stride, series.exp(second) * (anchor / 2)
            return (centre - half).at_least(0), (centre + half).at_most(head.size[axis])
        case "yolov5":
            centre, size = (first * 2 - 0.5 + cell) * stride, second * second * (4 * anchor)
        case "yolox":
            centre, size = (cell + first) * stride, series.exp(second) * stride
        case "priors":
            assert level.extras  # All the priors' corners, and then all their variances.
            low, high, shift, growth = (
                real(f, level.extras, row + block * level.boxes.rows, axis + column)
                for block in (0, 1)
                for column in (0, 2)
            )
            centre = (low + high) * 0.5 + shift * first * (high - low)
            size = (high - low) * series.exp(growth * second)
    return centre - size * 0.5, centre + size * 0.5


def _cell(head: Detector, level: Level, row: Value, axis: int) -> tuple[Value, float]:
    """Give a row's cell along an axis, and the pixels of a cell."""
    columns = level.grid[0]
    cell = row // columns if axis else row % columns
    return cell.to("float"), head.size[axis] / level.grid[axis]


def _expected(f: Function, bins: Table, row: Value) -> Value:
    """Read one value, or the mean of the distribution that several logits give."""
    if bins.columns == 1:
        return real(f, bins, row)
    (largest, total), mean = softmax_terms(f, bins, row), f.variable(number(f, 0))
    for column in f.loop(bins.columns):
        mean.add(series.exp(real(f, bins, row, column) - largest) * column.to("float"))
    return mean.get() / total


def _turned(distances: Sequence[Value], angle: Value) -> list[Value]:
    """Restate distances along a turned box's own axes as those of the box before it turns."""
    left, top, right, bottom = distances
    (sine, cosine), x, y = sine_and_cosine(angle), (right - left) * 0.5, (bottom - top) * 0.5
    across, down = x * cosine - y * sine - x, x * sine + y * cosine - y
    return [left - across, top - down, right + across, bottom + down]


def sine_and_cosine(angle: Value) -> tuple[Value, Value]:
    x = angle - (angle * (1 / math.tau)).intrinsic("roundeven") * math.tau
    sine, cosine = (
        series.polynomial(x * x, [(-1) ** n / math.factorial(2 * n + odd) for n in range(10)])
        for odd in (1, 0)
    )
    return sine * x, cosine


def decode_keypoint(
    f: Function, head: Detector, level: Level, row: Value, index: Value, unit: Sequence[Value]
) -> list[Value]:
    """Give a key point's place in the input's pixels, and its score."""
    assert level.extras
    count = head.keypoints[1]
    values = [real(f, level.extras, row, index * count + part) for part in range(count)]
    if head.keypoints_in_cells:
        cells = (_cell(head, level, row, axis) for axis in (0, 1))
        values[:2] = [(values[a] * 2 + cell) * stride for a, (cell, stride) in enumerate(cells)]
        values[2:] = map(logistic, values[2:])
    return [values[0] * unit[0], values[1] * unit[1], values[2] if count > 2 else number(f, 1)]
