"""Pooling along one output row."""

import math
from dataclasses import dataclass

import numpy as np

from graph_examples.backends.neon.codegen.floats import larger
from graph_examples.backends.neon.codegen.function import Function
from graph_examples.backends.neon.codegen.integers import Factor, Requantizer
from graph_examples.backends.neon.codegen.values import Type, Value
from graph_examples.backends.neon.codegen.vectors import Element, pieces, spans
from graph_examples.backends.neon.routines.window import Axis

_VECTORS_AT_ONCE = 8


@dataclass(frozen=True)
class Pooling:
    """Arguments: output row, the window's height as a divisor, rows in the input, then those rows.

    An average counts the columns from `counted[0]` up to `counted[1]`.
    """

    function: str
    across: Axis
    counted: tuple[int, int]
    channels: int
    element: Element
    pitch: int
    output_pitch: int
    rescale: tuple[Requantizer, Factor] | None = None
    wide: bool = False

    def emit(self, f: Function) -> None:
        across, size = self.across, self.element.size
        compares_codes = self.function == "max" and not self.element.is_float
        lanes = f.machine.vector_bytes if compares_codes else f.machine.lanes
        for x in f.loop(across.outputs):
            left = x * across.stride - across.pad
            right = left + across.kernel
            columns = right.at_most(self.counted[1]) - left.at_least(self.counted[0])
            divisor = columns * f.integer(1)
            for start, span in spans(f, self.channels, _VECTORS_AT_ONCE * lanes):
                parts = pieces(span, lanes)
                totals = [f.variable(self._nothing(f, lanes)) for _ in parts]
                for row in f.loop(f.integer(2)):
                    line = f.pointer(row + 3) + start * size
                    for column in f.loop(right.at_most(across.size), left.at_least(0)):
                        pixel = line + column * self.pitch
                        for total, (offset, count) in zip(totals, parts, strict=True):
                            stored = self.element.load(pixel + offset * size, count, lanes)
                            total.set(self._include(total.get(), stored))
                target = f.pointer(0) + (x * self.output_pitch + start * size)
                for total, (offset, count) in zip(totals, parts, strict=True):
                    result = self._result(total.get(), divisor)
                    self.element.write(target + offset * size, result, count)

    def _nothing(self, f: Function, lanes: int) -> Value:
        if self.element.is_float:
            return f.constant(Type("float", lanes), -math.inf if self.function == "max" else 0)
        if self.function == "max":
            return f.constant(Type("i8", lanes), np.iinfo(self.element.dtype).min)
        return f.constant(Type("i64" if self.wide else "i32", lanes), 0)

    def _include(self, total: Value, stored: Value) -> Value:
        if self.function == "max" and not self.element.is_float:
            return total.intrinsic("umax" if self.element.dtype == "uint8" else "smax", stored)
        value = self.element.widen(stored)
        if self.function == "max":
            return larger(total, value)
        return (
            value.multiply_add(value, total)
            if self.function == "l2"
            else total + value.to(total.type.element)
        )

    def _result(self, total: Value, divisor: Value) -> Value:
        if self.function == "max":
            return total
        count = divisor.to(total.type.element).splat(total.type.lanes)
        if self.element.is_float:
            mean = total * (1 / count)
            return mean.intrinsic("sqrt") if self.function == "l2" else mean
        if self.rescale:
            requantizer, factor = self.rescale
            return requantizer.apply(total, *factor.vectors(total))
        codes = total + count * self.element.zero_point
        return (codes + (codes < 0).choose(-(count >> 1), count >> 1)) / count
