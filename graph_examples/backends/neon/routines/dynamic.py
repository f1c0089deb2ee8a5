"""Dynamic quantisation: finds ranges, rounds rows of floats to codes, and rescales their sums."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

from graph_examples.backends.neon.arithmetic.codes import nearest_integers, pack
from graph_examples.backends.neon.routines.float_math import FloatEpilogue
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import F32, I32, Type, Value
from graph_examples.codegen.vectors import (
    FLOAT32,
    Element,
    concatenate,
    pieces,
    reduce_lanes,
    spans,
)
from graph_examples.graph.ops.dynamic import LEAST_WIDTH, STEPS

RANGE_BYTES = 8  # The lowest and the highest value, as floats.
# After a row's codes and the place of `Gemm`'s row correction come its zero point and its step.
_ZERO_POINT_AT, _STEP_AT, ROW_END_BYTES = 4, 8, 12
_UNROLL = 4


class _Extremes:
    """The range of some floats, and of zero.

    It compares their bits as integers, which is quicker than comparing floats and keeps any NaN:
    the highest has the largest signed bits, and the lowest the largest unsigned ones.
    """

    def __init__(self, f: Function) -> None:
        self._bits = bits = Type("i32", f.machine.lanes)
        self._by_order = {
            order: f.variable(f.constant(bits, zero))
            for order, zero in (("umax", 1 << 31), ("smax", 0))
        }

    def include(self, address: Value, length: int) -> None:
        lanes = self._bits.lanes
        for _, vectors in _blocks(address, length):
            for order, extreme in self._by_order.items():
                bits = [vector.resize(lanes).bits_as("i32") for vector in vectors]
                extreme.set(extreme.get().intrinsic(order, _largest(order, *bits)))

    def result(self) -> list[Value]:
        """The lowest and the highest, each in all lanes."""
        return [
            reduce_lanes(extreme.get(), partial(_largest, order)).bits_as("float")
            for order, extreme in self._by_order.items()
        ]


def _largest(order: str, *vectors: Value) -> Value:
    return reduce(lambda first, second: first.intrinsic(order, second), vectors)


def _blocks(address: Value, length: int) -> Iterator[tuple[tuple[Value, int], list[Value]]]:
    """Read floats a few vectors at a time, each block after its start and count. Zeros fill up."""
    f = address.function
    lanes = f.machine.lanes
    for start, count in spans(f, length, _UNROLL * lanes):
        parts = pieces(count, lanes)
        yield (
            (start, count),
            [FLOAT32.load(address + (start + at) * 4, n, lanes) for at, n in parts],
        )


@dataclass(frozen=True)
class FindRanges:
    """Stores at `ranges` the range of each of `count` runs of `rows`."""

    arguments = ("source", "ranges", "count", "rows")

    length: int
    pitch: int

    def emit(self, f: Function) -> None:
        rows = f.integer("rows")
        for run in f.loop(f.integer("count")):
            extremes = _Extremes(f)
            for row in f.loop(rows):
                extremes.include(f.pointer("source") + (run * rows + row) * self.pitch, self.length)
            for place, extreme in enumerate(extremes.result()):
                f.store(f.pointer("ranges") + (run * RANGE_BYTES + 4 * place), extreme.lane(0))


class _Grid(NamedTuple):
    gain: Value
    zero_point: Value  # Of uint8 codes.
    step: Value

    @staticmethod
    def of_floats(address: Value, length: int) -> "_Grid":
        extremes = _Extremes(address.function)
        extremes.include(address, length)
        lowest, highest = extremes.result()
        width = (highest - lowest).at_least(LEAST_WIDTH)
        gain = STEPS / width
        # The product is NaN if the width is infinite, and else zero.
        step = width.multiply_add(0, width / STEPS)
        return _Grid(gain, nearest_integers(-lowest * gain), step)


@dataclass(frozen=True)
class QuantizeRows:
    """Writes `count` rows of floats, from number `first` on, as rows of codes for `Gemm`.

    `source` and `rows` are the places of the first. Each row has a grid of its own, unless
    `span_rows` share one. That covers the span's `parts` at `ranges`, which `FindRanges` stored.
    A 16-bit `operand` counts from the zero point. `row_factor` is as for `Im2col`.
    """

    arguments = ("source", "rows", "ranges", "first", "count")

    length: int
    pitch: int
    operand: Element
    row_pitch: int
    row_bytes: int
    row_factor: int
    span_rows: int
    parts: int

    def emit(self, f: Function) -> None:
        first, count = f.integer("first"), f.integer("count")
        if not self.span_rows:
            for row in f.loop(count):
                self._row(row, _Grid.of_floats(f.pointer("source") + row * self.pitch, self.length))
            return
        for span in f.loop((first + count - 1) // self.span_rows + 1, first // self.span_rows):
            ranges = f.pointer("ranges") + span * (self.parts * RANGE_BYTES)
            grid, start = _Grid.of_floats(ranges, 2 * self.parts), span * self.span_rows - first
            for row in f.loop((start + self.span_rows).at_most(count), start.at_least(0)):
                self._row(row, grid)

    def _row(self, row: Value, grid: _Grid) -> None:
        f, operand = row.function, self.operand
        target = f.pointer("rows") + row * self.row_pitch
        zero_point = grid.zero_point - (128 if operand.dtype == "int8" else 0)
        total = f.variable(grid.zero_point.like(0))
        for (start, count), vectors in _blocks(f.pointer("source") + row * self.pitch, self.length):
            # No code is too low, since the lowest value is what the zero point was rounded from.
            highest = STEPS - grid.zero_point
            centred = [nearest_integers(x * grid.gain).at_most(highest) for x in vectors]
            if self.row_factor:
                total.add(reduce(operator.add, centred))
            codes = centred if operand.size > 1 else [each + zero_point for each in centred]
            operand.write(target + start * operand.size, self._narrowed(codes), count)
        end = target + self.row_bytes
        if self.row_factor:
            codes_total = reduce_lanes(total.get(), operator.add) + zero_point * self.length
            f.store(end, codes_total.lane(0) * self.row_factor)
        f.store(end + _ZERO_POINT_AT, zero_point.lane(0))
        f.store(end + _STEP_AT, grid.step.lane(0))

    def _narrowed(self, codes: Sequence[Value]) -> Value:
        """Join vectors of codes. LLVM would mask them before x86's packs, which saturate."""
        machine = codes[0].function.machine
        if machine.is_arm or len(codes) < _UNROLL:
            return concatenate(codes)
        packed = [pack(codes[at], codes[at + 1], "int16") for at in (0, 2)]
        if self.operand.size == 1:
            packed = [pack(packed[0], packed[1], self.operand.dtype)]
        # A register now holds four codes of each of its vectors in turn.
        sharing, quads = _UNROLL // len(packed), range(machine.lanes // 4)
        order = [4 * (q * sharing + v) + i for v in range(sharing) for q in quads for i in range(4)]
        return concatenate([register.shuffle(order) for register in packed])


@dataclass(frozen=True)
class DynamicEpilogue(FloatEpilogue):
    """Turns sums of codes into floats by their row's grid, before it does as its base does.

    Its parameters are those of a dynamic `Epilogue`.
    """

    keeps_zero_points: bool = False

    @property
    def bias_element(self) -> str:
        return "i32"

    @property
    def parameter_rows(self) -> int:
        return 4

    @property
    def vectors_together(self) -> int | None:
        return 1

    def load_parameters(self, bias: Value, columns: int) -> tuple[Value, ...]:
        f = bias.function
        rows = enumerate(("i32", "float", "float"), 1)
        return tuple(f.load(bias + 4 * columns * n, Type(e, f.machine.lanes)) for n, e in rows)

    def load_row_parameters(self, end: Value) -> tuple[Value, ...]:
        f, places = end.function, ((_ZERO_POINT_AT, I32), (_STEP_AT, F32))
        return tuple(f.load(end + at, kind).splat(f.machine.lanes) for at, kind in places)

    def finish(
        self,
        totals: Value,
        output: Value,
        residual: Value,
        count: int,
        parameters: tuple[Value, ...] = (),
    ) -> None:
        weight_totals, scales, shifts, zero_point, step = parameters
        if self.keeps_zero_points:
            totals -= zero_point * weight_totals
        real = totals.to("float").multiply_add(step * scales, shifts)
        super().finish(real, output, residual, count)
