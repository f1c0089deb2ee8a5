"""The transforms before and after the matrix products of a Winograd convolution."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.backends.neon.routines.overflow import OverflowWatch, add_in_float32
from graph_examples.backends.winograd import Matrices, toom_cook
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import POINTER, Type, Value
from graph_examples.codegen.vectors import Element, pieces, spans
from graph_examples.graph import Array
from graph_examples.support.rounding import ceil_div

# By the side of an output tile. Points near 1 keep rounding errors small.
_POINTS = {2: (1.0,), 4: (0.75, 1.5), 6: (1.0, 2.0, 0.5)}
_DIRECT_LANES, _DIRECT_FILTERS = 8, 32


def matrices(size: int) -> Matrices:
    return toom_cook(*_POINTS[size])


def _combine(coefficients: Array, values: Sequence[Value]) -> Value:
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=True) if c]
    (first, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if first == 1 else total * first
    for factor, value in rest:
        if abs(factor) == 1:
            total = total + value if factor > 0 else total - value
        else:
            total = value.multiply_add(factor, total)
    return total


def _transform_inputs(size: int, pixels: Sequence[Value]) -> list[Value]:
    """Transform a line of inputs. Opposite points share their even terms and their odd ones."""
    matrix = matrices(size).inputs
    result = [_combine(matrix[0], pixels)]
    for row in matrix[1:-1:2]:
        even = _combine(row[0::2], pixels[0::2])
        lead = float(row[-3])
        odd = _combine(row[1::2] / lead, pixels[1::2])
        if lead == 1:
            result += [even + odd, even - odd]
        else:
            result += [odd.multiply_add(lead, even), odd.multiply_add(-lead, even)]
    return [*result, _combine(matrix[-1], pixels)]


def _transform_products(size: int, products: Sequence[Value]) -> list[Value]:
    first, *pairs, last = products
    opposite = list(zip(pairs[0::2], pairs[1::2], strict=True))
    by_parity = [a + b for a, b in opposite], [a - b for a, b in opposite]
    return [
        _combine(np.array([row[0], *row[1:-1:2], row[-1]]), [first, *by_parity[index % 2], last])
        for index, row in enumerate(matrices(size).outputs)
    ]


_Pixels = Callable[[int, int], Value]


@dataclass(frozen=True)
class _Transform:
    """Walks (size + 2)² planes, `plane` apart, that have a row for each tile."""

    size: int
    down: WindowAxis
    across: WindowAxis
    channels: int
    plane_element: Element
    plane: int
    row_pitch: int

    def vector(self, f: Function) -> Type:
        """What the transform computes in, and the planes hold."""
        return Type.of(self.plane_element.dtype, f.machine.vector_bytes // self.plane_element.size)

    def tiles(self, f: Function) -> Iterator[tuple[Value, Value, Value, Value]]:
        """Each tile's row in the first plane, its image, and its first output pixel's y and x."""
        high, wide = (ceil_div(axis.outputs, self.size) for axis in (self.down, self.across))
        for index in f.loop(f.integer("count")):
            line, column = (f.integer("first") + index) // wide, (f.integer("first") + index) % wide
            row = f.pointer("planes") + index * self.row_pitch
            yield row, line // high, line % high * self.size, column * self.size


@dataclass(frozen=True)
class _Patch:
    """A square of pixels that may overhang its image."""

    image: Value
    top: Value
    left: Value
    side: int
    height: int
    width: int

    def is_inside(self) -> Value | bool:
        if self.side > min(self.height, self.width):
            return False
        fits = (self.top + self.side <= self.height) & (self.left + self.side <= self.width)
        return fits & (self.top >= 0) & (self.left >= 0)

    def pixels(self, base: Value, pitch: int, stand_in: Value | None) -> _Pixels:
        """Where each pixel lies. With a `stand_in`, those outside the image lie there."""
        f = base.function
        corner = base + ((self.image * self.height + self.top) * self.width + self.left) * pitch
        if stand_in is None:
            return lambda y, x: corner + (y * self.width + x) * pitch
        table = f.reserve(8 * self.side**2)
        for row in f.loop(self.side):
            row_inside = (self.top + row >= 0) & (self.top + row < self.height)
            for column in range(self.side):
                inside = row_inside & (self.left + column >= 0) & (self.left + column < self.width)
                address = inside.choose(corner + (row * self.width + column) * pitch, stand_in)
                f.store(table + (row * self.side + column) * 8, address)
        return lambda y, x: f.load(table + (y * self.side + x) * 8, POINTER, again=True)


@dataclass(frozen=True)
class InputTransform(_Transform):
    """Transforms `count` tiles of the input, from number `first`. Padding reads as `zeros`."""

    arguments = ("planes", "first", "count", "input", "zeros")

    element: Element
    pitch: int

    def emit(self, f: Function) -> None:
        side, vector = self.size + 2, self.vector(f)
        for row, image, y, x in self.tiles(f):
            top, left = y - self.down.pad, x - self.across.pad
            patch = _Patch(image, top, left, side, self.down.size, self.across.size)
            for inside in f.either(patch.is_inside()):
                source = f.pointer("input")
                pixel = patch.pixels(source, self.pitch, None if inside else f.pointer("zeros"))
                for start, count in spans(f, self.channels, vector.lanes):
                    offset = start * self.element.size
                    target = row + start * self.plane_element.size
                    lines = []
                    for i in range(side):
                        places = (pixel(i, j) + offset for j in range(side))
                        stored = (self.element.load(place, count, vector.lanes) for place in places)
                        values = [value.to(vector.element) for value in stored]
                        lines.append(_transform_inputs(self.size, values))
                    for j in range(side):
                        for i, value in enumerate(
                            _transform_inputs(self.size, [line[j] for line in lines])
                        ):
                            f.store(target + (i * side + j) * self.plane, value)


@dataclass(frozen=True)
class DirectTile:
    """The half-precision operands of a plain convolution: the input's pixels, and HWIO weights."""

    channels: int
    pitch: int
    taps_pitch: int


@dataclass(frozen=True)
class OutputTransform(_Transform):
    """Makes `count` tiles of the output, from number `first`. What overhangs goes to `spare`.

    In half precision, an overflow in any stage shows here. That tile is then made again in float32,
    straight from the `input` and the `taps`.
    """

    arguments = ("planes", "first", "count", "output", "residual", "bias", "spare", "input", "taps")

    epilogue: EpilogueEmitter
    direct: DirectTile | None

    def emit(self, f: Function) -> None:
        epilogue, vector = self.epilogue, self.vector(f)
        for row, image, y, x in self.tiles(f):
            watch = OverflowWatch(f, vector)
            patch = _Patch(image, y, x, self.size, self.down.outputs, self.across.outputs)
            exact = self.down.outputs % self.size == self.across.outputs % self.size == 0
            for inside in f.either(exact or patch.is_inside()):
                stand_in = None if inside else f.pointer("spare")
                target = residual = patch.pixels(f.pointer("output"), epilogue.pitch, stand_in)
                if epilogue.residual_pitch is not None:
                    residual = patch.pixels(
                        f.pointer("residual"), epilogue.residual_pitch, stand_in
                    )
                for start, count in spans(f, self.channels, vector.lanes):
                    watch.note(self._vector(row, start, count, target, residual))
            for _ in watch.overflowed():
                for down in f.loop((y + self.size).at_most(self.down.outputs), y):
                    for across in f.loop((x + self.size).at_most(self.across.outputs), x):
                        self._direct_pixel(image, down, across)

    def _vector(
        self, row: Value, start: Value, count: int, target: _Pixels, residual: _Pixels
    ) -> list[Value]:
        """Finish one vector of a tile's filters, and return its totals."""
        f, side = row.function, self.size + 2
        vector, source = self.vector(f), row + start * self.plane_element.size
        columns = [
            _transform_products(
                self.size,
                [f.load(source + (i * side + j) * self.plane, vector) for i in range(side)],
            )
            for j in range(side)
        ]
        bias = f.load(f.pointer("bias") + start * 4, Type("float", vector.lanes)).to(vector.element)
        offset, totals = start * self.epilogue.element.size, []
        for y in range(self.size):
            for x, value in enumerate(
                _transform_products(self.size, [column[y] for column in columns])
            ):
                place = target(y, x) + offset
                addend = place if residual is target else residual(y, x) + offset
                totals.append(value + bias)
                self.epilogue.finish(totals[-1], place, addend, count)
        return totals

    def _direct_pixel(self, image: Value, y: Value, x: Value) -> None:
        f, down, across, epilogue = image.function, self.down, self.across, self.epilogue
        direct, floats = self.direct, Type("float", _DIRECT_LANES)
        assert direct
        top, left = y - down.pad, x - across.pad
        pixel = (image * down.outputs + y) * across.outputs + x
        for start, span in spans(f, self.channels, _DIRECT_FILTERS):
            parts = [(start + offset, count) for offset, count in pieces(span, floats.lanes)]
            sums = [f.variable(f.load(f.pointer("bias") + first * 4, floats)) for first, _ in parts]
            for row in f.loop((top + 3).at_most(down.size), top.at_least(0)):
                for column in f.loop((left + 3).at_most(across.size), left.at_least(0)):
                    number = (image * down.size + row) * across.size + column
                    term = ((row - top) * 3 + (column - left)) * direct.channels
                    inputs = f.pointer("input") + number * direct.pitch
                    weights = f.pointer("taps") + (term * direct.taps_pitch + start * 2)
                    add_in_float32(sums, inputs, weights, direct.channels, direct.taps_pitch)
            for total, (first, count) in zip(sums, parts, strict=True):
                output = f.pointer("output") + (pixel * epilogue.pitch + first * 2)
                residual = f.pointer("residual") + (
                    pixel * (epilogue.residual_pitch or 0) + first * 2
                )
                epilogue.finish(total.get(), output, residual, count)
