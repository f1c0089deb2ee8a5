"""Folds any axes of a tensor where it lies: sums, means, extremes and their places."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from graph_examples.backends.neon.arithmetic import floats
from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element, nest, pieces, reduce_lanes, spans
from graph_examples.support.rounding import ceil_div

_VECTORS_AT_ONCE = 4
State = tuple[Value, ...]


class Fold(Hashable, Protocol):
    """Takes vectors of float32 or int32 into a state, whose last vector is the result."""

    def start(self, f: Function, vector: Type) -> State: ...

    def include(self, state: State, values: Value, places: Value) -> State:
        """Take in values, which lie at `places` along the last axis that is folded."""

    def across_lanes(self, state: State) -> Value:
        """The result for all the lanes together, in the first."""


def _farthest(f: Function, vector: Type, sign: int) -> Value:
    return f.constant(vector, sign * math.inf if vector.is_float else sign * 2**31 - (sign > 0))


@dataclass(frozen=True)
class Total:
    def start(self, f: Function, vector: Type) -> State:
        return (f.constant(vector, 0),)

    def include(self, state: State, values: Value, places: Value) -> State:
        return (state[0] + values,)

    def across_lanes(self, state: State) -> Value:
        return reduce_lanes(state[0], Value.__add__)


@dataclass(frozen=True)
class Extreme:
    smallest: bool

    def start(self, f: Function, vector: Type) -> State:
        return (_farthest(f, vector, 1 if self.smallest else -1),)

    def include(self, state: State, values: Value, places: Value) -> State:
        return (self._better(state[0], values),)

    def across_lanes(self, state: State) -> Value:
        return reduce_lanes(state[0], self._better)

    def _better(self, a: Value, b: Value) -> Value:
        return floats.smaller(a, b) if self.smallest else floats.larger(a, b)


@dataclass(frozen=True)
class ExtremePlace:
    """Keeps the best value and its place: of equal ones the first, or the `last`."""

    smallest: bool
    last: bool

    def start(self, f: Function, vector: Type) -> State:
        return *Extreme(self.smallest).start(f, vector), f.constant(Type("i32", vector.lanes), 0)

    def include(self, state: State, values: Value, places: Value) -> State:
        best, place = state
        low, high = (values, best) if self.smallest else (best, values)
        wins = low <= high if self.last else low < high
        return wins.choose(values, best), wins.choose(places, place)

    def across_lanes(self, state: State) -> Value:
        best, place = state
        wins = best.equals(reduce_lanes(best, Value.at_most if self.smallest else Value.at_least))
        if self.last:
            return reduce_lanes(wins.choose(place, 0), Value.at_least)
        return reduce_lanes(wins.choose(place, 2**31 - 1), Value.at_most)


@dataclass(frozen=True)
class FoldAxes:
    """Folds the `folded` axes for each place in `shape`, and multiplies the result by `factor`.

    `strides` are the output's and the input's along `shape`. Lanes lie along the last of those
    axes if both are contiguous there, and otherwise along the last folded one.
    """

    arguments = ("output", "input")

    fold: Fold
    shape: tuple[int, ...]
    strides: tuple[tuple[int, ...], ...]
    folded: tuple[int, ...]
    folded_strides: tuple[int, ...]
    element: Element
    output: Element
    factor: float = 1

    def emit(self, f: Function) -> None:
        starts = [f.pointer(name) for name in self.arguments]
        if [own[-1] for own in self.strides] == [self.output.size, self.element.size]:
            for target, source in nest(self.shape[:-1], starts, self.strides):
                self._side_by_side(source, target)
        else:
            for target, source in nest(self.shape, starts, self.strides):
                self._one(source, target)

    def _side_by_side(self, source: Value, target: Value) -> None:
        f, size, lanes = source.function, self.element.size, source.function.machine.lanes
        for start, span in spans(f, self.shape[-1], _VECTORS_AT_ONCE * lanes):
            parts = [(start + first, count, self._start(f)) for first, count in pieces(span, lanes)]
            carry = self._carry([state[0] for *_, state in parts], math.prod(self.folded))
            for (line,) in nest(self.folded[:-1], [source], [self.folded_strides]):
                for index in f.loop(self.folded[-1]):
                    row, places = line + index * self.folded_strides[-1], index.to("i32")
                    for first, count, state in parts:
                        values = self.element.read(row + first * size, count, lanes)
                        _include(self.fold, state, values, places.splat(lanes), lanes)
                    carry.step()
            carry.finish()
            for first, count, state in parts:
                self._write(target + first * self.output.size, state[-1].get(), count)

    def _one(self, source: Value, target: Value) -> None:
        f, stride, lanes = source.function, self.folded_strides[-1], source.function.machine.lanes
        state = self._start(f)
        carry = self._carry(state, math.prod(self.folded[:-1]) * ceil_div(self.folded[-1], lanes))
        for (line,) in nest(self.folded[:-1], [source], [self.folded_strides]):
            for start, count in spans(f, self.folded[-1], lanes):
                stored = self.element.load_strided(line + start * stride, stride, count, lanes)
                places = start.to("i32").splat(lanes) + f.lane_numbers(lanes)
                _include(self.fold, state, self.element.widen(stored), places, count)
                carry.step()
        carry.finish()
        self._write(target, self.fold.across_lanes(tuple(each.get() for each in state)), 1)

    def _start(self, f: Function) -> list[Variable]:
        vector = Type("float" if self.element.is_float else "i32", f.machine.lanes)
        return [f.variable(value) for value in self.fold.start(f, vector)]

    def _carry(self, results: list[Variable], terms: int) -> Carry:
        return Carry(results, terms if isinstance(self.fold, Total) else 0)

    def _write(self, address: Value, result: Value, count: int) -> None:
        self.output.write(address, result if self.factor == 1 else result * self.factor, count)


def _include(fold: Fold, state: list[Variable], values: Value, places: Value, count: int) -> None:
    """Take the first `count` lanes into the state."""
    lanes, before = values.type.lanes, tuple(each.get() for each in state)
    picks = [lane + lanes * (lane >= count) for lane in range(lanes)]
    for variable, old, new in zip(state, before, fold.include(before, values, places), strict=True):
        variable.set(new.shuffle(picks, old))
