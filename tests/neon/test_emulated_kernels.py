"""Arm's hand-scheduled loops and byte products. They are compiled here, and run under qemu."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.ref import RefProgram
from graph_examples.codegen.machine import named_machine
from graph_examples.graph import Graph, Quantization, Tensor, ops
from tests.backends import cases
from tests.backends.agreement import RELATIVE_ERROR
from tests.utils.test_arm_cycles import needs_programs
from utils.arm_cycles.ours import run_ours
from utils.arm_cycles.tools import CORES

EITHER_CORE = st.sampled_from(["cortex-a72", "cortex-a53"])


class SymmetricWeights(cases.Builder):
    """As most quantisers make them: with no weight of the lowest code."""

    def parameters(self, *shape):
        weights, bias = super().parameters(*shape)
        codes = np.maximum(weights.values(), np.iinfo(weights.dtype).min + 1)
        return Tensor.of("w", codes, weights.quantization), bias


def check(core, graph, feed):
    run = run_ours(graph, CORES[core], feed, fast_math=False, multiply=True)
    for ours, expected in zip(run.outputs, RefProgram(graph).run(feed), strict=True):
        tolerance = RELATIVE_ERROR.get(expected.dtype.name, 0) * np.abs(expected.astype("f")).max()
        np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance)


def kernel_of(graph, core="cortex-a72"):
    (record,) = plan_graph(graph, CompileSettings(named_machine(core), threads=1)).records.values()
    return record.kernel


def loudest(op, *shape, lowest):
    """Inputs of −128 meet weights of −127, but for the first few, which are −128."""
    graph, unit = Graph(), Quantization.per_tensor(1.0)
    x = graph.add_input("x", (1, 4, 4, 32), np.int8, unit)
    weights = np.full(shape, -127, np.int8)
    weights.reshape(shape[0], -1)[:, :lowest] = -128
    parameters = Tensor.of("w", weights, unit), Tensor.of("b", np.zeros(shape[0], np.int32))
    steps = Quantization.per_tensor(weights[0].size * 128 * 128 / 100)
    graph.outputs = [graph.add(op, x, *parameters, quantization=steps)]
    return graph, [np.full(x.shape, -128, np.int8)]


LOUDEST = {
    "gemm mull16": loudest(ops.Conv(), 16, 1, 1, 32, lowest=1),
    "gemm mull8": loudest(ops.Conv(), 16, 1, 1, 32, lowest=9),
    "sliding mull": loudest(ops.Conv(groups=32), 32, 3, 3, 1, lowest=1),
    "sliding": loudest(ops.Conv(groups=32), 32, 3, 3, 1, lowest=2),
}


@pytest.mark.parametrize("kernel", LOUDEST)
def test_two_products_share_16_bits_only_if_the_weights_allow(kernel):
    assert kernel_of(LOUDEST[kernel][0]).rpartition(" ")[0] == kernel


@needs_programs
@pytest.mark.parametrize("kernel", LOUDEST)
def test_the_largest_products_do_not_overflow(kernel):
    check("cortex-a72", *LOUDEST[kernel])


@needs_programs
@pytest.mark.parametrize(
    ("core", "builder", "dtype"),
    [
        ("cortex-a72", SymmetricWeights, "int8"),
        ("cortex-a72", SymmetricWeights, "uint8"),
        ("cortex-a72", cases.Builder, "int8"),
        ("cortex-a53", cases.Builder, "int8"),
        ("cortex-a53", cases.Builder, "float32"),
        ("cortex-a76", cases.Builder, "float16"),
        ("cortex-a76", cases.Builder, "int8"),
    ],
)
@given(
    sizes=st.tuples(st.integers(1, 5), st.integers(1, 9), st.integers(5, 90)),
    filters=st.integers(1, 70),
    side=st.sampled_from([1, 1, 3]),
)
def test_any_product(core, builder, dtype, sizes, filters, side):
    b = builder(dtype)
    check(core, *b.finish(b.conv(b.input(1, *sizes), filters, (side, side), pads=(side // 2,) * 4)))


@needs_programs
@given(shape=st.tuples(*[st.integers(1, 40)] * 3), transposed=st.booleans(), signed=st.booleans())
def test_any_product_of_two_activations(shape, transposed, signed):
    rows, depth, columns = shape
    second = (columns, depth) if transposed else (depth, columns)
    case = cases.matmul((rows, depth), second, transposed=transposed)
    check("cortex-a72", *cases.build(case, "int8" if signed else "uint8"))


@needs_programs
@given(
    core=EITHER_CORE,
    sizes=st.tuples(st.integers(5, 7), st.integers(5, 33), st.integers(2, 29)),
    window=st.tuples(*[st.tuples(st.integers(1, n), st.integers(1, n)) for n in (3, 2, 2)]),
    pads=st.tuples(*[st.integers(0, 2)] * 4),
    signed=st.booleans(),
)
def test_any_small_depthwise_window(core, sizes, window, pads, signed):
    (kernel, stride, dilation), b = window, SymmetricWeights("int8")
    parameters = b.parameters(sizes[2], *kernel, 1)
    b.dtype = np.dtype("int8" if signed else "uint8")
    op = ops.Conv(stride, pads, dilation, groups=sizes[2])
    graph, feed = b.finish(b.add(op, b.input(1, *sizes), *parameters))
    assert kernel_of(graph, core).startswith("sliding mull")
    check(core, graph, feed)
