"""The 8-bit arithmetic that routines are given: an epilogue, formulas and pools' reductions."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.backends.common.epilogue import Requantization
from graph_examples.backends.neon.arithmetic.codes import join, pack, saturate
from graph_examples.backends.neon.arithmetic.integers import Factor, Shrinking, requantize
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element
from graph_examples.graph.fixed_point import ADD_HEADROOM_BITS
from graph_examples.support.rounding import ceil_div

_SAFE_SCALE = 2.0**40


@dataclass(frozen=True, kw_only=True)
class IntegerEpilogue(EpilogueEmitter):
    """Requantises by any factors. The rows of multipliers and of exponents follow the bias."""

    requantization: Requantization

    @property
    def bias_element(self) -> str:
        return "i32"

    @property
    def total_element(self) -> str:
        return "i64" if self.requantization.wide else "i32"

    @property
    def parameter_rows(self) -> int:
        return 3

    def load_parameters(self, bias: Value, columns: int) -> tuple[Value, ...]:
        f = bias.function
        vector = Type("i32", f.machine.lanes)
        return tuple(f.load(bias + 4 * columns * row, vector) for row in (1, 2))

    def finish(
        self,
        totals: Value,
        output: Value,
        residual: Value,
        count: int,
        parameters: tuple[Value, ...] = (),
    ) -> None:
        self.element.write(output, requantize(self.requantization, totals, *parameters), count)


@dataclass(frozen=True, kw_only=True)
class ShrinkingEpilogue(EpilogueEmitter):
    """Requantises by factors below ½. Its code holds no number of a layer's, so layers share it.

    After the bias come rows of multipliers, of exponents, and of the zero point in 16-bit lanes.
    If it `clamps` to less than the type's range, rows of the lowest and highest code follow.
    """

    shrinking: Shrinking
    clamps: bool

    @property
    def bias_element(self) -> str:
        return "i32"

    @property
    def parameter_rows(self) -> int:
        return 4 + 2 * self.clamps

    @property
    def vectors_together(self) -> int:
        return 4  # Their codes fill a register.

    @property
    def is_general(self) -> bool:
        return True

    def load_parameters(self, bias: Value, columns: int) -> tuple[Value, ...]:
        f = bias.function
        vector = Type("i32", f.machine.lanes)
        rows = [f.load(bias + 4 * columns * row, vector) for row in range(1, self.parameter_rows)]
        return *rows[2:], *self.shrinking.prepare(*rows[:2])

    def finish(
        self,
        totals: Value,
        output: Value,
        residual: Value,
        count: int,
        parameters: tuple[Value, ...] = (),
    ) -> None:
        self.finish_row([totals], output, residual, count, [parameters])

    def finish_row(
        self,
        totals: Sequence[Value],
        output: Value,
        residual: Value,
        count: int,
        parameters: Sequence[tuple[Value, ...]],
    ) -> None:
        common = self.parameter_rows - 3
        zero_point, *bounds = parameters[0][:common]
        pairs = zip(totals[: ceil_div(count, totals[0].type.lanes)], parameters, strict=False)
        steps = [self.shrinking.apply(x, own[common:]) for x, own in pairs]
        codes = _narrowed(steps, zero_point, self.element.dtype)
        sign = "u" if self.element.dtype == "uint8" else "s"
        for bound, choice in zip(bounds, ("max", "min"), strict=False):
            codes = codes.intrinsic(sign + choice, bound.bits_as("i8").resize(codes.type.lanes))
        self.element.write(output, codes, count)


def _narrowed(steps: Sequence[Value], zero_point: Value, dtype: str) -> Value:
    """Narrow up to four vectors to codes, and add the zero point half way."""
    machine = zero_point.function.machine
    halves = [
        saturate(join(pair, 8), "int16") if machine.is_arm else pack(pair[0], pair[-1], "int16")
        for pair in (steps[:2], steps[2:])
        if pair
    ]
    moved = [half.intrinsic("sadd.sat", zero_point.bits_as("i16")) for half in halves]
    if machine.is_arm:
        return join([saturate(half, dtype) for half in moved], 8 * len(moved))
    words = pack(moved[0], moved[-1], dtype).bits_as("i32")
    in_order = sorted(range(machine.lanes), key=lambda word: word % 4)
    return words.shuffle(in_order).bits_as("i8")


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
}


@dataclass(frozen=True)
class IntegerFormula:
    """Combines centred codes and requantises. `operands` bring two addends to one scale."""

    function: str
    requantization: Requantization
    factor: Factor
    operands: tuple[Factor, ...] = ()

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        values = list(map(Element.widen, elements, inputs))
        for index, factor in enumerate(self.operands):
            values[index] = factor.shrink(values[index] << ADD_HEADROOM_BITS)
        result = _ARITHMETIC[self.function](*values)
        return requantize(self.requantization, result, *self.factor.vectors(result))


@dataclass(frozen=True)
class ProductFormula:
    """Multiplies whole registers of codes, for a factor below ½ and no clamp."""

    factor: Factor
    output: Element

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        lanes, shrinking = f.machine.lanes, Shrinking("double", keeps_negatives=True)
        first, second = (each.widen(x, "i16") for each, x in zip(elements, inputs, strict=True))
        products = first.to("i32") * second.to("i32")
        parts = [products.shuffle(range(at, at + lanes)) for at in range(0, 4 * lanes, lanes)]
        prepared = shrinking.prepare(*self.factor.vectors(parts[0]))
        zero_point = f.constant(Type("i16", 2 * lanes), self.output.zero_point)
        steps = [shrinking.apply(part, prepared) for part in parts]
        return _narrowed(steps, zero_point, self.output.dtype)


@dataclass(frozen=True)
class QuantizeFormula:
    scale: float
    output: Element
    ties: str

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        steps = self._steps(elements[0].widen(inputs[0]))
        whole = steps.intrinsic("roundeven" if self.ties == "even" else "round")
        return whole.to("i32") + self.output.zero_point

    def _steps(self, x: Value) -> Value:
        """x / scale, rounded to float32 and held to the codes' range. A NaN gives the lowest.

        A product by the reciprocal, corrected once by its remainder, is that very quotient unless
        it overflows or underflows. Arm's cores take ten times as long to divide as to multiply.
        """
        codes, scale = np.iinfo(self.output.dtype), np.float32(self.scale)
        low, high = (code - self.output.zero_point for code in (codes.min, codes.max))
        if not (1 / _SAFE_SCALE < scale < _SAFE_SCALE and codes.bits == 8):
            return (x / self.scale).intrinsic("maxnum", low).at_most(high)
        x = x.intrinsic("maxnum", low * self.scale).at_most(high * self.scale)
        reciprocal = float(1 / scale)
        rough = x * reciprocal
        return rough.multiply_add(-self.scale, x).multiply_add(reciprocal, rough)


@dataclass(frozen=True)
class DequantizeFormula:
    scale: float

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        return elements[0].widen(inputs[0]).to("float") * self.scale


@dataclass(frozen=True)
class LargestCode:
    """Takes a window's maximum, on whole vectors of bytes."""

    def start(self, f: Function, element: Element) -> Value:
        return f.constant(Type("i8", f.machine.vector_bytes), np.iinfo(element.dtype).min)

    def include(self, total: Value, stored: Value, element: Element) -> Value:
        return total.intrinsic("umax" if element.dtype == "uint8" else "smax", stored)

    def result(self, total: Value, divisor: Value, element: Element) -> Value:
        return total


@dataclass(frozen=True)
class MeanCode:
    """Takes a window's mean. A `rescale`, for an output of another quantisation, also divides."""

    wide: bool
    rescale: tuple[Requantization, Factor] | None = None

    def start(self, f: Function, element: Element) -> Value:
        return f.constant(Type("i64" if self.wide else "i32", f.machine.lanes), 0)

    def include(self, total: Value, stored: Value, element: Element) -> Value:
        return total + element.widen(stored).to(total.type.element)

    def result(self, total: Value, divisor: Value, element: Element) -> Value:
        count = divisor.to(total.type.element).splat(total.type.lanes)
        if self.rescale:
            requantization, factor = self.rescale
            return requantize(requantization, total, *factor.vectors(total))
        codes = total + count * element.zero_point
        return (codes + (codes < 0).choose(-(count >> 1), count >> 1)) / count
