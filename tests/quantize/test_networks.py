"""Whole networks, narrowed as a first run does it."""

import numpy as np
import pytest

import graph_examples
from graph_examples.formats import write_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("data_type", ["F16", "QASYMM8", "QASYMM8_SIGNED"])
@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
def test_the_cat_keeps_its_name(name, data_type, downloads):
    model = graph_examples.load(name, weights="pretrained", data_type=data_type)
    assert not model.precision.widened
    with graph_examples.prepare(model, fallback=False) as session:
        (scores,) = session.run(graph_examples.preprocess(model, "cat.ppm"))
    assert scores.dtype != np.float32
    assert model.labels[scores.argmax()] == "Egyptian cat"


@pytest.mark.parametrize("name", ["squeezenet_v1_1", "shufflenet", "mobilenet_v2"])
def test_concats_shuffles_and_depthwise_layers_stay_near_float(name, tmp_path):
    results = []
    for data_type in ("F32", "QASYMM8_SIGNED"):
        model = graph_examples.load(name, weights="random", data_type=data_type)
        with graph_examples.prepare(model, "cpu") as session:
            (scores,) = session.run(graph_examples.preprocess(model, "cat.ppm"))
        results.append(model.graph.outputs[0].real(scores))
    assert np.linalg.norm(results[1] - results[0]) < 0.3 * np.linalg.norm(results[0])
    for suffix in (".onnx", ".tflite", ".tosa"):
        write_model(model.graph, tmp_path / f"model{suffix}")
