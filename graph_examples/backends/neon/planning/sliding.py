"""Depthwise, narrowly grouped and first-layer convolutions, row by row."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from graph_examples.backends.common.epilogue import Epilogue
from graph_examples.backends.common.window import ConvGeometry
from graph_examples.backends.common.zero_points import centred_weights
from graph_examples.backends.neon.microkernels import candidates
from graph_examples.backends.neon.microkernels.record import SlidingMicrokernel
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch
from graph_examples.backends.neon.planning.rows import RowPlan, RowWorker
from graph_examples.backends.neon.planning.tasks import Address, Task, call, split
from graph_examples.backends.neon.planning.weighted import WeightedPlan, epilogue_emitter
from graph_examples.backends.neon.routines.sliding import Grouping, SlidingConv
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Array, Constant, Node
from graph_examples.support.rounding import ceil_div

_NARROWEST_TILE, _WIDEST_TILE = 4, 14


def sliding_microkernel(plan: GraphPlan, node: Node) -> SlidingMicrokernel | None:
    """The microkernel with the most lanes whose sums can hold a whole window, if one suits."""
    total = epilogue_emitter(plan, Epilogue.of(node), node.output).total_element
    conv = ConvGeometry.of(node)
    kernels = candidates(SlidingMicrokernel, plan.machine, node.inputs[0].dtype.name)
    usable = (k for k in kernels if k.sums.element == total or conv.depth <= k.most_terms)
    best = max(usable, key=lambda kernel: kernel.sums.lanes, default=None)
    lanes = max(kernel.sums.lanes for kernel in kernels)
    # A matrix product can cut a sum into blocks, and so keeps all the lanes.
    return None if best and best.sums.lanes < lanes <= conv.group_filters else best


class SlidingPlan(WeightedPlan, RowPlan):
    def __init__(self, plan: GraphPlan, node: Node, kernel: SlidingMicrokernel) -> None:
        super().__init__(plan, node)
        conv, machine, x = self.conv, plan.machine, node.inputs[0]
        self.down = conv.down
        self.grouping = Grouping(conv.group_inputs, conv.group_filters, kernel.sums.lanes)
        tile = machine.registers - conv.across.kernel - kernel.spare_registers
        if kernel.by_lane and conv.group_inputs > 1:  # Then the inputs stay in registers too.
            tile = (tile + conv.across.stride - 2) // (1 + conv.across.stride)
        self.routine = SlidingConv(
            kernel,
            conv.across,
            conv.down.kernel,
            conv.groups,
            self.grouping,
            Element.of(x),
            plan.pitch(x),
            self.emitter,
            tile=min(max(tile, _NARROWEST_TILE), _WIDEST_TILE),
        )
        vectors = self._vectors(conv.groups)
        self.kernel = f"sliding {self.routine.tile}x{self.grouping.lanes}"
        self.weights_bytes = vectors * self.routine.vector_bytes
        self.cycles = conv.pixels * vectors * (conv.depth / machine.fma_per_cycle + 4)

    def schedule(self) -> None:
        chunks = self.plan.chunks(self.conv.batch, self.cycles)
        wanted = self.plan.chunk_task_count(chunks, self.cycles)

        def tasks(images: range) -> list[Task]:
            blocks = self._blocks(ceil_div(wanted, len(images) * self.down.outputs))
            workers = [self._worker(groups) for groups in blocks]
            bands = self.bands(images, ceil_div(wanted, len(blocks)))
            return [self.band_task(work, band) for band in bands for work in workers]

        self.plan.add(self.node, self.kernel, chunks.repeat(tasks))

    def row_worker(self, scratch: Scratch) -> RowWorker:
        return self._worker(range(self.conv.groups))

    def _vectors(self, groups: int) -> int:
        """How many vectors hold the filters of so many groups."""
        grouping = self.grouping
        if grouping.packed:
            return ceil_div(groups * grouping.filters, grouping.lanes)
        return groups * ceil_div(grouping.filters, grouping.lanes)

    def _blocks(self, least: int) -> list[range]:
        """Cut the groups into blocks whose weights stay in L1 from row to row."""
        grouping, groups = self.grouping, self.conv.groups
        unit = grouping.lanes // grouping.filters if grouping.packed else 1
        unit *= ceil_div(16, unit * grouping.filters)  # Whole cache lines, so threads share none.
        count = max(self.weights_bytes // self.plan.machine.l1_bytes * 2, least)
        return [
            range(part.start * unit, min(part.stop * unit, groups))
            for part in split(ceil_div(groups, unit), 1 << (count - 1).bit_length())
        ]

    def _worker(self, groups: range) -> RowWorker:
        routine = replace(self.routine, groups=len(groups))
        size, width = routine.element.size, routine.across.outputs
        channel, offset = (
            groups.start * count * size for count in (self.grouping.inputs, self.grouping.filters)
        )
        filters = range(groups.start * self.grouping.filters, groups.stop * self.grouping.filters)

        def work(row: int, sources: list[Address], target: Address) -> Task:
            taps = self.down.taps(row % self.down.outputs)
            convolve = call(
                routine,
                self.node,
                weights=self._weights + self._vectors(groups.start) * routine.vector_bytes,
                output=target + offset,
                residual=self.residual_at(row * width) + offset,
                first_tap=min(taps, default=0),
                taps=len(taps),
                rows=[source + channel for source in sources],
            )
            pixels = range(row * width, (row + 1) * width)
            return [convolve, *self.follow(pixels, filters, target + offset)]

        return work

    @cached_property
    def _weights(self) -> Address:
        grouping, groups, kernel = self.grouping, self.conv.groups, self.routine.microkernel

        def by_vector(values: Array) -> Array:
            """Turn one entry a filter into (vector, lane, ...), with zeros in the spare lanes."""
            runs = values.reshape(1 if grouping.packed else groups, -1, *values.shape[1:])
            margins = [(0, 0)] * runs.ndim
            margins[1] = 0, -runs.shape[1] % grouping.lanes
            return np.pad(runs, margins).reshape(-1, grouping.lanes, *values.shape[1:])

        def pack(centred: Array, parameters: Array) -> Array:
            taps = by_vector(centred).transpose(0, 2, 4, 3, 1).copy()
            for lane in range(grouping.lanes * grouping.packed):
                order = [grouping.channel(lane, phase) for phase in range(grouping.inputs)]
                taps[..., lane] = taps[..., lane][:, :, order]
            stored = kernel.prepare_weights(taps).astype(kernel.weight)
            parts = by_vector(parameters.T).swapaxes(1, 2), stored
            return np.hstack([p.reshape(len(p), -1).copy().view(np.uint8) for p in parts])

        sources = centred_weights(self.node.inputs[1]), self.epilogue.parameter_rows()
        recipe, shape = f"{kernel} {grouping} {groups}", (self.weights_bytes,)
        return self.plan.constant(
            Constant.derive(recipe, pack, *sources, shape=shape, dtype=np.uint8)
        )
