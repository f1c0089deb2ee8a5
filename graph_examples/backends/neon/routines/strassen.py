"""The sums before and after Strassen's seven products, which do the work of eight.

Two pixels, each cut into two halves of its channels, are a 2 × 2 matrix of blocks; so are the
weights and the result. Blocks are numbered row by row, and a formula is a signed list of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element
from graph_examples.support.rounding import ceil_div

INPUT_SUMS = ((1, 4), (3, 4), (1,), (4,), (1, 2), (3, -1), (2, -4))
WEIGHT_SUMS = ((1, 4), (1,), (2, -4), (3, -1), (4,), (1, 2), (3, 4))
OUTPUT_SUMS = ((1, 4, -5, 7), (3, 5), (2, 4), (1, -2, 3, 6))  # Of the seven products.


def _sum(formula: Sequence[int], blocks: Sequence[Value]) -> Value:
    total = blocks[formula[0] - 1]
    for term in formula[1:]:
        total = total + blocks[term - 1] if term > 0 else total - blocks[-term - 1]
    return total


@dataclass(frozen=True)
class _Pairs:
    """Walks seven planes, `plane` apart, that have a row for each pair of pixels."""

    down: WindowAxis
    across: WindowAxis
    half: int  # Of the channels; whole vectors.
    plane: int
    row_pitch: int

    def pairs(self, f: Function) -> Iterator[tuple[Value, Value, list[Value]]]:
        """Each pair's row, image and output pixels. An image's odd pixel pairs with itself."""
        pixels = self.down.outputs * self.across.outputs
        for index in f.loop(f.integer("count")):
            pair, per_image = f.integer("first") + index, ceil_div(pixels, 2)
            first = pair % per_image * 2
            both = [first, (first + 1).at_most(pixels - 1)]
            yield f.pointer("planes") + index * self.row_pitch, pair // per_image, both

    def blocks(self, pixels: Sequence[Value], start: Value, size: int) -> list[Value]:
        return [pixel + (start + half) * size for pixel in pixels for half in (0, self.half)]


@dataclass(frozen=True)
class InputSums(_Pairs):
    """Writes the seven sums of `count` pairs of pixels, from number `first`."""

    arguments = ("planes", "first", "count", "input")

    element: Element
    pitch: int

    def emit(self, f: Function) -> None:
        down, across, lanes = self.down, self.across, f.machine.lanes
        for row, image, both in self.pairs(f):
            sources = []
            for pixel in both:
                y, x = pixel // across.outputs * down.stride, pixel % across.outputs * across.stride
                number = (image * down.size + y) * across.size + x
                sources.append(f.pointer("input") + number * self.pitch)
            for vector in f.loop(self.half // lanes):
                places = self.blocks(sources, vector * lanes, self.element.size)
                blocks = [self.element.read(place, lanes, lanes) for place in places]
                target = row + vector * f.machine.vector_bytes
                for point, formula in enumerate(INPUT_SUMS):
                    f.store(target + point * self.plane, _sum(formula, blocks))


@dataclass(frozen=True)
class OutputSums(_Pairs):
    """Adds the seven products up into `count` pairs of output pixels, from number `first`."""

    arguments = ("planes", "first", "count", "output", "residual", "bias")

    epilogue: EpilogueEmitter

    def emit(self, f: Function) -> None:
        epilogue, lanes = self.epilogue, f.machine.lanes
        floats, size = Type("float", lanes), epilogue.element.size
        for row, image, both in self.pairs(f):
            numbers = [image * (self.down.outputs * self.across.outputs) + pixel for pixel in both]
            targets = [f.pointer("output") + number * epilogue.pitch for number in numbers]
            residuals = [
                f.pointer("residual") + n * (epilogue.residual_pitch or 0) for n in numbers
            ]
            biases = [f.pointer("bias")] * 2
            for vector in f.loop(self.half // lanes):
                start, source = vector * lanes, row + vector * f.machine.vector_bytes
                products = [f.load(source + point * self.plane, floats) for point in range(7)]
                for formula, target, residual, bias in zip(
                    OUTPUT_SUMS,
                    self.blocks(targets, start, size),
                    self.blocks(residuals, start, size),
                    self.blocks(biases, start, 4),
                    strict=True,
                ):
                    total = _sum(formula, products) + f.load(bias, floats)
                    epilogue.finish(total, target, residual, lanes)
