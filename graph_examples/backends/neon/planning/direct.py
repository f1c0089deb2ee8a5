"""Convolutions and dense layers as matrix products, over gathered windows where they need them."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from graph_examples.backends.neon.codegen.vectors import LINE_BYTES, Element
from graph_examples.backends.neon.planning import weighted
from graph_examples.backends.neon.planning.matrix import Product, best_tile
from graph_examples.backends.neon.planning.plan import (
    Address,
    Buffer,
    Call,
    Plan,
    Scratch,
    Task,
    split,
    spread_pitch,
)
from graph_examples.backends.neon.routines.gather import Gather
from graph_examples.backends.neon.routines.schemes import scheme_for
from graph_examples.backends.neon.routines.window import Axis, axes_of
from graph_examples.graph import Array, Constant, Node, ops
from graph_examples.graph.fixed_point import recentring
from graph_examples.graph.sum_bounds import needs_wide_sums
from graph_examples.support.rounding import ceil_div, round_up


class DirectLayer:
    def __init__(self, plan: Plan, node: Node) -> None:
        self.plan, self.node = plan, node
        x, weights = node.inputs[:2]
        self.pixels = node.output.size // node.output.shape[-1]
        self.groups = node.op.groups if isinstance(node.op, ops.Conv) else 1
        single = Axis(1, 1, kernel=1, stride=1, pad=0)
        axes = axes_of(node) if isinstance(node.op, ops.Conv) else (single, single)
        self.down, self.across = axes
        self.is_pointwise = all(axis.is_identity for axis in axes)
        scheme = scheme_for(x.dtype.name, plan.machine, needs_wide_sums(node))
        depth, columns = weights.size // weights.shape[0], weights.shape[0] // self.groups
        zero_point = 0
        if scheme.name == "dot":
            zero_point = weights.zero_point + recentring(weights.dtype, scheme.weight)
        pitch, self.gather = plan.pitch(x), None
        if not self.is_pointwise or scheme.operand != x.dtype.name or zero_point:
            operand = Element(scheme.operand)
            row_bytes = round_up(depth, scheme.depth) * operand.size + 4 * bool(zero_point)
            pitch = spread_pitch(round_up(row_bytes, plan.machine.vector_bytes))
            # A pointwise layer's pixels are one long run, wherever they lie.
            shape = (single, single) if self.is_pointwise else axes
            self.gather = Gather(
                *shape, weights.shape[-1], Element.of(x), plan.pitch(x), operand, pitch, zero_point
            )
        self.product = Product(
            plan.machine,
            scheme,
            best_tile(plan.machine, scheme, self.pixels, columns),
            depth,
            columns,
            pitch,
            weighted.epilogue_of(plan, node),
            row_correction=bool(zero_point),
        )
        self.weights_bytes = self.groups * self.product.weights_bytes

    @property
    def kernel(self) -> str:
        tile = f"{self.product.tile.rows}x{self.product.panel_columns}"
        return f"{'gather + ' * bool(self.gather)}gemm {self.product.scheme.name} {tile}"

    @property
    def cycles(self) -> float:
        machine = self.plan.machine
        gathered = self.pixels * self.product.pitch * bool(self.gather)
        work = self.groups * (
            self.product.cycles(self.pixels) + 2 * gathered / machine.vector_bytes
        )
        return max(work, self.weights_bytes / machine.memory_bytes_per_cycle)

    def schedule(self) -> None:
        """Small weights meet a few rows at a time; large ones stream past all that fit in L2."""
        plan, product = self.plan, self.product
        wanted = plan.task_count(self.cycles)
        row_bytes = product.steps * product.scheme.step_bytes
        tiles = ceil_div(self.pixels, product.tile.rows)
        resident = self.weights_bytes <= plan.machine.l2_bytes // 2
        room = plan.machine.l1_bytes // 2 if resident else plan.machine.l2_bytes // 2
        count = ceil_div(tiles, max(room // (row_bytes * product.tile.rows), 1 if resident else 4))
        if resident:
            count = round_up(count, wanted)
        edges = [ceil_div(self.pixels * part.start, tiles) for part in split(tiles, count)]
        blocks = [range(a, b) for a, b in zip(edges, [*edges[1:], self.pixels], strict=True)]
        if resident and len(blocks) >= wanted:
            plan.add(self.node, self.kernel, self._by_rows(blocks, wanted))
        else:
            plan.add(self.node, self.kernel, *self._by_panels(blocks, wanted))

    def _by_rows(self, blocks: list[range], wanted: int) -> Iterator[Task]:
        space = self._workspace(Scratch(self.plan), max(map(len, blocks)))
        source, target = map(self.plan.address, (self.node.inputs[0], self.node.output))
        for part in split(len(blocks), wanted):
            task: Task = []
            for index in part:
                pixels = blocks[index]
                place = target + pixels.start * self.product.epilogue.pitch
                task += self._block(pixels, source, pixels.start, place, *space)
            yield task

    def _by_panels(self, blocks: list[range], wanted: int) -> list[list[Task]]:
        plan, product = self.plan, self.product
        rows, partial = self._workspace(Scratch(plan), max(map(len, blocks)))
        source, target = map(plan.address, (self.node.inputs[0], self.node.output))
        parts = [(pixels, group) for pixels in blocks for group in range(self.groups)]
        pieces = ceil_div(wanted, len(parts))
        if len(parts) % plan.settings.threads and wanted > 1:
            pieces = round_up(pieces, plan.settings.threads)
        # Tasks that divide a block's panels share its gathered rows, so those get a step first.
        shared = self.gather is not None and pieces > 1
        staging = Address(Buffer(self.groups * self.pixels * product.pitch))
        gathers: list[Task] = []
        products: list[Task] = []
        for pixels, group in parts:
            if shared:
                rows = staging + (group * self.pixels + pixels.start) * product.pitch
                for run in split(len(pixels), plan.settings.threads):
                    place = rows + run.start * product.pitch
                    gathers.append(self._rows(source, pixels[run.start], len(run), group, place)[1])
            operands, calls = self._rows(source, pixels.start, len(pixels), group, rows)
            place = target + pixels.start * product.epilogue.pitch
            for panels in split(product.panels, pieces):
                multiply = self._multiply(pixels, group, panels, operands, place, partial)
                products.append([*calls * (not shared), *multiply])
        return [gathers, products] if shared else [products]

    def row_worker(self, scratch: Scratch) -> Callable[[int, list[Address], Address], Task]:
        """For a pointwise layer in a chain."""
        width = self.across.outputs
        space = self._workspace(scratch, width)

        def work(row: int, sources: list[Address], target: Address) -> Task:
            return self._block(range(row * width, (row + 1) * width), sources[0], 0, target, *space)

        return work

    def _workspace(self, scratch: Scratch, pixels: int) -> tuple[Address, Address]:
        rows = scratch.take(pixels * self.product.pitch + LINE_BYTES if self.gather else 0)
        return rows, scratch.take(self.product.partial_bytes(pixels))

    def _block(
        self,
        pixels: range,
        source: Address,
        first: int,
        target: Address,
        rows: Address,
        partial: Address,
    ) -> Task:
        """All filters for `pixels`, the first of which is number `first` from `source`."""
        task: Task = []
        for group in range(self.groups):
            operands, calls = self._rows(source, first, len(pixels), group, rows)
            panels = range(self.product.panels)
            task += [*calls, *self._multiply(pixels, group, panels, operands, target, partial)]
        return task

    def _rows(
        self, source: Address, first: int, count: int, group: int, spare: Address
    ) -> tuple[Address, Task]:
        """Where a group's operands for some pixels are, and the calls that put them there."""
        source += group * self.node.inputs[1].shape[-1] * self.node.inputs[0].dtype.itemsize
        if self.gather is None:
            return source + first * self.product.pitch, []
        return spare, [Call(self.gather, (source, spare, first, count), self.node)]

    def _multiply(
        self,
        pixels: range,
        group: int,
        panels: range,
        operands: Address,
        target: Address,
        partial: Address,
    ) -> Iterator[Call]:
        product = self.product
        column = group * product.columns * product.epilogue.element.size
        return product.calls(
            self.node,
            len(pixels),
            panels,
            source=operands,
            weights=self._weights + group * product.weights_bytes,
            target=target + column,
            residual=weighted.residual_at(self.plan, self.node, pixels.start) + column,
            partial=partial,
        )

    @cached_property
    def _weights(self) -> Address:
        node, product, groups = self.node, self.product, self.groups
        x, weights = node.inputs[:2]
        source, x_zero, shift = weighted.centred_weights(node), 0, 0
        if product.scheme.name == "dot":
            # The codes are multiplied as they are, and the bias makes up for the input's zero.
            x_zero = x.zero_point + recentring(x.dtype, product.scheme.operand)
            shift = weights.zero_point + recentring(weights.dtype, product.scheme.weight)

        def pack(values: Array, parameters: Array) -> Array:
            if x_zero:
                parameters = parameters.copy()
                totals = values.reshape(len(values), -1).sum(axis=1, dtype=np.int64)
                parameters[0] -= (x_zero * totals).astype(np.int32)
            by_group = parameters.reshape(len(parameters), groups, -1).swapaxes(0, 1)
            return product.pack(values + shift if shift else values, by_group)

        packed = Constant.derive(
            f"{product.recipe} {groups} {x_zero} {shift}",
            pack,
            *(source, weighted.parameters_of(node)),
            shape=(self.weights_bytes,),
            dtype=np.uint8,
        )
        return self.plan.constant(packed)
