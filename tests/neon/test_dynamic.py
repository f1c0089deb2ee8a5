"""Dynamically quantised layers, with each machine's microkernels."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.graph import ops
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.test_emulated_kernels import check
from tests.utils.test_arm_cycles import needs_programs


@st.composite
def layers(draw):
    side, channels, filters = (
        draw(st.sampled_from([1, 1, 3])),
        *draw(st.tuples(*[st.integers(1, 140)] * 2)),
    )
    span = draw(st.sampled_from(["image", "tensor", "row"][: 3 if side == 1 else 2]))
    shape = *draw(st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))), channels
    codes, residual = draw(st.sampled_from(["int8", "uint8"])), draw(st.booleans())
    op = ops.Conv(pads=(side // 2,) * 4, dynamic=span)
    case = cases.dynamic(op, shape, filters, side, side, channels, codes=codes, residual=residual)
    return cases.build(case, "float32", draw(st.integers(0, 2**16)))


@given(layers(), st.integers(1, 3))
def test_any_layer(layer, threads):
    assert_agrees_with_ref(*layer, "neon", threads=threads)


@needs_programs
@pytest.mark.parametrize("core", ["cortex-a76", "cortex-a72", "cortex-a53"])
@pytest.mark.parametrize("name", ["rows", "padded_zero_points"])
def test_arm_cores(core, name):
    check(core, *cases.build(cases.DYNAMIC[name], "float32"))
