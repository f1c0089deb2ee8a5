"""What the writer's models look like, and that ONNX Runtime computes our results from them."""

from collections import Counter

import numpy as np
import onnx
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.formats.onnx import read_onnx, write, write_onnx
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.support.errors import InputError
from tests.backends import cases
from tests.onnx_format.models import (
    Sketch,
    assert_close,
    opaque_nodes,
    read,
    run,
    run_in_runtime,
    to_model,
)

EVERY_CASE = cases.ANY_TYPE | cases.FLOAT_ONLY


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def classifier(b):
    x = b.add(ops.Transpose(TO_NHWC), b.input(2, 3, 12, 12))
    y = b.conv(x, 8, (3, 3), pads=cases.SAME)
    y = b.add(ops.Eltwise("add"), b.conv(y, 8, (3, 3), pads=cases.SAME), y)
    y = b.add(
        ops.Concat(3),
        b.add(ops.Pool("max", (2, 2), (2, 2)), y),
        b.add(ops.Pool("avg", (2, 2), (2, 2)), y),
    )
    y = b.add(ops.Reshape((2, 576)), b.add(ops.Transpose(TO_NCHW), y))
    return b.add(ops.Dense(), y, *b.parameters(10, 576))


@pytest.mark.parametrize("name", EVERY_CASE)
def test_model_is_valid_and_reads_back(name, tmp_path):
    graph, feed = cases.build(EVERY_CASE[name], "float32")
    write_onnx(graph, path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    again = read_onnx(path)
    assert opaque_nodes(again) == []
    assert_close(run(again, feed), RefProgram(graph).run(feed), steps=1)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ["inverted_residual", "branches", "transposed_3x4", "dense_rows"])
def test_integer_layers_read_back_as_integer_layers(name, dtype, tmp_path):
    graph, feed = cases.build(cases.ANY_TYPE[name], dtype)
    again = read(to_model(graph), tmp_path)
    assert not any(tensor.is_float for node in again.nodes for tensor in node.outputs)
    assert [t.quantization for t in again.outputs] == [t.quantization for t in graph.outputs]
    assert_close(run(again, feed), RefProgram(graph).run(feed), steps=2)


@pytest.mark.parametrize("prepare", [lambda graph: graph, optimize], ids=["built", "optimised"])
def test_network_is_plain_nchw(prepare):
    graph, feed = cases.build(classifier, "float32")
    model = to_model(prepare(graph))
    assert operators(model) == Counter(
        Conv=2, Add=1, MaxPool=1, AveragePool=1, Concat=1, Reshape=1, Gemm=1
    )
    assert [model.graph.input[0].name, model.graph.output[0].name] == ["in1", "dense"]
    assert_close(run_in_runtime(model, feed), RefProgram(graph).run(feed))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_runtime_fuses_every_integer_layer(dtype, tmp_path):
    graph, feed = cases.build(classifier, dtype)
    model = to_model(graph)
    options = runtime().SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    runtime().InferenceSession(model.SerializeToString(), options)
    fused = operators(onnx.load(tmp_path / "fused.onnx"))
    assert (fused["QLinearConv"], fused["QLinearAdd"], fused["QGemm"]) == (2, 1, 1)
    assert_close(run_in_runtime(model, feed, optimize=True), RefProgram(graph).run(feed), steps=2)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_shared_weights_are_written_once(dtype):
    def recurrent(b):
        y, parameters = b.input(1, 64), b.parameters(64, 64)
        for _ in range(3):
            y = b.add(ops.Dense(), y, *parameters)
        return y

    graph, feed = cases.build(recurrent, dtype)
    assert [t.dims for t in to_model(graph).graph.initializer].count([64, 64]) == 1
    assert_close(run(graph, feed, "cpu"), RefProgram(graph).run(feed), steps=2)


def test_transposed_convolution_extended_by_whole_strides():
    case = cases.transposed((1, 3, 4, 2), 3, (2, 3), stride=(2, 1), pads=(0, 1, -3, -1))
    graph, feed = cases.build(case, "float32")
    assert_close(run_in_runtime(to_model(graph), feed), RefProgram(graph).run(feed))


@pytest.mark.parametrize(("keep", "top_k", "confidence"), [(12, 9, 0.3), (200, 100, 0.8)])
def test_detection_output(keep, top_k, confidence):
    rng, graph = np.random.default_rng(0), Graph()
    low = rng.uniform(0, 0.5, (30, 2))
    corners = np.hstack([low, low + rng.uniform(0.3, 0.5, (30, 2))]).reshape(-1)
    priors = Tensor.of("priors", np.float32([corners, np.tile([0.1, 0.1, 0.2, 0.2], 30)]))
    inputs = [graph.add_input(name, (2, 120)) for name in ("offsets", "scores")]
    op = ops.DetectionOutput(4, keep, top_k, confidence=confidence)
    graph.outputs = [graph.add(op, *inputs, priors)]
    feed = [np.float32(rng.standard_normal((2, 120))), np.float32(rng.uniform(size=(2, 120)))]
    expected = RefProgram(graph).run(feed)
    assert len(np.unique(expected[0][..., 1])) > 2
    assert_close(run_in_runtime(to_model(graph), feed, optimize=True), expected, 1e-6)


def test_outputs_that_repeat_or_compute_nothing():
    graph = Graph()
    x = graph.add_input("x", (2, 3))
    y = graph.add(ops.RELU, x)
    graph.outputs = [y, x, y, Tensor.of("fixed", np.float32([4, 5]))]
    given = np.float32([[1, -2, 3], [-4, 5, 6]])
    expected = [given.clip(0), given, given.clip(0), np.float32([4, 5])]
    assert_close(run_in_runtime(to_model(graph), [given]), expected)


def test_layers_that_share_int8_weights_load_without_saturation():
    b = cases.Builder("int8")
    weights, bias = b.parameters(16, 16)
    y = b.add(ops.Dense(), b.input(2, 16), weights, bias, quantization=b.quantization(0.05))
    graph, feed = b.finish(b.add(ops.Dense(), y, weights, bias))
    actual = run_in_runtime(to_model(graph), feed, optimize=True)
    assert_close(actual, RefProgram(graph).run(feed), steps=1)


def test_weights_past_the_limit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(write, "MAX_EMBEDDED_BYTES", 10_000)
    graph, feed = cases.build(classifier, "float32")
    write_onnx(graph, path := tmp_path / "large.onnx")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["large.onnx", "large.onnx.data"]
    assert path.stat().st_size < 10_000
    expected = RefProgram(graph).run(feed)
    assert_close(run_in_runtime(path, feed), expected)
    assert_close(run(read_onnx(path), feed), expected)


def test_old_opaque_node_whose_meaning_changed_is_refused(tmp_path):
    s = Sketch(opset=9)
    y = s.Hardmax(s.image(1, 2, 3, 3))
    with pytest.raises(InputError, match="opset 9"):
        to_model(read(s.model(y), tmp_path))
