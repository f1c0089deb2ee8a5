"""The float arithmetic that routines are given: an epilogue, formulas and a pool's reduction."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graph_examples.backends.neon.arithmetic import floats
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element
from graph_examples.graph import ops

# These only choose among values, so half gives what float32 would, even after an overflow.
_CLAMPS = ("identity", "relu", "clamp")
# These round a few times more in half, and overflow only where their result does.
_ROUNDING = ("abs", "square", "sqrt", "leaky_relu", "hard_swish", "logistic", "swish")


def _suits_half(activation: ops.Activation, *, after_arithmetic: bool) -> bool:
    """Whether an activation may work in half. Arithmetic before it could have overflowed."""
    function = activation.function
    return function in _CLAMPS or (function in _ROUNDING and not after_arithmetic)


@dataclass(frozen=True)
class FloatEpilogue(EpilogueEmitter):
    """Adds the residual and applies the activation: in half if the totals are and that is sound."""

    activation: ops.Activation = ops.IDENTITY

    @property
    def bias_element(self) -> str:
        return "float"

    def finish(
        self,
        totals: Value,
        output: Value,
        residual: Value,
        count: int,
        parameters: tuple[Value, ...] = (),
    ) -> None:
        has_residual = self.residual_pitch is not None
        if not _suits_half(self.activation, after_arithmetic=has_residual):
            totals = totals.to("float")
        if has_residual:
            totals += self.element.load(residual, count, totals.type.lanes).to(totals.type.element)
        self.element.write(output, floats.activate(self.activation, totals), count)


_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "same": lambda x: x,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": floats.larger,
    "min": floats.smaller,
    "affine": Value.multiply_add,
    "logistic unless": lambda x, kept: kept.equals(0).choose(floats.logistic(x), x),
}


@dataclass(frozen=True)
class FloatFormula:
    """Combines its inputs and applies an activation: in half where that is quick and sound."""

    function: str
    activation: ops.Activation = ops.IDENTITY

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        in_half = (
            f.machine.half
            and all(each.dtype == "float16" for each in elements)
            and _suits_half(self.activation, after_arithmetic=self.function != "same")
        )
        operands = inputs if in_half else map(Element.widen, elements, inputs)
        return floats.activate(self.activation, _ARITHMETIC[self.function](*operands))


@dataclass(frozen=True)
class FloatReduction:
    """Takes a window's maximum, mean or root mean square."""

    function: str
    in_half: bool = False

    def start(self, f: Function, element: Element) -> Value:
        nothing = -math.inf if self.function == "max" else 0
        lanes = f.machine.lanes
        return f.constant(
            Type("half", 2 * lanes) if self.in_half else Type("float", lanes), nothing
        )

    def include(self, total: Value, stored: Value, element: Element) -> Value:
        value = stored.to(total.type.element)
        if self.function == "max":
            return floats.larger(total, value)
        return value.multiply_add(value, total) if self.function == "l2" else total + value

    def result(self, total: Value, divisor: Value, element: Element) -> Value:
        if self.function == "max":
            return total
        mean = total * (1 / divisor.to("float")).to(total.type.element).splat(total.type.lanes)
        return mean.intrinsic("sqrt") if self.function == "l2" else mean
