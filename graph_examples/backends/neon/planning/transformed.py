"""Layers that save multiplies by a transform, several smaller matrix products, and its inverse.

A tile of the input becomes one row in each of `points` planes, and each plane has its own weights.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from graph_examples.backends.neon.planning.matrix import MatrixProduct
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch, spread_pitch
from graph_examples.backends.neon.planning.tasks import (
    NOWHERE,
    Address,
    ArenaBuffer,
    Chunks,
    RoutineCall,
    Task,
    TaskGroup,
    call,
    split,
)
from graph_examples.backends.neon.planning.weighted import WeightedPlan
from graph_examples.backends.neon.routines.elementwise import CopyFormula, Elementwise
from graph_examples.backends.neon.routines.float_math import FloatEpilogue
from graph_examples.codegen.vectors import FLOAT32, LINE_BYTES, Element
from graph_examples.graph import Array, Constant, Node, ops
from graph_examples.support.rounding import ceil_div, round_up

_TRANSFORM_CYCLES = 3.5  # For one vector of one point, with its trip through the cache.
# Register tiles in a block, below which weights stream too fast: from L2, and from beyond it.
_LEAST_BLOCK, _LEAST_STREAMED_BLOCK = 2, 4
_LEAST_BLOCKS_PER_THREAD = 3


def may_transform(plan: GraphPlan, node: Node) -> bool:
    if plan.settings.convolution_method == "direct" or not isinstance(node.op, ops.Conv):
        return False
    return node.op.groups == 1 and node.operand("weights").is_float


def plane_element(plan: GraphPlan, node: Node) -> Element:
    """The type that a node is transformed and multiplied in."""
    return Element.of(node.inputs[0]) if plan.machine.half else FLOAT32


@dataclass(frozen=True)
class Planes:
    """Rows `pitch` apart from `address`, in planes `plane` apart."""

    address: Address
    plane: int
    pitch: int

    def from_row(self, row: int) -> "Planes":
        return Planes(self.address + row * self.pitch, self.plane, self.pitch)


class TransformedPlan(WeightedPlan):
    def __init__(
        self,
        plan: GraphPlan,
        node: Node,
        name: str,
        *,
        points: int,
        image_tiles: int,
        depth: int,
        filters: int,
    ) -> None:
        super().__init__(plan, node)
        machine = plan.machine
        self.axes, self.points = (self.conv.down, self.conv.across), points
        self._name, self._image_tiles = name, image_tiles
        self.tiles = self.conv.batch * image_tiles
        self.element = element = plane_element(plan, node)
        lanes = machine.vector_bytes // element.size
        self._pitches = [spread_pitch(element.size * round_up(n, lanes)) for n in (depth, filters)]
        self.product = MatrixProduct.plan(
            machine,
            (self.tiles, depth, round_up(filters, lanes)),
            element,
            element,
            FloatEpilogue(self._pitches[1], element),
            pitch=self._pitches[0],
            has_parameters=False,
        )
        self.kernel = f"{name} + gemm {self.product.microkernel.name} {self.product.tile}"
        self.weights_bytes = points * self.product.packed_bytes
        vectors = self.tiles * points * sum(self._pitches) / machine.vector_bytes
        products = points * self.product.cycles(self.tiles)
        streaming = self.weights_bytes / machine.memory_bytes_per_cycle
        self.cycles = max(products, streaming) + _TRANSFORM_CYCLES * vectors

    @abstractmethod
    def transform_input(self, tiles: range, planes: Planes) -> RoutineCall:
        """Fill the planes from the input."""

    @abstractmethod
    def transform_output(self, tiles: range, planes: Planes, spare: Address) -> RoutineCall:
        """Make the output from the planes of products. `spare` has room for a row."""

    @abstractmethod
    def pack(self, weights: Array) -> Array:
        """Turn OHWI weights into each point's packed floats."""

    @cached_property
    def bias(self) -> Address:
        return self.plan.constant(self.epilogue.parameter_rows())

    def schedule(self) -> None:
        """Add one step whose tasks take blocks of tiles through all three stages, in their caches.

        With few tiles the weights are what is large, so the stages are steps that divide those.
        """
        plan, height, l2_bytes = self.plan, self.product.tile.rows, self.plan.machine.l2_bytes
        fitting = l2_bytes // 2 // (self.points * sum(self._pitches) * height)
        least = _LEAST_STREAMED_BLOCK if self.weights_bytes > l2_bytes else _LEAST_BLOCK
        block = max(fitting, least) * height
        enough = _LEAST_BLOCKS_PER_THREAD * block * plan.settings.threads
        planes_bytes = self.points * self.tiles * sum(self._pitches)
        stays_in_l3 = self.weights_bytes <= plan.machine.l3_bytes // 2
        if self.tiles < enough and stays_in_l3 and plan.spills(planes_bytes, 1 / 2):
            block = _LEAST_BLOCK * height  # To read the weights again is then the lesser cost.
            enough = block * plan.settings.threads
        if self.tiles >= enough:
            chunks = Chunks.of_at_least(self.conv.batch, ceil_div(enough, self._image_tiles))
            steps = [chunks.repeat(lambda images: self._fused(images, block))]
        else:
            steps = [[TaskGroup(tasks)] for tasks in self._staged(planes_bytes)]
        plan.add(self.node, self.kernel, *steps)

    def _fused(self, images: range, block: int) -> Iterator[Task]:
        threads, scratch = self.plan.settings.threads, Scratch(self.plan)
        height = self.product.tile.rows
        chunk = range(images.start * self._image_tiles, images.stop * self._image_tiles)
        parts = split(ceil_div(len(chunk), height), round_up(len(chunk) // block, threads))
        block = max(map(len, parts)) * height
        # Each point's products take the place of the inputs of the point before.
        plane = _plane(block, max(self._pitches))
        start = scratch.take((self.points + 1) * plane)
        inputs = Planes(start + plane, plane, self._pitches[0])
        products = Planes(start, plane, self._pitches[1])
        spare = scratch.take(self.product.partial_bytes(block) + products.pitch)
        panels = range(self.product.panels)
        for part in parts:
            tiles = chunk[part.start * height : part.stop * height]
            task = [self.transform_input(tiles, inputs)]
            for point in range(self.points):
                task += self._multiply(point, len(tiles), panels, inputs, products, spare)
            yield [*task, self.transform_output(tiles, products, spare)]

    def _staged(self, planes_bytes: int) -> list[list[Task]]:
        plan, count = self.plan, self.tiles

        def in_arena(pitch: int) -> Planes:
            plane = _plane(count, pitch)
            return Planes(Address(ArenaBuffer(self.points * plane)), plane, pitch)

        inputs, products = map(in_arena, self._pitches)
        scratch = Scratch(plan)
        spare = scratch.take(self.product.partial_bytes(count) + products.pitch)
        parts = split(count, plan.task_count(self.cycles / 8))
        shares = plan.settings.threads if self.points % plan.settings.threads else 1
        # Where the weights push the planes out of the caches, one set of them is half the traffic.
        # A task then copies its plane aside, and writes the products over it.
        aside = None
        can_overwrite = shares == 1 and inputs.pitch == products.pitch
        if can_overwrite and plan.spills(self.weights_bytes + planes_bytes, 3 / 4):
            products, aside = inputs, Planes(scratch.take(inputs.plane), 0, inputs.pitch)

        def multiply(point: int, panels: range) -> Task:
            task = self._multiply(point, count, panels, aside or inputs, products, spare)
            if aside is None:
                return task
            strides = ((inputs.pitch, 4),) * 2
            copy = Elementwise(CopyFormula(), (inputs.pitch // 4,), (FLOAT32,) * 2, strides)
            plane = inputs.address + point * inputs.plane
            return [call(copy, self.node, output=aside.address, input0=plane, length=count), *task]

        return [
            [[self.transform_input(part, inputs.from_row(part.start))] for part in parts],
            [
                multiply(point, panels)
                for point in range(self.points)
                for panels in split(self.product.panels, shares)
            ],
            [[self.transform_output(part, products.from_row(part.start), spare)] for part in parts],
        ]

    def _multiply(
        self, point: int, rows: int, panels: range, inputs: Planes, products: Planes, spare: Address
    ) -> Task:
        calls = self.product.calls(
            self.node,
            rows,
            panels,
            left=inputs.address + point * inputs.plane,
            right=self._weights + point * self.product.packed_bytes,
            output=products.address + point * products.plane,
            residual=NOWHERE,
            partial=spare,
        )
        return list(calls)

    @cached_property
    def _weights(self) -> Address:
        recipe, element = f"{self._name} {self.product.recipe}", self.element
        shape = (self.points * self.product.packed_bytes // element.size,)
        source = self.node.inputs[1].data
        packed = Constant.derive(recipe, self.pack, source, shape=shape, dtype=element.dtype)
        return self.plan.constant(packed)


def _plane(rows: int, pitch: int) -> int:
    """An odd number of cache lines, so that a tile's points fall into different sets."""
    return round_up(rows * pitch, LINE_BYTES) | LINE_BYTES
