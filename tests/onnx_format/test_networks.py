"""Whole networks, in and out."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from graph_examples import zoo
from graph_examples.backends.ref import RefProgram
from graph_examples.formats.onnx import read_onnx
from graph_examples.formats.onnx.engine import runtime
from graph_examples.graph import Graph, ops
from graph_examples.graph.passes import optimize
from graph_examples.quantize import to_int8
from tests.onnx_format.models import (
    Sketch,
    assert_close,
    opaque_nodes,
    read,
    run,
    run_in_runtime,
    to_model,
)

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
LARGER = ["bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "zfnet512"]


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


def noise(graph):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(tensor.shape, np.float32) for tensor in graph.inputs]


def with_seeded_weights(model):
    """A light model's weights are all one number, which would hide any mix-up of axes."""
    rng, graph = np.random.default_rng(0), model.graph
    shapes = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shape = onnx.numpy_helper.to_array(shapes[node.input[0]])
        fan_in = int(np.prod(shape[1:] if shape[0] > 1 else shape[-1:]))
        values = rng.random(shape, np.float32)
        values = (values - 0.5) * (12 / fan_in) ** 0.5 if len(shape) > 1 else values + 0.5
        graph.initializer.append(onnx.numpy_helper.from_array(values, node.output[0]))
        graph.node.remove(node)
    model.ir_version = 4
    if graph.node[-1].op_type == "Softmax":  # It would flatten the differences.
        graph.node[-1].op_type = "Identity"
    return model


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet", *slow(*LARGER, "vgg19")])
def test_light_model(name, tmp_path):
    model = with_seeded_weights(onnx.load(LIGHT / f"light_{name}.onnx"))
    graph = read(model, tmp_path)
    assert not opaque_nodes(graph)
    expected = run_in_runtime(model, noise(graph))
    assert np.isfinite(expected[0]).all() and len(np.unique(expected[0])) > 100
    assert_close(run(graph, noise(graph)), expected)


@pytest.mark.parametrize(
    "name", ["squeezenet_v1_1", *slow("resnext50", "resnet50", "mobilenet_v2")]
)
def test_export_gives_our_outputs(name):
    graph = zoo.find(name).load(zoo.Request(weights="random")).graph
    model = to_model(graph)
    assert not any(node.op_type == "Transpose" for node in model.graph.node)
    assert_close(run_in_runtime(model, noise(graph), optimize=True), run(graph, noise(graph)))


@pytest.mark.slow
def test_int8_mobilenet_export_gives_our_outputs():
    real = zoo.find("mobilenet").load(zoo.Request(weights="random")).graph
    graph = to_int8(real, [noise(real)], signed=True)
    (actual,) = run_in_runtime(to_model(graph), noise(real), optimize=True)
    (expected,) = run(graph, noise(real))
    # ONNX Runtime requantises in floats: a layer may be a step off, and later ones carry that on.
    assert_close([actual], [expected], steps=4)
    assert actual.argmax() == expected.argmax()

    graph = optimize(graph)
    codes = dict(RefProgram(graph).trace(noise(real)))
    for node in graph.nodes:
        if isinstance(node.op, ops.Conv):
            alone = to_model(Graph([node.inputs[0]], [node], [node.output]))
            given = codes[graph.producers()[node.inputs[0]].name]
            assert_close(run_in_runtime(alone, [given], optimize=True), [codes[node.name]], steps=1)


def test_model_from_the_runtimes_own_quantiser(tmp_path):
    runtime()
    from onnxruntime.quantization import quantize_static

    s = Sketch()
    x = s.Relu(s.Conv(s.input(1, 3, 8, 8), s.filters(8, 3, 3, 3), s.random(8)))
    y = s.Relu(s.Add(s.Conv(x, s.filters(8, 1, 3, 3), group=8, pads=[1] * 4), x))
    y = s.Flatten(s.GlobalAveragePool(s.MaxPool(y, kernel_shape=[2, 2])))
    y = s.Gemm(y, s.filters(10, 8), s.random(10), transB=1)
    samples = iter([{"x0": s.feed[0]}, None])
    calibration = SimpleNamespace(get_next=lambda: next(samples))
    onnx.save(s.model(y), tmp_path / "float.onnx")
    quantize_static(tmp_path / "float.onnx", tmp_path / "qdq.onnx", calibration, per_channel=True)

    graph = read_onnx(tmp_path / "qdq.onnx")
    assert [node.op.kind for node in graph.nodes if node.output.is_float] == ["convert"]
    (actual,), (expected,) = run(graph, s.feed), run_in_runtime(tmp_path / "qdq.onnx", s.feed)
    assert np.abs(actual - expected).max() < 1.5 * graph.nodes[-1].inputs[0].scale
