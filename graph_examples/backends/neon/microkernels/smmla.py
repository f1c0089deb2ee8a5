"""The parts of the microkernel for Arm's `smmla`, which takes two rows by two columns at once.

A register of its sums holds two columns of one row, and then those of the next. They are regrouped
on the way into the loop and out of it, so that routines see a row in each vector as usual. Rows are
read where they lie, and paired in registers.
"""

from graph_examples.backends.neon.microkernels.record import (
    ROW_BYTES,
    GemmMicrokernel,
    LoopOperands,
    Sums,
    TileLimits,
)
from graph_examples.codegen.function import Variable
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import Type, Value
from graph_examples.support.rounding import ceil_div, round_up

_BYTES = Type("i8", 16)
_LOW_HALVES, _HIGH_HALVES = [0, 1, 4, 5], [2, 3, 6, 7]
_LATENCY = 3
_SPARE_REGISTERS = 4  # For weights, and for a row on its way into a pair.

LIMITS = TileLimits(
    8, 6, lambda _, rows, vectors: round_up(rows, 2) * (vectors + 1) + _SPARE_REGISTERS
)


def step_cycles(machine: Machine, rows: int, vectors: int) -> float:
    """Each pair of rows takes two multiplies for a vector, and one instruction to make it."""
    loads = 2 * vectors + rows / 2
    busy = max(ceil_div(rows, 2) * (2 * vectors + 1), loads) / machine.fma_per_cycle
    return max(busy, _LATENCY) + 0.05 * loads


def step(kernel: GemmMicrokernel, sums: Sums, left: Value, pitch: int, right: Value) -> Sums:
    rows = [left.function.load(left + pitch * row, Type("i32", 4)) for row in range(len(sums))]
    return _regrouped(_multiply(_regrouped(sums), _paired(rows, _LOW_HALVES), right))[: len(sums)]


def inner_loop(kernel: GemmMicrokernel, loop: LoopOperands) -> None:
    f, step_bytes = loop.left.function, len(loop.sums[0]) * kernel.right_bytes
    given = [[variable.get() for variable in line] for line in loop.sums]
    blocks = [[f.variable(block) for block in line] for line in _regrouped(given)]
    for iteration in f.loop(loop.iterations):
        f.prefetch(loop.prefetch.get(), level=2)
        loop.prefetch.add(loop.prefetch_stride)
        left, right = loop.left + iteration * ROW_BYTES, loop.right + iteration * (2 * step_bytes)
        rows = [f.load(left + loop.pitch * row, Type("i32", 4)) for row in range(len(given))]
        sums = [[variable.get() for variable in line] for line in blocks]
        for index, pairs in enumerate([_paired(rows, _LOW_HALVES), _paired(rows, _HIGH_HALVES)]):
            sums = _multiply(sums, pairs, right + index * step_bytes)
        _assign(blocks, sums)
    _assign(loop.sums, _regrouped([[variable.get() for variable in line] for line in blocks]))


def _assign(variables: list[list[Variable]], sums: Sums) -> None:
    for line, values in zip(variables, sums, strict=False):
        for variable, value in zip(line, values, strict=True):
            variable.set(value)


def _paired(vectors: list[Value], halves: list[int]) -> list[Value]:
    """Join a half of each two vectors. An odd last one is paired with itself."""
    pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
    return [first.shuffle(halves, second) for first, second in pairs]


def _regrouped(sums: Sums) -> Sums:
    """Turn each two rows into their vectors' first two columns and last two, or turn those back."""
    by_vector = [
        [_paired(list(column), halves) for halves in (_LOW_HALVES, _HIGH_HALVES)]
        for column in zip(*sums, strict=True)
    ]
    lines = range(round_up(len(sums), 2))
    return [[vector[line % 2][line // 2] for vector in by_vector] for line in lines]


def _multiply(blocks: Sums, pairs: list[Value], right: Value) -> Sums:
    f, result = right.function, [list(line) for line in blocks]
    for vector in range(len(blocks[0])):
        for half in (0, 1):
            weights = f.load(right + (32 * vector + 16 * half), _BYTES)
            for index, pair in enumerate(pairs):
                line = result[2 * index + half]
                operands = line[vector], pair.bits_as("i8"), weights
                name = "llvm.aarch64.neon.smmla.v4i32.v16i8"
                line[vector] = f.call(line[vector].type, name, *operands).pinned()
    return result
