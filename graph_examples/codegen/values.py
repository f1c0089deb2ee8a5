"""Typed values whose Python operators emit instructions."""

import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from graph_examples.codegen.function import Function

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_ELEMENTS = {"float32": "float", "float16": "half"}


@dataclass(frozen=True)
class Type:
    element: str
    lanes: int = 0  # 0 is a scalar.

    @staticmethod
    def of(dtype: str, lanes: int = 0) -> "Type":
        """The type that holds a NumPy type's bits."""
        return Type(_ELEMENTS.get(dtype) or f"i{8 * np.dtype(dtype).itemsize}", lanes)

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """The width of one element."""
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def suffix(self) -> str:
        """How an overloaded intrinsic's name spells this type."""
        scalar = f"{'f' if self.is_float else 'i'}{self.bits}"
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    def literal(self, number: float) -> str:
        if self.is_float:
            with np.errstate(over="ignore"):
                rounded = float(np.dtype(f"float{self.bits}").type(number))
            text = f"0x{struct.pack('>d', rounded).hex()}"
        else:
            half_range = 1 << self.bits - 1
            text = str((int(number) + half_range) % (2 * half_range) - half_range)
        return f"splat ({self.element} {text})" if self.lanes else text


I32, I64, F32, POINTER = Type("i32"), Type("i64"), Type("float"), Type("ptr")


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar, vector or pointer in a function that is being built.

    Integers are signed. Adding to a pointer moves it by bytes. Numbers become constants.
    """

    function: "Function"
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: "Operand") -> "Value":
        return other if isinstance(other, Value) else self.function.constant(self.type, other)

    def _binary(self, integer: str, floating: str, other: "Operand") -> "Value":
        opcode = floating if self.type.is_float else integer
        return self.function.compute(self.type, f"{opcode} {self}, {self.like(other).name}")

    def _compare(self, integer: str, floating: str, other: "Operand") -> "Value":
        test = f"fcmp {floating}" if self.type.is_float else f"icmp {integer}"
        text = f"{test} {self}, {self.like(other).name}"
        return self.function.compute(Type("i1", self.type.lanes), text)

    def __add__(self, other: "Operand") -> "Value":
        if not isinstance(other, Value) and other == 0:
            return self
        if self.type == POINTER:
            distance = other if isinstance(other, Value) else f"i64 {other}"
            return self.function.compute(POINTER, f"getelementptr i8, {self}, {distance}")
        return self._binary("add", "fadd", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._binary("sub", "fsub", other)

    def __rsub__(self, other: float) -> "Value":
        return self.like(other) - self

    def __neg__(self) -> "Value":
        return self.function.compute(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __mul__(self, other: "Operand") -> "Value":
        return self._binary("mul", "fmul", other)

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: "Operand") -> "Value":
        return self._binary("sdiv", "fdiv", other)

    def __rtruediv__(self, other: float) -> "Value":
        return self.like(other) / self

    def __floordiv__(self, other: "Operand") -> "Value":
        """Divide integers that are not negative, as `%` does."""
        return self._binary("udiv", "", other)

    def __rfloordiv__(self, other: int) -> "Value":
        return self.like(other) // self

    def __mod__(self, other: "Operand") -> "Value":
        return self._binary("urem", "", other)

    def __and__(self, other: "Operand") -> "Value":
        return self._binary("and", "", other)

    def __or__(self, other: "Operand") -> "Value":
        return self._binary("or", "", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self._binary("xor", "", other)

    def __lshift__(self, other: "Operand") -> "Value":
        return self._binary("shl", "", other)

    def __rshift__(self, other: "Operand") -> "Value":
        return self._binary("ashr", "", other)

    def shift_unsigned(self, other: "Operand") -> "Value":
        return self._binary("lshr", "", other)

    def __lt__(self, other: "Operand") -> "Value":
        return self._compare("slt", "olt", other)

    def __le__(self, other: "Operand") -> "Value":
        return self._compare("sle", "ole", other)

    def __gt__(self, other: "Operand") -> "Value":
        return self._compare("sgt", "ogt", other)

    def __ge__(self, other: "Operand") -> "Value":
        return self._compare("sge", "oge", other)

    def equals(self, other: "Operand") -> "Value":
        return self._compare("eq", "oeq", other)

    def differs(self, other: "Operand") -> "Value":
        return self._compare("ne", "une", other)

    def choose(self, if_true: "Value", otherwise: "Operand") -> "Value":
        text = f"select {self}, {if_true}, {if_true.like(otherwise)}"
        return self.function.compute(if_true.type, text)

    def intrinsic(self, name: str, *others: "Operand") -> "Value":
        """Call `llvm.<name>` on operands of this value's type."""
        operands = (self, *map(self.like, others))
        return self.function.call(self.type, f"llvm.{name}.{self.type.suffix}", *operands)

    def multiply_add(self, factor: "Operand", addend: "Operand") -> "Value":
        if not self.function.fuses:
            return self * factor + addend
        return self.intrinsic("fma", factor, addend)

    def at_least(self, bound: "Operand") -> "Value":
        """The larger of the two. A NaN in this value stays, as it does in `at_most`."""
        if self.type.is_float and not self.function.machine.is_arm:
            return (self < bound).choose(self.like(bound), self)
        return self.intrinsic("maximum" if self.type.is_float else "smax", bound)

    def at_most(self, bound: "Operand") -> "Value":
        if self.type.is_float and not self.function.machine.is_arm:
            return (self > bound).choose(self.like(bound), self)
        return self.intrinsic("minimum" if self.type.is_float else "smin", bound)

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs") if self.type.is_float else self.at_least(-self)

    def to(self, element: str, *, unsigned: bool = False) -> "Value":
        """Convert each element's value. Floats are truncated to integers."""
        target = Type(element, self.type.lanes)
        if target == self.type:
            return self
        if target.is_float != self.type.is_float:
            opcode = "sitofp" if target.is_float else "fptosi"
        elif target.bits < self.type.bits:
            opcode = "fptrunc" if target.is_float else "trunc"
        else:
            opcode = "fpext" if target.is_float else "zext" if unsigned else "sext"
        return self.function.compute(target, f"{opcode} {self} to {target}")

    def bits_as(self, element: str) -> "Value":
        """The same vector register, read as other elements."""
        target = Type(element, self.type.lanes * self.type.bits // Type(element).bits)
        return self.function.compute(target, f"bitcast {self} to {target}")

    def shuffle(self, picks: "list[int] | range", other: "Value | None" = None) -> "Value":
        """Pick lanes; those past the end come from `other`, or are zero."""
        if list(picks) == list(range(self.type.lanes)):
            return self
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        text = f"shufflevector {self}, {other or self.like(0)}, {mask}"
        return self.function.compute(Type(self.type.element, len(picks)), text)

    def resize(self, lanes: int) -> "Value":
        """Drop the last lanes, or add zeros."""
        return self.shuffle([min(lane, self.type.lanes) for lane in range(lanes)])

    def splat(self, lanes: int) -> "Value":
        single = self.function.constant(Type(self.type.element, 1), 0).with_lane(0, self)
        return single.shuffle([0] * lanes)

    def pinned(self, number: int | None = None) -> "Value":
        """The same vector, which LLVM may not regroup with later sums at the cost of registers.

        On x86, a `number` says which register holds it.
        """
        register = "w" if self.function.machine.is_arm else "v"
        if number is not None:
            register = f"{{{'z' if self.function.machine.isa == 'avx512' else 'y'}mm{number}}}"
        text = f'call {self.type} asm sideeffect "", "={register},0"({self})'
        return self.function.compute(self.type, text)

    def lane(self, index: int) -> "Value":
        text = f"extractelement {self}, i32 {index}"
        return self.function.compute(Type(self.type.element), text)

    def with_lane(self, index: int, scalar: "Value") -> "Value":
        return self.function.compute(self.type, f"insertelement {self}, {scalar}, i32 {index}")


Operand = Value | float
