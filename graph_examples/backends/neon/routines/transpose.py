"""Copies whose source and target are contiguous along different axes, by blocks in registers."""

from dataclasses import dataclass

from graph_examples.backends.neon.arithmetic.squares import load_columns, square_side
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Value
from graph_examples.codegen.vectors import Element, concatenate, spans

_FEW = 4  # So few planes are woven together, or apart, by one shuffle.


@dataclass(frozen=True)
class TransposeMatrix:
    """Writes `count` matrices of `rows` and `columns` as their transposes.

    The pitches lead from row to row on each side, and the strides from matrix to matrix.
    """

    arguments = ("output", "input", "count")

    rows: int
    columns: int
    element: Element
    pitch: int
    output_pitch: int
    stride: int = 0
    output_stride: int = 0

    def emit(self, f: Function) -> None:
        size = self.element.size
        for index in f.loop(f.integer("count")):
            source = f.pointer("input") + index * self.stride
            target = f.pointer("output") + index * self.output_stride
            if self.rows <= _FEW and self.output_pitch == self.rows * size:
                self._weave(source, target)
            elif self.columns <= _FEW and self.pitch == self.columns * size:
                self._unweave(source, target)
            else:
                self._by_blocks(source, target)

    def _lanes(self, f: Function) -> int:
        return max(f.machine.lanes, square_side(self.element))

    def _weave(self, source: Value, target: Value) -> None:
        f, element, rows = source.function, self.element, range(self.rows)
        lanes = self._lanes(f)
        for start, count in spans(f, self.columns, lanes):
            first = source + start * element.size
            planes = concatenate([element.load(first + r * self.pitch, count, lanes) for r in rows])
            woven = planes.shuffle([row * lanes + lane for lane in range(count) for row in rows])
            f.store(target + start * self.output_pitch, woven)

    def _unweave(self, source: Value, target: Value) -> None:
        f, element = source.function, self.element
        for start, count in spans(f, self.rows, self._lanes(f)):
            length = count * self.columns
            woven = element.load(source + start * self.pitch, length, length)
            for column in range(self.columns):
                place = target + (start * element.size + column * self.output_pitch)
                f.store(place, woven.shuffle(range(column, length, self.columns)))

    def _by_blocks(self, source: Value, target: Value) -> None:
        f, element = source.function, self.element
        lanes, side = self._lanes(f), square_side(element)
        for row, height in spans(f, self.rows, lanes):
            for column, width in spans(f, self.columns, side):
                corner = source + (row * self.pitch + column * element.size)
                lines = load_columns(element, corner, self.pitch, height, lanes)
                corner = target + (column * self.output_pitch + row * element.size)
                for index, line in enumerate(lines[:width]):
                    f.store(corner + index * self.output_pitch, line.resize(height))
