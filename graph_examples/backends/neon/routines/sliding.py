"""Direct convolution along one output row: depthwise, narrow groups and first layers.

A tile is a run of pixels for one vector of filters. Each input is loaded once and meets every tap
across the kernel, so even a single vector of filters keeps the multipliers busy.
"""

from dataclasses import dataclass
from itertools import accumulate, groupby

from graph_examples.backends.neon.codegen.function import Function, Variable
from graph_examples.backends.neon.codegen.values import Type, Value
from graph_examples.backends.neon.codegen.vectors import Element, pieces, spans
from graph_examples.backends.neon.machine import Machine
from graph_examples.backends.neon.routines.epilogue import Epilogue
from graph_examples.backends.neon.routines.schemes import pair_products
from graph_examples.backends.neon.routines.window import Axis
from graph_examples.support.rounding import ceil_div


@dataclass(frozen=True)
class Grouping:
    """How groups fall into vectors of `lanes` filters."""

    inputs: int  # Channels of one group, as are `filters`.
    filters: int
    lanes: int

    @property
    def packed(self) -> bool:
        """Several groups share a vector; else each group has vectors of its own."""
        return self.inputs <= self.filters < self.lanes and self.lanes % self.filters == 0

    def channel(self, lane: int, turn: int) -> int:
        """The channel of its group that a packed lane multiplies on a turn.

        Rotating, not broadcasting, leaves the first turn in need of no shuffle.
        """
        return (lane + turn) % self.inputs


def weight_type(sums: str, machine: Machine) -> str:
    """x86 multiplies 16-bit pairs, so there a weight is followed by a zero."""
    integer = "int16" if machine.is_arm else "uint32"
    return {"float": "float32", "half": "float16", "i32": integer}[sums]


@dataclass(frozen=True)
class Sliding:
    """Arguments: weights, output row, residual row, first tap down, taps, then their input rows.

    For each vector of filters the weights hold its parameters, then [down][channel][across].
    """

    across: Axis
    height: int
    groups: int
    grouping: Grouping
    element: Element
    pitch: int
    epilogue: Epilogue
    sums: str
    tile: int

    def vector_bytes(self, machine: Machine) -> int:
        """The weights of one vector of filters."""
        taps = self.height * self.grouping.inputs * self.across.kernel
        one = Element(weight_type(self.sums, machine)).size * self.grouping.lanes
        return self.epilogue.parameter_bytes(self.grouping.lanes) + taps * one

    def emit(self, f: Function) -> None:
        _Emitter(self, f).row()


# A tile's multiplies, each as the input column, the output pixel and the tap.
_Uses = list[tuple[int, int, int]]


class _Emitter:
    def __init__(self, conv: Sliding, f: Function) -> None:
        self.conv, self.f, self.grouping = conv, f, conv.grouping
        self.lanes = conv.grouping.lanes
        self.weight = Element(weight_type(conv.sums, f.machine))
        self.turn_bytes = conv.across.kernel * self.lanes * self.weight.size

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
        weights = f.variable(f.pointer(0))

        def vector(channel: Value, first_filter: Value, count: int) -> None:
            source = x * (conv.across.stride * conv.pitch) + channel * conv.element.size
            sums = self.accumulate(weights.get(), source, width, uses, count)
            self.finish(sums, weights.get(), x, first_filter, count)
            weights.add(conv.vector_bytes(f.machine))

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
        bias = f.load(parameters, Type(conv.epilogue.sum_element, self.lanes))
        widens = conv.sums != conv.epilogue.total_element
        start = f.constant(Type(conv.sums, self.lanes), 0) if widens else bias
        sums = [f.variable(start) for _ in range(width)]
        skipped = f.integer(3) * (grouping.inputs * self.turn_bytes)
        weights = parameters + conv.epilogue.parameter_bytes(self.lanes) + skipped
        together = self.channels_together()
        for tap in f.loop(f.integer(4)):
            line = f.pointer(tap + 5) + source
            for batch in f.loop(grouping.inputs // together):
                inputs = line + batch * (together * conv.element.size)
                for turn in range(together):
                    index = tap * grouping.inputs + batch * together + turn
                    taps = self.weights(weights + index * self.turn_bytes)
                    operands: dict[int, Value] = {}
                    for column, pixel, across in self.in_order(uses):
                        if column not in operands:
                            address = inputs + column * conv.pitch
                            operands[column] = self.operand(address, turn, together, count)
                        sums[pixel].set(self.add(sums[pixel].get(), operands[column], taps[across]))
        return sums

    def channels_together(self) -> int:
        """How many of a group's channels one pass of the inner loop takes."""
        inputs = self.grouping.inputs
        if self.grouping.packed or inputs <= 4:
            return inputs
        # Arm multiplies by a lane for free, so there one load serves four channels.
        return 4 if self.f.machine.is_arm and inputs % 4 == 0 else 1

    def in_order(self, uses: _Uses) -> _Uses:
        """By column frees each input at once; by tap keeps each sum's updates apart."""
        holds_inputs = self.f.machine.is_arm and self.grouping.inputs > 1
        return sorted(uses, key=lambda use: use[2] if holds_inputs else use[0])

    def weights(self, address: Value) -> list[Value]:
        offsets = range(0, self.turn_bytes, self.lanes * self.weight.size)
        return [self.weight.load(address + offset, self.lanes, self.lanes) for offset in offsets]

    def operand(self, address: Value, turn: int, together: int, count: int) -> Value:
        grouping, element = self.grouping, self.conv.element
        if grouping.packed:
            wanted = count // grouping.filters * grouping.inputs
            again = together > 1 and not self.f.machine.is_arm
            loaded = self.widen(element.load(address, wanted, self.lanes, again=again))
            lanes = range(self.lanes)
            return loaded.shuffle(
                [i // grouping.filters * grouping.inputs + grouping.channel(i, turn) for i in lanes]
            )
        if not self.f.machine.is_arm:
            single = element.load(address + turn * element.size, 1, 1)
            return self.widen(single).shuffle([0] * self.lanes)
        whole = 4 if together == 3 else together  # One load, whose last lane is never used.
        loaded = element.load(address, whole, whole)
        return self.widen(loaded).shuffle([turn] * self.lanes)

    def widen(self, stored: Value) -> Value:
        if self.conv.sums == "half":
            return stored
        return self.conv.element.widen(stored, "i16" if self.f.machine.is_arm else "i32")

    def add(self, sums: Value, operand: Value, weights: Value) -> Value:
        if sums.type.is_float:
            return operand.multiply_add(weights, sums)
        if self.f.machine.is_arm:
            return sums + operand.to("i32") * weights.to("i32")
        return (sums + pair_products(operand, weights)).pinned()

    def finish(
        self, sums: list[Variable], parameters: Value, x: Value, first_filter: Value, count: int
    ) -> None:
        f, epilogue, lanes = self.f, self.conv.epilogue, self.f.machine.lanes
        size, residual_pitch = epilogue.element.size, epilogue.residual_pitch or 0
        target = f.pointer(1) + (x * epilogue.pitch + first_filter * size)
        residual = f.pointer(2) + (x * residual_pitch + first_filter * size)
        for start, valid in pieces(count, lanes):
            scales = epilogue.scales(parameters + 4 * start, self.lanes)
            for pixel, variable in enumerate(sums):
                total = variable.get().shuffle(range(start, start + lanes))
                if self.conv.sums != epilogue.total_element:
                    total = total.to(epilogue.total_element)
                    bias = f.load(parameters + 4 * start, Type(epilogue.sum_element, lanes))
                    total = total + bias.to(epilogue.total_element)
                epilogue.finish(
                    total,
                    target + (pixel * epilogue.pitch + start * size),
                    residual + (pixel * residual_pitch + start * size),
                    valid,
                    scales,
                )
