"""Operators that weigh each element against the others in its row: softmax and LRN."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass

from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.codegen import series
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import I32, Type, Value
from graph_examples.codegen.vectors import (
    Element,
    keep_first,
    reduce_each,
    reduce_lanes,
    spans,
    spread,
)
from graph_examples.graph import fixed_softmax, ops

ROWS_AT_ONCE = 4


@dataclass(frozen=True)
class RowRoutine:
    """Works through `rows` of `length` elements. Its `table` is a constant, or scratch memory."""

    arguments = ("output", "input", "rows", "table")

    length: int
    element: Element
    pitch: int
    output_pitch: int

    def rows(self, f: Function) -> Iterator[tuple[Value, Value]]:
        for row in f.loop(f.integer("rows")):
            yield (
                f.pointer("input") + row * self.pitch,
                f.pointer("output") + row * self.output_pitch,
            )

    def row_groups(self, f: Function) -> Iterator[tuple[list[Value], list[Value]]]:
        """A few rows at a time and then the rest singly, as their inputs and their outputs.

        One row's sums form a chain that would leave the multipliers idle.
        """
        count, few = f.integer("rows"), ROWS_AT_ONCE
        for size, start, stop in (few, 0, count // few), (1, count - count % few, count):
            for index in f.loop(stop, start):
                rows = [index * size + row for row in range(size)]
                yield (
                    [f.pointer("input") + row * self.pitch for row in rows],
                    [f.pointer("output") + row * self.output_pitch for row in rows],
                )

    def vectors(self, source: Value) -> Iterator[tuple[Value, int, Value]]:
        """The start, the number of elements and the values of each vector in a row."""
        lanes = source.function.machine.lanes
        for start, count in spans(source.function, self.length, lanes):
            yield start, count, self.element.read(source + start * self.element.size, count, lanes)


@dataclass(frozen=True)
class FloatSoftmax(RowRoutine):
    """Its table has room for the terms of `ROWS_AT_ONCE` rows, in whole vectors."""

    beta: float

    def emit(self, f: Function) -> None:
        for sources, targets in self.row_groups(f):
            shares = self._terms(sources, self._peaks(sources))
            for start, count in spans(f, self.length, f.machine.lanes):
                for row, (target, share) in enumerate(zip(targets, shares, strict=True)):
                    term = f.load(self._place(start, row), share.type)
                    self.element.write(target + start * self.element.size, term * share, count)

    def _place(self, start: Value, row: int) -> Value:
        f = start.function
        return f.pointer("table") + (start * (4 * ROWS_AT_ONCE) + row * f.machine.vector_bytes)

    def _peaks(self, sources: list[Value]) -> list[Value]:
        f, element, lanes = sources[0].function, self.element, sources[0].function.machine.lanes
        largest = [f.variable(f.constant(Type("float", lanes), -math.inf)) for _ in sources]
        for start, count in spans(f, self.length, lanes):
            for source, own in zip(sources, largest, strict=True):
                x = element.read(source + start * element.size, lanes, lanes)
                own.set(own.get().at_least(keep_first(x, count, -math.inf)))
        return spread(reduce_each([own.get() for own in largest], Value.at_least), lanes)

    def _terms(self, sources: list[Value], peaks: list[Value]) -> list[Value]:
        """Store each row's terms, and return the reciprocals of their sums."""
        f, element, lanes = sources[0].function, self.element, sources[0].function.machine.lanes
        totals = [f.variable(peak.like(0)) for peak in peaks]
        carry = Carry(totals, self.length // lanes)
        for start, count in spans(f, self.length, lanes):
            for row, (source, peak, total) in enumerate(zip(sources, peaks, totals, strict=True)):
                x = element.read(source + start * element.size, lanes, lanes)
                term = keep_first(series.decay(x - peak, self.beta), count, 0)
                f.store(self._place(start, row), term)
                total.add(term)
            carry.step()
        carry.finish()
        return spread(1 / reduce_each([total.get() for total in totals], operator.add), lanes)


@dataclass(frozen=True)
class IntegerSoftmax(RowRoutine):
    """Follows `fixed_softmax.normalise`. Only its table is read one element at a time."""

    lowest_code: int

    def emit(self, f: Function) -> None:
        lanes = f.machine.lanes
        for source, target in self.rows(f):
            peaks = f.variable(f.constant(Type("i32", lanes), -512))
            for _, count, codes in self.vectors(source):
                peaks.set(peaks.get().at_least(keep_first(codes, count, -512)))
            largest = reduce_lanes(peaks.get(), Value.at_least).lane(0).to("i64")
            totals = f.variable(f.constant(Type("i64", lanes), 0))
            for _, _, terms in self._terms(source, largest):
                totals.add(_rounded(terms, fixed_softmax.SUM_INTEGER_BITS).to("i64", unsigned=True))
            total = reduce_lanes(totals.get(), operator.add).lane(0)
            inverse = _invert(total.at_most(2**31 - 1))
            reciprocal, bits = (number.to("i32").splat(lanes) for number in inverse)
            for start, count, terms in self._terms(source, largest):
                factors = (x.to("i64", unsigned=True) for x in (reciprocal, terms))
                shares = _multiply(*factors).to("i32")
                codes = _rounded(shares, bits.at_most(32)).at_most(255) + self.lowest_code
                f.store(target + start, codes.to("i8").resize(count))

    def _terms(self, source: Value, largest: Value) -> Iterator[tuple[Value, int, Value]]:
        """Look up each vector of a row by its codes' distances below the largest."""
        f = source.function
        table = f.pointer("table") + (largest + self.element.zero_point) * 4
        for start, count in spans(f, self.length, f.machine.lanes):
            terms = f.constant(Type("i32", f.machine.lanes), 0)
            for lane in range(count):
                stored = f.load(source + start + lane, Type("i8"))
                code = stored.to("i64", unsigned=self.element.dtype == "uint8")
                terms = terms.with_lane(lane, f.load(table + code * -4, I32))
            yield start, count, terms


def _rounded(x: Value, bits: Value | int) -> Value:
    """Shift down numbers that are not negative by 1 to 32 bits, with halves going up."""
    return ((x >> bits - 1) + 1).shift_unsigned(1)


def _multiply(a: Value, b: Value | int) -> Value:
    return (a * b + 2**30) >> 31


def _invert(total: Value) -> tuple[Value, Value]:
    """The reciprocal of the normalised total, and the shift that turns its products into steps."""
    f = total.function
    zeros = f.call(total.type, "llvm.ctlz.i64", total, f.constant(Type("i1"), 0)) - 32
    half = (total << zeros) >> 1
    estimate = _multiply(half, fixed_softmax.NEWTON_SLOPE) + fixed_softmax.NEWTON_OFFSET
    for _ in range(fixed_softmax.NEWTON_STEPS):
        estimate = estimate + (_multiply(estimate, 2**29 - _multiply(half, estimate)) << 2)
    return (estimate << 1).at_most(2**31 - 1), fixed_softmax.SUM_INTEGER_BITS + 23 - zeros


@dataclass(frozen=True)
class FloatLrn(RowRoutine):
    op: ops.Lrn

    def emit(self, f: Function) -> None:
        op, vector, padded = self.op, Type("float", f.machine.lanes), f.pointer("table")
        for index in f.loop(self.length + op.size + vector.lanes):
            f.store(padded + index * 4, f.constant(Type("float"), 0))
        for source, target in self.rows(f):
            for start, _, x in self.vectors(source):
                f.store(padded + (start + op.size // 2) * 4, x * x)
            for start, count, x in self.vectors(source):
                total = f.variable(f.constant(vector, 0))
                carry = Carry([total], op.size)
                for neighbour in f.loop(op.size):
                    total.add(f.load(padded + (start + neighbour) * 4, vector))
                    carry.step()
                carry.finish()
                base = total.get().multiply_add(op.alpha / op.size, op.kappa)
                self.element.write(target + start * self.element.size, x / self._power(base), count)

    def _power(self, base: Value) -> Value:
        if self.op.beta != 0.75:
            return series.exp(series.log(base) * self.op.beta)
        root = base.intrinsic("sqrt")
        return root * root.intrinsic("sqrt")
