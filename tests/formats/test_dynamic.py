"""Dynamically quantised files: read, run and written as ONNX Runtime and LiteRT compute them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from graph_examples.backends.ref import RefProgram
from graph_examples.cli import main
from graph_examples.formats.onnx import read_onnx
from graph_examples.formats.tflite.engine import LiteRtSession
from graph_examples.formats.tflite.read import from_tflite
from graph_examples.formats.tflite.subgraph import SAME, VALID
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.formats.tosa import to_tosa
from graph_examples.graph import Quantization, Tensor, ops
from graph_examples.graph.passes import optimize
from tests.backends import cases
from tests.formats import operators
from tests.formats.oracles import assert_close
from tests.onnx_format import models
from tests.onnx_format.models import Sketch


def spans(graph):
    return [node.op.dynamic for node in graph.nodes if isinstance(node.op, ops.Weighted)]


def product(s):
    x = s.input(2, 5, 24)
    return s.Add(s.MatMul(x, s.filters(24, 10)), s.random(10))


def first_token(s):
    """The grid is that of all the tokens, although one is used."""
    ends = (np.int64([n]) for n in (0, 1, 1))
    return s.Slice(s.MatMul(s.input(2, 5, 24), s.filters(24, 10)), *ends)


def scaled_both_ways(s):
    return s.Mul(s.Mul(product(s), np.exp(s.random(10))), s.random(10))


def convolution(s):
    operands = s.input(2, 3, 9, 8), s.filters(6, 3, 3, 3), s.random(6)
    return s.Conv(*operands, pads=[1, 0, 1, 2], strides=[2, 1])


def grouped_signal(s):
    return s.Conv(s.input(1, 4, 20), s.filters(6, 2, 3), group=2)


@pytest.mark.parametrize(
    ("case", "codes", "per_channel"),
    [
        (product, QuantType.QInt8, False),
        (product, QuantType.QUInt8, False),
        (product, QuantType.QUInt8, True),
        (first_token, QuantType.QInt8, True),
        (scaled_both_ways, QuantType.QInt8, True),
        (convolution, QuantType.QUInt8, False),
        (grouped_signal, QuantType.QUInt8, False),
    ],
)
def test_what_quantize_dynamic_writes(case, codes, per_channel, tmp_path):
    s, path = Sketch(), tmp_path / "m.onnx"
    model = onnx.shape_inference.infer_shapes(s.model(case(s)))
    quantize_dynamic(model, path, weight_type=codes, per_channel=per_channel, reduce_range=True)
    graph = read_onnx(path)
    assert (spans(graph), models.opaque_nodes(graph)) == (["tensor"], [])
    assert_close(models.run(graph, s.feed, "neon"), models.run_in_runtime(path, s.feed))


def test_a_file_meets_its_reference_with_no_fallback():
    name = Path(__file__).parents[1] / "faults" / "dynamic_int8"
    files = f"{name}.onnx", f"--input={name}.in.npz", f"--reference={name}.expected.npz"
    assert main(["run", *files, "--no-fallback"]) == 0


def integer_product(s, form):
    x, codes = s.input(6, 16), s.rng.integers(-64, 64, (16, 8)).astype(np.int8)
    scales, zero, bias = np.exp(s.random(8)), np.zeros(8, np.int8), s.random(8)
    if form == "DynamicQuantizeMatMul":
        return s.DynamicQuantizeMatMul(x, codes, scales, zero, bias, domain="com.microsoft")
    rounded, step, zero_point = s.DynamicQuantizeLinear(x, outputs=3)
    if form == "MatMulIntegerToFloat":
        operands = rounded, codes, step, scales, zero_point, zero, bias
        return s.MatMulIntegerToFloat(*operands, domain="com.microsoft")
    sums = s.MatMulInteger(rounded, codes, "" if form == "no zero point" else zero_point)
    by_row = np.exp(s.random(6, 1))
    return s.Mul(s.Cast(sums, to=1), s.Mul(step, by_row if form == "scales by row" else scales))


@pytest.mark.parametrize(
    ("form", "found"),
    [
        ("DynamicQuantizeMatMul", ["tensor"]),
        ("MatMulIntegerToFloat", ["tensor"]),
        ("no zero point", []),
        ("scales by row", []),
    ],
)
def test_other_spellings_are_dynamic_layers_only_if_they_mean_the_same(form, found, tmp_path):
    s = Sketch()
    model = s.model(integer_product(s, form))
    model.opset_import.add(domain="com.microsoft", version=1)
    graph = models.read(model, tmp_path)
    assert spans(graph) == found
    assert_close(models.run(graph, s.feed), models.run_in_runtime(model, s.feed))


def hybrid(name, shape, weights, filters, **options):
    def case(m):
        codes = m.rng.integers(-127, 128, weights).astype(np.int8)
        given = Tensor.of("w", codes, Quantization(tuple(m.rng.uniform(0.01, 0.02, filters))))
        x, bias = m.input(*shape), m.constant(weights[3 if "DEPTH" in name else 0])
        if name == "TRANSPOSE_CONV":
            m.op(name, operators.ints(2, 8, 10, weights[0]), given, x, **options)
        else:
            m.op(name, x, given, *[bias] * (name != "BATCH_MATMUL"), **options)
        if "CONV" in name:  # XNNPACK leaves a layer to other kernels unless its output has 4 axes.
            y = Tensor("y", (1, 1, 1, len(bias.values())), x.dtype)
            m.operators[0] = replace(m.operators[0], outputs=(y,))

    return case


def window(stride, padding=SAME):
    return {"StrideH": stride, "StrideW": stride, "Padding": padding}


IMAGES = 2, 4, 5, 8
HYBRIDS = {
    "dense": ("row", hybrid("FULLY_CONNECTED", (3, 20), (7, 20), 1)),
    "tokens": ("row", hybrid("FULLY_CONNECTED", (2, 3, 20), (7, 20), 7, KeepNumDims=True)),
    "matmul": ("row", hybrid("BATCH_MATMUL", (2, 3, 20), (20, 7), 1)),
    "pointwise": ("row", hybrid("CONV_2D", IMAGES, (6, 1, 1, 8), 1, **window(1))),
    "strided": ("image", hybrid("CONV_2D", IMAGES, (6, 1, 1, 8), 6, **window(2, VALID))),
    "window": ("image", hybrid("CONV_2D", IMAGES, (6, 3, 3, 8), 6, **window(1))),
    "depthwise": (
        "image",
        hybrid("DEPTHWISE_CONV_2D", IMAGES, (1, 3, 3, 8), 8, DepthMultiplier=1, **window(1)),
    ),
    "transposed": ("image", hybrid("TRANSPOSE_CONV", IMAGES, (6, 3, 3, 8), 6, **window(2))),
}


@pytest.mark.parametrize("name", HYBRIDS)
def test_dynamic_range_operators(name):
    span, case = HYBRIDS[name]
    content, feed = operators.build(case, "float32")
    graph = from_tflite(content, "model")
    assert (spans(graph), graph.file.differs) == ([span], "")
    assert_close(RefProgram(graph).run(feed), LiteRtSession(content, 1, {}).run(feed))


@pytest.mark.parametrize("name", cases.DYNAMIC)
def test_exports_give_the_same_answers(name):
    graph, feed = cases.build(cases.DYNAMIC[name], "float32")
    expected = RefProgram(graph).run(feed)
    assert_close(LiteRtSession(to_tflite(graph), 1, {}).run(feed), expected)
    assert_close(models.run_in_runtime(models.to_model(graph), feed, optimize=True), expected)


@pytest.mark.parametrize("name", ["rows", "pixels"])
def test_exports_are_read_back_in_8_bits(name, tmp_path):
    graph, feed = cases.build(cases.DYNAMIC[name], "float32")
    for again in from_tflite(to_tflite(graph), "m"), models.read(models.to_model(graph), tmp_path):
        (layer,) = (node for node in optimize(again).nodes if isinstance(node.op, ops.Weighted))
        assert (layer.op.dynamic, layer.operand("weights").dtype.itemsize) == ("row", 1)
        assert_close(RefProgram(again).run(feed), RefProgram(graph).run(feed))


def test_tosa_gets_float_layers_and_a_warning(capsys):
    assert to_tosa(cases.build(cases.DYNAMIC["pixels"], "float32")[0])
    assert "written in float" in capsys.readouterr().err
