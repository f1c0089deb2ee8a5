"""A loop nest over strided operands, which applies a formula to their elements."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from graph_examples.backends.neon.routines.integer_math import ProductFormula
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Value
from graph_examples.codegen.vectors import Element, spans


class Formula(Hashable, Protocol):
    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        """Turn vectors, as they are stored, into floats or codes for the output."""


@dataclass(frozen=True)
class CopyFormula:
    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        return inputs[0]


@dataclass(frozen=True)
class Elementwise:
    """Applies a formula along an outermost axis of `length`, and the other axes in `shape`.

    `elements` and `strides` start with the output's, which is contiguous along the last axis unless
    that has length 1.
    """

    reads_exactly = True

    formula: Formula
    shape: tuple[int, ...]
    elements: tuple[Element, ...]
    strides: tuple[tuple[int, ...], ...]

    @property
    def operands(self) -> tuple[str, ...]:
        return "output", *(f"input{index}" for index in range(len(self.elements) - 1))

    @property
    def arguments(self) -> tuple[str, ...]:
        return *self.operands, "length"

    @property
    def _is_half(self) -> bool:
        return {each.dtype for each in self.elements} in ({"float16"}, {"float16", "float32"})

    def emit(self, f: Function) -> None:
        self._nest(f, 0, [f.pointer(name) for name in self.operands])

    def _nest(self, f: Function, axis: int, places: list[Value]) -> None:
        def moved(index: Value) -> list[Value]:
            return [at + index * own[axis] for at, own in zip(places, self.strides, strict=True)]

        if axis < len(self.shape):
            for index in f.loop(self.shape[axis - 1] if axis else f.integer("length")):
                self._nest(f, axis + 1, moved(index))
            return
        lanes = f.machine.lanes
        if isinstance(self.formula, CopyFormula) and self.strides[1][-1] == self.elements[0].size:
            lanes = f.machine.vector_bytes // self.elements[0].size
        elif isinstance(self.formula, ProductFormula):
            lanes = f.machine.vector_bytes
        elif f.machine.half and self._is_half:
            lanes *= 2
        elif f.machine.is_arm and self.elements[0].size == 1 and self.elements[-1].is_float:
            lanes *= 4  # The codes then fill a register, and four chains of arithmetic overlap.
        for start, count in spans(f, self.shape[-1], lanes):
            target, *sources = moved(start)
            operands = zip(sources, self.elements[1:], self.strides[1:], strict=True)
            inputs = [each.load_strided(at, own[-1], count, lanes) for at, each, own in operands]
            self.elements[0].write(target, self.formula.apply(f, inputs, self.elements[1:]), count)
