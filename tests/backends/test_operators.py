"""Each operator, in each type, on every target, against `ref`."""

from math import erf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import ops
from graph_examples.runtime import Session
from tests.backends import cases
from tests.backends.agreement import CL_OPTIONS, assert_agrees_with_ref, require_opencl

TARGETS = ["neon", "cl", "cpu"]
FLOATS, INTEGERS = ["float32", "float16"], ["int8", "uint8"]


def each_case(names, targets, *kinds):
    """Give each case each type on each target.

    PoCL compiles slowly, so on `cl` the two types of a kind take turns, unless TEST_CL is set.
    """
    rows = [
        (name, dtype, target)
        for number, name in enumerate(names)
        for target in targets
        for kind in kinds
        for dtype in ([kind[number % 2]] if target == "cl" and not CL_OPTIONS else kind)
    ]
    return pytest.mark.parametrize(("name", "dtype", "target"), rows)


@each_case(cases.ANY_TYPE, TARGETS, FLOATS, INTEGERS)
def test_operator(name, dtype, target):
    assert_agrees_with_ref(*cases.build(cases.ANY_TYPE[name], dtype), target)


@each_case(cases.FLOAT_ONLY, TARGETS, FLOATS)
def test_float_operator(name, dtype, target):
    assert_agrees_with_ref(*cases.build(cases.FLOAT_ONLY[name], dtype), target)


@each_case(cases.INTEGER_ONLY, ["neon", "cl"], INTEGERS)
def test_integer_operator(name, dtype, target):
    assert_agrees_with_ref(*cases.build(cases.INTEGER_ONLY[name], dtype), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", cases.INDEX_ONLY)
def test_index_operator(name, target):
    assert_agrees_with_ref(*cases.build(cases.INDEX_ONLY[name], "float32"), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", cases.DYNAMIC)
def test_dynamic_operator(name, target):
    assert_agrees_with_ref(*cases.build(cases.DYNAMIC[name], "float32"), target)


@pytest.mark.parametrize("target", ["ref", "neon", "cl"])
def test_a_dynamic_row_of_zeros_gives_the_bias_and_one_that_is_not_finite_gives_nan(target):
    if target == "cl":
        require_opencl()
    graph, (x,) = cases.build(cases.DYNAMIC["rows"], "float32")
    x[0, 0], x[0, 1, 3], x[0, 2, 76], x[0, 3, 40], x[0, 4, 9] = 0, np.nan, np.inf, -np.inf, -np.nan
    with Session(graph, target, fallback=False) as session:
        (y,) = session.run(x)
    bias = graph.nodes[0].operand("bias").values()
    np.testing.assert_allclose(y[0, 0], [b * (1 + erf(b / 2**0.5)) / 2 for b in bias], atol=1e-5)
    assert np.isnan(y[0, 1:5]).all()
    assert np.isfinite(y[0, 5:]).all()


ODD = {
    "huge_stride": cases.conv((1, 5, 5, 8), 8, (3, 3), stride=(10**5, 10**5)),
    "windows_of_padding": cases.conv((1, 3, 3, 8), 8, (3, 3), pads=(5, 16, 7, 18), groups=8),
    "long_filter": cases.conv((1, 1, 1500, 1), 8, (1, 1025), pads=(0, 512, 0, 512)),
    "padded_scalar": cases.unary(ops.Pad(())),
}


@pytest.mark.parametrize("target", ["neon", "cl"])
@pytest.mark.parametrize("name", ODD)
def test_odd_shape(name, target):
    assert_agrees_with_ref(*cases.build(ODD[name], "float32"), target)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def convolutions(draw):
    kernel = draw(st.sampled_from([(1, 1), (3, 3)]) | pairs(1, 5))
    dilation = draw(st.just((1, 1)) | pairs(1, 2))
    groups = draw(st.sampled_from([1, 1, 2, 3, 8, 20]))
    widths = st.sampled_from([1, 2, 3, 4, 8, 13, 16, 36][: 8 if groups < 8 else 5])
    size = [(k - 1) * d + draw(st.integers(1, 16)) for k, d in zip(kernel, dilation, strict=True)]
    return cases.conv(
        (draw(st.integers(1, 2)), *size, groups * draw(widths)),
        groups * draw(widths),
        kernel,
        stride=draw(st.just((1, 1)) | pairs(1, 3)),
        pads=draw(pairs(0, 2)) + draw(pairs(0, 2)),
        dilation=dilation,
        groups=groups,
        activation=draw(st.sampled_from([ops.IDENTITY, ops.RELU, ops.RELU6])),
        rounding=draw(st.sampled_from(["double", "single"])),
    )


@st.composite
def pools(draw):
    kernel = draw(pairs(2, 4))
    pads = draw(pairs(0, 1)) + draw(pairs(0, 1))
    stride = tuple(draw(st.integers(1, kernel[i] - pads[2 + i])) for i in (0, 1))
    function = draw(st.sampled_from(["max", "avg"]))
    op = ops.Pool(function, kernel, stride, pads, draw(st.booleans()), draw(st.booleans()))
    return cases.unary(op, draw(st.integers(1, 2)), *draw(pairs(4, 12)), draw(st.integers(1, 40)))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
@given(case=convolutions() | convolutions() | pools(), seed=st.integers(0, 2**16))
def test_any_window(case, seed, dtype, target):
    assert_agrees_with_ref(*cases.build(case, dtype, seed), target)


@pytest.mark.parametrize("target", ["neon", "cl"])
@given(st.integers(1, 3), st.integers(1, 5000), st.floats(0, 1), st.sampled_from(FLOATS + INTEGERS))
def test_any_top_k(target, rows, length, share, dtype):
    case = cases.unary(ops.TopK(max(round(share**4 * length), 1)), rows, length)
    assert_agrees_with_ref(*cases.build(case, dtype), target)


@pytest.mark.parametrize("target", ["neon", "cl"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_top_k_of_numbers_that_are_not_finite(dtype, target):
    values = [0.0, np.nan, -np.inf, -0.0, np.inf, -np.nan, 0.0, -1]
    graph, feed = cases.build(lambda b: b.add(ops.TopK(8), b.plain(values, dtype)), dtype)
    assert RefProgram(graph).run(feed)[0].tolist() == [1, 5, 4, 0, 3, 6, 7, 2]
    assert_agrees_with_ref(graph, feed, target)


@pytest.mark.parametrize("target", ["neon", "cl"])
@given(pairs(1, 3), pairs(1, 90), st.sampled_from([0, 0.31, 1]), st.sampled_from([-np.inf, 0.5, 2]))
def test_any_suppression(target, lists, sizes, overlap, least):
    case = cases.suppression(*lists, max(sizes), min(sizes), overlap, least)
    assert_agrees_with_ref(*cases.build(case, "float32"), target)


@pytest.mark.parametrize("target", TARGETS)
def test_trace_and_profile_cover_the_layers(target):
    if target == "cl":
        require_opencl()
    graph, feed = cases.build(cases.residual_block, "float32")
    with Session(graph, target, Options(threads=2), fallback=False) as session:
        expected = dict(RefProgram(session.graph).trace(feed))
        traced, profile = session.trace(*feed), session.profile(*feed)
    assert list(traced) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(traced[name], values, atol=1e-3)
    assert sum(row.flops for row in profile) == graph.flops
