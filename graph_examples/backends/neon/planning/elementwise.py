"""Divides copies and element-wise formulas into tasks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from graph_examples.backends.copies import Walk, broadcast, copies_for, merge_axes
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.tasks import (
    Address,
    Task,
    TaskGroup,
    call,
    one_task_each,
)
from graph_examples.backends.neon.planning.transposes import transposing_step
from graph_examples.backends.neon.routines.elementwise import CopyFormula, Elementwise, Formula
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Array, Constant, Node, Shape, Tensor

_RUN = 1024  # A long contiguous run is cut into rows of this many elements, to be shared out.


@dataclass(frozen=True)
class _Strided:
    address: Address
    element: Element
    strides: tuple[int, ...]  # In elements.


class CopyPlan(LayerPlan):
    """Runs an operator that only moves elements, unless views have done it."""

    def schedule(self) -> None:
        plan, node = self.plan, self.node
        element = Element(node.output.dtype.name)

        def operand(path: Walk | float, shape: Shape) -> _Strided:
            if not isinstance(path, Walk):
                return _constant(plan, np.array(path, element.dtype), (0,) * len(shape))
            return _Strided(plan.element_address(path.storage, path.offset), element, path.strides)

        steps = []
        for copy in copies_for(node, plan.views):
            operands = [operand(path, copy.shape) for path in (copy.target, copy.source)]
            by_blocks = transposing_step(plan, node, copy)
            steps.append(by_blocks or _step(plan, node, CopyFormula(), copy.shape, operands))
        plan.add(node, "copy" if steps else "view", *steps)


class FormulaPlan(LayerPlan):
    """Applies a formula to the node's inputs, broadcast to its output. `by_channel` is one more."""

    def __init__(
        self,
        plan: GraphPlan,
        node: Node,
        formula: Formula,
        *,
        by_channel: Array | None = None,
    ) -> None:
        super().__init__(plan, node)
        self._formula, self._by_channel = formula, by_channel

    def schedule(self) -> None:
        plan, node, shape = self.plan, self.node, self.node.output.shape
        operands = [_broadcast(plan, tensor, shape) for tensor in (node.output, *node.inputs)]
        if self._by_channel is not None:
            operands.append(_constant(plan, self._by_channel, (0,) * (len(shape) - 1) + (1,)))
        plan.add(node, "elementwise", _step(plan, node, self._formula, shape, operands))


def _constant(plan: GraphPlan, values: Array, strides: tuple[int, ...]) -> _Strided:
    return _Strided(plan.constant(Constant.of(values)), Element(values.dtype.name), strides)


def _broadcast(plan: GraphPlan, tensor: Tensor, shape: Shape) -> _Strided:
    walk = broadcast(tensor, plan.views[tensor], shape)
    return _Strided(plan.address(tensor), Element.of(tensor), walk.strides)


def _step(
    plan: GraphPlan,
    node: Node,
    formula: Formula,
    shape: Shape,
    operands: Sequence[_Strided],
) -> list[TaskGroup]:
    """Share the outermost axis among tasks. The first operand is the output."""
    shape, merged = merge_axes(shape, *(operand.strides for operand in operands))
    if merged[0][-1] != 1:
        shape, merged = (*shape, 1), [(*own, 1) for own in merged]
    wanted = plan.task_count(math.prod(shape) * max(4 / plan.machine.lanes, 4 / shape[-1]))
    rest = 0
    if len(shape) == 1:
        rows, rest = divmod(shape[0], _RUN)
        shape, merged = (rows, _RUN), [(_RUN * stride, stride) for (stride,) in merged]
    elements = tuple(operand.element for operand in operands)
    strides = tuple(tuple(n * e.size for n in own) for own, e in zip(merged, elements, strict=True))
    whole = Elementwise(formula, shape[1:], elements, strides)

    def task(part: range, routine: Elementwise = whole) -> Task:
        starts = {
            name: operand.address + part.start * own[0]
            for name, operand, own in zip(routine.operands, operands, strides, strict=True)
        }
        return [call(routine, node, **starts, length=len(part))] if part else []

    rows = shape[0]
    if not rest:
        return one_task_each(rows, wanted, task)
    # The last task also takes the elements that do not fill a row.
    last = range(rows - rows // wanted, rows)
    ending = task(last) + task(range(rows, rows + 1), replace(whole, shape=(rest,)))
    return [*one_task_each(last.start, wanted - 1, task), TaskGroup([ending])]
