"""Pooling along one output row."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Protocol

from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.arithmetic.long_sums import Carry
from graph_examples.backends.neon.routines.overflow import OverflowWatch
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Value
from graph_examples.codegen.vectors import Element, pieces, spans

_VECTORS_AT_ONCE = 8


class Reduction(Hashable, Protocol):
    def start(self, f: Function, element: Element) -> Value:
        """The constant that a vector of totals starts from. Its lanes are the routine's."""

    def include(self, total: Value, stored: Value, element: Element) -> Value:
        """Take one pixel's vector, as it is stored, into the totals."""

    def result(self, total: Value, divisor: Value, element: Element) -> Value:
        """Turn the totals into floats or codes for the output."""


@dataclass(frozen=True)
class PoolRow:
    """Reduces the windows of one output row, over the `row_count` input `rows` that they meet.

    A mean divides by `height` times the window's columns from `counted[0]` up to `counted[1]`.
    If a total in half precision overflows, the row is done again by `after_overflow`.
    """

    arguments = ("output", "height", "row_count", "rows")

    reduction: Reduction
    across: WindowAxis
    counted: tuple[int, int]
    channels: int
    element: Element
    pitch: int
    output_pitch: int
    terms: int  # The most that a total adds up. A maximum adds none.
    after_overflow: Reduction | None = None

    def emit(self, f: Function) -> None:
        across, reduction, element = self.across, self.reduction, self.element
        nothing, size = reduction.start(f, element), element.size
        lanes = nothing.type.lanes
        watch = OverflowWatch(f, nothing.type)
        for x in f.loop(across.outputs):
            left = x * across.stride - across.pad
            right = left + across.kernel
            columns = right.at_most(self.counted[1]) - left.at_least(self.counted[0])
            divisor = columns * f.integer("height")
            for start, span in spans(f, self.channels, _VECTORS_AT_ONCE * lanes):
                parts = pieces(span, lanes)
                totals = [f.variable(nothing) for _ in parts]
                carry = Carry(totals, self.terms)
                for row in f.loop(f.integer("row_count")):
                    line = f.pointer("rows", row) + start * size
                    for column in f.loop(right.at_most(across.size), left.at_least(0)):
                        pixel = line + column * self.pitch
                        for total, (offset, count) in zip(totals, parts, strict=True):
                            stored = element.load(pixel + offset * size, count, lanes)
                            total.set(reduction.include(total.get(), stored, element))
                        carry.step()
                carry.finish()
                target = f.pointer("output") + (x * self.output_pitch + start * size)
                for total, (offset, count) in zip(totals, parts, strict=True):
                    result = reduction.result(total.get(), divisor, element)
                    element.write(target + offset * size, result, count)
                if self.after_overflow:
                    watch.note([total.get() for total in totals])
        if self.after_overflow:
            for _ in watch.overflowed():
                replace(self, reduction=self.after_overflow, after_overflow=None).emit(f)
