"""Packs a matrix product's right operand at run time, as `MatrixProduct.pack` does a constant."""

from collections.abc import Iterator
from dataclasses import dataclass

from graph_examples.backends.common.zero_points import ZeroPoints
from graph_examples.backends.neon.arithmetic.squares import load_columns, square_side
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element, concatenate, pieces, spans
from graph_examples.support.rounding import ceil_div


@dataclass(frozen=True)
class PackPanels:
    """Writes `panels` of `columns` each to `target`, from the matrix at `source`.

    A panel starts with its columns' share of the `parameter_rows` at `parameters`.
    """

    arguments = ("source", "parameters", "target", "panels")

    microkernel: GemmMicrokernel
    depth: int
    columns: int
    element: Element
    depth_stride: int
    column_stride: int
    zero_points: ZeroPoints
    parameter_rows: int
    parameter_pitch: int

    def emit(self, f: Function) -> None:
        kernel = self.microkernel
        vectors = pieces(self.columns, kernel.columns)
        row_bytes, step_bytes = 4 * len(vectors) * kernel.columns, len(vectors) * kernel.right_bytes
        head = self.parameter_rows * row_bytes
        panel_bytes = head + ceil_div(self.depth, kernel.depth) * step_bytes
        for panel in f.loop(f.integer("panels")):
            target = f.pointer("target") + panel * panel_bytes
            for index, (start, count) in enumerate(vectors):
                column = panel * self.columns + start
                source = f.pointer("source") + column * self.column_stride
                steps = target + (head + index * kernel.right_bytes)
                totals = self._vector(source, count, steps, step_bytes)
                for row in range(self.parameter_rows):
                    address = f.pointer("parameters") + (column * 4 + row * self.parameter_pitch)
                    values = Element("int32").load(address, count, kernel.columns)
                    if row == 0 and self.zero_points.input:
                        values = values - totals * self.zero_points.input
                    f.store(target + (row * row_bytes + 4 * start), values)

    def _vector(self, source: Value, count: int, target: Value, step_bytes: int) -> Value:
        """Pack `count` columns. Return their totals, if the bias must make up for a zero point."""
        f, kernel, element = source.function, self.microkernel, self.element
        stored = Type.of(kernel.right.dtype, kernel.columns)
        totals = f.variable(f.constant(Type("i32", kernel.columns), 0))
        order = [term * kernel.columns + column for column, term in kernel.right_order]
        for first, lines in self._terms(source, count):
            for start, present in pieces(len(lines), kernel.depth):
                terms = [f.constant(stored, 0)] * kernel.depth
                for term in range(present):
                    centred = element.widen(lines[start + term])
                    if self.zero_points.input:
                        totals.add(centred)
                    terms[term] = (centred + self.zero_points.weights).to(stored.element)
                step = target + (first + start) // kernel.depth * step_bytes
                f.store(step, concatenate(terms).shuffle(order))
        return totals.get()

    def _terms(self, source: Value, count: int) -> Iterator[tuple[Value, list[Value]]]:
        """Go along the depth by whole steps. Give where each run starts, and a vector a term."""
        kernel, element, stride = self.microkernel, self.element, self.column_stride
        by_squares = self.depth_stride == element.size != stride
        run = square_side(element) if by_squares else kernel.depth
        for first, present in spans(source.function, self.depth, run):
            corner = source + first * self.depth_stride
            if by_squares:
                yield first, load_columns(element, corner, stride, count, kernel.columns)[:present]
            else:
                places = (corner + term * self.depth_stride for term in range(present))
                yield (
                    first,
                    [element.load_strided(at, stride, count, kernel.columns) for at in places],
                )
