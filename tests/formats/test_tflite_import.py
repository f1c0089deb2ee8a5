"""TFLite import, against LiteRT's reference kernels."""

from dataclasses import replace

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.formats import read_model
from graph_examples.formats.tflite.read import from_tflite, records
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.graph import Quantization, Tensor
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.backends.agreement import require_opencl
from tests.formats import graphs, operators
from tests.formats.oracles import assert_close, random_feed, run_litert
from tests.formats.small_models import BODIES, small_model

PUBLIC_MODELS = [
    "hello_world_float",
    "hello_world_int8",
    "kws_ref_model",
    "pretrainedResnet",
    "pretrainedResnet_quant",
    "vww_96_float",
]


def read(case, dtype="float32", **arguments):
    content, feed = operators.build(case, dtype)
    return from_tflite(content, "model.tflite", **arguments), feed


@pytest.mark.parametrize(("name", "dtype"), operators.TYPED)
def test_operator(name, dtype):
    for seed in range(3):
        content, feed = operators.build(operators.ALL[name], dtype, seed)
        actual = RefProgram(from_tflite(content, name)).run(feed)
        assert_close(actual, run_litert(content, feed), steps=int(name in operators.WITHIN_A_STEP))


def assert_model_agrees(path, target, seeds=5):
    """An 8-bit model must give LiteRT's codes exactly."""
    if target == "cl":
        require_opencl()
    with Session(read_model(path), target, Options(threads=2), fallback=False) as session:
        for seed in range(seeds):
            feed = random_feed(session.graph, seed)
            (expected,), (actual,) = run_litert(path.read_bytes(), feed), session.run(*feed)
            tolerance = 1e-4 if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)
    return expected


@pytest.mark.parametrize("target", ["ref", "neon", pytest.param("cl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("name", BODIES)
def test_small_model(name, dtype, target, tmp_path):
    (tmp_path / "small.tflite").write_bytes(small_model(name, dtype))
    scores = assert_model_agrees(tmp_path / "small.tflite", target)
    assert scores.dtype == dtype and len(np.unique(scores)) > 3


@pytest.mark.parametrize("target", ["ref", "neon", "cl"])
@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_public_model(name, target, shared):
    assert_model_agrees(shared / "models" / f"{name}.tflite", target)


def test_a_stack_of_dynamic_range_weights_becomes_floats():
    codes = np.arange(-12, 12, dtype=np.int8).reshape(2, 6, 2)
    weights = Tensor.of("w", codes, Quantization((0.5,)))
    graph, (x,) = read(lambda m: m.op("BATCH_MATMUL", m.input(2, 3, 6), weights))
    assert_close(RefProgram(graph).run([x]), [x @ (codes * 0.5)])
    assert "dynamic-range" in graph.file.differs


def test_plain_bytes_are_cast_to_floats():
    graph, _ = read(lambda m: m.op("CAST", m.graph.add_input("pixels", (2,), np.uint8)))
    assert RefProgram(graph).run([np.uint8([0, 255])])[0].tolist() == [0.0, 255.0]


def test_unsupported_operators_are_named_together():
    def case(m):
        m.op("UNIQUE", m.op("RELU", m.op("ATAN2", m.op("UNIQUE", m.input(3)))))

    with pytest.raises(InputError, match=r"model\.tflite.*not supported: ATAN2, UNIQUE\."):
        read(case)


@pytest.mark.parametrize("key", [None, "in1"])
def test_input_shape_can_change(key):
    content = to_tflite(graphs.build("conv_3x3", "float32")[0])
    graph = from_tflite(content, "model", {key: (1, 5, 6, 40)})
    assert (graph.outputs[0].shape, graph.outputs[0].layout) == ((1, 5, 6, 44), "NHWC")


def test_input_shape_must_name_an_input():
    with pytest.raises(InputError, match="one of its inputs: in1"):
        read(operators.unary("RELU"), input_shapes={"image": (1, 2)})


def test_a_shape_that_does_not_fit_is_blamed_and_not_the_file():
    content = to_tflite(graphs.build("conv_3x3", "float32")[0])
    with pytest.raises(InputError, match=r"takes \(.*, 40\), and not this --input-shape"):
        from_tflite(content, "model", {None: (1, 40, 5, 6)})


def shared_weights(m):
    x, weights = m.input(100), m.constant(100)
    m.op("ADD", m.op("ADD", x, weights), replace(weights))


@pytest.mark.parametrize(
    ("case", "complaint"),
    [
        (lambda m: m.op("RELU", Tensor("lost", (2,), m.dtype)), "Nothing computes tensor 'lost'"),
        (lambda m: m.op("RELU", m.graph.add_input("ids", (2,), np.int16)), "'ids' is int16"),
        (lambda m: m.op("CONV_2D", *[m.input(1, 1, 1, 1)] * 2, StrideH=1, StrideW=1), "constants"),
        (lambda m: m.op("CONV_2D", m.input(2, 2), m.constant(2)), "CONV_2D at 'y' cannot run"),
        (operators.moving("PAD", (2,), operators.ints([2**30, 2**30])), "elements"),
        (operators.resizing("RESIZE_BILINEAR", (2**20, 2)), "sides of 1 to"),
        (
            operators.moving("MAX_POOL_2D", (1, 2, 2, 1), FilterHeight=2**30, StrideH=1, StrideW=1),
            "beyond the image",
        ),
        (shared_weights, "exceed the limit"),
    ],
)
def test_refusal(case, complaint, monkeypatch):
    monkeypatch.setattr(records, "MAX_MODEL_BYTES", 600)
    with pytest.raises(InputError, match=complaint):
        read(case)
