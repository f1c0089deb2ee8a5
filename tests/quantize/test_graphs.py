"""Every operator, narrowed, stays near the float graph that `ref` runs."""

from functools import partial

import numpy as np
import pytest

from graph_examples.backends.ref import RefProgram
from graph_examples.formats import read_model, write_model
from graph_examples.graph import ops
from graph_examples.graph.passes import optimize
from graph_examples.quantize import to_half, to_int8
from graph_examples.support.errors import InputError
from tests.backends import cases
from tests.onnx_format.models import Sketch, assert_close, read, run, run_in_runtime

# Their ranges are too wide for 8 bits, or they are quantised already.
UNFIT = {"conversions", "eltwise_float", "layer_norm_far_from_zero", "rarer_activations"}
UNFIT |= {"arg_maxima", "comparisons", "casts", "top_k"}  # These give no floats.
STAY_FLOAT = (
    "l2_pool",
    "lrn",
    "yolo",
    "attention",
    "masked_attention",
    "decoder_attention",
    "layer_norm",
)
ALWAYS_FLOAT32 = ("spectra", "grid_samples")
CASES = {k: v for k, v in (cases.ANY_TYPE | cases.FLOAT_ONLY).items() if k not in UNFIT}


def errors(graph, narrowed, feed):
    results = zip(narrowed.outputs, RefProgram(narrowed).run(feed), strict=True)
    return [
        np.linalg.norm(tensor.real(actual) - expected) / np.linalg.norm(expected)
        for (tensor, actual), expected in zip(results, RefProgram(graph).run(feed), strict=True)
    ]


@pytest.mark.parametrize("name", CASES)
def test_half(name):
    graph, feed = cases.build(CASES[name], "float32")
    half = to_half(graph)
    assert half.inputs == graph.inputs
    wanted = "float32" if name in ALWAYS_FLOAT32 else "float16"
    assert {tensor.dtype.name for tensor in half.outputs} == {wanted}
    assert max(errors(graph, half, feed)) < 2e-3


@pytest.mark.parametrize("name", CASES)
def test_8_bits(name):
    graph, feed = cases.build(CASES[name], "float32")
    signed, unsigned = (to_int8(graph, [feed], signed=sign) for sign in (True, False))
    assert signed.inputs == graph.inputs
    assert max(errors(graph, signed, feed)) < (0.25 if name == "softmax" else 0.06)
    for first, second in zip(*(RefProgram(g).run(feed) for g in (signed, unsigned)), strict=True):
        if name.startswith(STAY_FLOAT + ALWAYS_FLOAT32):
            assert first.dtype == second.dtype == np.float32
        else:
            assert (first.dtype, second.dtype) == (np.int8, np.uint8)
            assert np.abs(second.astype(int) - first - 128).max() <= 1


@pytest.mark.parametrize("name", ["branches", "inverted_residual", "first_layer", "affine", "mean"])
def test_no_layer_is_left_in_float_or_requantised(name):
    graph, feed = cases.build(CASES[name], "float32")
    first, *others = to_int8(graph, [feed], signed=True).nodes
    assert first.op.kind == "convert"
    assert all(node.op.kind != "convert" and not node.output.is_float for node in others)


def test_a_wide_concat_does_not_coarsen_what_other_layers_read():
    def detector_head(b):
        scores = b.add(ops.Activation("logistic"), b.input(1, 6, 6, 8))
        return b.add(ops.Concat(3), b.add(ops.Activation("linear", 12), scores), scores)

    graph, feed = cases.build(detector_head, "float32")
    narrowed = to_int8(graph, [feed], signed=True)
    assert narrowed.outputs[0].dtype == np.int8
    assert max(errors(graph, narrowed, feed)) < 0.01


def test_empty_operands_of_opaque_layers_are_not_calibrated(tmp_path):
    s, nothing = Sketch(opset=11), np.zeros(0, np.float32)
    y = s.Resize(s.image(1, 2, 3, 3), nothing, np.float32([1, 1, 2, 2]), mode="cubic")
    model = s.model(y)
    narrowed = to_int8(read(model, tmp_path), [s.feed], signed=True)
    (opaque,) = (node for node in narrowed.nodes if isinstance(node.op, ops.Opaque))
    assert any(tensor.size == 0 for tensor in opaque.inputs)
    assert_close(run(narrowed, s.feed), run_in_runtime(model, s.feed), relative=0.03)


def test_a_model_that_would_stay_float_is_refused(tmp_path):
    s = Sketch()
    graph = read(s.model(s.Atan(s.input(2, 3))), tmp_path)
    for narrow in (to_half, lambda graph: to_int8(graph, [s.feed], signed=True)):
        with pytest.raises(InputError, match="Leave out `data_type`"):
            narrow(graph)


def test_a_float_only_layer_is_bridged():
    def case(b):
        return b.conv(b.add(ops.Lrn(), b.conv(b.input(1, 6, 6, 8), 8)), 8)

    graph, feed = cases.build(case, "float32")
    narrowed = to_int8(graph, [feed], signed=False)
    kinds = [node.op.kind for node in narrowed.nodes]
    assert kinds == ["convert", "conv", "convert", "lrn", "convert", "conv"]
    assert max(errors(graph, narrowed, feed)) < 0.05


@pytest.mark.parametrize("name", ["residual_block", "conv_leaky", "affine"])
def test_layers_keep_the_names_of_the_optimised_graph(name):
    graph, feed = cases.build(CASES[name], "float32")
    names = {node.name for node in optimize(graph).nodes}
    for narrowed in (to_half(graph), to_int8(graph, [feed], signed=True)):
        assert names < {node.name for node in optimize(narrowed).nodes}


@pytest.mark.parametrize("suffix", [".tflite", ".onnx"])
@pytest.mark.parametrize("signed", [True, False])
def test_results_export(tmp_path, suffix, signed):
    graph, feed = cases.build(cases.inverted_residual, "float32")
    narrowed = to_int8(graph, [feed], signed=signed)
    write_model(narrowed, tmp_path / f"model{suffix}")
    assert max(errors(graph, read_model(tmp_path / f"model{suffix}"), feed)) < 0.06


def test_a_quantised_graph_is_refused():
    graph, feed = cases.build(cases.residual_block, "uint8")
    for narrow in (to_half, lambda graph: to_int8(graph, [feed], signed=True)):
        with pytest.raises(InputError, match="already quantised"):
            narrow(graph)


@pytest.mark.parametrize("narrow", [to_half, partial(to_int8, signed=True)], ids=["half", "int8"])
def test_indices_pass_through_a_narrowed_graph(narrow):
    b = cases.Builder("float32")
    scores, table = b.plain(np.eye(6)[[4, 0, 3]], np.float32), b.constant(7, 8)
    best = b.add(ops.ArgMax(1), b.add(ops.RELU, scores))
    after = b.add(ops.IntegerEltwise("add"), best, b.plain([1]))
    rows = b.add(ops.Dense(), b.add(ops.Gather(), table, after), *b.parameters(5, 8))
    graph, feed = b.finish(
        [b.add(ops.Cast("int64"), best), b.add(ops.Cast("float32"), after), rows]
    )
    narrowed = narrow(graph) if narrow is to_half else narrow(graph, [feed])
    *exact, rounded = errors(graph, narrowed, feed)
    assert exact == [0, 0] and 0 < rounded < 0.03
    assert [tensor.dtype.name for tensor in narrowed.outputs[:2]] == ["int64", "float32"]


def test_the_sums_between_layer_norms_stay_float_and_dense_layers_do_not():
    b = cases.Builder("float32")
    x = b.input(1, 9, 8)
    for _ in range(3):
        y = b.add(ops.LayerNorm(), x, b.constant(8), b.constant(8))
        x = b.add(ops.Eltwise("add"), x, b.add(ops.Dense(), y, *b.parameters(8, 8)))
    graph, feed = b.finish(b.add(ops.LayerNorm(), x, b.constant(8), b.constant(8)))
    nodes = [n for n in to_int8(graph, [feed], signed=True).nodes if n.op.kind != "convert"]
    assert {(n.op.kind, n.output.dtype.name) for n in nodes} == {
        ("layer_norm", "float32"),
        ("eltwise", "float32"),
        ("dense", "int8"),
    }
