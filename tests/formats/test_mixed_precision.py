"""Every exporter writes graphs whose layers differ in type, with ends of any type."""

import itertools

import numpy as np
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.formats.tosa import to_tosa
from graph_examples.graph import Quantization, Tensor, ops
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from tests.backends import cases
from tests.formats.oracles import as_exported, random_feed, run_litert, run_tosa
from tests.onnx_format.models import run_in_runtime, to_model

STEP = 1 / 32
MIXES = [
    *itertools.product(
        ["int8", "uint8"], ["float32", "int8", "uint8"], ["float32", "int8", "uint8"]
    ),
    *itertools.product(["float16"], ["float32", "float16"], ["float32", "float16"]),
]


def mixed(narrow, input_type, output_type):
    """Narrow, float32 and narrow layers in a row, and a float32 head beside the last."""
    b, wide = cases.Builder(narrow), cases.Builder("float32")
    calibrated = cases.Builder("int8") if b.integer else b  # Weights with a scale for each filter.

    def typed(dtype):
        zero_point = {"int8": -9, "uint8": 131}.get(dtype)
        return {"dtype": dtype, "quantization": zero_point and Quantization((STEP,), zero_point)}

    def convert(x, dtype):
        return x if x.dtype == dtype else b.graph.add(ops.Convert(), x, **typed(dtype))

    def conv(x, maker):
        op = ops.Conv(pads=cases.SAME)
        return b.graph.add(op, x, *maker.parameters(4, 3, 3, 4), **typed(x.dtype.name))

    x = b.graph.add_input("image", (1, 4, 5, 6), layout="NCHW", **typed(input_type))
    first = conv(b.graph.add(ops.Transpose(TO_NHWC), convert(x, narrow)), calibrated)
    kept = b.graph.add(ops.Activation("swish", 1.0), conv(convert(first, "float32"), wide))
    last = conv(convert(kept, narrow), calibrated)
    head = b.graph.add(ops.Concat(3), convert(last, "float32"), kept)
    b.graph.outputs = [
        b.graph.add(ops.Transpose(TO_NCHW), y, layout="NCHW")
        for y in (convert(last, output_type), head)
    ]
    feed = random_feed(b.graph)
    return b.graph, feed, RefProgram(b.graph).run(feed)


def assert_near(actual, expected, narrow):
    """Each runtime rounds a layer's codes its own way, and the next layers carry that on."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        assert theirs.std() > 4 * STEP
        allowed = 0.01 if narrow == "float16" else 1 if theirs.dtype.kind != "f" else 1.01 * STEP
        assert np.abs(ours.astype(np.float64) - theirs).max() <= allowed


@pytest.mark.parametrize("mix", MIXES, ids="-".join)
def test_onnx(mix):
    graph, feed, expected = mixed(*mix)
    assert_near(run_in_runtime(to_model(graph), feed, optimize=True), expected, mix[0])


@pytest.mark.parametrize("mix", MIXES, ids="-".join)
def test_tflite(mix):
    def widened(tensors, arrays):
        return [np.float32(a) if a.dtype.kind == "f" else a for a in as_exported(tensors, arrays)]

    graph, feed, expected = mixed(*mix)
    actual = run_litert(to_tflite(graph), widened(graph.inputs, feed))
    assert_near(actual, widened(graph.outputs, expected), mix[0])


@pytest.mark.slow
def test_tosa(tmp_path):
    built = {"-".join(mix): mixed(*mix) for mix in MIXES}
    jobs = {n: (to_tosa(g), as_exported(g.inputs, feed)) for n, (g, feed, _) in built.items()}
    results = run_tosa(tmp_path, jobs)
    for name, (graph, _, expected) in built.items():
        expected = as_exported(graph.outputs, expected)
        pairs = zip(results[name], expected, strict=True)
        actual = [raw.view(like.dtype).reshape(like.shape) for raw, like in pairs]
        assert_near(actual, expected, name.split("-")[0])


@pytest.mark.parametrize("activation", [ops.IDENTITY, ops.RELU])
@pytest.mark.parametrize("op", [ops.Conv, ops.ConvTranspose, ops.Dense])
def test_onnx_runtime_leaves_a_kept_layer_in_float(op, activation):
    """Its optimiser likes to round float weights to 8 bits where codes lie on both sides."""
    b = cases.Builder("uint8")
    x = b.graph.add_input("x", (1, 4, 4, 2), np.uint8, Quantization((1.0,)))
    weights = np.float32([[1000, 0], [0, 1]]).reshape((2, 2) if op is ops.Dense else (2, 1, 1, 2))
    parameters = Tensor.of("w", weights), Tensor.of("b", np.float32([0, 0]))
    y = b.graph.add(op(activation=activation), b.add(ops.Convert(), x, dtype="f4"), *parameters)
    graph, _ = b.finish(b.add(ops.Convert(), y, dtype=np.uint8, quantization=x.quantization))
    feed = random_feed(graph)
    (actual,) = run_in_runtime(to_model(graph), feed, optimize=True)
    np.testing.assert_array_equal(actual[..., 1], feed[0][..., 1])
