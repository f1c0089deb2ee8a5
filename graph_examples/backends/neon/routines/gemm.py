"""Matrix multiplication in register tiles: the core of dense, pointwise and Winograd layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from graph_examples.backends.neon.microkernels.record import (
    ROW_BYTES,
    GemmMicrokernel,
    LoopOperands,
    Sums,
)
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.backends.neon.routines.overflow import OverflowWatch, add_in_float32
from graph_examples.codegen.function import Function, Variable
from graph_examples.codegen.values import I32, Type, Value
from graph_examples.codegen.vectors import LINE_BYTES, pieces
from graph_examples.support.rounding import ceil_div

_LEAST_PREFETCH_BYTES = 2048
_MOST_HALF_STEPS = 4096  # A total of more would round too much in half precision.


class GemmSizes(NamedTuple):
    steps: int
    block: int
    pitch: int
    output_pitch: int


@dataclass(frozen=True)
class Gemm:
    """Multiplies the rows at `left` by the `panels` at `right`, each of which has `columns`.

    The rows are covered by `tile_counts` tiles of each of `heights`. A panel is its parameters and
    then `steps` rows of vectors. It is taken `block` steps at a time, which stay in L1 while every
    tile passes by; meanwhile the next block is prefetched, and totals wait in `partial`.

    Without `sizes` it takes them as arguments, so that layers of many shapes share it. If a sum in
    half precision overflows, the whole call is done again in float32.
    """

    microkernel: GemmMicrokernel
    sizes: GemmSizes | None
    one_block: bool
    odd_steps: int  # Those that do not fill an iteration of the inner loop.
    columns: int
    heights: tuple[int, ...]
    epilogue: EpilogueEmitter
    has_parameters: bool = True
    row_correction: bool = False  # Each row ends in an int32 to add to its sums.
    prefetch_lines: int = 1
    restarts_sums: bool = False  # Each block sums from zero, and is then added to the totals.

    @property
    def arguments(self) -> tuple[str, ...]:
        places = "left", "right", "output", "residual", "partial"
        sizes = () if self.sizes else GemmSizes._fields
        return *places, *sizes, "panels", "prefetch_stride", "tile_counts"

    def emit(self, f: Function) -> None:
        emitter = _GemmEmitter(self, f)
        emitter.panels()
        for _ in emitter.watch.overflowed():
            emitter.panels_in_float32()


class _GemmEmitter:
    def __init__(self, gemm: Gemm, f: Function) -> None:
        self.gemm, self.f, self.kernel = gemm, f, gemm.microkernel
        self.vectors = ceil_div(gemm.columns, self.kernel.columns)
        self.padded_columns = self.vectors * self.kernel.columns
        self.step_bytes = self.vectors * self.kernel.right_bytes
        sizes: Sequence[Value | int] = gemm.sizes or [f.integer(n) for n in GemmSizes._fields]
        self.steps, self.block, self.pitch, self.output_pitch = sizes
        self.blocks = 1 if gemm.one_block else (self.steps + self.block - 1) // self.block
        self.total = Type(gemm.epilogue.total_element, f.machine.lanes)
        is_shallow = gemm.sizes and gemm.sizes.steps <= _MOST_HALF_STEPS
        if self.kernel.sums.element == "half" and is_shallow:
            self.total = self.kernel.sums
        self.watch = OverflowWatch(f, self.kernel.sums, self.total)
        self.head = gemm.epilogue.parameter_bytes(self.padded_columns) * gemm.has_parameters
        self.total_size = self.total.bits // 8
        self.prefetch = f.variable(f.arguments)
        self.prefetch_stride = f.integer("prefetch_stride")
        self.prepared: dict[int, tuple[Value, ...]] = {}  # The epilogue's parameters, by column.

    def each_panel(self) -> Iterator[tuple[Value, Value]]:
        """Where each panel starts, and how far into a row of the output its columns do."""
        gemm, f = self.gemm, self.f
        for panel in f.loop(f.integer("panels")):
            parameters = f.pointer("right") + panel * (self.head + self.steps * self.step_bytes)
            yield parameters, panel * (gemm.columns * gemm.epilogue.element.size)

    def places(self, row: Value, column: Value) -> tuple[Value, Value]:
        """Where a tile lies in the output and in the residual."""
        f, epilogue = self.f, self.gemm.epilogue
        output = f.pointer("output") + (row * self.output_pitch + column)
        return output, f.pointer("residual") + (row * (epilogue.residual_pitch or 0) + column)

    def panels(self) -> None:
        gemm, f = self.gemm, self.f
        distance = f.index(self.block * self.step_bytes).at_least(_LEAST_PREFETCH_BYTES)
        for parameters, column in self.each_panel():
            if not f.machine.is_arm:  # They take work to prepare, and none to read from the stack.
                starts = range(0, gemm.columns, self.total.lanes)
                self.prepared = {at: self.parameters_at(parameters, at) for at in starts}
            for block in f.loop(self.blocks):
                right = parameters + self.head + block * (self.block * self.step_bytes)
                self.prefetch.set(right + distance)
                row = f.variable(0)
                for index, height in enumerate(gemm.heights):
                    for _ in f.loop(f.integer("tile_counts", index)):
                        self.tile(height, row.get(), column, block, parameters, right)
                        row.add(height)
        self.prepared = {}

    def panels_in_float32(self) -> None:
        gemm, f, floats = self.gemm, self.f, Type("float", self.total.lanes)
        counts = (f.integer("tile_counts", i) * height for i, height in enumerate(gemm.heights))
        rows, columns = sum(counts, f.index(0)), range(0, self.padded_columns, floats.lanes)
        for parameters, column in self.each_panel():
            for row in f.loop(rows):
                left = f.pointer("left") + row * self.pitch
                sums = [f.variable(f.constant(floats, 0)) for _ in columns]
                add_in_float32(sums, left, parameters + self.head, self.steps, self.step_bytes)
                if gemm.has_parameters:
                    for start, total in zip(columns, sums, strict=True):
                        total.add(f.load(parameters + 4 * start, floats))
                totals = [total.get() for total in sums]
                self.finish([totals], left, parameters, *self.places(row, column))

    def tile(
        self, height: int, row: Value, column: Value, block: Value, parameters: Value, right: Value
    ) -> None:
        gemm, f, kernel = self.gemm, self.f, self.kernel
        single = gemm.one_block
        is_first, is_last = single or block.equals(0), single or block.equals(self.blocks - 1)
        rows = f.pointer("left") + row * self.pitch
        partial = f.pointer("partial") + row * (self.total_size * self.padded_columns)
        output, residual = self.places(row, column)

        iterations = self.steps // kernel.unroll
        if not single:
            remaining = f.index(self.steps) - block * self.block
            iterations = remaining.at_most(self.block) // kernel.unroll
        for last in f.either(is_last):
            if last:
                self.prefetch_output(height, output, residual)
        # Sums that are narrower than the epilogue's totals start afresh in each block.
        narrow = gemm.restarts_sums or kernel.sums.element != (
            self.total.element if single else gemm.epilogue.total_element
        )
        sums = self.zeros(height) if narrow else self.earlier(height, is_first, parameters, partial)
        left = rows + block * (self.block * kernel.left_bytes)
        if isinstance(iterations, Value) or iterations:
            prefetching = self.prefetch, self.prefetch_stride, gemm.prefetch_lines
            loop = LoopOperands(sums, left, self.pitch, right, iterations, *prefetching)
            if kernel.run_terms:
                self.in_runs(loop)
            else:
                kernel.inner_loop(kernel, loop)

        for last in f.either(is_last):
            totals = [[vector.get() for vector in line] for line in sums]
            done = f.index(iterations) * kernel.unroll
            for extra in range(gemm.odd_steps * last):
                totals = self.step(totals, left, right, done + extra)
            for first in f.either(narrow and (single if last else is_first)):
                whole = self.add_earlier(totals, first, parameters, partial) if narrow else totals
                vectors = [vector for line in whole for vector in line]
                if last:
                    self.finish(whole, rows, parameters, output, residual)
                    self.watch.note(vectors)
                else:
                    for index, vector in enumerate(vectors):
                        f.store(partial + index * self.total_size * self.total.lanes, vector)

    def in_runs(self, loop: LoopOperands) -> None:
        """Add one short sum after another to the loop's own."""
        f, kernel = self.f, self.kernel
        most = kernel.run_terms // (kernel.depth * kernel.unroll)
        for run in f.loop((loop.iterations + (most - 1)) // most):
            sums, done = self.zeros(len(loop.sums)), run * most
            is_even = isinstance(loop.iterations, int) and loop.iterations % most == 0
            iterations = most if is_even else (f.index(loop.iterations) - done).at_most(most)
            left = loop.left + done * ROW_BYTES
            right = loop.right + done * (kernel.unroll * self.step_bytes)
            kernel.inner_loop(
                kernel, replace(loop, sums=sums, left=left, right=right, iterations=iterations)
            )
            for total, part in zip(chain(*loop.sums), chain(*sums), strict=True):
                total.add(part.get())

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
            if self.gemm.has_parameters or not first:
                for row, line in enumerate(sums):
                    for column, vector in zip(columns, line, strict=True):
                        vector.set(self.load_earlier(first, parameters, partial, row, column))
        return sums

    def load_earlier(
        self, first: bool, parameters: Value, partial: Value, row: int, column: int
    ) -> Value:
        total = self.total
        stored = Type(self.gemm.epilogue.bias_element, total.lanes) if first else total
        source, index = (
            (parameters, column) if first else (partial, row * self.padded_columns + column)
        )
        # To copy the bias from a register would take a slot from x86's dot products.
        again = first and self.kernel.keeps_zero_points and not self.f.machine.is_arm
        return self.f.load(source + index * stored.bits // 8, stored, again=again).to(total.element)

    def step(self, sums: Sums, left: Value, right: Value, index: Value) -> Sums:
        left, right = left + index * self.kernel.left_bytes, right + index * self.step_bytes
        return self.kernel.step(self.kernel, sums, left, self.pitch, right)

    def add_earlier(self, sums: Sums, first: bool, parameters: Value, partial: Value) -> Sums:
        """Add a block's narrow sums to the bias, or to the totals of the blocks before it."""
        lanes, element = self.total.lanes, self.total.element

        def total(row: int, column: int) -> Value:
            vector, start = divmod(column, self.kernel.columns)
            own = sums[row][vector].shuffle(range(start, start + lanes)).to(element)
            if first and not self.gemm.has_parameters:
                return own
            return self.load_earlier(first, parameters, partial, row, column) + own

        columns = range(0, self.padded_columns, lanes)
        return [[total(row, column) for column in columns] for row in range(len(sums))]

    def prefetch_output(self, height: int, output: Value, residual: Value) -> None:
        """Prefetch a tile's rows, which lie too far apart for the hardware to foresee them."""
        epilogue = self.gemm.epilogue
        for row in range(height):
            for offset in range(0, self.gemm.columns * epilogue.element.size, LINE_BYTES):
                self.f.prefetch(output + (row * self.output_pitch + offset))
                if epilogue.residual_pitch is not None:
                    self.f.prefetch(residual + (row * epilogue.residual_pitch + offset))

    def parameters_at(self, parameters: Value, column: int) -> tuple[Value, ...]:
        return self.gemm.epilogue.load_parameters(parameters + 4 * column, self.padded_columns)

    def finish(
        self, totals: Sums, rows: Value, parameters: Value, output: Value, residual: Value
    ) -> None:
        gemm, epilogue, lanes = self.gemm, self.gemm.epilogue, self.total.lanes
        together = (epilogue.vectors_together or gemm.columns) * lanes
        for first, count in pieces(gemm.columns, together):
            starts = range(first, first + count, lanes)
            loaded = [self.prepared.get(at) or self.parameters_at(parameters, at) for at in starts]
            offset = first * epilogue.element.size
            target = output + offset
            for row, line in enumerate(totals):
                own = [line[start // lanes] for start in starts]
                end = rows + row * self.pitch + self.steps * self.kernel.left_bytes
                if gemm.row_correction:
                    correction = self.f.load(end, I32).splat(lanes)
                    own = [total + correction for total in own]
                added = residual + (row * (epilogue.residual_pitch or 0) + offset)
                of_row = epilogue.load_row_parameters(end)
                epilogue.finish_row(own, target, added, count, [each + of_row for each in loaded])
                target += self.output_pitch
