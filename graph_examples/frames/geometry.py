"""Emits `place`, which says where a frame lies in the input, and `weigh`, which makes its taps.

Both take the block. They round as timm, Ultralytics, YOLOX, Pillow and OpenCV do, since an 8-bit
detector's scores move with a single level of its input.
"""

from collections.abc import Callable
from dataclasses import dataclass

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Operand, Type, Value
from graph_examples.frames.block import (
    HEAD_BYTES,
    OPENCV_BITS,
    PILLOW_BITS,
    TAP_HEADER,
    Filter,
    Fit,
    Word,
    read,
)
from graph_examples.frames.resampling import scratch_bytes, taps_at_once

_DOUBLE = Type("double")
_MOST_SUMMED_STEPS = 2**16
Pair = list[Value]  # Across and down.


def emit_place(f: Function, is_linear: bool) -> None:
    """Fill the words from `LEFT` on."""
    region = [f.integer("region_width"), f.integer("region_height")]
    size = [f.integer("input_width"), f.integer("input_height")]
    for fit in Fit:
        with f.when(f.integer("fit").equals(fit)):
            resized = _resized(f, fit, [*map(_real, region)], [*map(_real, size)])
            for axis, (side, length) in enumerate(zip(size, resized, strict=True)):
                _set(f, Word.WIDE + axis, length)
                _set(f, Word.LEFT + axis, _start(fit, side, length))
    end = f.index(HEAD_BYTES)
    for axis in (0, 1):
        start, length = read(f.arguments, Word.LEFT + axis), read(f.arguments, Word.WIDE + axis)
        covered = (start + length).at_most(size[axis]) - start.at_least(0)
        taps = f.index(2) if is_linear else _pillow_taps(f, _real(region[axis]) / _real(length))
        if axis == 0:
            taps = (taps + (taps_at_once(is_linear) - 1)) & -taps_at_once(is_linear)
        _set(f, Word.FIRST_COLUMN + axis, start.at_least(0))
        _set(f, Word.COLUMNS + axis, covered)
        _set(f, Word.COLUMN_TAPS + axis, taps)
        _set(f, Word.ROW_TABLE, end)
        end = end + covered * (taps + TAP_HEADER) * 4
    _set(f, Word.SHARED_BYTES, (end + 127) & -128)
    _set(f, Word.SCRATCH_BYTES, scratch_bytes(f.arguments))


def _resized(f: Function, fit: Fit, region: Pair, size: Pair) -> Pair:
    """Give the width and height that the whole region is resized to."""
    if fit == Fit.STRETCH:
        return [side.to("i64") for side in size]
    if fit in (Fit.LETTERBOX, Fit.CORNER):
        ratio = (size[0] / region[0]).at_most(size[1] / region[1])
        whole = _rounded if fit == Fit.LETTERBOX else _floor
        return [whole(side * ratio).at_least(1) for side in region]
    crop = f.load(f.arguments + 8 * Word.CROP, _DOUBLE)
    cover = [(side / crop).intrinsic("floor") for side in size]
    if fit == Fit.SQUASH:
        return [side.to("i64") for side in cover]
    short, ratio = (
        region[0].at_most(region[1]),
        (region[0] / cover[0]).at_most(region[1] / cover[1]),
    )
    is_square = size[0].equals(size[1])
    return [is_square.choose(_floor(cover[0] * s / short), _rounded(s / ratio)) for s in region]


def _start(fit: Fit, side: Value, length: Value) -> Value:
    if fit == Fit.CORNER:
        return side.like(0)
    if fit == Fit.LETTERBOX:
        return (side - length) >> 1
    return -_rounded(_real(length - side) / 2)


def _reach(f: Function, scale: Value) -> Value:
    """How far Pillow's filter reaches to each side, in source pixels."""
    is_cubic = f.integer("filter").equals(Filter.BICUBIC)
    return is_cubic.choose(scale.like(2), 1) * scale.at_least(1)


def _pillow_taps(f: Function, scale: Value) -> Value:
    taps = (_reach(f, scale) * 2).intrinsic("ceil").to("i64")
    return f.integer("filter").differs(Filter.NEAREST).choose(taps, 1)


@dataclass(frozen=True)
class _Taps:
    """One column's or row's entry in its table."""

    address: Value
    room: Value

    def set_span(self, first: Value, count: Value) -> None:
        for index, number in enumerate((first, count)):
            self.address.function.store(self.address + 4 * index, number.to("i32"))

    def set_weight(self, tap: Operand, weight: Operand) -> None:
        f = self.address.function
        f.store(self.address + (tap + TAP_HEADER) * 4, f.index(weight).to("i32"))


def emit_weigh(f: Function, is_linear: bool) -> None:
    """Fill both tables of taps."""
    for axis, table in enumerate((f.index(HEAD_BYTES), f.integer("row_table"))):
        source, resized = (
            read(f.arguments, Word.REGION_WIDTH + axis),
            read(f.arguments, Word.WIDE + axis),
        )
        skipped = read(f.arguments, Word.FIRST_COLUMN + axis) - read(f.arguments, Word.LEFT + axis)
        room = read(f.arguments, Word.COLUMN_TAPS + axis)
        scale = (
            1 / (_real(resized) / _real(source)) if is_linear else _real(source) / _real(resized)
        )
        weigh_nearest = None if is_linear else _nearest(f, scale, skipped, source)
        for index in f.loop(read(f.arguments, Word.COLUMNS + axis)):
            taps = _Taps(f.arguments + table + index * (room + TAP_HEADER) * 4, room)
            for tap in f.loop(room):
                taps.set_weight(tap, 0)
            centre = (_real(index + skipped) + 0.5) * scale
            if weigh_nearest is None:
                _weigh_as_opencv(taps, centre, source if axis == 0 else None)
                continue
            for is_nearest in f.either(f.integer("filter").equals(Filter.NEAREST)):
                if is_nearest:
                    weigh_nearest(taps)
                else:
                    _weigh_as_pillow(f, taps, centre, scale, source)


def _weigh_as_opencv(taps: _Taps, centre: Value, width: Value | None) -> None:
    """A column at an edge has one tap. A row there has two, which read the same source row."""
    position = (centre - 0.5).to("float")
    first, fraction = _floor(position), position - position.intrinsic("floor")
    if width is not None:
        fraction = ((first >= 0) & (first < width - 1)).choose(fraction, 0)
        first = first.at_least(0).at_most(width - 1)
    weights = [_rounded(share * 2**OPENCV_BITS) for share in (1 - fraction, fraction)]
    taps.set_span(first, weights[1].equals(0).choose(first.like(1), 2))
    for tap, weight in enumerate(weights):
        taps.set_weight(tap, weight)


def _nearest(f: Function, scale: Value, skipped: Value, source: Value) -> Callable[[_Taps], None]:
    """Pillow adds up its steps, and their rounding errors decide the ties."""
    summed = skipped.at_most(_MOST_SUMMED_STEPS)
    position = f.variable((_real(skipped - summed) + 0.5) * scale)
    for _ in f.loop(summed):
        position.add(scale)

    def weigh(taps: _Taps) -> None:
        taps.set_span(_floor(position.get()).at_most(source - 1), f.index(1))
        taps.set_weight(0, 2**PILLOW_BITS)
        position.add(scale)

    return weigh


def _weigh_as_pillow(f: Function, taps: _Taps, centre: Value, scale: Value, source: Value) -> None:
    reach, shrink = _reach(f, scale), 1 / scale.at_least(1)
    first = (centre - reach + 0.5).to("i64").at_least(0)
    count = ((centre + reach + 0.5).to("i64").at_most(source) - first).at_most(taps.room)
    is_cubic = f.integer("filter").equals(Filter.BICUBIC)

    def height(tap: Value) -> Value:
        x = abs((_real(first + tap) - centre + 0.5) * shrink)
        near, far = (1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5
        return is_cubic.choose((x < 1).choose(near, (x < 2).choose(far, 0)), (1 - x).at_least(0))

    total = f.variable(f.constant(_DOUBLE, 0))
    for tap in f.loop(count):
        total.add(height(tap))
    for tap in f.loop(count):
        weight = height(tap) / total.get() * 2**PILLOW_BITS
        taps.set_weight(tap, (weight + (weight < 0).choose(weight.like(-0.5), 0.5)).to("i64"))
    taps.set_span(first, count)


def _set(f: Function, word: int, value: Value) -> None:
    f.store(f.arguments + 8 * word, value)


def _real(number: Value) -> Value:
    return number.to("double")


def _floor(number: Value) -> Value:
    return number.intrinsic("floor").to("i64")


def _rounded(number: Value) -> Value:
    return number.intrinsic("roundeven").to("i64")
