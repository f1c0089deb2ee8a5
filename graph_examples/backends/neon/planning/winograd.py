"""3×3 convolutions through Winograd's transform: one matrix product for each point of a tile."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graph_examples.backends.neon.codegen.vectors import LINE_BYTES, Element
from graph_examples.backends.neon.planning import weighted
from graph_examples.backends.neon.planning.matrix import Product, best_tile
from graph_examples.backends.neon.planning.plan import (
    NOWHERE,
    Address,
    Buffer,
    Call,
    Plan,
    Scratch,
    Task,
    split,
    spread_pitch,
)
from graph_examples.backends.neon.routines.epilogue import Epilogue
from graph_examples.backends.neon.routines.schemes import FLOAT
from graph_examples.backends.neon.routines.window import axes_of
from graph_examples.backends.neon.routines.winograd import InputTransform, OutputTransform, matrices
from graph_examples.graph import Array, Constant, Node, ops
from graph_examples.support.rounding import ceil_div, round_up

_TRANSFORM_CYCLES = 3.5  # For one vector of one point, with its trip through the cache.
_LEAST_FUSED_TILES = 2  # Register tiles in a block, below which the weights stream too fast.
_LEAST_CHANNELS = 8


def winograd_sizes(plan: Plan, node: Node) -> tuple[int, ...]:
    """The output tiles that this node may use. The largest loses a digit of accuracy."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, ops.Conv)
    plain = (op.stride, op.dilation, op.groups) == ((1, 1), (1, 1), 1)
    in_float32 = x.dtype == np.float32 or (x.is_float and not plan.machine.half)
    deep = x.shape[3] >= _LEAST_CHANNELS
    if not (plain and deep and in_float32 and node.inputs[1].shape[1:3] == (3, 3)):
        return ()
    return (2, 4, 6) if plan.settings.fast_math else (2, 4)


class WinogradLayer:
    def __init__(self, plan: Plan, node: Node, size: int) -> None:
        self.plan, self.node, self.size = plan, node, size
        machine = plan.machine
        self.axes = axes_of(node)
        self.points = (size + 2) ** 2
        batch, height, width, self.filters = node.output.shape
        self.channels = node.inputs[0].shape[3]
        self.tiles = batch * ceil_div(height, size) * ceil_div(width, size)
        self.in_pitch, self.out_pitch = (
            spread_pitch(4 * round_up(count, machine.lanes))
            for count in (self.channels, self.filters)
        )
        columns = round_up(self.filters, machine.lanes)
        self.product = Product(
            machine,
            FLOAT,
            best_tile(machine, FLOAT, self.tiles, columns),
            self.channels,
            columns,
            self.in_pitch,
            Epilogue(self.out_pitch),
            has_parameters=False,
        )
        self.weights_bytes = self.points * self.product.weights_bytes

    @property
    def kernel(self) -> str:
        tile = f"{self.product.tile.rows}x{self.product.panel_columns}"
        return f"winograd {self.size}x{self.size} + gemm {tile}"

    @property
    def cycles(self) -> float:
        machine = self.plan.machine
        vectors = self.tiles * self.points * (self.in_pitch + self.out_pitch) / machine.vector_bytes
        products = self.points * self.product.cycles(self.tiles)
        streaming = self.weights_bytes / machine.memory_bytes_per_cycle
        return max(products, streaming) + _TRANSFORM_CYCLES * vectors

    def schedule(self) -> None:
        """With many tiles, each task takes a block of them through all three stages in its cache.

        With few, the weights are what is large, and the stages are steps that divide those.
        """
        plan, height = self.plan, self.product.tile.rows
        tile_bytes = self.points * (self.in_pitch + self.out_pitch)
        block = (
            max(plan.machine.l2_bytes // 2 // (tile_bytes * height), _LEAST_FUSED_TILES) * height
        )
        if self.weights_bytes > plan.machine.l2_bytes:
            block = max(block, 4 * height)
        if self.tiles >= 3 * block * plan.settings.threads:
            plan.add(self.node, self.kernel, self._fused(block))
        else:
            plan.add(self.node, self.kernel, *self._staged())

    def _fused(self, block: int) -> Iterator[Task]:
        height, scratch = self.product.tile.rows, Scratch(self.plan)
        spread = scratch.take(self.points * _plane(block, self.in_pitch))
        products = scratch.take(self.points * _plane(block, self.out_pitch))
        spare = scratch.take(self.product.partial_bytes(block) + self.out_pitch)
        count = round_up(ceil_div(self.tiles, block), self.plan.settings.threads)
        for part in split(ceil_div(self.tiles, height), count):
            tiles = range(part.start * height, min(part.stop * height, self.tiles))
            task = [self._spread(tiles, spread, block)]
            for point in range(self.points):
                task += self._multiply(point, len(tiles), spread, products, block, spare)
            yield [*task, self._collect(tiles, products, block, spare)]

    def _staged(self) -> list[list[Task]]:
        plan, count = self.plan, self.tiles
        spread = Address(Buffer(self.points * _plane(count, self.in_pitch)))
        products = Address(Buffer(self.points * _plane(count, self.out_pitch)))
        spare = Scratch(plan).take(self.product.partial_bytes(count) + self.out_pitch)
        parts = split(count, plan.task_count(self.cycles / 8))
        return [
            [[self._spread(p, spread + p.start * self.in_pitch, count)] for p in parts],
            [self._multiply(p, count, spread, products, count, spare) for p in range(self.points)],
            [[self._collect(p, products + p.start * self.out_pitch, count, spare)] for p in parts],
        ]

    def _spread(self, tiles: range, planes: Address, capacity: int) -> Call:
        plan, x = self.plan, self.node.inputs[0]
        shape = self.size, *self.axes, self.channels, _plane(capacity, self.in_pitch), self.in_pitch
        routine = InputTransform(*shape, Element.of(x), plan.pitch(x))
        return Call(
            routine, (planes, tiles.start, len(tiles), plan.address(x), self._zeros), self.node
        )

    def _multiply(
        self,
        point: int,
        rows: int,
        spread: Address,
        products: Address,
        capacity: int,
        spare: Address,
    ) -> Task:
        calls = self.product.calls(
            self.node,
            rows,
            range(self.product.panels),
            source=spread + point * _plane(capacity, self.in_pitch),
            weights=self._weights + point * self.product.weights_bytes,
            target=products + point * _plane(capacity, self.out_pitch),
            residual=NOWHERE,
            partial=spare,
        )
        return list(calls)

    def _collect(self, tiles: range, planes: Address, capacity: int, spare: Address) -> Call:
        plan, node = self.plan, self.node
        plane = _plane(capacity, self.out_pitch)
        shape = self.size, *self.axes, self.filters, plane, self.out_pitch
        routine = OutputTransform(*shape, weighted.epilogue_of(plan, node))
        places = plan.address(node.output), weighted.residual_at(plan, node, 0), self._bias, spare
        return Call(routine, (planes, tiles.start, len(tiles), *places), node)

    @cached_property
    def _zeros(self) -> Address:
        return self.plan.constant(Constant.of(np.zeros(self.channels, np.float32)))

    @cached_property
    def _bias(self) -> Address:
        return self.plan.constant(weighted.parameters_of(self.node))

    @cached_property
    def _weights(self) -> Address:
        product, side = self.product, matrices(self.size).filters

        def pack(weights: Array) -> Array:
            taps = np.zeros((9, product.columns, product.depth), np.float32)
            taps[:, : len(weights)] = weights.reshape(len(weights), 9, -1).swapaxes(0, 1)
            # Packing only reorders, so the nine taps are packed and then combined.
            packed = product.pack(taps).view(np.float32)
            return np.asarray(np.kron(side, side).astype(np.float32) @ packed).view(np.uint8)

        recipe, shape = f"winograd {self.size} {product.recipe}", (self.weights_bytes,)
        packed = Constant.derive(
            recipe, pack, self.node.inputs[1].data, shape=shape, dtype=np.uint8
        )
        return self.plan.constant(packed)


def _plane(rows: int, pitch: int) -> int:
    """An odd number of cache lines, so that a tile's points fall into different sets."""
    return round_up(rows * pitch, LINE_BYTES) | LINE_BYTES
