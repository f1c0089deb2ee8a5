"""The parts of a microkernel that copies each row's terms to all lanes, and multiplies vectors."""

from dataclasses import dataclass

from graph_examples.backends.neon.microkernels.record import (
    ROW_BYTES,
    GemmMicrokernel,
    LoopOperands,
    MultiplyAdd,
    Sums,
    TileLimits,
)
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import LINE_BYTES

_MULTIPLY_LATENCY = 4
_MOST_ROWS = {"avx2": 12, "avx512": 14}


@dataclass(frozen=True)
class BroadcastStep:
    """Emits a step whose terms, for one row, are as wide as one lane of the sums."""

    multiply_add: MultiplyAdd
    # Keep each sum in one register. If an add is free to move it, LLVM ends up spilling some.
    names_registers: bool = False

    def __call__(
        self, kernel: GemmMicrokernel, sums: Sums, left: Value, pitch: int, right: Value
    ) -> Sums:
        f, vector = left.function, kernel.sums
        stored = Type.of(kernel.right.dtype, vector.lanes) if vector.is_float else vector
        weights = [
            f.load(right + kernel.right_bytes * index, stored).to(vector.element)
            for index in range(len(sums[0]))
        ]
        result: Sums = []
        for row, line in enumerate(sums):
            terms = f.load(left + row * pitch, Type(vector.element)).splat(vector.lanes)
            result.append([])
            for number, (total, each) in enumerate(
                zip(line, weights, strict=True), row * len(line)
            ):
                added = self.multiply_add(total, terms, each)
                result[-1].append(added.pinned(number) if self.names_registers else added)
        return result


def unrolled_loop(kernel: GemmMicrokernel, loop: LoopOperands) -> None:
    """Emit an inner loop of the microkernel's own steps, and leave their order to LLVM."""
    f, step_bytes = loop.left.function, len(loop.sums[0]) * kernel.right_bytes
    for iteration in f.loop(loop.iterations):
        for line in range(loop.prefetch_lines):
            f.prefetch(loop.prefetch.get() + line * LINE_BYTES, level=2)
        loop.prefetch.add(loop.prefetch_stride)
        sums = [[variable.get() for variable in row] for row in loop.sums]
        left = loop.left + iteration * ROW_BYTES
        right = loop.right + iteration * (kernel.unroll * step_bytes)
        for step in range(kernel.unroll):
            terms = left + step * kernel.left_bytes
            sums = kernel.step(kernel, sums, terms, loop.pitch, right + step * step_bytes)
        for variables, values in zip(loop.sums, sums, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.set(value)


def broadcast_limits(machine: Machine, temporaries: int = 0) -> TileLimits:
    """The tiles whose sums fit beside a step's weights, one row's terms and any `temporaries`."""

    def registers(_: Machine, rows: int, vectors: int) -> int:
        return rows * vectors + (vectors if rows > 1 else 1) + 1 + temporaries

    return TileLimits(_MOST_ROWS[machine.isa], 8, registers)


@dataclass(frozen=True)
class StepCost:
    """Prices a step: whichever binds of multiplies, loads and latency, and a little a load."""

    steps_per_row_load: int = 1

    def __call__(self, machine: Machine, rows: int, vectors: int) -> float:
        loads = vectors + rows / self.steps_per_row_load
        busy = max(rows * vectors, loads) / machine.fma_per_cycle
        return max(busy, _MULTIPLY_LATENCY) + (0.05 * vectors + 0.02 * loads)
