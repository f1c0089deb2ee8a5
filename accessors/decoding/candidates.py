"""Emits the search for a detector's candidates, and the heap that gives them up best first."""

from collections.abc import Iterator

import numpy as np

from accessors.decoding.decoders import Detector, Level
from accessors.decoding.reading import (
    lane_bits,
    logistic,
    number,
    real,
    stored,
    widened,
    work,
)
from accessors.decoding.tables import Table
from graph_examples.codegen import series
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import I64, Operand, Type, Value
from graph_examples.codegen.vectors import spans

_LOW_WORD = 2**32 - 1
_LINE_BYTES = 64


class Heap:
    """Candidates, as words that sort by score. Ties go by row, or as in Caffe by class."""

    def __init__(self, f: Function, head: Detector) -> None:
        self._f, self._keys, self._by_class = f, work(f, head, "heap"), head.is_caffes
        self._span = head.rows if head.is_caffes else head.levels[0].scores.columns
        if head.otherwise:
            self._span = max(self._span, head.otherwise.scores.columns)
        self.size = f.variable(0)

    def add(self, score: Value, column: Value, row: Value) -> None:
        """Add a candidate, out of order. A positive float's bits sort as it does."""
        major, minor = (column, row) if self._by_class else (row, column)
        place = _LOW_WORD - (major * self._span + minor)
        self._keys[self.size.get()] = score.bits_as("i32").to("i64") << 32 | place
        self.size.add(1)

    def order(self) -> None:
        parents = self.size.get() >> 1
        for index in self._f.loop(parents):
            self._sink(parents - 1 - index, self._keys[parents - 1 - index])

    def take(self) -> tuple[Value, Value, Value]:
        """Remove the best, and give its score, column and row."""
        key = self._keys[0]
        self.size.add(-1)
        self._sink(self._f.index(0), self._keys[self.size.get()])
        place = _LOW_WORD - (key & _LOW_WORD)
        major, minor = place // self._span, place % self._span
        column, row = (major, minor) if self._by_class else (minor, major)
        return (key >> 32).to("i32").bits_as("float"), column, row

    def _sink(self, start: Value, key: Value) -> None:
        keys, hole, size = self._keys, self._f.variable(start), self.size.get()
        with self._f.forever() as done:
            left = hole.get() * 2 + 1
            done.when(left >= size)
            right = (left + 1).at_most(size - 1)
            child = (keys[right] > keys[left]).choose(right, left)
            done.when(keys[child] <= key)
            keys[hole.get()] = keys[child]
            hole.set(child)
        keys[hole.get()] = key


def add_candidates(
    f: Function, head: Detector, level: Level, first_row: int, least: Value, heap: Heap
) -> None:
    """Add the rows of a level that score above `least`. Few are ever dequantised."""
    passed, count = work(f, head, "passed"), f.variable(0)
    gate, bound = level.objectness or level.scores, least
    if head.activation == "logistic":
        chance = least.at_least(1e-30).at_most(1 - 1e-6)
        bound = series.log(chance / (1 - chance)) - 0.1
    # A softmax's scores rest on their whole row.
    rows = f.loop(gate.rows) if head.activation == "softmax" else _rows_reaching(f, gate, bound)
    for row in rows:
        passed[count.get()] = row
        count.add(1)
    for index in f.loop(count.get()):
        row = passed[index]
        for column, score in _scores(f, head, level, row):
            is_wanted = score > least
            if head.count:
                is_wanted &= (row + 1).to("float") <= real(f, head.count, 0)
            if level.images:
                is_wanted &= real(f, level.images, row).equals(f.integer("image").to("float"))
            with f.when(is_wanted):
                heap.add(score, column, row + first_row)


def _rows_reaching(f: Function, table: Table, bound: Value) -> Iterator[Value]:
    """Visit each row that has a value of `bound` or more. 8-bit values are compared as codes."""
    output = table.output
    is_coded, is_unsigned = output.dtype in ("int8", "uint8"), output.dtype == "uint8"
    least = bound / output.scale + output.zero_point
    if is_coded:
        codes = np.iinfo(output.dtype)
        least = (least - 1e-3).intrinsic("ceil").at_least(codes.min).at_most(codes.max)
        least = least.to("i32").to("i8")

    def load(row: Operand, column: Operand, lanes: int, down: bool) -> Value:
        value = stored(f, table, row, column, lanes, down)
        return value if is_coded else widened(table, value)

    def larger(best: Value, other: Value) -> Value:
        if is_coded:
            return best.intrinsic("umax" if is_unsigned else "smax", other)
        return (other > best).choose(other, best)

    def reaching(reads: Iterator[Value], lanes: int) -> Value:
        lowest = np.iinfo(output.dtype).min if is_coded else -np.inf
        best = f.variable(f.constant(Type(least.type.element, lanes), lowest))
        for values in reads:
            best.set(larger(best.get(), values))
        return lane_bits(larger(least.splat(lanes), best.get()).equals(best.get()))

    # A last vector that would overhang steps back, and reads some values again.
    width = _LINE_BYTES // (1 if is_coded else 4)
    if table.row_step == 1:
        lanes = _power_within(table.rows, width)
        for index in f.loop(-(-table.rows // lanes)):
            start = (index * lanes).at_most(table.rows - lanes)
            reads = (load(start, column, lanes, True) for column in f.loop(table.columns))
            hits = reaching(reads, lanes).shift_unsigned(index * lanes - start)
            yield from (index * lanes + lane for lane in _set_bits(f, hits))
        return
    lanes = _power_within(table.columns, width // 4)
    for row in f.loop(table.rows):
        starts = (
            start.at_most(table.columns - lanes) for start, _ in spans(f, table.columns, lanes)
        )
        with f.when(
            reaching((load(row, start, lanes, False) for start in starts), lanes).differs(0)
        ):
            yield row


def _power_within(count: int, most: int) -> int:
    return 1 << min(count, most).bit_length() - 1


def _set_bits(f: Function, word: Value) -> Iterator[Value]:
    left = f.variable(word)
    with f.forever() as done:
        bits = left.get()
        done.when(bits.equals(0))
        yield f.call(I64, "llvm.cttz.i64", bits, f.constant(Type("i1"), 0))
        left.set(bits & bits - 1)


def _scores(f: Function, head: Detector, level: Level, row: Value) -> Iterator[tuple[Value, Value]]:
    """Visit a row's best class or each of them, as its column and its score."""
    table = level.scores

    def score(value: Value) -> Value:
        if head.activation == "softmax":
            largest, total = softmax_terms(f, table, row)
            return series.exp(value - largest) / total
        value = logistic(value) if head.activation else value
        return value * real(f, level.objectness, row) if level.objectness else value

    best, chosen = f.variable(number(f, -np.inf)), f.variable(0)
    for column in f.loop(table.columns):
        with f.when(column.differs(-1 if head.background is None else head.background)):
            value = real(f, table, row, column)
            if head.each_class:
                yield column, score(value)
            else:
                chosen.set((value > best.get()).choose(column, chosen.get()))
                best.set((value > best.get()).choose(value, best.get()))
    if not head.each_class:
        yield chosen.get(), score(best.get())


def softmax_terms(f: Function, table: Table, row: Value) -> tuple[Value, Value]:
    """Give a row's largest value, and the sum of its exponentials relative to that."""
    largest, total = f.variable(number(f, -np.inf)), f.variable(number(f, 0))
    for column in f.loop(table.columns):
        largest.set(largest.get().at_least(real(f, table, row, column)))
    for column in f.loop(table.columns):
        total.add(series.exp(real(f, table, row, column) - largest.get()))
    return largest.get(), total.get()
