"""Softmax, layer norm and LRN, whose rows are shared among tasks."""

from abc import abstractmethod

import numpy as np

from graph_examples.backends.neon.planning.plan import LayerPlan, Scratch
from graph_examples.backends.neon.planning.tasks import Address, Task, call, one_task_each
from graph_examples.backends.neon.routines import Routine
from graph_examples.backends.neon.routines.layer_norm import FloatLayerNorm
from graph_examples.backends.neon.routines.normalize import (
    ROWS_AT_ONCE,
    FloatLrn,
    FloatSoftmax,
    IntegerSoftmax,
)
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Constant, fixed_softmax, ops
from graph_examples.graph.views import row_length

_Rows = tuple[int, Element, int, int]  # The fields of a `RowRoutine`.


class NormalizationPlan(LayerPlan):
    @abstractmethod
    def routine(self, rows: _Rows) -> tuple[Routine, Address]:
        """The routine, and its table."""

    def schedule(self) -> None:
        plan, node, x, out = self.plan, self.node, self.node.inputs[0], self.node.output
        length = row_length(x)
        routine, table = self.routine((length, Element.of(x), plan.pitch(x), plan.pitch(out)))

        def task(rows: range) -> Task:
            target, source = (plan.address(t) + rows.start * plan.pitch(t) for t in (out, x))
            return [call(routine, node, output=target, input=source, rows=len(rows), table=table)]

        wanted = plan.task_count(20 * x.size / plan.machine.lanes)
        plan.add(node, node.op.kind, one_task_each(x.size // length, wanted, task))


class SoftmaxPlan(NormalizationPlan):
    def routine(self, rows: _Rows) -> tuple[Routine, Address]:
        plan, node = self.plan, self.node
        assert isinstance(node.op, ops.Softmax)
        if node.output.is_float:
            terms = Scratch(plan).take(4 * ROWS_AT_ONCE * (rows[0] + plan.machine.lanes))
            return FloatSoftmax(*rows, node.op.beta), terms
        exponentials = plan.constant(Constant.of(fixed_softmax.exponentials(node)))
        return IntegerSoftmax(*rows, node.output.zero_point), exponentials


class LayerNormPlan(NormalizationPlan):
    def routine(self, rows: _Rows) -> tuple[Routine, Address]:
        op, (_, scale, shift) = self.node.op, self.node.inputs
        assert isinstance(op, ops.LayerNorm)
        parts = (tensor.data.astype(np.float32) for tensor in (scale, shift))
        table = Constant.derive("stack", lambda *rows: np.stack(rows), *parts, shape=(2, rows[0]))
        return FloatLayerNorm(*rows, op.epsilon), self.plan.constant(table)


class LrnPlan(NormalizationPlan):
    def routine(self, rows: _Rows) -> tuple[Routine, Address]:
        plan, op = self.plan, self.node.op
        assert isinstance(op, ops.Lrn)
        squares = Scratch(plan).take(4 * (rows[0] + op.size + 2 * plan.machine.lanes))
        return FloatLrn(*rows, op), squares
