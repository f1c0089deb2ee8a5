"""Emits `fit`, which converts, resizes and writes one band of the input's rows.

Each source row that the band needs is converted, resized across, and kept in a ring. An input's row
is a weighted sum of the ring's. So a thread touches a few rows at a time, and no whole picture is
ever made. The arithmetic is Pillow's or OpenCV's, bit for bit.
"""

from collections.abc import Callable, Iterator

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import I32, POINTER, Type, Value
from graph_examples.frames.block import (
    BAR_GREY,
    HEAD_BYTES,
    LEVELS_AT,
    PILLOW_BITS,
    SHIFTED_PIXELS,
    TAP_HEADER,
    Word,
    read,
)
from graph_examples.frames.colours import RUN_PIXELS, RowConverter

FIT_ARGUMENTS = ("block", "band", "bands", "thread")
_SLACK = 256  # Vectors run past the end of each part of the scratch.
_RING_PIXEL_BYTES = 8
_SPARSE_STEP = 6  # With more source pixels to a column, picking runs beats converting the row.


def taps_at_once(is_linear: bool) -> int:
    return 2 if is_linear else 4


def _scratch_parts(block: Value) -> list[Value]:
    """Give the bytes of a converted row, an input's row, the ring's addresses and the ring."""
    taps = read(block, Word.ROW_TAPS)
    converted = (read(block, Word.REGION_WIDTH) + read(block, Word.COLUMN_TAPS)) * 4
    sizes = converted, read(block, Word.INPUT_WIDTH) * 4, taps * 8, taps * _ring_pitch(block)
    return [(size + (_SLACK + 127)) & -128 for size in sizes]


def _ring_pitch(block: Value) -> Value:
    return (read(block, Word.COLUMNS) * _RING_PIXEL_BYTES + 63) & -64


def scratch_bytes(block: Value) -> Value:
    first, *others = _scratch_parts(block)
    return sum(others, first)


class BandFitter:
    """`element` is an integer type as wide as the input's."""

    def __init__(self, f: Function, is_linear: bool, element: Type) -> None:
        self.f, self._is_linear, self._element = f, is_linear, element
        self._block = block = f.pointer("block")
        at = block + self._word(Word.SHARED_BYTES) + f.integer("thread") * scratch_bytes(block)
        parts = []
        for size in _scratch_parts(block):
            parts.append(at)
            at = at + size
        self._converted, self._pixels, self._sources, self._ring = parts
        self._columns, self._column_taps = self._word(Word.COLUMNS), self._word(Word.COLUMN_TAPS)
        region_x = self._word(Word.REGION_X)
        first, _, _ = self._taps(0, f.index(0))
        last, count, _ = self._taps(0, self._columns - 1)
        self._converter = RowConverter(f, block, region_x + first, region_x + last + count)
        is_wide = self._columns >= f.machine.lanes
        self._is_sparse = is_wide & (last - first > self._columns * _SPARSE_STEP)

    def emit(self) -> None:
        f, first_row, rows = self.f, self._word(Word.FIRST_ROW), self._word(Word.ROWS)
        self._paint_bars(f.index(0), self._word(Word.INPUT_WIDTH))
        for bar in self._share(self._word(Word.INPUT_HEIGHT) - rows):
            self._write((bar < first_row).choose(bar, bar + rows))
        ready = f.variable(-1)  # The ring has the source rows before this one.
        for row in self._share(rows):
            first, count, weights = self._taps(1, row)
            step = self._taps(1, (row + 1).at_most(rows - 1))[0] - first
            for source in f.loop(first + count, ready.get().at_least(first)):
                within = source.at_least(0).at_most(self._word(Word.REGION_HEIGHT) - 1)
                y = self._word(Word.REGION_Y) + within
                self._make_ring_row(y, y + step, self._ring_row(source))
                ready.set(source + 1)
            self._resize_down(first, count, weights)
            end = self._word(Word.FIRST_COLUMN) + self._columns
            self._paint_bars(end, end + 1)  # The last vector has run over them.
            self._write(first_row + row)

    def _word(self, word: Word) -> Value:
        return read(self._block, word)

    def _share(self, count: Value) -> Iterator[Value]:
        band, bands = self.f.integer("band"), self.f.integer("bands")
        return self.f.loop(count * (band + 1) // bands, count * band // bands)

    def _taps(self, axis: int, index: Value) -> tuple[Value, Value, Value]:
        """Give a column's or a row's first source pixel, its count, and its weights' address."""
        room = self._word(Word.ROW_TAPS) if axis else self._column_taps
        table = self._block + (self._word(Word.ROW_TABLE) if axis else HEAD_BYTES)
        entry = table + index * (room + TAP_HEADER) * 4
        first, count = (self.f.load(entry + at, I32).to("i64") for at in (0, 4))
        return first, count, entry + 4 * TAP_HEADER

    def _ring_row(self, source: Value) -> Value:
        return self._ring + (source + 1) % self._word(Word.ROW_TAPS) * _ring_pitch(self._block)

    def _paint_bars(self, start: Value, end: Value) -> None:
        f, count = self.f, 2 * self.f.machine.lanes
        for index in f.loop((end - start + (count - 1)) // count):
            grey = f.constant(Type("i8", 4 * count), BAR_GREY)
            f.store(self._pixels + (start + index * count) * 4, grey)

    def _make_ring_row(self, y: Value, later_y: Value, resized: Value) -> None:
        """Convert a source row and resize it. If few of its pixels count, convert only those."""
        converter, left = self._converter, self._word(Word.REGION_X)

        def run_start(column: Value) -> Value:
            return converter.run_around(left + self._taps(0, column)[0])

        def in_run(column: Value, first: Value) -> Value:
            return column * RUN_PIXELS + left + first - converter.run_around(left + first)

        for is_sparse in self.f.either(self._is_linear and self._is_sparse):
            if is_sparse:
                converter.convert_runs(y, later_y, self._converted, self._columns, run_start)
                self._resize_across(in_run, resized)
            else:
                converter.convert(y, later_y, self._converted)
                self._resize_across(lambda _, first: left + first - converter.start, resized)

    def _resize_across(self, place: Callable[[Value, Value], Value], resized: Value) -> None:
        """`place` finds a column's first source pixel among the converted ones."""
        f, step = self.f, taps_at_once(self._is_linear)

        def products(pixels: Value, weights: Value) -> Value:
            factors = f.load(weights, Type("i32", step)).shuffle([i // 4 for i in range(4 * step)])
            return _halved(f.load(pixels, Type("i8", 4 * step)).to("i32", unsigned=True) * factors)

        for column in f.loop(self._columns):
            first, _, weights = self._taps(0, column)
            pixels = self._converted + place(column, first) * 4
            if self._is_linear:
                f.store(resized + column * 8, (products(pixels, weights) >> 4).to("i16"))
                continue
            total = f.variable(f.constant(Type("i32", 2 * step), 0))
            for tap in f.loop(self._column_taps // step):
                total.add(products(pixels + tap * (4 * step), weights + tap * (4 * step)))
            f.store(resized + column * 4, _pillow_level(_halved(total.get())))

    def _resize_down(self, first: Value, count: Value, weights: Value) -> None:
        f, lanes = self.f, 4 * self.f.machine.lanes
        target = self._pixels + self._word(Word.FIRST_COLUMN) * 4
        vectors = (self._columns * 4 + (lanes - 1)) // lanes
        if self._is_linear:
            rows = self._ring_row(first), self._ring_row(first + 1)
            factors = [f.load(weights + at, Type("i16")).splat(lanes).to("i32") for at in (0, 4)]
            for index in f.loop(vectors):
                values = (f.load(row + index * (2 * lanes), Type("i16", lanes)) for row in rows)
                pairs = zip(values, factors, strict=True)
                upper, lower = ((x.to("i32") * factor >> 16).to("i16") for x, factor in pairs)
                f.store(target + index * lanes, ((upper + lower + 2) >> 2).to("i8"))
            return
        for tap in f.loop(count):
            f.store(self._sources + tap * 8, self._ring_row(first + tap))
        for index in f.loop(vectors):
            total = f.variable(f.constant(Type("i32", lanes), 0))
            for tap in f.loop(count):
                source = f.load(self._sources + tap * 8, POINTER) + index * lanes
                levels = f.load(source, Type("i8", lanes)).to("i32", unsigned=True)
                total.add(levels * f.load(weights + tap * 4, I32).splat(lanes))
            f.store(target + index * lanes, _pillow_level(total.get()))

    def _write(self, row: Value) -> None:
        """Normalise, quantise and store the pixels as a row of the input."""
        f, shift = self.f, self._word(Word.SHIFT)
        target = f.load(self._block + 8 * Word.INPUT, POINTER) + row * self._word(Word.ROW_STEP)
        for is_shifted in f.either(self._element.bits == 8 and shift >= 0):
            if is_shifted:
                self._write_shifted(target, shift)
            else:
                self._write_levels(target)

    def _write_shifted(self, target: Value, shift: Value) -> None:
        f, count, width = self.f, SHIFTED_PIXELS, self._word(Word.INPUT_WIDTH)
        for is_rgb in f.either(self._word(Word.RED_AT).equals(0)):
            picks = [4 * i + c for i in range(count) for c in (0, 1, 2)[:: 1 if is_rgb else -1]]
            for index in f.loop((width + (count - 1)) // count):
                x = (index * count).at_most(width - count)
                pixels = f.load(self._pixels + x * 4, Type("i8", 4 * count))
                f.store(target + x * 3, (pixels + shift.to("i8").splat(4 * count)).shuffle(picks))

    def _write_levels(self, target: Value) -> None:
        f, size, step = self.f, self._element.bits // 8, self._word(Word.COLUMN_STEP)
        planes = [target + self._word(at) for at in (Word.RED_AT, Word.GREEN_AT, Word.BLUE_AT)]
        for is_grey in f.either(self._word(Word.IS_GREY).differs(0)):
            for x in f.loop(self._word(Word.INPUT_WIDTH)):
                for channel, plane in enumerate(planes[: 1 if is_grey else 3]):
                    value = f.load(self._pixels + x * 4 + channel, Type("i8"))
                    entry = value.to("i64", unsigned=True) * size + (
                        LEVELS_AT + 256 * size * channel
                    )
                    f.store(plane + x * step, f.load(self._block + entry, self._element))


def _halved(vector: Value) -> Value:
    half = vector.type.lanes // 2
    return vector.shuffle(range(half)) + vector.shuffle(range(half, 2 * half))


def _pillow_level(total: Value) -> Value:
    return ((total + (1 << PILLOW_BITS - 1)) >> PILLOW_BITS).at_least(0).at_most(255).to("i8")
