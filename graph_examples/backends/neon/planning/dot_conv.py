"""Depthwise and grouped 8-bit convolutions, row by row, from codes as they are stored."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from graph_examples.backends.common.window import ConvGeometry, WindowAxis
from graph_examples.backends.common.zero_points import ZeroPoints, centred_weights
from graph_examples.backends.neon.microkernels import candidates
from graph_examples.backends.neon.microkernels.byte_products import two_products_fit
from graph_examples.backends.neon.microkernels.record import DotMicrokernel
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch
from graph_examples.backends.neon.planning.rows import RowPlan, RowWorker
from graph_examples.backends.neon.planning.tasks import Address, Task, call, split
from graph_examples.backends.neon.planning.weighted import WeightedPlan
from graph_examples.backends.neon.routines.dot_conv import DotConv, DotLayout
from graph_examples.codegen.vectors import LINE_BYTES
from graph_examples.graph import Array, Constant, Node, Tensor
from graph_examples.graph.sum_bounds import needs_wide_sums
from graph_examples.support.rounding import ceil_div, round_up

_WIDEST_KERNEL = 11
_NARROWEST_TILE, _WIDEST_TILE = 4, 14
_SPARE_REGISTERS = 6  # For a column on its way to the multiplies.
_MOST_HELD_TAPS = 9  # Without a dot product, each takes a register, and so does its input.


def dot_conv_plan(plan: GraphPlan, node: Node) -> "DotConvPlan | None":
    """A plan, if the machine multiplies codes and blocks of filters fall alike in all groups."""
    conv, machine, (x, weights) = ConvGeometry.of(node), plan.machine, node.inputs[:2]
    kernels = candidates(DotMicrokernel, machine, x.dtype.name)
    if not kernels or conv.across.kernel > _WIDEST_KERNEL or needs_wide_sums(node):
        return None
    kernel, filters = kernels[0], conv.group_filters
    if kernel.terms == 1 and not _suits_byte_products(conv, weights):
        return None
    for vectors in (2, 1):
        width = vectors * kernel.sums.lanes
        shape = conv.group_inputs, filters, conv.down.kernel, width
        layout = DotLayout(*shape, _planes(weights), kernel.terms)
        # Several groups may share a block if one load brings the channels of all.
        fits = layout.first_channels[-1] + kernel.terms <= machine.vector_bytes
        shares = width % filters == 0 and fits and vectors <= kernel.mixed_vectors
        if shares or (filters % width == 0 and (vectors == 1 or machine.registers > 16)):
            return DotConvPlan(plan, node, kernel, layout)
    return None


def _suits_byte_products(conv: ConvGeometry, weights: Tensor) -> bool:
    is_depthwise = conv.group_inputs == conv.group_filters == 1
    fits = conv.depth <= _MOST_HELD_TAPS and _planes(weights) == 1
    return is_depthwise and fits and two_products_fit(weights)


def _planes(weights: Tensor) -> int:
    """How many int8 values add up to any centred weight."""
    codes = np.iinfo(weights.dtype)
    below, above = weights.zero_point - codes.min, codes.max - weights.zero_point
    return max(ceil_div(below, 128), ceil_div(above, 127))


def _best_tile(across: WindowAxis, widest: int) -> int:
    """The tile that covers a row with the least work, where each costs about a pixel to start."""
    tiles = range(1, min(max(widest, _NARROWEST_TILE), _WIDEST_TILE, across.outputs) + 1)
    return min(tiles, key=lambda tile: ceil_div(across.outputs, tile) * (tile + 1))


class DotConvPlan(WeightedPlan, RowPlan):
    def __init__(
        self, plan: GraphPlan, node: Node, kernel: DotMicrokernel, layout: DotLayout
    ) -> None:
        super().__init__(plan, node)
        conv, machine, x = self.conv, plan.machine, node.inputs[0]
        self.down, self.filters = conv.down, node.output.shape[3]
        vectors, taps = layout.width // kernel.sums.lanes, conv.across.kernel * layout.planes
        fitting = (machine.registers - _SPARE_REGISTERS) // vectors - taps
        tile = _best_tile(conv.across, fitting if layout.terms > 1 else _WIDEST_TILE)
        flips_sign = x.dtype != kernel.inputs
        self.routine = DotConv(
            kernel, conv.across, layout, 0, flips_sign, plan.pitch(x), self.emitter, tile
        )
        blocks = ceil_div(self.filters, layout.width)
        self.kernel = f"sliding {kernel.name} {tile}x{layout.width}"
        self.weights_bytes = blocks * self.routine.block_bytes
        multiplies = layout.row_passes * layout.channel_passes * taps
        self.cycles = conv.pixels * blocks * vectors * (multiplies / machine.fma_per_cycle + 4)

    def schedule(self) -> None:
        chunks = self.plan.chunks(self.conv.batch, self.cycles)
        wanted = self.plan.chunk_task_count(chunks, self.cycles)

        def tasks(images: range) -> list[Task]:
            shares = self._shares(ceil_div(wanted, len(images) * self.down.outputs))
            workers = [self._worker(filters) for filters in shares]
            bands = self.bands(images, ceil_div(wanted, len(shares)))
            return [self.band_task(work, band) for band in bands for work in workers]

        self.plan.add(self.node, self.kernel, chunks.repeat(tasks))

    def row_worker(self, scratch: Scratch) -> RowWorker:
        return self._worker(range(self.filters))

    def _shares(self, least: int) -> list[range]:
        """Cut the filters into runs of whole groups, whose weights stay in L1 from row to row."""
        layout = self.routine.layout
        unit = math.lcm(layout.width, layout.filters, LINE_BYTES)
        count = max(self.weights_bytes // self.plan.machine.l1_bytes * 2, least)
        parts = split(ceil_div(self.filters, unit), count)
        return [range(part.start * unit, min(part.stop * unit, self.filters)) for part in parts]

    def _worker(self, filters: range) -> RowWorker:
        layout, width = self.routine.layout, self.conv.across.outputs
        routine = replace(self.routine, rest=len(filters) % layout.width)
        channel = filters.start // layout.filters * layout.inputs
        weights = self._weights + filters.start // layout.width * routine.block_bytes

        def work(row: int, sources: list[Address], target: Address) -> Task:
            real = dict(zip(self.down.taps(row % self.down.outputs), sources, strict=True))
            taps = range(layout.row_passes * layout.rows_together)
            convolve = call(
                routine,
                self.node,
                weights=weights,
                output=target + filters.start,
                padding=self._padding,
                blocks=len(filters) // layout.width,
                rows=[real.get(tap, self._padding) + channel for tap in taps],
            )
            pixels = range(row * width, (row + 1) * width)
            return [convolve, *self.follow(pixels, filters, target + filters.start)]

        return work

    @cached_property
    def _padding(self) -> Address:
        x = self.node.inputs[0]
        size = round_up(x.shape[2] * self.plan.pitch(x) + LINE_BYTES, LINE_BYTES)
        return self.plan.constant(Constant.of(np.full(size, x.zero_point, x.dtype)))

    @cached_property
    def _weights(self) -> Address:
        layout, (x, weights) = self.routine.layout, self.node.inputs[:2]
        zero_points = ZeroPoints.of(x, weights, self.routine.microkernel.inputs, np.int16)

        def pack(centred: Array, parameters: Array) -> Array:
            rows = parameters.copy()
            rows[0] = zero_points.folded_bias(rows[0], centred)
            head = _padded(rows.T, 0, layout.width).reshape(-1, layout.width, len(rows))
            parts = head.swapaxes(1, 2), _by_pass(centred, layout)
            return np.hstack([p.reshape(len(p), -1).copy().view(np.uint8) for p in parts])

        sources = centred_weights(weights), self.epilogue.parameter_rows()
        recipe, shape = f"{layout} {zero_points}", (self.weights_bytes,)
        return self.plan.constant(
            Constant.derive(recipe, pack, *sources, shape=shape, dtype=np.uint8)
        )


def _padded(values: Array, axis: int, multiple: int) -> Array:
    margins = [(0, -size % multiple * (index == axis)) for index, size in enumerate(values.shape)]
    return np.pad(values, margins)


def _by_pass(centred: Array, layout: DotLayout) -> Array:
    """Turn OHWI weights into int8 (block, row pass, channel pass, across, plane, filter, term)."""
    filters, _, across, _ = centred.shape
    if layout.depthwise:  # The rows of a pass stand in for channels.
        rows = _padded(centred, 1, layout.rows_together)
        centred = rows.reshape(filters, -1, layout.rows_together, across).swapaxes(2, 3)
    rest, planes = _padded(_padded(centred, 0, layout.width), 3, layout.terms), []
    for _ in range(layout.planes):
        planes.append(rest.clip(-128, 127).astype(np.int8))
        rest = rest - planes[-1]
    passes = layout.row_passes, across, layout.channel_passes
    shape = layout.planes, -1, layout.width, *passes, layout.terms
    return np.stack(planes).reshape(shape).transpose(1, 3, 5, 4, 0, 2, 6)
