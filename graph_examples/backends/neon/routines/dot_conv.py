"""Depthwise and grouped 8-bit convolution along one output row, by four-way dot products.

Each lane needs four terms of one filter side by side. A group's channels lie so already. A
depthwise layer has one channel to a filter, so it interleaves the rows that the kernel meets.

Codes keep their zero point, for which the bias makes up. So padding is read like any pixel, from a
row of zero points, and one tile serves the edges and the middle alike.

An Arm core with no dot product runs a small depthwise window the same way, a term at a time.
"""

from dataclasses import dataclass
from functools import cache

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.arithmetic.codes import interleave_bytes, load_in_halves
from graph_examples.backends.neon.microkernels.record import DotMicrokernel
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.values import Type, Value
from graph_examples.support.rounding import ceil_div


@dataclass(frozen=True)
class DotLayout:
    """How a layer falls into blocks of `width` filters, and their sums into passes.

    A pass takes a row of the kernel for four channels or, if `depthwise`, up to four rows.
    Weights too large for int8 are the sum of several `planes`.
    """

    inputs: int  # Channels of one group, as are `filters`.
    filters: int
    height: int
    width: int
    planes: int
    terms: int  # In one lane of a product.

    @property
    def depthwise(self) -> bool:
        return self.inputs == 1

    @property
    def row_passes(self) -> int:
        return ceil_div(self.height, self.terms) if self.depthwise else self.height

    @property
    def rows_together(self) -> int:
        return ceil_div(self.height, self.row_passes)

    @property
    def channel_passes(self) -> int:
        return ceil_div(self.inputs, self.terms)

    @property
    def first_channels(self) -> list[int]:
        """For each filter of a block, how far its group's channels lie after the first filter's."""
        return [lane // self.filters * self.inputs for lane in range(self.width)]


@dataclass(frozen=True)
class DotConv:
    """Convolves one output row for whole `blocks` of filters, and then for `rest` more filters.

    `rows` has one for each row of each pass. Those outside the image are `padding`, a row of zero
    points. A block's weights are its parameters, then [pass][across][plane][filter][term].
    """

    arguments = ("weights", "output", "padding", "blocks", "rows")

    microkernel: DotMicrokernel
    across: WindowAxis
    layout: DotLayout
    rest: int
    flips_sign: bool  # The input's codes are not of the type that the microkernel takes.
    pitch: int
    epilogue: EpilogueEmitter
    tile: int

    @property
    def pass_bytes(self) -> int:
        return self.across.kernel * self.layout.planes * self.layout.width * self.layout.terms

    @property
    def block_bytes(self) -> int:
        passes = self.layout.row_passes * self.layout.channel_passes
        return self.epilogue.parameter_bytes(self.layout.width) + passes * self.pass_bytes

    def emit(self, f: Function) -> None:
        (_DotEmitter if self.layout.terms > 1 else _ByteEmitter)(self, f).row()


class _DotEmitter:
    def __init__(self, conv: DotConv, f: Function) -> None:
        self.conv, self.f, self.layout = conv, f, conv.layout
        self.vector = conv.microkernel.sums
        self.starts = range(0, self.layout.width, self.vector.lanes)
        # The pixels and taps that meet each of a tile's columns, counted from its first pixel's.
        self.uses: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(conv.tile):
            for tap in range(conv.across.kernel):
                self.uses.setdefault(conv.across.position(pixel, tap), []).append((pixel, tap))

    def row(self) -> None:
        f, conv, outputs = self.f, self.conv, self.conv.across.outputs
        blocks, padding, output = f.integer("blocks"), f.pointer("padding"), f.pointer("output")
        for index in f.loop(ceil_div(outputs, conv.tile)):
            x = (index * conv.tile).at_most(outputs - conv.tile)  # The last tile may overlap.
            target = output + x * conv.epilogue.pitch
            for block in f.loop(blocks):
                self.block(x, block, padding, target, self.layout.width)
            if conv.rest:
                self.block(x, blocks, padding, target, conv.rest)

    def block(self, x: Value, block: Value, padding: Value, output: Value, count: int) -> None:
        f, conv, layout, epilogue = self.f, self.conv, self.layout, self.conv.epilogue
        parameters = f.pointer("weights") + block * conv.block_bytes
        biases = [f.load(parameters + 4 * start, self.vector) for start in self.starts]
        sums = [[f.variable(bias) for bias in biases] for _ in range(conv.tile)]
        weights = f.variable(parameters + epilogue.parameter_bytes(layout.width))
        column, first_filter = x * conv.across.stride, block * layout.width
        offset = column * conv.pitch + first_filter // layout.filters * layout.inputs
        for down in f.loop(layout.row_passes):
            together = range(layout.rows_together)
            rows = [f.pointer("rows", down * len(together) + row) + offset for row in together]
            for part in f.loop(layout.channel_passes):
                lines = [row + part * layout.terms for row in rows]
                self.accumulate(sums, weights.get(), lines, column, padding)
                weights.add(conv.pass_bytes)
        starts = range(0, count, self.vector.lanes)
        loaded = [epilogue.load_parameters(parameters + 4 * at, layout.width) for at in starts]
        for pixel, line in enumerate(sums):
            target = output + first_filter + pixel * epilogue.pitch
            epilogue.finish_row([total.get() for total in line], target, target, count, loaded)

    def accumulate(
        self,
        sums: list[list[Variable]],
        weights: Value,
        rows: list[Value],
        x: Value,
        padding: Value,
    ) -> None:
        """Add one pass to the tile whose first pixel is at column `x` of the input."""
        conv, planes = self.conv, self.layout.planes
        size, vectors = self.layout.terms * self.vector.lanes, len(self.starts)
        loaded = [self.weights(weights + offset) for offset in range(0, conv.pass_bytes, size)]
        for column, uses in sorted(self.uses.items()):
            addresses = self.column(rows, x, column, padding)
            operands = self.stacked(addresses) if self.layout.depthwise else self.spread(*addresses)
            for pixel, tap in uses:
                for index in range(planes * vectors):
                    total, operand = sums[pixel][index % vectors], operands[index % vectors]
                    taps = loaded[tap * planes * vectors + index]
                    total.set(conv.microkernel.multiply_add(total.get(), operand, taps))

    def column(self, rows: list[Value], x: Value, column: int, padding: Value) -> list[Value]:
        """Where each row has a column of the tile, counted from its first pixel's at `x`."""
        conv, across = self.conv, self.conv.across
        addresses = [row + column * conv.pitch for row in rows]
        if 0 <= column < across.size - (across.outputs - conv.tile) * across.stride:
            return addresses
        inside = (x >= -column) & (x < across.size - column)
        return [inside.choose(address, padding) for address in addresses]

    def weights(self, address: Value) -> Value:
        if self.f.machine.in_order:
            return load_in_halves(address, self.vector)
        return self.f.load(address, self.vector)

    def stacked(self, rows: list[Value]) -> list[Value]:
        """For each vector of filters, each one's channel in all of the rows."""
        channels = self.layout.first_channels
        loaded = [self.f.load(row, Type("i8", channels[-1] + 1)).shuffle(channels) for row in rows]
        return list(map(self.signed, interleave_bytes(loaded)))

    def spread(self, address: Value) -> list[Value]:
        """For each vector of filters, four channels of each one's group."""
        channels, lanes, terms = self.layout.first_channels, self.vector.lanes, self.layout.terms
        words = 1 << (ceil_div(channels[-1], terms)).bit_length()
        loaded = self.signed(self.f.load(address, Type("i32", words)))
        by_vector = [channels[start : start + lanes] for start in self.starts]
        if all(channel % terms == 0 for channel in channels):
            return [loaded.shuffle([channel // terms for channel in own]) for own in by_vector]
        picks = ([channel + term for channel in own for term in range(terms)] for own in by_vector)
        return [loaded.bits_as("i8").shuffle(own).bits_as("i32") for own in picks]

    def signed(self, words: Value) -> Value:
        return words ^ 0x80808080 if self.conv.flips_sign else words


class _ByteEmitter(_DotEmitter):
    """Holds a whole window's weights in registers, and finishes one pixel after another."""

    def block(self, x: Value, block: Value, padding: Value, output: Value, count: int) -> None:
        f, conv, epilogue, width = self.f, self.conv, self.conv.epilogue, self.layout.width
        across, codes = conv.across, Type("i8", width)
        parameters = f.pointer("weights") + block * conv.block_bytes
        offsets = range(epilogue.parameter_bytes(width), conv.block_bytes, width)
        weights = [f.load(parameters + offset, codes) for offset in offsets]
        bias = f.load(parameters, Type("i32", width))
        loaded = [epilogue.load_parameters(parameters + 4 * at, width) for at in self.starts]
        start = x * across.stride
        offset = start * conv.pitch + block * width
        rows = [f.pointer("rows", row) + offset for row in range(self.layout.height)]

        @cache
        def inputs(column: int) -> list[Value]:
            stored = [f.load(at, codes) for at in self.column(rows, start, column, padding)]
            return [each ^ 0x80 for each in stored] if conv.flips_sign else stored

        def totals(pixel: int) -> Value:
            columns = [inputs(across.position(pixel, tap)) for tap in range(across.kernel)]
            window = [each for row in zip(*columns, strict=True) for each in row]
            return self.add_products(bias, list(zip(window, weights, strict=True)))

        # A pixel is multiplied before the last one is stored, so that LLVM may overlap the two.
        ahead = totals(0)
        for pixel in range(conv.tile):
            sums, ahead = ahead, totals(min(pixel + 1, conv.tile - 1))
            vectors = [sums.shuffle(range(at, at + self.vector.lanes)) for at in self.starts]
            target = output + block * width + pixel * epilogue.pitch
            epilogue.finish_row(vectors, target, target, count, loaded)

    def add_products(self, sums: Value, factors: list[tuple[Value, Value]]) -> Value:
        for first in range(0, len(factors), 2):
            pair = self.f.constant(Type("i16", sums.type.lanes), 0)
            for codes, weights in factors[first : first + 2]:
                pair = self.conv.microkernel.multiply_add(pair, codes, weights)
            sums += pair.to("i32")
        return sums
