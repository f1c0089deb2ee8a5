"""Emits what all decoders share: their arguments, working memory and reads of tables."""

from dataclasses import dataclass

import numpy as np

from accessors.decoding.decoders import ARGUMENTS, Decoder
from accessors.decoding.tables import Table
from graph_examples.codegen import series
from graph_examples.codegen.function import Function
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import F32, I64, Operand, Type, Value

F64 = Type("double")
# The arguments that give a view along each axis.
AXES = (("left", "wide", "x", "width"), ("top", "high", "y", "height"))


@dataclass(frozen=True)
class Memory:
    """An array of one type."""

    start: Value
    type: Type = I64

    def at(self, index: Operand) -> Value:
        return self.start + index * (self.type.bits // 8)

    def __getitem__(self, index: Operand) -> Value:
        return self.start.function.load(self.at(index), self.type)

    def __setitem__(self, index: Operand, value: Operand) -> None:
        f = self.start.function
        f.store(self.at(index), value if isinstance(value, Value) else f.constant(self.type, value))

    def vector(self, index: Operand, lanes: int) -> Value:
        return self.start.function.load(self.at(index), Type(self.type.element, lanes))

    def clear(self, count: int) -> None:
        f = self.start.function
        for index in f.loop(count):  # Volatile, or LLVM calls memset.
            f.emit(f"store volatile {f.constant(self.type, 0)}, {self.at(index)}")


def routine(name: str, machine: Machine) -> Function:
    """Start a routine that rounds alike on every machine, so that all choose the same boxes."""
    return Function(name, machine, ARGUMENTS, fuses=False)


def work(f: Function, decoder: Decoder, part: str, type_: Type = I64) -> Memory:
    parts = decoder.work
    before = sum(list(parts.values())[: list(parts).index(part)])
    return Memory(f.pointer("work") + 8 * before, type_)


def record(f: Function, decoder: Decoder, index: Operand) -> Memory:
    return Memory(f.pointer("records") + index * (8 * decoder.record_size), F64)


def stored(
    f: Function, table: Table, row: Operand, column: Operand, lanes: int = 0, down: bool = True
) -> Value:
    """Load a value as it is stored, or `lanes` of them down a column or along a row."""
    dtype = table.output.dtype
    size, step = np.dtype(dtype).itemsize, table.row_step if down else table.column_step
    index = f.integer("image") * table.image_step + table.start
    index += f.index(row) * table.row_step + f.index(column) * table.column_step
    address = f.pointer("outputs", table.output.index) + index * size
    # Without F16C, LLVM would convert halves by calling a library.
    is_bits = dtype == "float16" and f.machine.isa == "sse4"
    element = "i16" if is_bits else "double" if dtype == "float64" else Type.of(dtype).element
    if lanes < 2 or step == 1:
        value = f.load(address, Type(element, lanes))
    else:
        value = f.constant(Type(element, lanes), 0)
        for lane in range(lanes):
            value = value.with_lane(lane, f.load(address + lane * step * size, Type(element)))
    return _from_half(value) if is_bits else value


def _from_half(bits: Value) -> Value:
    wide = bits.to("i32")
    size = (wide & 0x7FFF) << 13
    finite = (size.bits_as("float") * 2.0**112).bits_as("i32")
    whole = (size < 0x7C00 << 13).choose(finite, size | 0x7F800000)
    return (whole | (wide & -(2**31))).bits_as("float")


def widened(table: Table, value: Value, element: str = "float") -> Value:
    """Make floats of stored values, without their scale."""
    if not value.type.is_float and value.type.bits < 64:
        wider = "i32" if value.type.bits < 32 else "i64"
        value = value.to(wider, unsigned=table.output.dtype[0] in "ub")
    return value.to(element)


def real(f: Function, table: Table, row: Operand, column: Operand = 0, lanes: int = 0) -> Value:
    """Load the real value of a cell, or of `lanes` of them down its column."""
    value = widened(table, stored(f, table, row, column, lanes))
    return (value - table.output.zero_point) * table.output.scale


def number(f: Function, value: float) -> Value:
    return f.constant(F32, value)


def lane_bits(truths: Value) -> Value:
    """Gather a vector of truths into the low bits of a word."""
    packed = Type(f"i{truths.type.lanes}")
    bits = truths.function.compute(packed, f"bitcast {truths} to {packed}")
    return bits.to("i64", unsigned=True)


def is_whole(value: Value) -> Value:
    return value.equals(value.intrinsic("floor"))


def logistic(x: Value) -> Value:
    return 1 / (series.exp(-x) + 1)
