"""Matrix multiplication in register tiles: the core of dense, pointwise and Winograd layers."""

from dataclasses import dataclass

from graph_examples.backends.neon.codegen.function import Function, Variable
from graph_examples.backends.neon.codegen.values import I32, Type, Value
from graph_examples.backends.neon.codegen.vectors import LINE_BYTES, pieces
from graph_examples.backends.neon.machine import Machine
from graph_examples.backends.neon.routines.epilogue import Epilogue
from graph_examples.backends.neon.routines.gemm_arm import ArmLoop
from graph_examples.backends.neon.routines.schemes import Scheme
from graph_examples.support.rounding import ceil_div

_LEAST_PREFETCH_BYTES = 2048


def steps_per_turn(scheme: Scheme) -> int:
    """A turn of the inner loop takes 16 bytes of each row, which is one register on Arm."""
    return 16 // scheme.step_bytes


@dataclass(frozen=True)
class Gemm:
    """Rows of `steps` operands times panels of weights, each for `columns` filters.

    Arguments: rows, first panel, output, residual, scratch for partial sums, the number of panels,
    the prefetch's pace in bytes a turn, and then how many tiles there are of each of `heights`.

    A panel is its parameters and then `steps` rows of vectors. It is taken `block` steps at a time,
    which stay in L1 while every tile passes by; meanwhile the next block is fetched from memory.
    """

    scheme: Scheme
    steps: int
    block: int
    columns: int
    heights: tuple[int, ...]
    pitch: int
    epilogue: Epilogue
    has_parameters: bool = True
    row_correction: bool = False  # Each row ends in an int32 to add to its sums.
    prefetches: int = 1

    def vectors(self, machine: Machine) -> int:
        return ceil_div(self.columns, self.scheme.columns(machine))

    def emit(self, f: Function) -> None:
        _Emitter(self, f).panels()


class _Emitter:
    def __init__(self, gemm: Gemm, f: Function) -> None:
        self.gemm, self.f, self.scheme = gemm, f, gemm.scheme
        self.vectors = gemm.vectors(f.machine)
        self.padded_columns = self.vectors * gemm.scheme.columns(f.machine)
        self.vector_bytes = gemm.scheme.weight_bytes(f.machine)
        self.step_bytes = self.vectors * self.vector_bytes
        self.turn = steps_per_turn(gemm.scheme)
        self.blocks = ceil_div(gemm.steps, gemm.block)
        self.wide = Type(gemm.epilogue.total_element, f.machine.lanes)
        self.total_bytes = self.wide.bits // 8
        self.ahead = f.variable(f.arguments)
        self.pace = f.integer(6)

    def panels(self) -> None:
        gemm, f = self.gemm, self.f
        head = gemm.epilogue.parameter_bytes(self.padded_columns) * gemm.has_parameters
        distance = max(gemm.block * self.step_bytes, _LEAST_PREFETCH_BYTES)
        for panel in f.loop(f.integer(5)):
            parameters = f.pointer(1) + panel * (head + gemm.steps * self.step_bytes)
            column = panel * (gemm.columns * gemm.epilogue.element.size)
            for block in f.loop(self.blocks):
                weights = parameters + head + block * (gemm.block * self.step_bytes)
                self.ahead.set(weights + distance)
                row = f.variable(0)
                for index, height in enumerate(gemm.heights):
                    for _ in f.loop(f.integer(7 + index)):
                        self.tile(height, row.get(), column, block, parameters, weights)
                        row.add(height)

    def tile(
        self,
        height: int,
        row: Value,
        column: Value,
        block: Value,
        parameters: Value,
        weights: Value,
    ) -> None:
        gemm, f, epilogue = self.gemm, self.f, self.gemm.epilogue
        single = self.blocks == 1
        is_first, is_last = single or block.equals(0), single or block.equals(self.blocks - 1)
        rows = f.pointer(0) + row * gemm.pitch
        partial = f.pointer(4) + row * (self.total_bytes * self.padded_columns)
        target = f.pointer(2) + (row * epilogue.pitch + column)
        residual = f.pointer(3) + (row * (epilogue.residual_pitch or 0) + column)

        turns: Value | int = gemm.steps // self.turn
        if not single:
            turns = (gemm.steps - block * gemm.block).at_most(gemm.block) // self.turn
        for last in f.either(is_last):
            if last:
                self.prefetch_output(height, target, residual)
        narrow = self.scheme.vector(f.machine) != self.wide
        sums = self.zeros(height) if narrow else self.earlier(height, is_first, parameters, partial)
        operands = rows + block * (gemm.block * self.scheme.step_bytes)
        if gemm.steps >= self.turn:
            self.inner_loop(sums, operands, weights, turns)

        for last in f.either(is_last):
            totals = [[vector.get() for vector in line] for line in sums]
            done = f.index(turns) * self.turn
            for extra in range(gemm.steps % self.turn * last):
                totals = self.step(totals, operands, weights, done + extra)
            if narrow:
                totals = self.widen(totals, self.earlier(height, is_first, parameters, partial))
            if last:
                self.finish(totals, rows, parameters, target, residual)
            else:
                for index, vector in enumerate(vector for line in totals for vector in line):
                    f.store(partial + index * self.total_bytes * self.wide.lanes, vector)

    def zeros(self, height: int) -> list[list[Variable]]:
        zero = self.f.constant(self.scheme.vector(self.f.machine), 0)
        return [[self.f.variable(zero) for _ in range(self.vectors)] for _ in range(height)]

    def earlier(
        self, height: int, is_first: Value | bool, parameters: Value, partial: Value
    ) -> list[list[Variable]]:
        """The bias, or what the blocks before this one have summed."""
        f, zero = self.f, self.f.constant(self.wide, 0)
        columns = range(0, self.padded_columns, self.wide.lanes)
        sums = [[f.variable(zero) for _ in columns] for _ in range(height)]
        for first in f.either(is_first):
            stored = Type(self.gemm.epilogue.sum_element, self.wide.lanes) if first else self.wide
            size = stored.bits // 8
            for row, line in enumerate(sums):
                source = parameters if first else partial + size * self.padded_columns * row
                for column, vector in zip(columns, line, strict=True):
                    if self.gemm.has_parameters or not first:
                        vector.set(f.load(source + size * column, stored).to(self.wide.element))
        return sums

    def inner_loop(
        self, sums: list[list[Variable]], operands: Value, weights: Value, turns: Value | int
    ) -> None:
        gemm, f = self.gemm, self.f
        if f.machine.is_arm:
            rows = [operands + gemm.pitch * row for row in range(len(sums))]
            loop = ArmLoop(self.scheme.name, len(sums), self.vectors, f.machine)
            with f.when(f.index(turns) > 0):
                loop.emit(sums, rows, weights, f.index(turns), self.ahead, self.pace)
            return
        for turn in f.loop(turns):
            for line in range(gemm.prefetches):
                f.prefetch(self.ahead.get() + line * LINE_BYTES, level=2)
            self.ahead.add(self.pace)
            totals = [[vector.get() for vector in line] for line in sums]
            here = operands + turn * 16, weights + turn * (self.turn * self.step_bytes)
            for step in range(self.turn):
                totals = self.step(totals, *here, step)
            for variables, values in zip(sums, totals, strict=True):
                for variable, value in zip(variables, values, strict=True):
                    variable.set(value)

    def step(
        self, sums: list[list[Value]], operands: Value, weights: Value, index: Value | int
    ) -> list[list[Value]]:
        scheme = self.scheme
        operands, weights = operands + index * scheme.step_bytes, weights + index * self.step_bytes
        loaded = [scheme.load_weights(weights + self.vector_bytes * v) for v in range(self.vectors)]
        result = []
        for row, line in enumerate(sums):
            operand = scheme.load_operand(operands + row * self.gemm.pitch)
            pairs = zip(line, loaded, strict=True)
            result.append([scheme.multiply_add(total, operand, w) for total, w in pairs])
        return result

    def widen(self, halves: list[list[Value]], earlier: list[list[Variable]]) -> list[list[Value]]:
        lanes = self.wide.lanes
        parts = [range(start, start + lanes) for start in range(0, halves[0][0].type.lanes, lanes)]
        return [
            [
                total.get()
                + line[index // len(parts)].shuffle(parts[index % len(parts)]).to(self.wide.element)
                for index, total in enumerate(totals)
            ]
            for line, totals in zip(halves, earlier, strict=True)
        ]

    def prefetch_output(self, height: int, target: Value, residual: Value) -> None:
        """Rows lie too far apart for the hardware to foresee them."""
        epilogue = self.gemm.epilogue
        for row in range(height):
            for offset in range(0, self.gemm.columns * epilogue.element.size, LINE_BYTES):
                self.f.prefetch(target + (row * epilogue.pitch + offset))
                if epilogue.residual_pitch is not None:
                    self.f.prefetch(residual + (row * epilogue.residual_pitch + offset))

    def finish(
        self, sums: list[list[Value]], rows: Value, parameters: Value, out: Value, residual: Value
    ) -> None:
        gemm, epilogue, lanes = self.gemm, self.gemm.epilogue, self.wide.lanes
        columns = pieces(gemm.columns, lanes)
        scales = [
            epilogue.scales(parameters + 4 * start, self.padded_columns) for start, _ in columns
        ]
        for row, line in enumerate(sums):
            for (start, count), total, scale in zip(columns, line, scales, strict=False):
                if gemm.row_correction:
                    end = rows + (row * gemm.pitch + gemm.steps * self.scheme.step_bytes)
                    total = total + self.f.load(end, I32).splat(lanes)
                offset = start * epilogue.element.size
                epilogue.finish(
                    total,
                    out + (row * epilogue.pitch + offset),
                    residual + (row * (epilogue.residual_pitch or 0) + offset),
                    count,
                    scale,
                )
