"""Masks, norms and floors in narrow types, against ONNX Runtime's and LiteRT's float results."""

from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.quantize import to_half, to_int8
from graph_examples.quantize.precision import float_layers

FAULTS = Path(__file__).parents[1] / "faults"
RANDOM = np.random.default_rng(0)


def arrays(name, kind):
    return list(np.load(FAULTS / f"{Path(name).stem}.{kind}.npz").values())


def row_errors(graph, inputs, expected):
    """The relative error of each token, so that a loud one hides no other."""
    with ge.Session(graph, "ref") as session:
        ours = graph.outputs[0].real(session.run(*inputs)[0]).astype(np.float64)
    return np.linalg.norm(ours - expected, axis=-1) / np.linalg.norm(expected, axis=-1)


def dense(graph, x, width, name):
    weights = RANDOM.normal(0, x.shape[-1] ** -0.5, (width, x.shape[-1])).astype(np.float32)
    bias = Tensor.of(f"{name}/b", np.zeros(width, np.float32))
    return graph.add(ops.Dense(), x, Tensor.of(f"{name}/w", weights), bias, name=name)


def number(value):
    return Tensor.of("number", np.float32([value]))


@pytest.mark.parametrize("name", ["mask_product.onnx", "mask_where.onnx", "mask_filled.onnx"])
def test_masked_attention_survives_8_bits(name):
    inputs, (expected,) = arrays(name, "in"), arrays(name, "expected")
    graph = to_int8(ge.load(FAULTS / name).graph, [inputs], signed=True, io_type="float32")
    with ge.Session(graph, "ref") as session:
        assert np.linalg.norm(session.run(*inputs)[0] - expected) < 0.06 * np.linalg.norm(expected)
    assert all(node.output.quantization for node in graph.nodes if isinstance(node.op, ops.Dense))


@pytest.mark.parametrize("filler", [-100, -1e4, -1e9, np.finfo(np.float32).min])
@pytest.mark.parametrize("function", ["add", "sub"])
def test_a_mask_is_found_though_no_sample_was_padded(filler, function):
    graph = Graph()
    x, keep = graph.add_input("x", (16, 8)), graph.add_input("keep", (1, 8))
    dropped = graph.add(ops.Eltwise("sub"), number(1), keep)
    mask = graph.add(ops.Eltwise("mul"), dropped, number(filler if function == "add" else -filler))
    scores = graph.add(ops.Eltwise(function), dense(graph, x, 8, "scores"), mask)
    graph.outputs = [graph.add(ops.Softmax(), scores)]
    values = RANDOM.normal(size=x.shape).astype(np.float32)
    narrowed = to_int8(graph, [[values, np.ones((1, 8), np.float32)]], signed=True)
    padded = [values, np.float32([[1] * 5 + [0] * 3])]
    with ge.Session(graph, "ref") as session:
        assert row_errors(narrowed, padded, session.run(*padded)[0]).mean() < 0.05


def test_the_logarithm_of_zeros_and_ones_is_a_mask():
    graph = Graph()
    x, keep = graph.add_input("x", (16, 8)), graph.add_input("keep", (1, 8))
    mask = graph.add(ops.Activation("log"), keep)
    scores = graph.add(ops.Eltwise("add"), dense(graph, x, 8, "scores"), mask)
    graph.outputs = [graph.add(ops.Softmax(), scores)]
    values = np.random.default_rng(1).normal(size=x.shape).astype(np.float32)
    padded = [values, np.float32([[1] * 5 + [0] * 3])]
    with ge.Session(graph, "ref") as session:
        narrowed = to_int8(graph, [padded], signed=True)
        assert row_errors(narrowed, padded, session.run(*padded)[0]).mean() < 0.05


@pytest.mark.parametrize("name", ["rms_norm.onnx", "keras_layer_norm.tflite", "silent_frames.onnx"])
def test_norms_and_floors_survive_f16(name):
    graph = to_half(ge.load(FAULTS / name).graph)
    assert row_errors(graph, arrays(name, "in"), arrays(name, "expected")[0]).max() < 3e-3


@pytest.mark.parametrize("root", ["log", "rsqrt"])
@pytest.mark.parametrize("floor", ["add", "max"])
def test_a_floor_that_f16_would_round_to_zero_is_kept(floor, root):
    graph = Graph()
    x = graph.add_input("x", (4, 8))
    floored = graph.add(ops.Eltwise(floor), graph.add(ops.RELU, x), number(1e-12))
    graph.outputs = [graph.add(ops.Eltwise("mul"), graph.add(ops.Activation(root), floored), x)]
    values = np.maximum(RANDOM.normal(size=x.shape), 0).astype(np.float32)
    with ge.Session(graph, "ref") as session:
        assert row_errors(to_half(graph), [values], session.run(values)[0]).max() < 5e-3


def test_only_the_norm_is_widened_and_not_the_layers_before_it():
    graph = Graph()
    x = graph.add_input("x", (4, 8))
    squared = graph.add(ops.Activation("square"), dense(graph, x, 8, "up"))
    total = graph.add(ops.Eltwise("add"), x, dense(graph, squared, 8, "down"))
    mean = graph.add(ops.Reduce("avg", (1,)), graph.add(ops.Eltwise("mul"), total, total))
    normed = graph.add(ops.Eltwise("div"), total, graph.add(ops.Activation("sqrt"), mean), name="n")
    graph.outputs = [dense(graph, normed, 8, "head")]
    kept = set(float_layers(to_half(graph)))
    assert "n" in kept and not kept & {"up", "down", "head"}


def test_a_variance_from_a_difference_of_squares_survives_f16():
    graph = Graph()
    x = graph.add(ops.RELU, graph.add_input("x", (16, 64)))
    mean, square = ops.Reduce("avg", (1,)), ops.Activation("square")
    moments = graph.add(mean, graph.add(square, x)), graph.add(square, graph.add(mean, x))
    variance = graph.add(ops.Eltwise("sub"), *moments)
    graph.outputs = [graph.add(ops.Activation("sqrt"), variance)]
    values = RANDOM.normal(0.6, 0.02, x.shape).astype(np.float16).astype(np.float32)
    assert row_errors(to_half(graph), [values], values.std(axis=1, keepdims=True)).max() < 3e-3
