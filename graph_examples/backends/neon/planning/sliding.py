"""Depthwise, narrowly grouped and first-layer convolutions, row by row."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.planning import weighted
from graph_examples.backends.neon.planning.plan import Address, Call, Plan, Scratch, Task, split
from graph_examples.backends.neon.planning.rows import input_rows, row_address
from graph_examples.backends.neon.routines.schemes import MAX_HALF_TERMS
from graph_examples.backends.neon.routines.sliding import Grouping, Sliding, weight_type
from graph_examples.backends.neon.routines.window import axes_of
from graph_examples.graph import Array, Constant, Node, ops
from graph_examples.graph.sum_bounds import MAX_INT32_PRODUCTS, needs_wide_sums
from graph_examples.support.rounding import ceil_div

_WIDEST_TILE = 14
_WIDEST_GROUP = 32
_FIRST_LAYER_CHANNELS = 4
# A row of taps is unrolled anew for each tile that meets the padding: the code grows as its square.
_WIDEST_KERNEL = 96


def suits_sliding(node: Node, lanes: int) -> bool:
    """Whether gathering windows for a matrix product would cost more than the product saves."""
    assert isinstance(node.op, ops.Conv)
    filters, height, width, inputs = node.inputs[1].shape
    filters //= node.op.groups
    if width > _WIDEST_KERNEL:
        return False
    if height * width * inputs > MAX_INT32_PRODUCTS and needs_wide_sums(node):
        return False
    if node.op.groups > 1:
        return filters < lanes or (height * width > 1 and filters <= _WIDEST_GROUP)
    narrow = inputs <= _FIRST_LAYER_CHANNELS or filters <= lanes
    return narrow and width > 1 and node.output.dtype == np.float32


class SlidingLayer:
    def __init__(self, plan: Plan, node: Node) -> None:
        assert isinstance(node.op, ops.Conv)
        self.plan, self.node = plan, node
        machine, (x, weights) = plan.machine, node.inputs[:2]
        self.down, across = axes_of(node)
        self.terms = weights.size // weights.shape[0]
        sums = "float" if x.is_float else "i32"
        if x.dtype == np.float16 and machine.half and self.terms <= MAX_HALF_TERMS:
            sums = "half"
        lanes = machine.lanes * (2 if sums == "half" else 1)
        grouping = Grouping(weights.shape[3], weights.shape[0] // node.op.groups, lanes)
        tile = machine.registers - across.kernel - (1 if x.is_float else 3)
        if machine.is_arm and grouping.inputs > 1:  # Inputs stay in registers for their turns.
            tile = (tile + across.stride - 2) // (1 + across.stride)
        self.routine = Sliding(
            across,
            self.down.kernel,
            node.op.groups,
            grouping,
            Element.of(x),
            plan.pitch(x),
            weighted.epilogue_of(plan, node),
            sums,
            tile=min(max(tile, 4), _WIDEST_TILE),
        )
        self.weights_bytes = self._vectors(node.op.groups) * self.routine.vector_bytes(machine)

    def _vectors(self, groups: int) -> int:
        grouping = self.routine.grouping
        if grouping.packed:
            return ceil_div(groups * grouping.filters, grouping.lanes)
        return groups * ceil_div(grouping.filters, grouping.lanes)

    @property
    def kernel(self) -> str:
        return f"sliding {self.routine.tile}x{self.routine.grouping.lanes}"

    @property
    def cycles(self) -> float:
        pixels = self.node.output.size // self.node.output.shape[3]
        each = self.terms / self.plan.machine.fma_per_cycle + 4
        return pixels * self._vectors(self.routine.groups) * each

    def schedule(self) -> None:
        """Groups are taken in blocks whose weights stay in L1 from row to row."""
        plan, node, grouping = self.plan, self.node, self.routine.grouping
        unit = grouping.lanes // grouping.filters if grouping.packed else 1
        unit *= ceil_div(16, unit * grouping.filters)  # Whole cache lines, so threads share none.
        units = ceil_div(self.routine.groups, unit)
        wanted = plan.task_count(self.cycles)
        rows = node.output.shape[0] * self.down.outputs
        count = max(self.weights_bytes // plan.machine.l1_bytes * 2, ceil_div(wanted, rows))
        blocks = [
            range(part.start * unit, min(part.stop * unit, self.routine.groups))
            for part in split(units, 1 << (count - 1).bit_length())
        ]
        tasks = [
            [
                self._call(row, input_rows(plan, node, row), row_address(plan, node.output, row), b)
                for row in band
            ]
            for band in split(rows, ceil_div(wanted, len(blocks)))
            for b in blocks
        ]
        plan.add(node, self.kernel, tasks)

    def row_worker(self, scratch: Scratch) -> Callable[[int, list[Address], Address], Task]:
        groups = range(self.routine.groups)
        return lambda row, sources, target: [self._call(row, sources, target, groups)]

    def _call(self, row: int, sources: list[Address], target: Address, groups: range) -> Call:
        routine, size = self.routine, self.routine.element.size
        taps = self.down.taps(row % self.down.outputs)
        column = groups.start * routine.grouping.filters * size
        arguments: tuple[Address | int, ...] = (
            self._weights + self._vectors(groups.start) * routine.vector_bytes(self.plan.machine),
            target + column,
            weighted.residual_at(self.plan, self.node, row * routine.across.outputs) + column,
            min(taps, default=0),
            len(taps),
            *(source + groups.start * routine.grouping.inputs * size for source in sources),
        )
        return Call(replace(routine, groups=len(groups)), arguments, self.node)

    @cached_property
    def _weights(self) -> Address:
        grouping, groups = self.routine.grouping, self.routine.groups
        dtype = weight_type(self.routine.sums, self.plan.machine)

        def by_vector(values: Array) -> Array:
            """From one entry a filter to (vector, lane, ...), with zeros in the spare lanes."""
            runs = values.reshape(1 if grouping.packed else groups, -1, *values.shape[1:])
            margins = [(0, 0)] * runs.ndim
            margins[1] = 0, -runs.shape[1] % grouping.lanes
            return np.pad(runs, margins).reshape(-1, grouping.lanes, *values.shape[1:])

        def pack(weights: Array, parameters: Array) -> Array:
            taps = by_vector(weights).transpose(0, 2, 4, 3, 1).copy()
            for lane in range(grouping.lanes * grouping.packed):
                order = [grouping.channel(lane, turn) for turn in range(grouping.inputs)]
                taps[..., lane] = taps[..., lane][:, :, order]
            taps = taps.view(np.uint16) if dtype == "uint32" else taps
            parts = by_vector(parameters.T).swapaxes(1, 2), taps.astype(dtype)
            return np.hstack([p.reshape(len(p), -1).copy().view(np.uint8) for p in parts])

        sources = weighted.centred_weights(self.node), weighted.parameters_of(self.node)
        recipe, shape = f"sliding {grouping} {groups} {dtype}", (self.weights_bytes,)
        return self.plan.constant(
            Constant.derive(recipe, pack, *sources, shape=shape, dtype=np.uint8)
        )
