"""Narrows, interleaves and multiplies vectors of 8-bit codes."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from graph_examples.codegen.values import I64, Type, Value


def saturate(x: Value, dtype: str) -> Value:
    """Narrow signed lanes to a type, and give those beyond its range its nearest value."""
    limits = np.iinfo(dtype)
    return x.at_least(limits.min).at_most(limits.max).to(Type.of(dtype).element)


def nearest_integers(x: Value) -> Value:
    """Round a register of floats to int32, with ties to even. A NaN gives some integer."""
    f, result = x.function, Type("i32", x.type.lanes)
    if f.machine.is_arm:
        return f.call(result, "llvm.aarch64.neon.fcvtns.v4i32.v4f32", x)
    if f.machine.isa == "avx2":
        return f.call(result, "llvm.x86.avx.cvt.ps2dq.256", x)
    unmasked = f.constant(result, 0), f.constant(Type("i16"), -1)
    usual_rounding = f.constant(Type("i32"), 4)
    return f.call(result, "llvm.x86.avx512.mask.cvtps2dq.512", x, *unmasked, usual_rounding)


def join(parts: Sequence[Value], lanes: int) -> Value:
    """Put one or two equal vectors end to end. Lanes beyond them hold anything."""
    first, *rest = parts
    unused = Value(first.function, first.type, "poison")
    return first.shuffle(range(lanes), rest[0] if rest else unused)


def pack(first: Value, second: Value, dtype: str) -> Value:
    """Saturate two of x86's registers into one. They take turns, 128 bits of each at a time."""
    f, narrow = first.function, Type.of(dtype, 2 * first.type.lanes)
    name = {"int16": "packssdw", "int8": "packsswb", "uint8": "packuswb"}[dtype]
    suffix = ".512" if f.machine.isa == "avx512" else ""
    return f.call(narrow, f"llvm.x86.{f.machine.isa}.{name}{suffix}", first, second)


def unpack(first: Value, second: Value) -> list[Value]:
    """Interleave two of x86's registers into two, in the order that `pack` undoes."""
    lanes, run = first.type.lanes, 64 // first.type.bits
    halves = ([i for i in range(lanes) if i // run % 2 == half] for half in (0, 1))
    return [first.shuffle([i + o for i in half for o in (0, lanes)], second) for half in halves]


def pair_products(first: Value, second: Value) -> Value:
    """On x86, multiply 16-bit halves and add each lane's two products."""
    f = first.function
    name = "avx2.pmadd.wd" if f.machine.isa == "avx2" else "avx512.pmaddw.d.512"
    halves = first.bits_as("i16"), second.bits_as("i16")
    return f.call(Type("i32", f.machine.lanes), f"llvm.x86.{name}", *halves)


def byte_pair_products(codes: Value, weights: Value) -> Value:
    """On x86, multiply uint8 codes by int8 weights, and add pairs in 16 bits, which saturate."""
    f = codes.function
    name = "avx2.pmadd.ub.sw" if f.machine.isa == "avx2" else "avx512.pmaddubs.w.512"
    operands = codes.bits_as("i8"), weights.bits_as("i8")
    return f.call(Type("i16", 2 * f.machine.lanes), f"llvm.x86.{name}", *operands)


def dot_product(sums: Value, codes: Value, weights: Value) -> Value:
    """Add four products to each lane. The codes are int8 on Arm, and uint8 on x86."""
    f, bits = sums.function, 32 * sums.type.lanes
    name = "aarch64.neon.sdot.v4i32.v16i8" if f.machine.is_arm else f"x86.avx512.vpdpbusd.{bits}"
    operands = sums, codes.bits_as("i8"), weights.bits_as("i8")
    return f.call(sums.type, f"llvm.{name}", *operands).pinned()


def multiply_bytes(first: Value, second: Value) -> Value:
    """On Arm, multiply eight int8 lanes into 16 bits."""
    return first.function.call(Type("i16", 8), "llvm.aarch64.neon.smull.v8i16", first, second)


def add_pairs(sums: Value, values: Value) -> Value:
    """On Arm, add each two neighbouring lanes to one of twice their width."""
    name = f"llvm.aarch64.neon.saddlp.{sums.type.suffix}.{values.type.suffix}"
    return sums + sums.function.call(sums.type, name, values)


def interleave_bytes(rows: Sequence[Value]) -> list[Value]:
    """Make registers of 32-bit lanes, each of which holds one byte of up to four rows in turn.

    Where there is no row, a lane holds anything.
    """
    machine, count = rows[0].function.machine, rows[0].type.lanes
    if machine.is_arm:

        def zipped(first: Value, second: Value) -> Value:
            return first.shuffle([i // 2 + i % 2 * count for i in range(2 * count)], second)

        a, b, c, d = (rows[min(index, len(rows) - 1)] for index in range(4))
        words = zipped(zipped(a, b).bits_as("i16"), zipped(c, d).bits_as("i16")).bits_as("i32")
    else:
        wide = [row.to("i32", unsigned=True) << 8 * index for index, row in enumerate(rows)]
        words = reduce(operator.or_, wide)
    return [words.shuffle(range(at, at + machine.lanes)) for at in range(0, count, machine.lanes)]


def load_in_halves(address: Value, vector: Type) -> Value:
    """Load 128 bits as in-order cores can beside a multiply: half through a general register."""
    f = address.function
    high = f.compute(I64, f'call i64 asm sideeffect "", "=r,0"({f.load(address + 8, I64)})')
    return join([f.load(address, Type("i64", 1))], 2).with_lane(1, high).bits_as(vector.element)
