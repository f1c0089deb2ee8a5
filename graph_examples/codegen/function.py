"""Builds one function's IR: memory access, variables and structured control flow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import I32, I64, POINTER, Operand, Type, Value

VOID = Type("void")


@dataclass(frozen=True)
class Variable:
    """A value that changes across loops and branches. LLVM keeps it in a register."""

    slot: Value
    type: Type

    def get(self) -> Value:
        return self.slot.function.load(self.slot, self.type)

    def set(self, value: Operand) -> None:
        function = self.slot.function
        function.store(
            self.slot, value if isinstance(value, Value) else function.constant(self.type, value)
        )

    def add(self, amount: Operand) -> None:
        self.set(self.get() + amount)


class Function:
    """A function that takes one pointer, to its 64-bit arguments, and returns an integer.

    Unless it `fuses` products with sums, its floats round alike on every machine.
    """

    def __init__(
        self, name: str, machine: Machine, argument_names: Sequence[str] = (), fuses: bool = True
    ) -> None:
        self.name, self.machine = name, machine
        self.fuses = fuses and machine.isa != "sse4"  # Which would call the C library for it.
        self._positions = {name: position for position, name in enumerate(argument_names)}
        self.declarations: set[str] = set()
        self.arguments = Value(self, POINTER, "%arguments")
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._names = 0

    def text(self) -> str:
        head = f"define i64 @{self.name}(ptr %arguments) nounwind {{"
        return "\n".join([head, *self._stack, *self._lines, "ret i64 0", "}"])

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def compute(self, type_: Type, instruction: str) -> Value:
        name = f"%{self._fresh()}"
        self.emit(f"{name} = {instruction}")
        return Value(self, type_, name)

    def constant(self, type_: Type, number: float) -> Value:
        return Value(self, type_, type_.literal(number))

    def lane_numbers(self, lanes: int) -> Value:
        numbers = ", ".join(f"i32 {lane}" for lane in range(lanes))
        return Value(self, Type("i32", lanes), f"<{numbers}>")

    def index(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.constant(I64, number)

    def integer(self, name: str, index: int | Value = 0) -> Value:
        """Load a named argument. The last may be a list, from which `index` picks."""
        return self.load(self._argument(name, index), I64)

    def pointer(self, name: str, index: int | Value = 0) -> Value:
        """Load a named argument that is an address."""
        return self.load(self._argument(name, index), POINTER)

    def load(self, address: Value, type_: Type, *, again: bool = False) -> Value:
        """Read memory. With `again`, LLVM may not keep an earlier read in a register instead."""
        return self.compute(type_, f"load {'volatile ' * again}{type_}, {address}, align 1")

    def store(self, address: Value, value: Value) -> None:
        self.emit(f"store {value}, {address}, align 1")

    def prefetch(self, address: Value, level: int = 1) -> None:
        read, locality, data = (self.constant(I32, number) for number in (0, 4 - level, 1))
        self.call(VOID, "llvm.prefetch.p0", address, read, locality, data)

    def call(self, result: Type, callee: str | Value, *operands: Value) -> Value:
        if isinstance(callee, str):
            types = ", ".join(str(operand.type) for operand in operands)
            self.declarations.add(f"declare {result} @{callee}({types})")
        name = f"@{callee}" if isinstance(callee, str) else callee.name
        instruction = f"call {result} {name}({', '.join(map(str, operands))})"
        if result != VOID:
            return self.compute(result, instruction)
        self.emit(instruction)
        return Value(self, VOID, "")

    def assembly(
        self,
        lines: Sequence[str],
        changed: Mapping[str, Value],
        read: Mapping[str, Value],
        clobbered: Sequence[str],
    ) -> dict[str, Value]:
        """Emit assembly, with values in the named registers. Return what `changed` ones become.

        The lines name their registers themselves, so that a listing can show them on any host.
        """
        constraints = [f"={{{name}}}" for name in changed]
        constraints += [f"{{{name}}}" for name in (*changed, *read)]
        constraints += [f"~{{{name}}}" for name in (*clobbered, "cc", "memory")]
        types = [value.type for value in changed.values()]
        result = types[0] if len(types) == 1 else Type(f"{{{', '.join(map(str, types))}}}")
        text, operands = (
            "\\0A".join(lines),
            ", ".join(map(str, (*changed.values(), *read.values()))),
        )
        call = f'call {result} asm sideeffect "{text}", "{",".join(constraints)}"({operands})'
        outcome = self.compute(result, call)
        if len(types) == 1:
            return dict.fromkeys(changed, outcome)
        return {
            name: self.compute(value.type, f"extractvalue {outcome}, {index}")
            for index, (name, value) in enumerate(changed.items())
        }

    def reserve(self, size: int) -> Value:
        """Set bytes aside on the stack."""
        return self._allocate(f"[{size} x i8], align 16")

    def variable(self, initial: Operand) -> Variable:
        value = self.index(initial)
        variable = Variable(self._allocate(str(value.type)), value.type)
        variable.set(value)
        return variable

    def leave(self, result: Operand = 0) -> None:
        self.emit(f"ret {self.index(result)}")
        self._enter(self._fresh())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._fresh(), self._fresh()
        self._branch(condition, body, after)
        yield
        self._jump(after)
        self._enter(after)

    def either(self, condition: Value | bool) -> Iterator[bool]:
        """Emit the caller's loop body for both outcomes, or for the one that is known."""
        if isinstance(condition, bool):
            yield condition
            return
        yes, no, after = self._fresh(), self._fresh(), self._fresh()
        self._branch(condition, yes, no)
        yield True
        self._jump(after)
        self._enter(no)
        yield False
        self._jump(after)
        self._enter(after)

    def loop(self, stop: Operand, start: Operand = 0) -> Iterator[Value]:
        """Emit the caller's loop body once, as a loop from `start` up to `stop`."""
        first, end = self.index(start), self.index(stop)
        if not isinstance(stop, Value) and not isinstance(start, Value) and stop - start < 2:
            if stop > start:
                yield first
            return
        counter = self.variable(first)
        body, after = self._fresh(), self._fresh()
        self._branch(first < end, body, after)
        yield counter.get()
        counter.add(1)
        self.emit(f"br {counter.get() < end}, label %{body}, label %{after}")
        self._enter(after)

    @contextmanager
    def forever(self) -> Iterator["Exit"]:
        body, after = self._fresh(), self._fresh()
        self._jump(body)
        self._enter(body)
        yield Exit(self, after)
        self._jump(body)
        self._enter(after)

    def exit_to(self, label: str, condition: Value) -> None:
        stay = self._fresh()
        self.emit(f"br {condition}, label %{label}, label %{stay}")
        self._enter(stay)

    def _argument(self, name: str, index: int | Value) -> Value:
        return self.arguments + (index + self._positions[name]) * 8

    def _allocate(self, what: str) -> Value:
        name = f"%{self._fresh()}"
        self._stack.append(f"{name} = alloca {what}")
        return Value(self, POINTER, name)

    def _fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def _branch(self, condition: Value, taken: str, otherwise: str) -> None:
        self.emit(f"br {condition}, label %{taken}, label %{otherwise}")
        self._enter(taken)

    def _jump(self, label: str) -> None:
        self.emit(f"br label %{label}")

    def _enter(self, label: str) -> None:
        self.emit(f"{label}:")


@dataclass(frozen=True)
class Exit:
    function: Function
    label: str

    def when(self, condition: Value) -> None:
        self.function.exit_to(self.label, condition)


def module_text(functions: Sequence[Function]) -> str:
    declarations = sorted({line for function in functions for line in function.declarations})
    return "\n".join([*declarations, *(function.text() for function in functions)])
