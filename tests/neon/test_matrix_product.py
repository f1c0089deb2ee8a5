"""A matrix product of two tensors, whose right operand is packed at run time."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.backends.neon.compiler import compile_plan
from graph_examples.backends.neon.loader import LoadedModel
from graph_examples.backends.neon.planning.matrix import MatrixProduct
from graph_examples.backends.neon.planning.plan import GraphPlan, Scratch
from graph_examples.backends.neon.planning.tasks import (
    NOWHERE,
    Address,
    ArenaBuffer,
    TaskGroup,
    call,
    split,
)
from graph_examples.backends.neon.planning.weighted import epilogue_emitter, epilogue_of
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.ref import RefProgram
from graph_examples.codegen.machine import AVX512
from graph_examples.codegen.vectors import LINE_BYTES, Element
from graph_examples.graph import Graph, ops
from graph_examples.support import cpu
from tests.backends import cases
from tests.neon.machines import MACHINE


def check(machine, dtype, shape, transposed):
    """Give a dense layer's weights as a second input, and compare with `ref` on the layer."""
    rows, depth, columns = shape
    b = cases.Builder(dtype)
    x, (weights, bias) = b.input(rows, depth), b.parameters(columns, depth)
    dense, (left,) = b.finish(b.add(ops.Dense(), x, weights, bias))
    right = weights.values() if transposed else weights.values().T
    matrix = replace(weights, shape=right.shape, constant=None)
    node = replace(dense.nodes[0], inputs=(x, matrix))

    plan = GraphPlan(Graph([x, matrix], [node], dense.outputs), CompileSettings(machine, threads=2))
    epilogue, element = epilogue_of(dense.nodes[0]), Element.of(matrix)
    emitter = epilogue_emitter(plan, epilogue, node.output)
    product = MatrixProduct.plan(
        machine, shape, Element.of(x), element, emitter, pitch=plan.pitch(x)
    )
    packed, operand = Address(ArenaBuffer(product.packed_bytes)), plan.address(x)
    strides = (plan.pitch(matrix), element.size)[:: -1 if transposed else 1]
    places = {"parameters": plan.constant(epilogue.parameter_rows()), "target": packed}
    packing = [
        list(
            product.packing_calls(
                node, panels, element, strides, source=plan.address(matrix), **places
            )
        )
        for panels in split(product.panels, 2)
    ]
    if product.packs_left:
        operand = Address(ArenaBuffer(rows * product.pitch + LINE_BYTES))
        im2col = product.im2col(Element.of(x), plan.pitch(x))
        packing.append(
            [call(im2col, node, source=plan.address(x), rows=operand, first=0, count=rows)]
        )
    multiplying = product.calls(
        node,
        rows,
        range(product.panels),
        left=operand,
        right=packed,
        output=plan.address(node.output),
        residual=NOWHERE,
        partial=Scratch(plan).take(product.partial_bytes(rows)),
    )
    plan.add(node, "product", [TaskGroup(packing)], [TaskGroup([list(multiplying)])])

    loaded = LoadedModel(compile_plan(plan))
    loaded.run([left, np.flip(right)])
    (actual,), (expected,) = loaded.run([left, right]), RefProgram(dense).run([left])
    loaded.close()
    tolerance = {"float32": 2e-5, "float16": 4e-3}.get(dtype, 0) * np.abs(expected * 1.0).max()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8"])
def test_many_panels_and_a_narrow_last_one(dtype, transposed):
    check(MACHINE, dtype, (13, 131, 205), transposed)


@settings(max_examples=settings.default.max_examples // 2)
@given(
    dtype=st.sampled_from(["float32", "float16", "int8", "uint8"]),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 70), st.integers(1, 70)),
    transposed=st.booleans(),
)
def test_any_shape(dtype, shape, transposed):
    check(MACHINE, dtype, shape, transposed)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_codes_that_keep_their_zero_points(dtype, pretend):
    """Dot products, where this processor has them or can imitate them."""
    machine = MACHINE if cpu.is_arm() else replace(AVX512, dot=True)
    pretend(machine)
    check(machine, dtype, (3, 39, 21), transposed=False)
