"""Convolutions and dense layers as matrix products, after im2col where they need it."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np

from graph_examples.backends.common.zero_points import centred_weights
from graph_examples.backends.neon.planning.matrix import MatrixProduct
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch
from graph_examples.backends.neon.planning.rows import RowPlan, RowWorker
from graph_examples.backends.neon.planning.tasks import (
    NOWHERE,
    Address,
    Chunks,
    Task,
    TaskGroup,
    call,
    split,
)
from graph_examples.backends.neon.planning.weighted import WeightedPlan
from graph_examples.codegen.vectors import LINE_BYTES, Element
from graph_examples.graph import Array, Constant, Node, ops
from graph_examples.support.rounding import ceil_div, round_up

_LEAST_CHUNK_BLOCKS = 32  # So that cutting a batch into chunks leaves its blocks nearly full.


class GemmPlan(WeightedPlan, RowPlan):
    """Small weights meet a few rows at a time. Large ones stream past all the rows that fit L2."""

    def __init__(self, plan: GraphPlan, node: Node) -> None:
        super().__init__(plan, node)
        conv, machine, x = self.conv, plan.machine, node.inputs[0]
        self.down, self.can_chain = conv.down, conv.is_pointwise and isinstance(node.op, ops.Conv)
        self.product = product = self._plan_product()
        # A pointwise layer's pixels are one long run, wherever they lie.
        axes = None if conv.is_pointwise else (conv.down, conv.across)
        self._im2col = product.im2col(Element.of(x), plan.pitch(x), axes)
        method = "im2col + gemm" if product.packs_left else "gemm"
        self.kernel = f"{method} {product.microkernel.name} {product.tile}"
        # After an overflow, sums in half precision are made again.
        self.can_overwrite_residual = product.microkernel.sums.element == "float"
        self.weights_bytes = conv.groups * product.packed_bytes
        packed_rows = conv.pixels * product.pitch * product.packs_left
        work = conv.groups * (product.cycles(conv.pixels) + 2 * packed_rows / machine.vector_bytes)
        self.cycles = max(work, self.weights_bytes / machine.memory_bytes_per_cycle)
        most_resident = machine.l2_bytes // 2
        if plan.spills(packed_rows, 1 / 4):  # They would be staged, and push the rest out.
            most_resident = machine.l2_bytes * 3 // 4
        if product.microkernel.keeps_zero_points:
            # Each thread's first rows wait for all the weights, which shows beside dot products.
            most_resident = min(most_resident, x.nbytes + node.output.nbytes)
        self._resident = self.weights_bytes <= most_resident
        room = (machine.l1_bytes if self._resident else machine.l2_bytes) // 2
        fitting = room // (product.row_bytes * product.tile.rows)
        self._block_tiles = max(fitting, 1 if self._resident else 4)

    def _plan_product(self) -> MatrixProduct:
        plan, conv, (x, weights) = self.plan, self.conv, self.node.inputs[:2]
        return MatrixProduct.plan(
            plan.machine,
            (conv.pixels, conv.depth, conv.group_filters),
            Element.of(x),
            Element.of(weights),
            self.emitter,
            pitch=plan.pitch(x) if conv.is_pointwise else None,
            weights=weights,
        )

    def _first_steps(self) -> list[list[TaskGroup]]:
        """The steps that must end before any row is packed."""
        return []

    def schedule(self) -> None:
        plan, conv = self.plan, self.conv
        least_pixels = _LEAST_CHUNK_BLOCKS * self._block_tiles * self.product.tile.rows
        chunks = Chunks.of_at_least(conv.batch, ceil_div(least_pixels, conv.image_pixels))
        wanted = plan.chunk_task_count(chunks, self.cycles)
        if self._resident and len(self._blocks(chunks.first, wanted)) >= wanted:
            steps = [chunks.repeat(lambda images: self._by_rows(images, wanted))]
        else:
            steps = self._by_panels(chunks, wanted)
        plan.add(self.node, self.kernel, *self._first_steps(), *steps)

    def row_worker(self, scratch: Scratch) -> RowWorker:
        width = self.conv.across.outputs
        space = self._workspace(scratch, width)

        def work(row: int, sources: list[Address], target: Address) -> Task:
            return self._block(range(row * width, (row + 1) * width), sources[0], 0, target, *space)

        return work

    def _blocks(self, images: range, tasks: int) -> list[range]:
        """Cut some images' pixels into blocks that stay in the cache."""
        start, pixels = (n * self.conv.image_pixels for n in (images.start, len(images)))
        tiles = ceil_div(pixels, self.product.tile.rows)
        count = ceil_div(tiles, self._block_tiles)
        parts = split(tiles, round_up(count, tasks) if self._resident else count)
        edges = [*(ceil_div(pixels * part.start, tiles) for part in parts), pixels]
        return [range(start + a, start + b) for a, b in pairwise(edges)]

    def _by_rows(self, images: range, wanted: int) -> Iterator[Task]:
        """Make tasks that each take some blocks through all the filters."""
        blocks = self._blocks(images, wanted)
        space = self._workspace(Scratch(self.plan), max(map(len, blocks)))
        source, target = map(self.plan.address, (self.node.inputs[0], self.node.output))
        for part in split(len(blocks), wanted):
            task: Task = []
            for pixels in blocks[part.start : part.stop]:
                place = target + pixels.start * self.emitter.pitch
                task += self._block(pixels, source, pixels.start, place, *space)
            yield task

    def _by_panels(self, chunks: Chunks, wanted: int) -> list[list[TaskGroup]]:
        """Make steps whose tasks each take one block through some of one group's panels."""
        plan, conv, product = self.plan, self.conv, self.product
        threads = plan.settings.threads
        source, target = map(plan.address, (self.node.inputs[0], self.node.output))

        def parts(images: range) -> list[tuple[range, int]]:
            return [
                (b, group) for b in self._blocks(images, wanted) for group in range(conv.groups)
            ]

        count = len(parts(chunks.first))
        shares = ceil_div(wanted, count)
        if count * chunks.count % threads and wanted > 1:
            shares = round_up(shares, threads)
        # Threads that meet the same weights at other times would each fetch them from DRAM.
        keeps_panels = threads % count > 0 and plan.spills(self.weights_bytes, 3 / 4)
        # Tasks that divide a block's panels share its packed rows, so those get a step first.
        shared = product.packs_left and shares > 1
        size = conv.groups * conv.pixels * product.pitch
        staging = plan.temporary(self.node, size) if shared else NOWHERE

        def staged(pixel: int, group: int) -> Address:
            return staging + (group * conv.pixels + pixel) * product.pitch

        def packing(images: range) -> Iterator[Task]:
            for pixels, group in parts(images):
                for run in split(len(pixels), threads):
                    first = pixels[run.start]
                    yield self._left(source, first, len(run), group, staged(first, group))[1]

        def multiplying(images: range) -> Iterator[Task]:
            longest = max(map(len, self._blocks(images, wanted)))
            private, partial = self._workspace(Scratch(plan), longest)
            work = [
                (part, panels) for part in parts(images) for panels in split(product.panels, shares)
            ]
            if keeps_panels:
                work.sort(key=lambda each: each[1].start)
            for (pixels, group), panels in work:
                rows = staged(pixels.start, group) if shared else private
                left, calls = self._left(source, pixels.start, len(pixels), group, rows)
                place = target + pixels.start * self.emitter.pitch
                multiply = self._multiply(pixels, group, panels, left, place, partial)
                yield [*([] if shared else calls), *multiply]

        return [chunks.repeat(tasks) for tasks in [packing] * shared + [multiplying]]

    def _workspace(self, scratch: Scratch, pixels: int) -> tuple[Address, Address]:
        """Set scratch aside for a block's packed rows, and for its partial totals."""
        product = self.product
        rows = scratch.take(pixels * product.pitch + LINE_BYTES if product.packs_left else 0)
        return rows, scratch.take(product.partial_bytes(pixels))

    def _block(
        self,
        pixels: range,
        source: Address,
        first: int,
        target: Address,
        rows: Address,
        partial: Address,
    ) -> Task:
        """Apply all filters to `pixels`, the first of which is number `first` from `source`."""
        task: Task = []
        for group in range(self.conv.groups):
            left, calls = self._left(source, first, len(pixels), group, rows)
            panels = range(self.product.panels)
            task += [*calls, *self._multiply(pixels, group, panels, left, target, partial)]
        return task

    def _left(
        self, source: Address, first: int, count: int, group: int, rows: Address
    ) -> tuple[Address, Task]:
        """Where a group's left operand for some pixels is, and the calls that put it there."""
        source += group * self.conv.group_inputs * self.node.inputs[0].dtype.itemsize
        if not self.product.packs_left:
            return source + first * self.product.pitch, []
        im2col = call(self._im2col, self.node, source=source, rows=rows, first=first, count=count)
        return rows, [im2col]

    def _multiply(
        self,
        pixels: range,
        group: int,
        panels: range,
        left: Address,
        target: Address,
        partial: Address,
    ) -> Task:
        columns, width = self.product.columns, self.product.tile.columns
        offset = group * columns * self.emitter.element.size
        filters = range(group * columns, (group + 1) * columns)
        filters = filters[panels.start * width : panels.stop * width]
        products = self.product.calls(
            self.node,
            len(pixels),
            panels,
            left=left,
            right=self._weights + group * self.product.packed_bytes,
            output=target + offset,
            residual=self.residual_at(pixels.start) + offset,
            partial=partial,
        )
        return [*products, *self.follow(pixels, filters, target + filters.start)]

    @cached_property
    def _weights(self) -> Address:
        product, groups = self.product, self.conv.groups

        def pack(centred: Array, parameters: Array) -> Array:
            by_group = parameters.reshape(len(parameters), groups, -1).swapaxes(0, 1)
            return product.pack(centred, by_group)

        sources = centred_weights(self.node.inputs[1]), self.epilogue.parameter_rows()
        recipe, shape = f"{product.recipe} {groups}", (self.weights_bytes,)
        return self.plan.constant(
            Constant.derive(recipe, pack, *sources, shape=shape, dtype=np.uint8)
        )
