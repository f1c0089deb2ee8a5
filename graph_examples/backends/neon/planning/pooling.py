"""Pools, row by row."""

from collections.abc import Callable

from graph_examples.backends.neon.codegen.integers import Factor, Requantizer
from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.planning.plan import Address, Call, Plan, Scratch, Task, split
from graph_examples.backends.neon.planning.rows import input_rows, row_address
from graph_examples.backends.neon.routines.pooling import Pooling
from graph_examples.backends.neon.routines.window import axes_of
from graph_examples.graph import Node, fixed_point, ops
from graph_examples.graph.sum_bounds import needs_wide_sums


class PoolLayer:
    weights_bytes = 0

    def __init__(self, plan: Plan, node: Node) -> None:
        op, x, out = node.op, node.inputs[0], node.output
        assert isinstance(op, ops.Pool)
        self.plan, self.node = plan, node
        self.kernel = f"{op.function} pool"
        self.down, across = axes_of(node)
        self.cycles: float = out.size * (op.kernel[0] * op.kernel[1] + 2) / plan.machine.lanes
        self._divisors = op.counts(0, self.down.size, self.down.outputs)
        padded = -op.pads[1], across.size + op.pads[3]
        rescale = None
        if x.quantization != out.quantization:
            rescale = Requantizer.of(node), Factor.of(fixed_point.output_rescale(node))
        self._routine = Pooling(
            op.function,
            across,
            (0, across.size) if op.exclude_padding else padded,
            x.shape[3],
            Element.of(x),
            plan.pitch(x),
            plan.pitch(out),
            rescale,
            needs_wide_sums(node),
        )

    def schedule(self) -> None:
        plan, node = self.plan, self.node
        bands = split(node.output.shape[0] * self.down.outputs, plan.task_count(self.cycles))
        tasks = (
            [
                self._call(row, input_rows(plan, node, row), row_address(plan, node.output, row))
                for row in band
            ]
            for band in bands
        )
        plan.add(node, self.kernel, tasks)

    def row_worker(self, scratch: Scratch) -> Callable[[int, list[Address], Address], Task]:
        return lambda row, sources, target: [self._call(row, sources, target)]

    def _call(self, row: int, sources: list[Address], target: Address) -> Call:
        divisor = self._divisors[row % self.down.outputs]
        return Call(self._routine, (target, divisor, len(sources), *sources), self.node)
