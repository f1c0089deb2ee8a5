"""TFLite export, against LiteRT and through our own reader."""

from typing import get_args

import numpy as np
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.formats.lowering.rules import split_groups
from graph_examples.formats.tflite.read import from_tflite
from graph_examples.formats.tflite.read.records import decode
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends import cases
from tests.formats import graphs
from tests.formats.oracles import as_exported, assert_close, run_litert

# TFLite has no integer operator for these, so they go through floats.
INEXACT = {"average_pool", "average_real_pixels", "resizes"}


def widened(feed):
    return [array.astype(np.float32) if array.dtype == np.float16 else array for array in feed]


def operators(content):
    return [operator.name for operator in decode(content).operators]


@pytest.mark.parametrize(("name", "dtype"), graphs.TYPED)
def test_litert_agrees(name, dtype):
    graph, feed = graphs.build(name, dtype)
    # LiteRT's reference LRN disagrees with its own default kernel, and with the definition.
    actual = run_litert(to_tflite(graph), widened(feed), reference=not name.startswith("lrn"))
    assert_close(actual, RefProgram(graph).run(feed), steps=int(name in INEXACT))


@pytest.mark.parametrize(("name", "dtype"), graphs.TYPED)
def test_reading_back_agrees(name, dtype):
    graph, feed = graphs.build(name, dtype)
    back = from_tflite(to_tflite(graph, [split_groups]), name)
    with Session(back, "ref") as session:
        actual = session.run(*widened(feed))
    assert_close(actual, RefProgram(graph).run(feed), steps=int(name in INEXACT))


def large_mean(b):
    return b.add(ops.Pool("avg", (2, 3)), b.input(4, 2, 3, 500), quantization=b.quantization(0.02))


def large_eltwise(function):
    return lambda b: b.add(ops.Eltwise(function), b.input(100, 200), b.input(100, 200))


ARITHMETIC = {
    "conv": cases.conv((1, 20, 20, 4), 50, (2, 2)),
    "depthwise": cases.conv((1, 20, 20, 50), 50, (2, 2), groups=50),
    "dense": cases.dense((400, 8), 50),
    **{function: large_eltwise(function) for function in ("add", "sub", "mul")},
    "average": cases.unary(
        ops.Pool("avg", (2, 3), (2, 2), (0, 1, 0, 1), False, True), 1, 20, 21, 50
    ),
    "mean": large_mean,
    "softmax": cases.softmax(1000, 10),
    "relu": cases.unary(ops.RELU, 3000),
    "relu6": cases.unary(ops.RELU6, 3000),
    "leaky_relu": cases.unary(ops.Activation("leaky_relu", 0.2), 3000),
    "hard_swish": cases.unary(ops.Activation("hard_swish"), 3000),
    "conversions": cases.conversions,
    "matmul": cases.matmul((2, 100, 8), (2, 100, 8), transposed=True),
    "resize": cases.unary(ops.Resize((33, 17), coordinates="align_corners"), 1, 3, 5, 20),
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_integer_arithmetic_is_litert_s_bit_for_bit(name, dtype):
    for seed in range(8):
        graph, feed = cases.build(ARITHMETIC[name], dtype, seed)
        content = to_tflite(graph)
        assert name in ("conversions", "matmul") or len(operators(content)) == 1
        assert_close(run_litert(content, feed), RefProgram(graph).run(feed))


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
def test_a_coarse_resize_is_litert_s_for_int8_at_any_scale(coordinates):
    op = ops.Resize((97, 5), coordinates=coordinates, coarse=True)
    graph, feed = cases.build(cases.unary(op, 1, 13, 23, 9), "int8")
    content = to_tflite(graph)
    assert operators(content) == ["RESIZE_BILINEAR"]
    assert_close(run_litert(content, feed), RefProgram(graph).run(feed))


def test_integer_tensors():
    def arithmetic(b):  # LiteRT stops at a division by zero.
        column, row = b.plain([[-7], [0], [9]]), b.plain([-2, 3, 4])
        return [b.add(ops.IntegerEltwise(f), column, row) for f in get_args(ops.IntegerArithmetic)]

    for case in arithmetic, cases.integer_movement:
        graph, feed = cases.build(case, "float32")
        assert_close(run_litert(to_tflite(graph), feed), RefProgram(graph).run(feed))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_network_takes_and_gives_nhwc_with_no_transposes(dtype):
    b = cases.Builder(dtype)
    x = b.graph.add_input("image", (1, 3, 6, 7), layout="NCHW")
    if b.integer:
        x = b.add(ops.Convert(), x, dtype=dtype, quantization=b.quantization())
    y = b.conv(b.add(ops.Transpose(TO_NHWC), x), 5, (3, 3))
    graph, _ = b.finish(b.add(ops.Transpose(TO_NCHW), y, layout="NCHW"))
    feed = [b.rng.standard_normal((1, 3, 6, 7), np.float32)]
    content = to_tflite(graph)
    assert operators(content) == ["QUANTIZE"] * b.integer + ["CONV_2D"]
    actual = RefProgram(from_tflite(content, "model")).run(as_exported(graph.inputs, feed))
    assert_close(actual, as_exported(graph.outputs, RefProgram(graph).run(feed)))


def test_half_precision_halves_the_file():
    sizes = [len(to_tflite(graphs.build("dense", dtype)[0])) for dtype in ("float16", "float32")]
    assert sizes[0] < 0.55 * sizes[1]


def test_detection_is_left_to_the_caller(capsys):
    graph = Graph()
    offsets, scores = graph.add_input("offsets", (1, 8)), graph.add_input("scores", (1, 6))
    priors = Tensor.of("priors", np.ones((2, 8), np.float32))
    graph.outputs = [
        graph.add(ops.DetectionOutput(3), offsets, graph.add(ops.RELU, scores), priors)
    ]
    back = from_tflite(to_tflite(graph), "model")
    assert [tensor.shape for tensor in back.outputs] == [(1, 8), (1, 6), (2, 8)]
    assert "ends before it" in capsys.readouterr().err


def test_opaque_operators_are_named_together():
    graph = Graph()
    x = graph.add_input("x", (2,))
    for name in ("Loop", "Einsum"):
        graph.outputs.append(Tensor(name, (2,), x.dtype))
        graph.add_opaque(ops.Opaque(name, b""), [x], graph.outputs[-1:], name)
    with pytest.raises(InputError, match="Einsum, Loop"):
        to_tflite(graph)


def test_weights_that_no_kernel_takes_are_refused():
    b = cases.Builder("uint8")
    weights = Tensor.of("w", b.values((2, 3)), Quantization((0.1, 0.2), 7))
    graph, _ = b.finish(b.add(ops.Dense(), b.input(1, 3), weights, b.parameters(2, 3)[1]))
    with pytest.raises(InputError, match="zero point"):
        to_tflite(graph)
