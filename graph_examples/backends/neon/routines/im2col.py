"""Lays a block of output pixels' windows out as rows for `Gemm`, in the type that it multiplies."""

import operator
from dataclasses import dataclass

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.codegen.function import Function
from graph_examples.backends.neon.codegen.values import Type, Value
from graph_examples.backends.neon.codegen.vectors import Element, pieces, reduce_lanes, spans

_UNROLL = 4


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
        down, across = self.down, self.across
        source, rows, first = f.pointer("source"), f.pointer("rows"), f.integer("first")
        for index in f.loop(f.integer("count")):
            line, x = (first + index) // across.outputs, (first + index) % across.outputs
            image, y = line // down.outputs, line % down.outputs
            row = rows + index * self.row_pitch
            for tap in f.loop(down.kernel):
                source_y = y * down.stride - down.pad + tap * down.dilation
                start = source + (image * down.size + source_y) * (across.size * self.pitch)
                target = row + tap * (across.kernel * self.channels * self.operand.size)
                inside = (source_y >= 0) & (source_y < down.size)
                self._window_row(start, x * across.stride - across.pad, inside, target)
            if self.row_factor:
                self._append_correction(row)

    def _window_row(self, line: Value, left: Value, row_inside: Value, target: Value) -> None:
        f, across = line.function, self.across
        adjoining = across.dilation == 1 and self.pitch == self.channels * self.element.size
        whole = row_inside & (left >= 0) & (left + across.kernel <= across.size)
        for in_one_run in f.either(adjoining and across.kernel > 1 and whole):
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
        for start, span in spans(f, length, _UNROLL * lanes):
            for offset, count in pieces(span, lanes):
                if source is None:
                    stored = f.constant(Type.of(element.dtype, lanes), element.zero_point)
                else:
                    stored = element.load(source + (start + offset) * element.size, count, lanes)
                place = target + (start + offset) * self.operand.size
                self.operand.write(place, self._convert(stored), count)

    def _convert(self, stored: Value) -> Value:
        if self.operand.dtype == self.element.dtype:
            return stored
        return stored ^ 0x80 if self.operand.size == 1 else self.element.widen(stored, "i16")

    def _append_correction(self, row: Value) -> None:
        f, lanes = row.function, row.function.machine.lanes
        depth = self.down.kernel * self.across.kernel * self.channels
        total = f.variable(f.constant(Type("i32", lanes), 0))
        for start, count in spans(f, depth, lanes):
            total.add(self.operand.read(row + start, count, lanes))
        correction = reduce_lanes(total.get(), operator.add).lane(0) * self.row_factor
        f.store(row + self.correction_offset, correction)
