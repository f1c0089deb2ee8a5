"""Copies, element-wise operators and row normalisations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.backends.copies import Walk, broadcast, copies_for, merge_axes
from graph_examples.backends.neon.codegen.integers import Factor, Requantizer
from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.planning.plan import (
    NOWHERE,
    Address,
    Call,
    Plan,
    Scratch,
    Task,
    split,
)
from graph_examples.backends.neon.routines import Routine, elementwise, normalize
from graph_examples.graph import (
    Array,
    Constant,
    Node,
    Shape,
    Tensor,
    fixed_point,
    fixed_softmax,
    ops,
)
from graph_examples.graph.views import row_length

_RUN = 1024  # A long contiguous run is cut into rows of this many elements, to be shared out.


@dataclass(frozen=True)
class _Operand:
    address: Address
    element: Element
    strides: tuple[int, ...]  # In elements.


def schedule_movement(plan: Plan, node: Node) -> None:
    element = Element(node.output.dtype.name)

    def operand(walk: Walk) -> _Operand:
        return _Operand(plan.element_address(walk.storage, walk.offset), element, walk.strides)

    steps = []
    for copy in copies_for(node, plan.views):
        if isinstance(copy.source, Walk):
            source = operand(copy.source)
        else:
            source = _constant(plan, np.array(copy.source, element.dtype), (0,) * len(copy.shape))
        steps.append(
            _tasks(plan, node, elementwise.Move(), copy.shape, [operand(copy.target), source])
        )
    plan.add(node, "copy" if steps else "view", *steps)


def schedule_elementwise(plan: Plan, node: Node) -> None:
    shape = node.output.shape
    operands = [_broadcast(plan, tensor, shape) for tensor in (node.output, *node.inputs)]
    table = NOWHERE
    if isinstance(node.op, ops.Yolo):
        is_size = node.op.is_size(shape[-1]).astype(np.float32)
        operands.append(_constant(plan, is_size, (0,) * (len(shape) - 1) + (1,)))
    elif isinstance(node.op, ops.Activation) and not node.output.is_float:
        table = plan.constant(Constant.of(fixed_point.activation_table(node)))
    plan.add(node, "elementwise", _tasks(plan, node, _formula(node), shape, operands, table))


def _formula(node: Node) -> elementwise.Formula:
    op, x, out = node.op, node.inputs[0], node.output
    if isinstance(op, ops.Convert) and x.is_float and not out.is_float:
        return elementwise.Quantize(out.scale, Element.of(out), op.ties)
    if isinstance(op, ops.Convert) and out.is_float:
        return elementwise.Float("same") if x.is_float else elementwise.Dequantize(x.scale)
    if isinstance(op, ops.Activation):
        return elementwise.Float("same", op) if out.is_float else elementwise.Lookup()
    if isinstance(op, ops.Affine):
        return elementwise.Float("affine", op.activation)
    if isinstance(op, ops.Yolo):
        return elementwise.Float("logistic unless")
    if isinstance(op, ops.Eltwise) and out.is_float:
        return elementwise.Float(op.function, op.activation)
    function = op.function if isinstance(op, ops.Eltwise) else "same"
    operands = fixed_point.operand_rescales(node) if function in ("add", "sub") else []
    factor = Factor.of(fixed_point.output_rescale(node))
    return elementwise.Integer(
        function, Requantizer.of(node), factor, tuple(map(Factor.of, operands))
    )


def _constant(plan: Plan, values: Array, strides: tuple[int, ...]) -> _Operand:
    return _Operand(plan.constant(Constant.of(values)), Element(values.dtype.name), strides)


def _broadcast(plan: Plan, tensor: Tensor, shape: Shape) -> _Operand:
    walk = broadcast(tensor, plan.views[tensor], shape)
    return _Operand(plan.address(tensor), Element.of(tensor), walk.strides)


def _tasks(
    plan: Plan,
    node: Node,
    formula: elementwise.Formula,
    shape: Shape,
    operands: Sequence[_Operand],
    table: Address = NOWHERE,
) -> list[Task]:
    """The first operand is the output."""
    shape, strides = merge_axes(shape, *(operand.strides for operand in operands))
    if strides[0][-1] != 1:
        shape, strides = (*shape, 1), [(*pace, 1) for pace in strides]
    elements = tuple(operand.element for operand in operands)
    paces = [tuple(n * e.size for n in pace) for pace, e in zip(strides, elements, strict=True)]
    wanted = plan.task_count(math.prod(shape) * max(4 / plan.machine.lanes, 4 / shape[-1]))

    def call(inner: Shape, paces: list[tuple[int, ...]], part: range) -> Task:
        starts = [o.address + part.start * pace[0] for o, pace in zip(operands, paces, strict=True)]
        routine = elementwise.Elementwise(formula, inner, elements, tuple(paces))
        return [Call(routine, (*starts, table, len(part)), node)]

    if len(shape) > 1:
        return [call(shape[1:], paces, part) for part in split(shape[0], wanted)]
    rows, rest = divmod(shape[0], _RUN)
    paces = [(_RUN * pace, pace) for (pace,) in paces]
    tasks = [call((_RUN,), paces, part) if part else [] for part in split(rows, wanted)]
    if rest:
        tasks[-1] += call((rest,), paces, range(rows, rows + 1))
    return tasks


def schedule_normalization(plan: Plan, node: Node) -> None:
    op, x, out = node.op, node.inputs[0], node.output
    length = row_length(x)
    shape = length, Element.of(x), plan.pitch(x), plan.pitch(out)
    routine: Routine
    if isinstance(op, ops.Lrn):
        routine = normalize.Lrn(*shape, op)
        extra = Scratch(plan).take(4 * (length + op.size + 2 * plan.machine.lanes))
    elif isinstance(op, ops.Softmax) and x.is_float:
        routine = normalize.Softmax(*shape, op.beta)
        extra = Scratch(plan).take(4 * (length + plan.machine.lanes))
    else:
        routine = normalize.IntegerSoftmax(*shape, out.zero_point)
        extra = plan.constant(Constant.of(fixed_softmax.exponentials(node)))

    def task(rows: range) -> Task:
        places = (plan.address(tensor) + rows.start * plan.pitch(tensor) for tensor in (out, x))
        return [Call(routine, (*places, len(rows), extra), node)]

    wanted = plan.task_count(20 * x.size / plan.machine.lanes)
    plan.add(node, op.kind, map(task, split(x.size // length, wanted)))
