"""The formulas for plain numbers: casts, comparisons and the arithmetic of indices."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import Element


def _quotient(a: Value, b: Value) -> Value:
    """Cut towards zero. Dividing by 0, or the least integer by −1, would trap."""
    is_safe = b.differs(0) & b.differs(-1)
    return is_safe.choose(a / is_safe.choose(b, 1), a * b)


def _floor_quotient(a: Value, b: Value) -> Value:
    quotient = _quotient(a, b)
    rest = a - quotient * b
    return quotient + (rest.differs(0) & b.differs(0) & ((rest ^ b) < 0)).to("i32")


_ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _quotient,
    "floor_div": _floor_quotient,
    # For divisors that are powers of two, whose exponents a float shows.
    "shift": lambda a, b: a >> (b.to("float").bits_as("i32") >> 23) - 127,
    "mod": lambda a, b: b.differs(0).choose(a - _floor_quotient(a, b) * b, 0),
    "max": Value.at_least,
    "min": Value.at_most,
}
_RELATIONS: dict[str, Callable[[Value, Value], Value]] = {
    "equal": Value.equals,
    "less": operator.lt,
    "less_equal": operator.le,
}


@dataclass(frozen=True)
class IndexFormula:
    function: str

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        return _ARITHMETIC[self.function](*inputs)


@dataclass(frozen=True)
class CompareFormula:
    function: str

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        holds = _RELATIONS[self.function](*map(Element.widen, elements, inputs))
        return holds.to("i32", unsigned=True)


@dataclass(frozen=True)
class CastFormula:
    to: str

    def apply(self, f: Function, inputs: Sequence[Value], elements: Sequence[Element]) -> Value:
        (x,), (element,) = inputs, elements
        x = x if element.dtype == "int64" else element.widen(x)
        if self.to == "bool":
            return x.differs(0).to("i8", unsigned=True)
        if not element.is_float:
            return x.to("float") if Element(self.to).is_float else x
        result, sign = Type.of(self.to, x.type.lanes), "u" if self.to == "uint8" else "s"
        return f.call(result, f"llvm.fpto{sign}i.sat.{result.suffix}.{x.type.suffix}", x)
