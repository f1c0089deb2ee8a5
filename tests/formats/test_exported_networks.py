"""Whole networks, exported, give our outputs in other people's runtimes."""

import numpy as np
import pytest

from graph_examples import jobs
from graph_examples.formats import read_model, write_model
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.formats.tosa import to_tosa
from graph_examples.runtime import Session
from tests.formats.oracles import (
    as_exported,
    assert_close,
    random_feed,
    run_litert,
    run_onert,
    run_tosa,
)

pytestmark = pytest.mark.slow


def ours(graph, target):
    """Inputs and outputs, as an exported model has them."""
    feed = random_feed(graph)
    with Session(graph, target, fallback=False) as session:
        return as_exported(graph.inputs, feed), as_exported(graph.outputs, session.run(*feed))


def load(name, data_type="F32"):
    graph = jobs.load(name, weights="random").graph
    calibration = None if data_type == "F32" else [random_feed(graph, seed) for seed in (0, 1)]
    return jobs.load(name, weights="random", data_type=data_type, calibration=calibration).graph


def in_tosa(graph, feed, like, folder):
    outputs = run_tosa(folder, {"model": (to_tosa(graph), feed)})["model"]
    return [raw.view(a.dtype).reshape(a.shape) for raw, a in zip(outputs, like, strict=True)]


@pytest.mark.parametrize("name", ["resnext50", "resnet50", "mobilenet_v2"])
def test_float_network_in_litert(name):
    graph = load(name)
    feed, expected = ours(graph, "ref")
    assert_close(run_litert(to_tflite(graph), feed, reference=False), expected, relative=1e-4)


@pytest.mark.parametrize("data_type", ["QASYMM8", "QASYMM8_SIGNED"])
def test_integer_mobilenet_in_litert(data_type):
    graph = load("mobilenet", data_type)
    feed, expected = ours(graph, "ref")
    assert_close(run_litert(to_tflite(graph), feed), expected, steps=int(data_type == "QASYMM8"))
    assert len(np.unique(expected[0])) > 2


def test_squeezenet_in_the_tosa_reference_model(tmp_path):
    graph = load("squeezenet_v1_1")
    feed, expected = ours(graph, "ref")
    assert_close(in_tosa(graph, feed, expected, tmp_path), expected, relative=1e-4)


@pytest.mark.parametrize("name", ["kws_ref_model", "pretrainedResnet_quant"])
def test_int8_model_in_the_tosa_reference_model(name, shared, tmp_path):
    path = shared / "models" / f"{name}.tflite"
    graph = read_model(path)
    feed = random_feed(graph)
    expected = run_litert(path.read_bytes(), feed)
    assert_close(in_tosa(graph, feed, expected, tmp_path), expected)


@pytest.mark.parametrize("name", ["squeezenet_v1_1", "mobilenet_v2"])
def test_package_in_onert(name, tmp_path):
    graph = load(name)
    feed, expected = ours(graph, "ref")
    write_model(graph, tmp_path / "net.nnpkg")
    assert_close(run_onert(tmp_path / "net.nnpkg", feed), expected, relative=1e-4)
