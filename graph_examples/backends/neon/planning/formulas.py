"""The lowerings of element-wise operators: each chooses its formula, in floats or in integers."""

import numpy as np

from graph_examples.backends.common.epilogue import Requantization
from graph_examples.backends.neon.arithmetic.integers import Factor
from graph_examples.backends.neon.planning.elementwise import FormulaPlan
from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.routines.elementwise import Formula
from graph_examples.backends.neon.routines.float_math import FloatFormula
from graph_examples.backends.neon.routines.integer_math import (
    DequantizeFormula,
    IntegerFormula,
    ProductFormula,
    QuantizeFormula,
)
from graph_examples.backends.neon.routines.plain_math import (
    CastFormula,
    CompareFormula,
    IndexFormula,
)
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Node, fixed_point, ops


def activation(plan: GraphPlan, node: Node) -> FormulaPlan:
    """Plan one in floats. `code_maps` has made a table of each integer one."""
    assert isinstance(node.op, ops.Activation)
    return FormulaPlan(plan, node, FloatFormula("same", node.op))


def eltwise(plan: GraphPlan, node: Node) -> FormulaPlan:
    assert isinstance(node.op, ops.Eltwise)
    if node.output.is_float:
        return FormulaPlan(plan, node, FloatFormula(node.op.function, node.op.activation))
    return FormulaPlan(plan, node, _integer_formula(node, node.op.function))


def affine(plan: GraphPlan, node: Node) -> FormulaPlan:
    assert isinstance(node.op, ops.Affine)
    return FormulaPlan(plan, node, FloatFormula("affine", node.op.activation))


def yolo(plan: GraphPlan, node: Node) -> FormulaPlan:
    assert isinstance(node.op, ops.Yolo)
    is_size = node.op.is_size(node.output.shape[-1]).astype(np.float32)
    return FormulaPlan(plan, node, FloatFormula("logistic unless"), by_channel=is_size)


def convert(plan: GraphPlan, node: Node) -> FormulaPlan:
    assert isinstance(node.op, ops.Convert)
    x, out = node.inputs[0], node.output
    formula: Formula
    if out.is_float:
        formula = FloatFormula("same") if x.is_float else DequantizeFormula(x.scale)
    else:  # From floats, since codes to codes is a table.
        formula = QuantizeFormula(out.scale, Element.of(out), node.op.ties)
    return FormulaPlan(plan, node, formula)


def plain(plan: GraphPlan, node: Node) -> FormulaPlan:
    op = node.op
    if isinstance(op, ops.Cast):
        return FormulaPlan(plan, node, CastFormula(op.to))
    if isinstance(op, ops.Compare):
        return FormulaPlan(plan, node, CompareFormula(op.function))
    assert isinstance(op, ops.IntegerEltwise)
    if op.function == "floor_div" and node.inputs[1].constant:
        divisors = node.inputs[1].values()
        if ((divisors > 0) & (divisors & divisors - 1 == 0)).all():
            return FormulaPlan(plan, node, IndexFormula("shift"))
    return FormulaPlan(plan, node, IndexFormula(op.function))


def _integer_formula(node: Node, function: str) -> Formula:
    operands = fixed_point.operand_rescales(node) if function in ("add", "sub") else []
    factor, how = Factor.of(fixed_point.output_rescale(node)), Requantization.of(node)
    are_bytes = all(x.dtype.itemsize == 1 for x in (*node.inputs, node.output))
    if function == "mul" and are_bytes and factor.exponent < 0 and how.high - how.low == 255:
        return ProductFormula(factor, Element.of(node.output))
    return IntegerFormula(function, how, factor, tuple(map(Factor.of, operands)))
