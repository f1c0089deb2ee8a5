"""Arithmetic in half precision, as on a Cortex-A76. x86 runs the same IR, less the assembly."""

from dataclasses import replace

import numpy as np
import pytest

import graph_examples
from graph_examples.backends.base import Options
from graph_examples.backends.neon import microkernels
from graph_examples.backends.neon.microkernels.broadcast import unrolled_loop
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel
from graph_examples.backends.ref import RefProgram
from graph_examples.check import expect
from graph_examples.codegen.machine import NEON
from graph_examples.codegen.values import Value
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support import cpu
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.machines import MACHINE

pytestmark = pytest.mark.runs_if(not cpu.is_arm() or MACHINE.half)


def multiply_add(value, factor, addend):
    """x86 would call a library for this in half precision."""
    wide = (value.like(each).to("float") for each in (factor, addend))
    return value.to("float").intrinsic("fma", *wide).to(value.type.element)


def for_x86(kernel):
    loop = {"inner_loop": unrolled_loop} if isinstance(kernel, GemmMicrokernel) else {}
    return replace(kernel, isa="avx2", needs=(), **loop)


ARM_KERNELS = [k for k in microkernels.MICROKERNELS if k.isa == "neon" and "float16" in k.serves]
PORTED_KERNELS = list(map(for_x86, ARM_KERNELS))


@pytest.fixture(autouse=True)
def half_arithmetic(pretend, monkeypatch):
    if not cpu.is_arm():
        monkeypatch.setattr(microkernels, "MICROKERNELS", PORTED_KERNELS)
        monkeypatch.setattr(Value, "multiply_add", multiply_add)
        pretend(replace(NEON, isa="avx2", half=True, registers=16))


def kernels(graph, feed, **options):
    with Session(graph, "neon", Options(**{"threads": 2} | options)) as session:
        return " ".join(row.kernel for row in session.profile(*feed))


def layer(op, shape, weights, bias=0):
    graph = Graph()
    bias = Tensor.of("b", np.full(len(weights), bias, np.float16))
    x = graph.add_input("x", shape, np.float16)
    graph.outputs = [graph.add(op, x, Tensor.of("w", weights.astype(np.float16)), bias)]
    return graph


def cancelling(filters, *shape, sign=1):
    """Weights whose first third takes a sum past 65504, and whose second third brings it back."""
    third = np.prod(shape) // 3
    taps = np.repeat([8 * sign, -8 * sign, 1 / third], third)
    return (np.linspace(0.5, 1, filters)[:, None] * taps).reshape(filters, *shape)


@pytest.mark.parametrize("sign", [1, -1])  # A ReLU would hide the second.
@pytest.mark.parametrize(
    ("kernel", "shape", "weights", "groups"),
    [
        ("gemm f16", (1, 3, 5, 48), (27, 1, 1, 48), 1),
        ("gemm f16", (1, 1, 3, 768), (9, 1, 1, 768), 1),
        ("gemm f16", (1, 1, 1, 9216), (9, 1, 1, 9216), 1),
        ("sliding", (1, 4, 6, 11), (11, 3, 3, 1), 11),
        ("sliding", (1, 4, 4, 8), (8, 3, 3, 4), 2),
    ],
)
def test_a_sum_may_pass_the_largest_half_if_its_result_fits(kernel, shape, weights, groups, sign):
    op = ops.Conv(groups=groups, activation=ops.RELU)
    graph = layer(op, shape, cancelling(*weights, sign=sign), bias=512)
    feed = [np.full(shape, 2**13, np.float16)]
    assert kernel in kernels(graph, feed)
    assert_agrees_with_ref(graph, feed, "neon")


def test_an_overflow_in_any_one_sum_is_noticed():
    pixels, filters = 7, 19
    for column in range(0, filters, 6):
        weights = np.full((filters, 1, 1, 3), 0.25)
        weights[column] = cancelling(1, 1, 1, 3, sign=-1)
        graph = layer(ops.Conv(activation=ops.RELU), (1, 1, pixels, 3), weights)
        with Session(graph, "neon", Options(threads=1)) as session:
            for pixel in np.eye(pixels, dtype=np.float16):
                x = np.broadcast_to(pixel[:, None] * 2**15, (1, 1, pixels, 3))
                expected = x.astype(np.float64) @ weights[:, 0, 0].T
                np.testing.assert_array_equal(session.run(x)[0], expected)


def test_a_residual_may_pass_the_largest_half_before_a_leaky_relu():
    graph = Graph()
    x = graph.add_input("x", (1, 1, 2, 8), np.float16)
    weights = Tensor.of("w", np.eye(8, dtype=np.float16).reshape(8, 1, 1, 8))
    y = graph.add(ops.Conv(), x, weights, Tensor.of("b", np.zeros(8, np.float16)))
    graph.outputs = [graph.add(ops.Eltwise("add", ops.Activation("leaky_relu", 0.1)), y, x)]
    assert_agrees_with_ref(graph, [np.full(x.shape, -50000, np.float16)], "neon")


@pytest.mark.parametrize("depth", [4096, 60000])
def test_a_long_sum_does_not_stall(depth):
    """In one half-precision sum, ones would stop counting at 2048."""
    graph = layer(ops.Dense(), (1, depth), np.ones((8, depth)))
    assert_agrees_with_ref(graph, [np.ones((1, depth), np.float16)], "neon")


CASES = {
    "blocks": cases.conv((1, 3, 3, 300), 27, activation=ops.Activation("hard_swish")),
    "swish": cases.conv((1, 2, 3, 20), 11, activation=ops.Activation("swish", 1.0)),
    "depthwise": cases.conv((1, 4, 5, 11), 11, (3, 3), pads=cases.SAME, groups=11),
    "wide_groups": cases.conv((1, 3, 3, 64), 32, (3, 3), pads=cases.SAME, groups=2),
}


@pytest.mark.parametrize("name", CASES)
def test_layer(name):
    assert_agrees_with_ref(*cases.build(CASES[name], "float16"), "neon")


def winograd_layer(channels, side=9, filters=35, **attributes):
    return cases.conv((2, side, side + 1, channels), filters, (3, 3), **attributes)


@pytest.mark.parametrize("channels", [35, 260])
def test_winograd_keeps_the_accuracy_of_half(channels):
    graph, feed = cases.build(winograd_layer(channels, pads=(1, 0, 2, 1)), "float16")
    assert "winograd 2x2 + gemm f16" in kernels(graph, feed)
    assert_agrees_with_ref(graph, feed, "neon")


def test_fast_math_allows_a_larger_winograd_tile():
    graph, feed = cases.build(winograd_layer(64, side=15, pads=cases.SAME), "float16")
    assert "winograd 4x4 + gemm f16" in kernels(graph, feed, fast_math=True)
    with Session(graph, "neon", Options(fast_math=True)) as session:
        (actual,), (expected,) = session.run(*feed), RefProgram(graph).run(feed)
    np.testing.assert_allclose(actual, expected, atol=0.01 * float(np.abs(expected).max()))


@pytest.mark.parametrize("fast_math", [False, True])
def test_verdicts_pass_a_sound_layer_and_fail_a_faulty_one(fast_math, monkeypatch):
    """The tanh keeps the peak low, while the sums and their rounding errors are large."""
    tanh = ops.Activation("tanh", 1.0, 1.0)
    case = winograd_layer(64, side=23, pads=cases.SAME, activation=tanh)
    graph, feed = cases.build(case, "float16")

    def verdicts(gain):
        verdict = expect(ours, feed).judge([gain * ours.run(*feed)[0]])
        return verdict.passed, graph_examples.compare_layers(ours, ref, *feed).passed

    with Session(graph, "neon", Options(fast_math=fast_math)) as ours, Session(graph, "ref") as ref:
        assert verdicts(1) == (True, True)
        faulty = {name: 0.8 * values for name, values in ours.trace(*feed).items()}
        monkeypatch.setattr(ours, "trace", lambda *_: faulty)
        assert verdicts(0.8) == (False, False)


@pytest.mark.parametrize(
    ("stage", "pixels", "weights"),
    [("input transform", 40000, 1e-3), ("products", 2000, 1), ("weight transform", 1e-4, 50000)],
)
def test_any_stage_of_winograd_may_overflow_if_the_result_fits(stage, pixels, weights):
    """Two channels with opposite weights are loud in one corner, and only nearly cancel."""
    b = cases.Builder("float16")
    x, residual = b.input(2, 9, 10, 35), b.input(2, 9, 10, 35)
    taps, bias = b.parameters(35, 3, 3, 35)
    loud = taps.values().copy()
    loud[..., 0], loud[..., 34] = -2 * min(weights, 30000), 2 * min(weights, 30000)
    y = b.add(ops.Conv(pads=cases.SAME), x, Tensor.of("w", loud), bias)
    graph, feed = b.finish(b.add(ops.Eltwise("add", ops.RELU), y, residual))
    feed[0][..., [0, 34]] = 0
    feed[0][1, 4:, 5:, 0], feed[0][1, 4:, 5:, 34] = pixels, 1.1 * pixels
    assert "winograd" in kernels(graph, feed)
    assert_agrees_with_ref(graph, feed, "neon")


@pytest.mark.parametrize("function", ["max", "avg"])
def test_a_pool_of_large_values(function):
    pool = cases.unary(ops.Pool(function, (3, 3), pads=cases.SAME), 1, 5, 4, 75)
    graph, feed = cases.build(pool, "float16")
    feed[0][0, 3:, :, 73] = 60000
    with Session(graph, "neon") as session:
        (actual,), (expected,) = session.run(*feed), RefProgram(graph).run(feed)
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("function", ["logistic", "swish", "hard_swish", "leaky_relu"])
def test_an_activation_of_every_half(function):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    x = x[~np.isinf(x)]
    activation = ops.Activation(function, 0.1 if function == "leaky_relu" else 1.0)
    graph, _ = cases.build(cases.unary(activation, len(x)), "float16")
    with Session(graph, "neon") as session, np.errstate(all="ignore"):
        (actual,), (expected,) = session.run(x), RefProgram(graph).run([x])
    near_zero = 1e-3 if function == "hard_swish" else 1e-6  # Its slope cancels its offset at −3.
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=near_zero)


@pytest.mark.parametrize("function", ["add", "sub", "mul", "div", "max"])
def test_arithmetic_in_half_is_exact(function):
    def build(b):
        return b.add(ops.Eltwise(function, ops.RELU6), b.input(3, 21), b.input(3, 1))

    graph, feed = cases.build(build, "float16")
    with Session(graph, "neon") as session:
        np.testing.assert_array_equal(session.run(*feed), RefProgram(graph).run(feed))


@pytest.mark.parametrize("name", ["depthwise", "pointwise", "max_pool", "eltwise", "conv_3x3"])
def test_a_nan_spoils_what_it_meets_and_no_more(name):
    graph, feed = cases.build(cases.ANY_TYPE[name], "float16")
    feed[0].flat[feed[0].size // 3] = np.nan
    with Session(graph, "neon") as session:
        for ours, theirs in zip(session.run(*feed), RefProgram(graph).run(feed), strict=True):
            np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))


@pytest.mark.parametrize("depth", [64, 203, 1100, 4200])
def test_totals_that_stay_in_registers(depth, monkeypatch):
    others = [kernel for kernel in microkernels.MICROKERNELS if kernel.name == "f16 in runs"]
    monkeypatch.setattr(microkernels, "MICROKERNELS", others)
    graph, feed = cases.build(cases.dense((7, depth), 19), "float16")
    assert "f16 in runs" in kernels(graph, feed)
    assert_agrees_with_ref(graph, feed, "neon")
