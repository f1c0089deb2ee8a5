"""Multiplies single rows by a float matrix where it lies, since to pack it would take longer."""

import operator
from dataclasses import dataclass

from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element, pieces, reduce_each, spans
from graph_examples.support.rounding import ceil_div

_COLUMNS_AT_ONCE = 4


@dataclass(frozen=True)
class RowProduct:
    """Writes the product of the row at `left` and the matrix at `right`, summed in float32.

    The matrix is contiguous along its depth, or else along its columns.
    """

    arguments = ("output", "left", "right")
    reads_exactly = True

    depth: int
    columns: int
    left: Element
    right: Element
    output: Element
    depth_stride: int
    column_stride: int

    def emit(self, f: Function) -> None:
        by_rows = self.column_stride == self.right.size
        width = f.machine.registers // 2 * f.machine.lanes if by_rows else _COLUMNS_AT_ONCE
        for start, count in spans(f, self.columns, width):
            right = f.pointer("right") + start * self.column_stride
            output = f.pointer("output") + start * self.output.size
            (self._add_rows if by_rows else self._dot_columns)(right, output, count)

    def _add_rows(self, right: Value, output: Value, columns: int) -> None:
        f, lanes = right.function, right.function.machine.lanes
        parts = pieces(columns, lanes)
        sums = _zeros(f, len(parts))
        carry = Carry(sums, self.depth)
        for term in f.loop(self.depth):
            place = f.pointer("left") + term * self.left.size
            factor = self.left.widen(self.left.load_strided(place, 0, 1, lanes))
            row = right + term * self.depth_stride
            for total, (start, count) in zip(sums, parts, strict=True):
                values = self.right.read(row + start * self.right.size, count, lanes)
                total.set(values.multiply_add(factor, total.get()))
            carry.step()
        carry.finish()
        for total, (start, count) in zip(sums, parts, strict=True):
            self.output.write(output + start * self.output.size, total.get(), count)

    def _dot_columns(self, right: Value, output: Value, columns: int) -> None:
        f, lanes = right.function, right.function.machine.lanes
        sums = _zeros(f, columns)
        carry = Carry(sums, ceil_div(self.depth, lanes))
        for start, count in spans(f, self.depth, lanes):
            factors = self.left.read(f.pointer("left") + start * self.left.size, count, lanes)
            for column, total in enumerate(sums):
                place = right + (start * self.right.size + column * self.column_stride)
                total.set(self.right.read(place, count, lanes).multiply_add(factors, total.get()))
            carry.step()
        carry.finish()
        vectors = [sums[column % columns].get() for column in range(_COLUMNS_AT_ONCE)]
        self.output.write(output, reduce_each(vectors, operator.add), columns)


def _zeros(f: Function, count: int) -> list[Variable]:
    return [f.variable(f.constant(Type("float", f.machine.lanes), 0)) for _ in range(count)]
