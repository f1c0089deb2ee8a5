"""The ways to multiply: which types meet in one instruction, on each kind of processor."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graph_examples.backends.neon.codegen.values import Type, Value
from graph_examples.backends.neon.machine import Machine

# A half-precision sum is moved to float32 after this many terms, before it can overflow or drift.
MAX_HALF_TERMS = 64


@dataclass(frozen=True)
class Scheme:
    """One step multiplies `depth` operands of a row by a vector of weights for as many rows."""

    name: Literal["f32", "f16", "i16", "dot"]
    operand: str
    weight: str
    depth: int = 1

    @property
    def step_bytes(self) -> int:
        return np.dtype(self.operand).itemsize * self.depth

    def columns(self, machine: Machine) -> int:
        """Filters in one vector."""
        return machine.lanes * (2 if self.name == "f16" else 1)

    def weight_bytes(self, machine: Machine) -> int:
        return self.columns(machine) * self.depth * np.dtype(self.weight).itemsize

    def vector(self, machine: Machine) -> Type:
        """The type of the sums."""
        return Type({"f32": "float", "f16": "half"}.get(self.name, "i32"), self.columns(machine))

    def load_weights(self, address: Value) -> Value:
        f = address.function
        sums = self.vector(f.machine)
        stored = Type.of(self.weight, sums.lanes) if sums.is_float else sums
        return f.load(address, stored).to(sums.element)

    def load_operand(self, address: Value) -> Value:
        f = address.function
        sums = self.vector(f.machine)
        return f.load(address, Type(sums.element)).splat(sums.lanes)

    def multiply_add(self, sums: Value, operand: Value, weights: Value) -> Value:
        f = sums.function
        if sums.type.is_float:
            return operand.multiply_add(weights, sums)
        if self.name == "dot":
            name = (
                "aarch64.neon.sdot.v4i32.v16i8"
                if f.machine.is_arm
                else f"x86.avx512.vpdpbusd.{32 * sums.type.lanes}"
            )
            bytes_ = operand.bits_as("i8"), weights.bits_as("i8")
            return f.call(sums.type, f"llvm.{name}", sums, *bytes_).pinned()
        if not f.machine.is_arm:
            return (sums + pair_products(operand, weights)).pinned()
        for half in (0, 1):  # Here the weights of the two rows lie in the vector's two halves.
            row = weights.bits_as("i16").shuffle(range(4 * half, 4 * half + 4))
            sums = sums + row.to("i32") * operand.bits_as("i16").shuffle([half] * 4).to("i32")
        return sums


def pair_products(a: Value, b: Value) -> Value:
    """x86's sum of two 16-bit products in each 32-bit lane, which cannot saturate on codes."""
    name = "avx2.pmadd.wd" if a.type.lanes == 8 else "avx512.pmaddw.d.512"
    return a.function.call(a.type, f"llvm.x86.{name}", a.bits_as("i16"), b.bits_as("i16"))


FLOAT = Scheme("f32", "float32", "float32")


def scheme_for(dtype: str, machine: Machine, wide: bool) -> Scheme:
    if dtype == "float32":
        return FLOAT
    if dtype == "float16" and machine.half:
        return Scheme("f16", "float16", "float16")
    if dtype == "float16":
        # Widening weights in the loop is free on x86, but would take a multiply's slot on Arm.
        return FLOAT if machine.is_arm else Scheme("f32", "float32", "float16")
    if machine.dot and not wide:
        return Scheme("dot", "int8" if machine.is_arm else "uint8", "int8", depth=4)
    return Scheme("i16", "int16", "int16", depth=2)
