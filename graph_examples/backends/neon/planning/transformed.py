"""Layers that save multiplies by a transform, several smaller matrix products, and its inverse.

A tile of the input becomes one row in each of `points` planes, and each plane has its own weights.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graph_examples.backends.neon.codegen.vectors import LINE_BYTES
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
from graph_examples.graph import Array, Constant, Node, ops
from graph_examples.support.rounding import ceil_div, round_up

_TRANSFORM_CYCLES = 3.5  # For one vector of one point, with its trip through the cache.
# Register tiles in a block, below which weights stream too fast: from L2, and from beyond it.
_LEAST_BLOCK, _LEAST_STREAMED_BLOCK = 2, 4
_LEAST_BLOCKS_PER_THREAD = 3


def may_transform(plan: Plan, node: Node) -> bool:
    """Transforms work in float32, so they would forgo integer and half-precision arithmetic."""
    if plan.settings.convolution_method == "direct":
        return False
    x = node.inputs[0]
    in_float32 = x.dtype == np.float32 or (x.is_float and not plan.machine.half)
    return isinstance(node.op, ops.Conv) and node.op.groups == 1 and in_float32


@dataclass(frozen=True)
class Planes:
    """Rows `pitch` apart from `address`, in planes `plane` apart."""

    address: Address
    plane: int
    pitch: int

    def from_row(self, row: int) -> "Planes":
        return Planes(self.address + row * self.pitch, self.plane, self.pitch)


class TransformedLayer(ABC):
    def __init__(
        self,
        plan: Plan,
        node: Node,
        name: str,
        *,
        points: int,
        tiles: int,
        depth: int,
        filters: int,
    ) -> None:
        self.plan, self.node, self.points, self.tiles = plan, node, points, tiles
        self.axes, machine = axes_of(node), plan.machine
        self._pitches = [spread_pitch(4 * round_up(n, machine.lanes)) for n in (depth, filters)]
        columns = round_up(filters, machine.lanes)
        tile = best_tile(machine, FLOAT, tiles, columns)
        source_pitch, epilogue = self._pitches[0], Epilogue(self._pitches[1])
        self.product = Product(
            machine, FLOAT, tile, depth, columns, source_pitch, epilogue, has_parameters=False
        )
        self.weights_bytes = points * self.product.weights_bytes
        self._name = name
        self.kernel = f"{name} + gemm {tile.rows}x{self.product.panel_columns}"

    @abstractmethod
    def spread(self, tiles: range, planes: Planes) -> Call:
        """From the input to the planes."""

    @abstractmethod
    def collect(self, tiles: range, planes: Planes, spare: Address) -> Call:
        """From the planes of products to the output. `spare` has room for a row."""

    @abstractmethod
    def pack(self, weights: Array) -> Array:
        """From OHWI weights to each point's packed floats."""

    @property
    def cycles(self) -> float:
        machine = self.plan.machine
        vectors = self.tiles * self.points * sum(self._pitches) / machine.vector_bytes
        products = self.points * self.product.cycles(self.tiles)
        streaming = self.weights_bytes / machine.memory_bytes_per_cycle
        return max(products, streaming) + _TRANSFORM_CYCLES * vectors

    @cached_property
    def bias(self) -> Address:
        return self.plan.constant(weighted.parameters_of(self.node))

    def schedule(self) -> None:
        """With many tiles, each task takes a block of them through all three stages in its cache.

        With few, the weights are what is large, and the stages are steps that divide those.
        """
        plan, height, l2_bytes = self.plan, self.product.tile.rows, self.plan.machine.l2_bytes
        fitting = l2_bytes // 2 // (self.points * sum(self._pitches) * height)
        least = _LEAST_STREAMED_BLOCK if self.weights_bytes > l2_bytes else _LEAST_BLOCK
        block = max(fitting, least) * height
        if self.tiles >= _LEAST_BLOCKS_PER_THREAD * block * plan.settings.threads:
            plan.add(self.node, self.kernel, self._fused(block))
        else:
            plan.add(self.node, self.kernel, *self._staged())

    def _fused(self, block: int) -> Iterator[Task]:
        threads, scratch = self.plan.settings.threads, Scratch(self.plan)
        height = self.product.tile.rows
        groups = split(ceil_div(self.tiles, height), round_up(self.tiles // block, threads))
        block = max(map(len, groups)) * height
        inputs, products = (
            Planes(scratch.take(self.points * _plane(block, pitch)), _plane(block, pitch), pitch)
            for pitch in self._pitches
        )
        spare = scratch.take(self.product.partial_bytes(block) + products.pitch)
        panels = range(self.product.panels)
        for group in groups:
            tiles = range(group.start * height, min(group.stop * height, self.tiles))
            task = [self.spread(tiles, inputs)]
            for point in range(self.points):
                task += self._multiply(point, len(tiles), panels, inputs, products, spare)
            yield [*task, self.collect(tiles, products, spare)]

    def _staged(self) -> list[list[Task]]:
        plan, count = self.plan, self.tiles
        inputs, products = (
            Planes(Address(Buffer(self.points * _plane(count, pitch))), _plane(count, pitch), pitch)
            for pitch in self._pitches
        )
        spare = Scratch(plan).take(self.product.partial_bytes(count) + products.pitch)
        parts = split(count, plan.task_count(self.cycles / 8))
        shares = plan.settings.threads if self.points % plan.settings.threads else 1
        return [
            [[self.spread(part, inputs.from_row(part.start))] for part in parts],
            [
                self._multiply(point, count, panels, inputs, products, spare)
                for point in range(self.points)
                for panels in split(self.product.panels, shares)
            ],
            [[self.collect(part, products.from_row(part.start), spare)] for part in parts],
        ]

    def _multiply(
        self, point: int, rows: int, panels: range, inputs: Planes, products: Planes, spare: Address
    ) -> Task:
        calls = self.product.calls(
            self.node,
            rows,
            panels,
            source=inputs.address + point * inputs.plane,
            weights=self._weights + point * self.product.weights_bytes,
            target=products.address + point * products.plane,
            residual=NOWHERE,
            partial=spare,
        )
        return list(calls)

    @cached_property
    def _weights(self) -> Address:
        recipe, shape = f"{self._name} {self.product.recipe}", (self.weights_bytes // 4,)
        source = self.node.inputs[1].data
        packed = Constant.derive(recipe, self.pack, source, shape=shape, dtype=np.float32)
        return self.plan.constant(packed)


def _plane(rows: int, pitch: int) -> int:
    """An odd number of cache lines, so that a tile's points fall into different sets."""
    return round_up(rows * pitch, LINE_BYTES) | LINE_BYTES
