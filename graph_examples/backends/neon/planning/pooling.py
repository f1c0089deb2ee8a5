"""Pools, row by row."""

from graph_examples.backends.common.epilogue import Requantization
from graph_examples.backends.common.window import axes_of
from graph_examples.backends.neon.arithmetic.integers import Factor
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch
from graph_examples.backends.neon.planning.rows import RowPlan, RowWorker
from graph_examples.backends.neon.planning.tasks import Address, Task, call
from graph_examples.backends.neon.routines.float_math import FloatReduction
from graph_examples.backends.neon.routines.integer_math import LargestCode, MeanCode
from graph_examples.backends.neon.routines.pooling import PoolRow, Reduction
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Node, fixed_point, ops
from graph_examples.graph.sum_bounds import needs_wide_sums

_LARGEST_HALF_MEAN = 16  # The sum of more pixels would lose a digit in half precision.


class PoolPlan(RowPlan):
    def __init__(self, plan: GraphPlan, node: Node) -> None:
        super().__init__(plan, node)
        op, x, out = node.op, node.inputs[0], node.output
        assert isinstance(op, ops.Pool)
        self.kernel = f"{op.function} pool"
        self.down, across = axes_of(node)
        self.cycles = out.size * (op.kernel[0] * op.kernel[1] + 2) / plan.machine.lanes
        self._heights = op.counts(0, self.down.size, self.down.outputs)
        padded = -op.pads[1], across.size + op.pads[3]
        reduction, after_overflow = _reduction(node, op), None
        if plan.machine.half and x.dtype == "float16" and _suits_half(op):
            after_overflow = reduction if op.function == "avg" else None
            reduction = FloatReduction(op.function, in_half=True)
        self._routine = PoolRow(
            reduction,
            across,
            (0, across.size) if op.exclude_padding else padded,
            x.shape[3],
            Element.of(x),
            plan.pitch(x),
            plan.pitch(out),
            0 if op.function == "max" else op.kernel[0] * op.kernel[1],
            after_overflow,
        )

    def schedule(self) -> None:
        chunks = self.plan.chunks(self.node.output.shape[0], self.cycles)
        wanted = self.plan.chunk_task_count(chunks, self.cycles)

        def tasks(images: range) -> list[Task]:
            return [self.band_task(self._row, band) for band in self.bands(images, wanted)]

        self.plan.add(self.node, self.kernel, chunks.repeat(tasks))

    def row_worker(self, scratch: Scratch) -> RowWorker:
        return self._row

    def _row(self, row: int, sources: list[Address], target: Address) -> Task:
        pool = call(
            self._routine,
            self.node,
            output=target,
            height=self._heights[row % self.down.outputs],
            row_count=len(sources),
            rows=sources,
        )
        return [pool]


def _suits_half(op: ops.Pool) -> bool:
    is_small = op.kernel[0] * op.kernel[1] <= _LARGEST_HALF_MEAN
    return op.function == "max" or (op.function == "avg" and is_small)


def _reduction(node: Node, op: ops.Pool) -> Reduction:
    if node.output.is_float:
        return FloatReduction(op.function)
    if op.function == "max":
        return LargestCode()
    rescale = None
    if node.inputs[0].quantization != node.output.quantization:
        rescale = Requantization.of(node), Factor.of(fixed_point.output_rescale(node))
    return MeanCode(needs_wide_sums(node), rescale)
