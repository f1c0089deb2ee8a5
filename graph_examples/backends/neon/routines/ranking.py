"""Finds a list's largest elements with a heap, and the boxes that overlap no better one."""

import math
from dataclasses import dataclass

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import F32, I32, I64, Operand, Type, Value
from graph_examples.codegen.vectors import Element, reduce_lanes
from graph_examples.graph import ops

_LAST_PLACE = 2**32 - 1
CANDIDATE_FIELDS = 6  # Four sides, a score and a place.


@dataclass(frozen=True)
class LargestPlaces:
    """Writes the places of the `count` largest of `length` elements, for each of `rows`.

    `heap` has room for `count` + 1 keys. A key is 64 bits: an element's rank above its place.
    """

    arguments = ("output", "input", "rows", "heap")

    length: int
    count: int
    element: Element
    input_pitch: int
    output_pitch: int

    def emit(self, f: Function) -> None:
        heap, lowest, highest = f.pointer("heap"), f.index(-(2**63)), f.index(2**63 - 1)
        for row in f.loop(f.integer("rows")):
            source = f.pointer("input") + row * self.input_pitch
            target = f.pointer("output") + row * self.output_pitch
            for slot in f.loop(self.count):
                f.store(heap + slot * 8, lowest)
            f.store(heap + self.count * 8, highest)
            for place in f.loop(self.length):
                rank = self._rank(f, source + place * self.element.size)
                key = rank.to("i64") << 32 | _LAST_PLACE - place
                with f.when(key > f.load(heap, I64)):
                    _replace_least(f, heap, self.count, key)
            for taken in f.loop(self.count):
                last = self.count - 1 - taken
                f.store(target + last * 4, (_LAST_PLACE - f.load(heap, I64)).to("i32"))
                key = f.load(heap + last * 8, I64)
                f.store(heap + last * 8, highest)
                _replace_least(f, heap, last, key)

    def _rank(self, f: Function, address: Value) -> Value:
        """Load an element as an integer of the same order. Both zeros tie, as do all NaNs."""
        x = self.element.widen(f.load(address, Type.of(self.element.dtype)))
        if not self.element.is_float:
            return x
        size = abs(x).bits_as("i32").at_most(0x7F800001)
        return (x < 0).choose(-size, size)


def _replace_least(f: Function, heap: Value, size: Operand, key: Value) -> None:
    """Sift a key down from the root. The slot after the heap holds the highest of all keys."""
    hole = f.variable(0)
    with f.forever() as done:
        child = hole.get() * 2 + 1
        done.when(child >= size)
        left, right = (f.load(heap + (child * 8 + skip), I64) for skip in (0, 8))
        least = left.at_most(right)
        done.when(least >= key)
        f.store(heap + hole.get() * 8, least)
        hole.set(child + (right < left).to("i64", unsigned=True))
    f.store(heap + hole.get() * 8, key)


@dataclass(frozen=True)
class SuppressBoxes:
    """Does the work of `Suppression` for some classes of one image.

    The boxes that score enough are copied to `candidates`, a row of `length` and one vector for
    each field. One sweep of vectors drops those that the last choice overlaps, and finds the next.
    """

    arguments = ("output", "boxes", "scores", "classes", "candidates")

    op: ops.Suppression
    length: int
    box_pitch: int
    score_pitch: int
    output_pitch: int

    def emit(self, f: Function) -> None:
        lanes, pitch = f.machine.lanes, 4 * (self.length + f.machine.lanes)
        *sides, scores, places = (
            f.pointer("candidates") + n * pitch for n in range(CANDIDATE_FIELDS)
        )
        dropped = f.constant(F32, -math.inf)
        for label in f.loop(f.integer("classes")):
            count = self._shortlist(
                f, f.pointer("scores") + label * self.score_pitch, sides, scores, places
            )
            for field in (*sides, scores):
                f.store(field + count * 4, dropped.splat(lanes))
            vectors = f.variable((count + lanes - 1) // lanes)
            chosen = [f.variable(f.constant(F32, 0)) for _ in sides]
            target = f.pointer("output") + label * self.output_pitch
            for slot in f.loop(self.op.most):
                score, at = self._sweep(
                    f, [side.get() for side in chosen], sides, scores, vectors.get()
                )
                for is_found in f.either(score > dropped):
                    if is_found:
                        for side, field in zip(chosen, sides, strict=True):
                            side.set(f.load(field + at * 4, F32))
                        f.store(scores + at * 4, dropped)
                        f.store(target + slot * 4, f.load(places + at * 4, I32))
                    else:
                        vectors.set(0)
                        f.store(target + slot * 4, f.constant(I32, -1))

    def _shortlist(
        self, f: Function, given: Value, sides: list[Value], scores: Value, places: Value
    ) -> Value:
        """Copy the boxes that score enough, with their low corner first, and count them."""
        count = f.variable(0)
        for place in f.loop(self.length):
            score = f.load(given + place * 4, F32)
            with f.when(score > self.op.least):
                box = f.pointer("boxes") + place * self.box_pitch
                a, b, c, d = (f.load(box + 4 * side, F32) for side in range(4))
                values = (
                    a.at_most(c),
                    b.at_most(d),
                    c.at_least(a),
                    d.at_least(b),
                    score,
                    place.to("i32"),
                )
                for field, value in zip((*sides, scores, places), values, strict=True):
                    f.store(field + count.get() * 4, value)
                count.add(1)
        return count.get()

    def _sweep(
        self, f: Function, chosen: list[Value], sides: list[Value], scores: Value, vectors: Value
    ) -> tuple[Value, Value]:
        """Drop the candidates that `chosen` overlaps. Return the best score left, and its slot."""
        lanes = f.machine.lanes
        floats, (top, left, bottom, right) = Type("float", lanes), (s.splat(lanes) for s in chosen)
        dropped, area = f.constant(floats, -math.inf), (bottom - top) * (right - left)
        best, where = f.variable(dropped), f.variable(f.lane_numbers(lanes))
        for vector in f.loop(vectors):
            a, b, c, d, score = (
                f.load(field + vector * (4 * lanes), floats) for field in (*sides, scores)
            )
            height, width = c.at_most(bottom) - a.at_least(top), d.at_most(right) - b.at_least(left)
            shared = height.at_least(0) * width.at_least(0)
            overlaps = shared / ((c - a) * (d - b) + area - shared) > self.op.overlap
            score = overlaps.choose(dropped, score)
            f.store(scores + vector * (4 * lanes), score)
            numbers = f.lane_numbers(lanes) + (vector * lanes).to("i32").splat(lanes)
            where.set((score > best.get()).choose(numbers, where.get()))
            best.set(score.at_least(best.get()))
        highest = reduce_lanes(best.get(), Value.at_least)
        first = reduce_lanes(
            best.get().equals(highest).choose(where.get(), 2**31 - 1), Value.at_most
        )
        return highest.lane(0), first.lane(0).to("i64")
