"""A loop nest over strided operands, and the formulas that it can apply to their elements."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from graph_examples.backends.neon.codegen import floats
from graph_examples.backends.neon.codegen.function import Function
from graph_examples.backends.neon.codegen.integers import Factor, Requantizer
from graph_examples.backends.neon.codegen.values import I64, Type, Value
from graph_examples.backends.neon.codegen.vectors import Element, spans
from graph_examples.graph import ops
from graph_examples.graph.fixed_point import ADD_HEADROOM_BITS


class Formula(Hashable, Protocol):
    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        """From vectors as they are stored, to floats or codes for the output."""


@dataclass(frozen=True)
class Elementwise:
    """Arguments: the output, each input, a formula's table or 0, and the outermost axis's length.

    `shape` holds the other axes. `elements` and `strides` start with the output's, which is
    contiguous along the last axis unless that has length 1.
    """

    formula: Formula
    shape: tuple[int, ...]
    elements: tuple[Element, ...]
    strides: tuple[tuple[int, ...], ...]

    def emit(self, f: Function) -> None:
        self._nest(f, 0, [f.pointer(index) for index in range(len(self.elements))])

    def _nest(self, f: Function, axis: int, places: list[Value]) -> None:
        def moved(index: Value) -> list[Value]:
            return [p + index * pace[axis] for p, pace in zip(places, self.strides, strict=True)]

        if axis < len(self.shape):
            length = self.shape[axis - 1] if axis else f.integer(len(self.elements) + 1)
            for index in f.loop(length):
                self._nest(f, axis + 1, moved(index))
            return
        lanes = f.machine.lanes
        if isinstance(self.formula, Move) and self.strides[1][-1] == self.elements[0].size:
            lanes = f.machine.vector_bytes // self.elements[0].size
        for start, count in spans(f, self.shape[-1], lanes):
            target, *sources = moved(start)
            operands = zip(sources, self.elements[1:], self.strides[1:], strict=True)
            inputs = [_load(at, element, pace[-1], count, lanes) for at, element, pace in operands]
            self.elements[0].write(target, self.formula.apply(f, inputs, self.elements[1:]), count)


def _load(address: Value, element: Element, stride: int, count: int, lanes: int) -> Value:
    f, scalar = address.function, Type.of(element.dtype)
    if stride == element.size:
        return element.load(address, count, lanes)
    if stride == 0:
        return f.load(address, scalar).splat(lanes)
    vector = f.constant(Type.of(element.dtype, count), 0)
    for lane in range(count):
        vector = vector.with_lane(lane, f.load(address + lane * stride, scalar))
    return vector.resize(lanes)


def _widened(inputs: Sequence[Value], elements: Sequence[Element]) -> list[Value]:
    return [element.widen(value) for element, value in zip(elements, inputs, strict=True)]


@dataclass(frozen=True)
class Move:
    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        return inputs[0]


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "same": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": floats.larger,
    "min": lambda a, b: -floats.larger(-a, -b),
    "affine": Value.multiply_add,
    "logistic unless": lambda x, kept: kept.equals(0).choose(floats.logistic(x), x),
}


@dataclass(frozen=True)
class Float:
    function: str
    activation: ops.Activation = ops.IDENTITY

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        result = _ARITHMETIC[self.function](*_widened(inputs, elements))
        return floats.activate(self.activation, result)


@dataclass(frozen=True)
class Integer:
    """`operands` bring the inputs of an add or a sub to one scale."""

    function: str
    requantizer: Requantizer
    factor: Factor
    operands: tuple[Factor, ...] = ()

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        values = _widened(inputs, elements)
        for index, factor in enumerate(self.operands):
            values[index] = factor.shrink(values[index] << ADD_HEADROOM_BITS)
        result = _ARITHMETIC[self.function](*values)
        return self.requantizer.apply(result, *self.factor.vectors(result))


@dataclass(frozen=True)
class Lookup:
    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        (codes,) = inputs
        result, table = codes, f.pointer(2)
        for lane in range(codes.type.lanes):
            entry = table + codes.lane(lane).to(I64.element, unsigned=True)
            result = result.with_lane(lane, f.load(entry, Type("i8")))
        return result


@dataclass(frozen=True)
class Quantize:
    scale: float
    output: Element
    ties: str

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        steps = elements[0].widen(inputs[0]) / self.scale
        whole = steps.intrinsic("roundeven" if self.ties == "even" else "round")
        codes = np.iinfo(self.output.dtype)
        shifted = whole + self.output.zero_point
        return (shifted > codes.min).choose(shifted, codes.min).at_most(codes.max).to("i32")


@dataclass(frozen=True)
class Dequantize:
    scale: float

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        return elements[0].widen(inputs[0]).to("float") * self.scale
