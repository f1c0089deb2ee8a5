"""Matrix multiplication in register tiles: the core of dense, pointwise and Winograd layers."""

from dataclasses import dataclass

from graph_examples.backends.neon.codegen.function import Function, Variable
from graph_examples.backends.neon.codegen.values import I32, Type, Value
from graph_examples.backends.neon.codegen.vectors import LINE_BYTES, pieces
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel, LoopOperands, Sums
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.support.rounding import ceil_div

_LEAST_PREFETCH_BYTES = 2048


@dataclass(frozen=True)
class Gemm:
    """Multiplies the rows at `left` by the `panels` at `right`, each of which has `columns`.

    The rows are covered by `tile_counts` tiles of each of `heights`. A panel is its parameters and
    then `steps` rows of vectors. It is taken `block` steps at a time, which stay in L1 while every
    tile passes by; meanwhile the next block is prefetched, and totals wait in `partial`.
    """

    arguments = (
        "left", "right", "output", "residual", "partial", "panels", "prefetch_stride", "tile_counts"
    )  # fmt: skip

    microkernel: GemmMicrokernel
    steps: int
    block: int
    columns: int
    heights: tuple[int, ...]
    pitch: int
    epilogue: EpilogueEmitter
    has_parameters: bool = True
    row_correction: bool = False  # Each row ends in an int32 to add to its sums.
    prefetch_lines: int = 1

    def emit(self, f: Function) -> None:
        _GemmEmitter(self, f).panels()


class _GemmEmitter:
    def __init__(self, gemm: Gemm, f: Function) -> None:
        self.gemm, self.f, self.kernel = gemm, f, gemm.microkernel
        self.vectors = ceil_div(gemm.columns, self.kernel.columns)
        self.padded_columns = self.vectors * self.kernel.columns
        self.step_bytes = self.vectors * self.kernel.right_bytes
        self.blocks = ceil_div(gemm.steps, gemm.block)
        self.total = Type(gemm.epilogue.total_element, f.machine.lanes)
        self.total_size = self.total.bits // 8
        self.prefetch = f.variable(f.arguments)
        self.prefetch_stride = f.integer("prefetch_stride")

    def panels(self) -> None:
        gemm, f = self.gemm, self.f
        head = gemm.epilogue.parameter_bytes(self.padded_columns) * gemm.has_parameters
        distance = max(gemm.block * self.step_bytes, _LEAST_PREFETCH_BYTES)
        for panel in f.loop(f.integer("panels")):
            parameters = f.pointer("right") + panel * (head + gemm.steps * self.step_bytes)
            column = panel * (gemm.columns * gemm.epilogue.element.size)
            for block in f.loop(self.blocks):
                right = parameters + head + block * (gemm.block * self.step_bytes)
                self.prefetch.set(right + distance)
                row = f.variable(0)
                for index, height in enumerate(gemm.heights):
                    for _ in f.loop(f.integer("tile_counts", index)):
                        self.tile(height, row.get(), column, block, parameters, right)
                        row.add(height)

    def tile(
        self, height: int, row: Value, column: Value, block: Value, parameters: Value, right: Value
    ) -> None:
        gemm, f, kernel, epilogue = self.gemm, self.f, self.kernel, self.gemm.epilogue
        single = self.blocks == 1
        is_first, is_last = single or block.equals(0), single or block.equals(self.blocks - 1)
        rows = f.pointer("left") + row * gemm.pitch
        partial = f.pointer("partial") + row * (self.total_size * self.padded_columns)
        output = f.pointer("output") + (row * epilogue.pitch + column)
        residual = f.pointer("residual") + (row * (epilogue.residual_pitch or 0) + column)

        iterations: Value | int = gemm.steps // kernel.unroll
        if not single:
            iterations = (gemm.steps - block * gemm.block).at_most(gemm.block) // kernel.unroll
        for last in f.either(is_last):
            if last:
                self.prefetch_output(height, output, residual)
        # Sums that are narrower than the totals start afresh in each block.
        narrow = kernel.sums != self.total
        sums = self.zeros(height) if narrow else self.earlier(height, is_first, parameters, partial)
        left = rows + block * (gemm.block * kernel.left_bytes)
        if gemm.steps >= kernel.unroll:
            prefetching = self.prefetch, self.prefetch_stride, gemm.prefetch_lines
            loop = LoopOperands(sums, left, gemm.pitch, right, iterations, *prefetching)
            kernel.inner_loop(kernel, loop)

        for last in f.either(is_last):
            totals = [[vector.get() for vector in line] for line in sums]
            done = f.index(iterations) * kernel.unroll
            for extra in range(gemm.steps % kernel.unroll * last):
                totals = self.step(totals, left, right, done + extra)
            if narrow:
                totals = self.widen(totals, self.earlier(height, is_first, parameters, partial))
            if last:
                self.finish(totals, rows, parameters, output, residual)
            else:
                for index, vector in enumerate(vector for line in totals for vector in line):
                    f.store(partial + index * self.total_size * self.total.lanes, vector)

    def zeros(self, height: int) -> list[list[Variable]]:
        zero = self.f.constant(self.kernel.sums, 0)
        return [[self.f.variable(zero) for _ in range(self.vectors)] for _ in range(height)]

    def earlier(
        self, height: int, is_first: Value | bool, parameters: Value, partial: Value
    ) -> list[list[Variable]]:
        """Load the bias, or what the blocks before this one have summed."""
        f, total = self.f, self.total
        columns = range(0, self.padded_columns, total.lanes)
        sums = [[f.variable(f.constant(total, 0)) for _ in columns] for _ in range(height)]
        for first in f.either(is_first):
            stored = Type(self.gemm.epilogue.bias_element, total.lanes) if first else total
            size = stored.bits // 8
            for row, line in enumerate(sums):
                source = parameters if first else partial + size * self.padded_columns * row
                for column, vector in zip(columns, line, strict=True):
                    if self.gemm.has_parameters or not first:
                        vector.set(f.load(source + size * column, stored).to(total.element))
        return sums

    def step(self, sums: Sums, left: Value, right: Value, index: Value) -> Sums:
        left, right = left + index * self.kernel.left_bytes, right + index * self.step_bytes
        return self.kernel.step(self.kernel, sums, left, self.gemm.pitch, right)

    def widen(self, sums: Sums, earlier: list[list[Variable]]) -> Sums:
        """Add a block's narrow sums to the totals before it."""
        lanes, element = self.total.lanes, self.total.element
        parts = [range(start, start + lanes) for start in range(0, self.kernel.columns, lanes)]
        places = [(vector, part) for vector in range(self.vectors) for part in parts]
        return [
            [
                total.get() + line[vector].shuffle(part).to(element)
                for total, (vector, part) in zip(totals, places, strict=True)
            ]
            for line, totals in zip(sums, earlier, strict=True)
        ]

    def prefetch_output(self, height: int, output: Value, residual: Value) -> None:
        """Prefetch a tile's rows, which lie too far apart for the hardware to foresee them."""
        epilogue = self.gemm.epilogue
        for row in range(height):
            for offset in range(0, self.gemm.columns * epilogue.element.size, LINE_BYTES):
                self.f.prefetch(output + (row * epilogue.pitch + offset))
                if epilogue.residual_pitch is not None:
                    self.f.prefetch(residual + (row * epilogue.residual_pitch + offset))

    def finish(
        self, totals: Sums, rows: Value, parameters: Value, output: Value, residual: Value
    ) -> None:
        gemm, epilogue, lanes = self.gemm, self.gemm.epilogue, self.total.lanes
        columns = pieces(gemm.columns, lanes)
        by_vector = [
            epilogue.load_parameters(parameters + 4 * start, self.padded_columns)
            for start, _ in columns
        ]
        for row, line in enumerate(totals):
            for (start, count), total, loaded in zip(columns, line, by_vector, strict=False):
                if gemm.row_correction:
                    end = rows + (row * gemm.pitch + gemm.steps * self.kernel.left_bytes)
                    total = total + self.f.load(end, I32).splat(lanes)
                offset = start * epilogue.element.size
                epilogue.finish(
                    total,
                    output + (row * epilogue.pitch + offset),
                    residual + (row * (epilogue.residual_pitch or 0) + offset),
                    count,
                    loaded,
                )
