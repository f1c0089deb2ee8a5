"""Direct convolution along one output row: depthwise, narrow groups and first layers.

A tile is a run of pixels for one vector of filters. Each input is loaded once and meets every tap
across the kernel, so even a single vector of filters keeps the multipliers busy.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, groupby

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.backends.neon.microkernels.half import in_float32
from graph_examples.backends.neon.microkernels.record import SlidingMicrokernel
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.backends.neon.routines.overflow import OverflowWatch
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element, pieces, spans
from graph_examples.graph.sum_bounds import MAX_FLOAT_PRODUCTS
from graph_examples.support.rounding import ceil_div


@dataclass(frozen=True)
class Grouping:
    """How groups fall into vectors of `lanes` filters."""

    inputs: int  # Channels of one group, as are `filters`.
    filters: int
    lanes: int

    @property
    def packed(self) -> bool:
        """Whether several groups share a vector. If not, each group has vectors of its own."""
        return self.inputs <= self.filters < self.lanes and self.lanes % self.filters == 0

    def channel(self, lane: int, phase: int) -> int:
        """The channel of its group that a packed lane multiplies in one phase.

        Rotating, not broadcasting, leaves the first phase in need of no shuffle.
        """
        return (lane + phase) % self.inputs


@dataclass(frozen=True)
class SlidingConv:
    """Convolves one output row, from the input `rows` that `taps` rows of the kernel meet.

    For each vector of filters the weights hold its parameters, then [down][channel][across].
    If a sum in half precision overflows, the row is done again in float32.
    """

    arguments = ("weights", "output", "residual", "first_tap", "taps", "rows")

    microkernel: SlidingMicrokernel
    across: WindowAxis
    height: int
    groups: int
    grouping: Grouping
    element: Element
    pitch: int
    epilogue: EpilogueEmitter
    tile: int

    @property
    def vector_bytes(self) -> int:
        """The size of the weights of one vector of filters."""
        taps = self.height * self.grouping.inputs * self.across.kernel
        one = Element(self.microkernel.weight).size * self.grouping.lanes
        return self.epilogue.parameter_bytes(self.grouping.lanes) + taps * one

    def emit(self, f: Function) -> None:
        emitter = _SlidingEmitter(self, f)
        emitter.row()
        for _ in emitter.watch.overflowed():
            replace(self, microkernel=in_float32(self.microkernel), tile=1).emit(f)


# A tile's multiplies, each as the input column, the output pixel and the tap.
_Uses = list[tuple[int, int, int]]


class _SlidingEmitter:
    def __init__(self, conv: SlidingConv, f: Function) -> None:
        self.conv, self.f, self.grouping = conv, f, conv.grouping
        self.kernel, self.lanes = conv.microkernel, conv.grouping.lanes
        self.weight = Element(self.kernel.weight)
        self.taps_bytes = conv.across.kernel * self.lanes * self.weight.size
        self.watch = OverflowWatch(f, self.kernel.sums)
        # Narrow sums get the bias last. It could overflow an integer, or take a half's digits.
        self.narrow = self.kernel.sums.element != conv.epilogue.total_element

    def row(self) -> None:
        outputs = self.conv.across.outputs
        count = ceil_div(outputs, self.conv.tile)
        widths = [outputs // count + (index < outputs % count) for index in range(count)]
        tiles = zip(accumulate(widths, initial=0), widths, strict=False)
        for (width, uses), run in groupby(tiles, lambda tile: (tile[1], self.uses(*tile))):
            starts = [start for start, _ in run]
            for index in self.f.loop(len(starts)):
                self.vectors(index * width + starts[0], width, uses)

    def uses(self, start: int, width: int) -> _Uses:
        across = self.conv.across
        return [
            (across.position(pixel, tap), pixel, tap)
            for pixel in range(width)
            for tap in across.taps(start + pixel)
        ]

    def vectors(self, x: Value, width: int, uses: _Uses) -> None:
        f, conv, grouping = self.f, self.conv, self.grouping
        weights = f.variable(f.pointer("weights"))

        def vector(channel: Value, first_filter: Value, count: int) -> None:
            source = x * (conv.across.stride * conv.pitch) + channel * conv.element.size
            sums = self.accumulate(weights.get(), source, width, uses, count)
            self.watch.note(self.finish(sums, weights.get(), x, first_filter, count))
            weights.add(conv.vector_bytes)

        if grouping.packed:
            for start, count in spans(f, conv.groups * grouping.filters, self.lanes):
                vector(start // grouping.filters * grouping.inputs, start, count)
            return
        for group in f.loop(conv.groups):
            for start, count in spans(f, grouping.filters, self.lanes):
                vector(group * grouping.inputs, group * grouping.filters + start, count)

    def accumulate(
        self, parameters: Value, source: Value, width: int, uses: _Uses, count: int
    ) -> list[Variable]:
        f, conv, grouping = self.f, self.conv, self.grouping
        bias = f.load(parameters, Type(conv.epilogue.bias_element, self.lanes))
        start = f.constant(self.kernel.sums, 0) if self.narrow else bias
        sums = [f.variable(start) for _ in range(width)]
        skipped = f.integer("first_tap") * (grouping.inputs * self.taps_bytes)
        weights = parameters + conv.epilogue.parameter_bytes(self.lanes) + skipped
        together = self.channels_together()
        carry = Carry(sums, conv.height * grouping.inputs * conv.across.kernel, MAX_FLOAT_PRODUCTS)
        for tap in f.loop(f.integer("taps")):
            line = f.pointer("rows", tap) + source
            for batch in f.loop(grouping.inputs // together):
                inputs = line + batch * (together * conv.element.size)
                for phase in range(together):
                    index = tap * grouping.inputs + batch * together + phase
                    taps = self.weights(weights + index * self.taps_bytes)
                    operands: dict[int, Value] = {}
                    for column, pixel, across in self.in_order(uses):
                        if column not in operands:
                            address = inputs + column * conv.pitch
                            operands[column] = self.operand(address, phase, together, count)
                        total, operand = sums[pixel].get(), operands[column]
                        sums[pixel].set(self.kernel.multiply_add(total, operand, taps[across]))
                    carry.step()
        carry.finish()
        return sums

    def channels_together(self) -> int:
        """How many of a group's channels one pass of the inner loop takes."""
        inputs = self.grouping.inputs
        if self.grouping.packed or inputs <= 4:
            return inputs
        # Where a multiply can take any lane, one load serves four channels.
        return 4 if self.kernel.by_lane and inputs % 4 == 0 else 1

    def in_order(self, uses: _Uses) -> _Uses:
        """Sort the multiplies: by column to free inputs, or by tap to part a sum's updates."""
        holds_inputs = self.kernel.by_lane and self.grouping.inputs > 1
        return sorted(uses, key=lambda use: use[2] if holds_inputs else use[0])

    def weights(self, address: Value) -> list[Value]:
        offsets = range(0, self.taps_bytes, self.lanes * self.weight.size)
        return [self.weight.load(address + offset, self.lanes, self.lanes) for offset in offsets]

    def operand(self, address: Value, phase: int, together: int, count: int) -> Value:
        grouping, element = self.grouping, self.conv.element
        if grouping.packed:
            wanted = count // grouping.filters * grouping.inputs
            again = together > 1 and not self.kernel.by_lane
            loaded = self.widen(element.load(address, wanted, self.lanes, again=again))
            lanes = range(self.lanes)
            return loaded.shuffle(
                [
                    i // grouping.filters * grouping.inputs + grouping.channel(i, phase)
                    for i in lanes
                ]
            )
        if not self.kernel.by_lane:
            single = element.load(address + phase * element.size, 1, 1)
            return self.widen(single).shuffle([0] * self.lanes)
        whole = 4 if together == 3 else together  # One load, whose last lane is never used.
        loaded = element.load(address, whole, whole)
        return self.widen(loaded).shuffle([phase] * self.lanes)

    def widen(self, stored: Value) -> Value:
        return self.kernel.prepare_inputs(self.conv.element, stored)

    def finish(
        self, sums: list[Variable], parameters: Value, x: Value, first_filter: Value, count: int
    ) -> list[Value]:
        """Store a tile, and return its totals. Floats reach the epilogue in their own type."""
        f, epilogue, own = self.f, self.conv.epilogue, self.kernel.sums
        wanted = own if own.is_float else Type(epilogue.total_element, f.machine.lanes)
        lanes, totals = wanted.lanes, []
        size, residual_pitch = epilogue.element.size, epilogue.residual_pitch or 0
        target = f.pointer("output") + (x * epilogue.pitch + first_filter * size)
        residual = f.pointer("residual") + (x * residual_pitch + first_filter * size)
        for start, valid in pieces(count, lanes):
            loaded = epilogue.load_parameters(parameters + 4 * start, self.lanes)
            # Loaded once: LLVM cannot know that the stores leave it alone.
            bias = f.load(parameters + 4 * start, Type(epilogue.bias_element, lanes))
            for pixel, variable in enumerate(sums):
                total = variable.get().shuffle(range(start, start + lanes))
                if self.narrow:
                    total = total.to(wanted.element) + bias.to(wanted.element)
                totals.append(total)
                epilogue.finish(
                    total,
                    target + (pixel * epilogue.pitch + start * size),
                    residual + (pixel * residual_pitch + start * size),
                    valid,
                    loaded,
                )
        return totals
