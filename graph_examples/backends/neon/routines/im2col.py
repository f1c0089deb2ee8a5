"""Lays a block of output pixels' windows out as rows for `Gemm`, in the type that it multiplies."""

import operator
from dataclasses import dataclass

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.arithmetic.codes import add_pairs, dot_product
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element, pieces, reduce_lanes, spans

_UNROLL = 4
_MOST_UNROLLED_BYTES = 320


@dataclass(frozen=True)
class Im2col:
    """Writes a row at `rows` for each of `count` output pixels of the batch, from number `first`.

    With a `row_factor`, that multiple of a row's total is stored `correction_offset` into it.
    """

    arguments = ("source", "rows", "first", "count")

    down: WindowAxis
    across: WindowAxis
    channels: int
    element: Element
    pitch: int
    operand: Element
    row_pitch: int
    row_factor: int = 0
    correction_offset: int = 0

    def emit(self, f: Function) -> None:
        down, across, width = self.down, self.across, self.across.outputs
        source, first = f.pointer("source"), f.integer("first")
        end, row = first + f.integer("count"), f.variable(f.pointer("rows"))
        line_bytes = across.size * self.pitch
        for line in f.loop((end + (width - 1)) // width, first // width):
            top = line % down.outputs * down.stride - down.pad
            start = source + (line // down.outputs * down.size + top) * line_bytes
            rows_inside = (top >= 0) & (top + down.reach <= down.size)
            before = line * width
            for x in f.loop((end - before).at_most(width), (first - before).at_least(0)):
                left = x * across.stride - across.pad
                inside = rows_inside & (left >= 0) & (left + across.reach <= across.size)
                for at_once in f.either(self._has_short_runs and inside):
                    if at_once:
                        self._whole_window(start + left * self.pitch, row.get())
                        continue
                    for tap in f.loop(down.kernel):
                        y, target = top + tap * down.dilation, row.get() + tap * self._run_bytes
                        taken = start + tap * (down.dilation * line_bytes)
                        self._window_row(taken, left, (y >= 0) & (y < down.size), target)
                if self.row_factor:
                    self._append_correction(row.get())
                row.add(self.row_pitch)

    @property
    def _run_bytes(self) -> int:
        """What one row of a window takes of a row of the result."""
        return self.across.kernel * self.channels * self.operand.size

    @property
    def _is_adjoining(self) -> bool:
        """Whether a window's row lies in one run."""
        packed = self.across.dilation == 1 and self.pitch == self.channels * self.element.size
        return packed and self.across.kernel > 1

    @property
    def _has_short_runs(self) -> bool:
        return self._is_adjoining and self.down.kernel * self._run_bytes <= _MOST_UNROLLED_BYTES

    def _whole_window(self, corner: Value, row: Value) -> None:
        """Copy a window that meets no padding. A run may spill into the place of the next."""
        length, size = self.across.kernel * self.channels, self.operand.size
        lanes = row.function.machine.vector_bytes // size
        rest = length % lanes
        rounded = length - rest + (1 << (rest - 1).bit_length() if rest else 0)
        for tap in range(self.down.kernel):
            offset = tap * self._run_bytes
            source = corner + tap * self.down.dilation * self.across.size * self.pitch
            fits = offset + rounded * size <= self.row_pitch
            self._copy(source, row + offset, rounded if fits else length)

    def _window_row(self, line: Value, left: Value, row_inside: Value, target: Value) -> None:
        f, across = line.function, self.across
        whole = row_inside & (left >= 0) & (left + across.kernel <= across.size)
        for in_one_run in f.either(self._is_adjoining and not self._has_short_runs and whole):
            if in_one_run:
                self._copy(line + left * self.pitch, target, across.kernel * self.channels)
                continue
            for tap in f.loop(across.kernel):
                x = left + tap * across.dilation
                place = target + tap * (self.channels * self.operand.size)
                for real in f.either(row_inside & (x >= 0) & (x < across.size)):
                    self._copy(line + x * self.pitch if real else None, place, self.channels)

    def _copy(self, source: Value | None, target: Value, length: int) -> None:
        """Convert `length` elements, or with no source write as many of padding."""
        f, element = target.function, self.element
        lanes = f.machine.vector_bytes // self.operand.size
        padding = f.constant(Type.of(element.dtype, lanes), element.zero_point)
        for start, span in spans(f, length, _UNROLL * lanes):
            # All the loads come first, since LLVM cannot move one above a store.
            parts = [(start + offset, count) for offset, count in pieces(span, lanes)]
            loaded = [
                element.load(source + first * element.size, count, lanes) if source else padding
                for first, count in parts
            ]
            for (first, count), stored in zip(parts, loaded, strict=True):
                self.operand.write(target + first * self.operand.size, self._convert(stored), count)

    def _convert(self, stored: Value) -> Value:
        if self.operand.dtype == self.element.dtype:
            return stored
        return stored ^ 0x80 if self.operand.size == 1 else self.element.widen(stored, "i16")

    def _append_correction(self, row: Value) -> None:
        f, lanes = row.function, row.function.machine.lanes
        depth = self.down.kernel * self.across.kernel * self.channels
        total = f.variable(f.constant(Type("i32", lanes), 0))
        ones = f.constant(Type("i8", 4 * lanes), 1)
        for start, count in spans(f, depth, 4 * lanes):
            codes = self.operand.load(row + start, count, 4 * lanes)
            if f.machine.dot:
                total.set(dot_product(total.get(), codes, ones))
            else:
                total.set(add_pairs(total.get(), add_pairs(f.constant(Type("i16", 8), 0), codes)))
        correction = reduce_lanes(total.get(), operator.add).lane(0) * self.row_factor
        f.store(row + self.correction_offset, correction)
