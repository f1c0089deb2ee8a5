"""Dynamically quantised layers: products whose rows are rounded to codes as they are packed."""

from dataclasses import replace
from functools import cached_property

from graph_examples.backends.neon.planning.gemm import GemmPlan
from graph_examples.backends.neon.planning.matrix import MatrixProduct
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch, spread_pitch
from graph_examples.backends.neon.planning.tasks import (
    NOWHERE,
    Address,
    ArenaBuffer,
    Task,
    TaskGroup,
    call,
    one_task_each,
    split,
)
from graph_examples.backends.neon.routines.dynamic import (
    RANGE_BYTES,
    ROW_END_BYTES,
    DynamicEpilogue,
    FindRanges,
    QuantizeRows,
)
from graph_examples.backends.neon.routines.im2col import Im2col
from graph_examples.codegen.vectors import FLOAT32, LINE_BYTES, Element
from graph_examples.graph import Node, ops
from graph_examples.graph.ops.dynamic import span_count
from graph_examples.support.rounding import round_up


class DynamicGemmPlan(GemmPlan):
    """Where rows share a grid, a step before the product finds their range."""

    def __init__(self, plan: GraphPlan, node: Node) -> None:
        super().__init__(plan, node)
        self.can_chain = False
        self.kernel = f"quantize + gemm {self.product.microkernel.name} {self.product.tile}"
        x, span = node.inputs[0], ops.dynamic_span(node.op)
        assert span is not None
        self._spans, self._input_rows = span_count(span, x.shape), x.size // x.shape[-1]
        self._shares_grids = self._spans < self._input_rows or not self.conv.is_pointwise
        self._range_tasks = plan.task_count(x.size / plan.machine.lanes)
        # A lone span is shared among tasks, each of which finds the range of a part.
        parts = self._range_tasks if self._spans == 1 else 1
        self._parts = split(self._input_rows // self._spans, parts)

    def _plan_product(self) -> MatrixProduct:
        conv, machine, weights = self.conv, self.plan.machine, self.node.inputs[1]
        shape = conv.pixels, conv.depth, conv.group_filters
        operands = Element("uint8"), Element.of(weights)
        product = MatrixProduct.plan(
            machine, shape, *operands, self.emitter, pitch=None, weights=weights
        )
        assert isinstance(self.emitter, DynamicEpilogue)
        return replace(
            product,
            pitch=spread_pitch(round_up(product.row_bytes + ROW_END_BYTES, machine.vector_bytes)),
            zero_points=replace(product.zero_points, input=0),  # The epilogue makes up for it.
            epilogue=replace(self.emitter, keeps_zero_points=product.microkernel.keeps_zero_points),
        )

    @cached_property
    def _ranges(self) -> Address:
        size = self._spans * len(self._parts) * RANGE_BYTES
        return Address(ArenaBuffer(size)) if self._shares_grids else NOWHERE

    def _first_steps(self) -> list[list[TaskGroup]]:
        if not self._shares_grids:
            return []
        plan, x = self.plan, self.node.inputs[0]
        routine = FindRanges(x.shape[-1], plan.pitch(x))

        def task(place: int, row: int, count: int, rows: int) -> Task:
            source, ranges = plan.address(x) + row * plan.pitch(x), place * RANGE_BYTES
            places = {"source": source, "ranges": self._ranges + ranges}
            return [call(routine, self.node, **places, count=count, rows=rows)]

        if self._spans == 1:
            parts = enumerate(self._parts)
            return [[TaskGroup([task(place, part.start, 1, len(part)) for place, part in parts])]]
        rows = self._input_rows // self._spans

        def whole_spans(spans: range) -> Task:
            return task(spans.start, spans.start * rows, len(spans), rows)

        return [one_task_each(self._spans, self._range_tasks, whole_spans)]

    def _left(
        self, source: Address, first: int, count: int, group: int, rows: Address
    ) -> tuple[Address, Task]:
        """Windows are laid out as floats, a few at a time, and then rounded as any rows are."""
        conv, pitch = self.conv, self.plan.pitch(self.node.inputs[0])
        if conv.is_pointwise:
            return rows, self._quantize(source + first * pitch, pitch, first, count, rows)
        axes, window_bytes = (conv.down, conv.across), 4 * conv.depth
        im2col = Im2col(*axes, conv.group_inputs, FLOAT32, pitch, FLOAT32, window_bytes)
        task: Task = []
        for start in range(0, count, self._windows_at_once):
            some = {"first": first + start, "count": min(self._windows_at_once, count - start)}
            task.append(call(im2col, self.node, source=source, rows=self._windows, **some))
            target = rows + start * self.product.pitch
            task += self._quantize(self._windows, window_bytes, rows=target, **some)
        return rows, task

    def _quantize(self, source: Address, pitch: int, first: int, count: int, rows: Address) -> Task:
        product = self.product
        routine = QuantizeRows(
            product.depth,
            pitch,
            Element(product.microkernel.left.dtype),
            product.pitch,
            product.row_bytes,
            product.zero_points.row_factor,
            span_rows=self._shares_grids * self.conv.pixels // self._spans,
            parts=len(self._parts),
        )
        places = {"source": source, "rows": rows, "ranges": self._ranges}
        return [call(routine, self.node, **places, first=first, count=count)]

    @property
    def _windows_at_once(self) -> int:
        return max(self.plan.machine.l2_bytes // 4 // (4 * self.conv.depth), 1)

    @property
    def _windows(self) -> Address:
        """The windows' floats lie at the start of a thread's scratch memory."""
        return self._take_windows(Scratch(self.plan))

    def _take_windows(self, scratch: Scratch) -> Address:
        size = self._windows_at_once * 4 * self.conv.depth + LINE_BYTES
        return scratch.take(0 if self.conv.is_pointwise else size)

    def _workspace(self, scratch: Scratch, pixels: int) -> tuple[Address, Address]:
        self._take_windows(scratch)
        return super()._workspace(scratch, pixels)
