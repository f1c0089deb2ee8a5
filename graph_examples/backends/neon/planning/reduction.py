"""Reductions and arg-max, whose kept axes are shared among tasks."""

from collections.abc import Collection

from graph_examples.backends.copies import merge_axes
from graph_examples.backends.neon.planning.nests import Nest
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.tasks import Task, call
from graph_examples.backends.neon.routines.reduce import (
    Extreme,
    ExtremePlace,
    Fold,
    FoldAxes,
    Total,
)
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Node, ops

_CYCLES_PER_VECTOR = 4


class FoldPlan(LayerPlan):
    def __init__(
        self, plan: GraphPlan, node: Node, fold: Fold, axes: Collection[int], factor: float = 1
    ) -> None:
        super().__init__(plan, node)
        self._fold, self._axes, self._factor = fold, axes, factor

    def schedule(self) -> None:
        plan, node, x, out = self.plan, self.node, self.node.inputs[0], self.node.output
        shape, strides = merge_axes(out.shape, plan.strides(out), plan.strides(x))
        sizes = tuple(size if axis in self._axes else 1 for axis, size in enumerate(x.shape))
        folded, (folded_strides,) = merge_axes(sizes, plan.strides(x))
        if out.size == 1:  # Then the strides say nothing, and must not pass for contiguous.
            strides = [(0,), (0,)]
        # Codes keep their quantisation, so they need no zero point.
        details = folded, folded_strides, Element(x.dtype.name), Element(out.dtype.name)

        def task(part: Nest) -> Task:
            routine = FoldAxes(self._fold, part.shape, part.strides, *details, self._factor)
            return [call(routine, node, output=part.starts[0], input=part.starts[1])]

        whole = Nest(shape, (plan.address(out), plan.address(x)), tuple(strides))
        wanted = plan.task_count(_CYCLES_PER_VECTOR * (x.size / plan.machine.lanes + out.size))
        plan.add(node, "fold", whole.share(wanted, task))


def reduce(plan: GraphPlan, node: Node) -> FoldPlan:
    op = node.op
    assert isinstance(op, ops.Reduce)
    if op.selects:
        return FoldPlan(plan, node, Extreme(op.function == "min"), op.axes)
    factor = node.output.size / node.inputs[0].size if op.function == "avg" else 1
    return FoldPlan(plan, node, Total(), op.axes, factor)


def arg_max(plan: GraphPlan, node: Node) -> FoldPlan:
    op = node.op
    assert isinstance(op, ops.ArgMax)
    return FoldPlan(plan, node, ExtremePlace(op.smallest, op.last), (op.axis,))
