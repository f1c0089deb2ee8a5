"""What calibration gains over plain rounding, its cache, and its report."""

from dataclasses import replace

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.backends.ref import RefProgram
from graph_examples.formats import read_model, write_model
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.model.imported import imported_model
from graph_examples.quantize import to_half, to_int8
from graph_examples.quantize.comparison import compare_with_float
from graph_examples.quantize.int8 import equalized
from graph_examples.quantize.precision import float_layers
from graph_examples.quantize.samples import picture_samples
from graph_examples.support.errors import InputError
from tests.backends import cases
from tests.quantize.narrow_models import narrow_model
from tests.quantize.test_graphs import errors


def layer(graph, op, x, weights, bias=0):
    weights = np.asarray(weights, np.float32)
    biases = np.zeros(len(weights), np.float32) + np.float32(bias)
    return graph.add(op, x, Tensor.of("w", weights), Tensor.of("b", biases))


def test_equalising_evens_out_the_channels_and_keeps_the_outputs():
    rng, graph = np.random.default_rng(0), Graph()
    sizes = np.array([1, 1 / 2, 1 / 4, 1 / 8])
    x = graph.add_input("x", (1, 64, 64, 4))
    y = layer(graph, ops.Conv(activation=ops.RELU), x, np.diag(sizes).reshape(4, 1, 1, 4))
    graph.outputs = [layer(graph, ops.Conv(groups=2), y, rng.normal(size=(6, 3, 3, 2)))]
    feed = [rng.random(x.shape, np.float32)]
    even, _ = equalized(graph, [feed])
    assert max(errors(graph, even, feed)) < 1e-6
    peaks = dict(RefProgram(even).trace(feed))[y.name].max((0, 1, 2))
    np.testing.assert_allclose(peaks, 1, rtol=0.01)


def gated_block(activation, sizes):
    """A depthwise layer restores channels of these sizes after a gate, which a shortcut reads.

    The output leaves out the first channel.
    """
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.add_input("x", (1, 56, 56, 4))
    y = layer(graph, ops.Conv(activation=activation), x, np.diag(sizes).reshape(4, 1, 1, 4))
    filters = rng.normal(size=(4, 3, 3, 1)) / np.reshape(sizes, (4, 1, 1, 1))
    z = layer(graph, ops.Conv(groups=4, pads=(1, 1, 1, 1)), y, filters)
    total = graph.add(ops.Eltwise("add"), z, y)
    graph.outputs = [layer(graph, ops.Conv(), total, np.eye(4)[1:].reshape(3, 1, 1, 4))]
    return graph, [rng.uniform(-1, 1, x.shape).astype(np.float32)]


@pytest.mark.parametrize("activation", [ops.Activation("hard_swish"), ops.Activation("swish", 1.7)])
def test_quiet_channels_keep_their_steps_through_a_gate_in_8_bits(activation):
    graph, feed = gated_block(activation, [12, 0.2, 0.3, 0.15])
    assert max(errors(graph, equalized(graph, [feed])[0], feed)) < 1e-5
    narrowed = to_int8(graph, [feed], signed=True)
    assert not float_layers(narrowed)
    assert max(errors(graph, narrowed, feed)) < 0.05


def test_a_split_hard_swish_stays_in_integers_in_tflite(tmp_path):
    graph, feed = gated_block(ops.Activation("hard_swish"), [12, 0.2, 0.3, 0.15])
    narrowed = to_int8(graph, [feed], signed=True)
    write_model(narrowed, tmp_path / "m.tflite")
    kinds = [node.op.kind for node in read_model(tmp_path / "m.tflite").nodes]
    assert kinds == [node.op.kind for node in narrowed.nodes]


@pytest.mark.parametrize("names", [["swish"], ["conv/activation"]])
def test_a_split_gate_stays_float_as_a_whole(names):
    graph, feed = gated_block(ops.Activation("swish", 1), [12, 0.2, 0.3, 0.15])
    kept = to_int8(graph, [feed], signed=True, keep_float=names)
    assert float_layers(kept)
    assert not any(n.output.quantization for n in kept.nodes if n.op == ops.Eltwise("mul"))
    assert not any(n.output.quantization for n in kept.nodes if n.op.kind == "activation")


def test_a_gate_with_even_channels_stays_one_table():
    graph, feed = gated_block(ops.Activation("hard_swish"), [4, 3, 4, 5])
    assert ops.Activation("hard_swish") in [n.op for n in to_int8(graph, [feed], signed=True).nodes]


def test_gains_pass_a_squeeze_and_excite_gate():
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.add_input("x", (1, 64, 64, 4))
    sizes = np.diag([1, 1 / 2, 1 / 4, 1 / 8]).reshape(4, 1, 1, 4)
    y = layer(graph, ops.Conv(activation=ops.RELU), x, sizes)
    mean = graph.add(ops.Pool("max", (64, 64)), y)
    gate = layer(graph, ops.Conv(activation=ops.Activation("logistic")), mean, sizes, 1)
    excited = graph.add(ops.Eltwise("mul"), gate, y)
    graph.outputs = [layer(graph, ops.Conv(), excited, rng.normal(size=(6, 1, 1, 4)))]
    feed = [rng.random(x.shape, np.float32)]
    even, calibration = equalized(graph, [feed])
    assert max(errors(graph, even, feed)) < 1e-6
    assert any(tensor.name == excited.name for tensor in calibration.gains)


def test_a_channel_that_outgrows_a_sum_between_norms_does_not_set_its_steps():
    rng, graph = np.random.default_rng(0), Graph()
    ones, zeros = (Tensor.of("p", np.full(16, value, np.float32)) for value in (1, 0))
    x = graph.add_input("x", (1, 56, 56, 16))
    y = graph.add(ops.LayerNorm(), x, ones, zeros)
    growth = np.diag([100] + [1] * 15).reshape(16, 1, 1, 16)
    for _ in range(2):
        z = layer(graph, ops.Conv(groups=16), y, np.reshape([0.01] + [1] * 15, (16, 1, 1, 1)))
        z = layer(graph, ops.Conv(), graph.add(ops.LayerNorm(), z, ones, zeros), growth)
        y = graph.add(ops.Eltwise("add"), y, z)
    graph.outputs = [graph.add(ops.LayerNorm(), y, ones, zeros)]
    feed = [rng.uniform(-1, 1, x.shape).astype(np.float32)]
    feed[0][..., 0] = 2
    assert max(errors(graph, equalized(graph, [feed])[0], feed)) < 1e-5
    (exact,), (ours,) = (
        RefProgram(each).run(feed) for each in (graph, to_int8(graph, [feed], signed=True))
    )
    assert np.linalg.norm((ours - exact)[..., 1:]) < 0.05 * np.linalg.norm(exact[..., 1:])


def test_one_dull_picture_does_not_narrow_the_ranges():
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (1, 3, 32, 32), layout="NCHW"))]
    model = replace(imported_model(graph, "m"), preprocessing=ge.Preprocessing(), knows_pixels=True)
    samples = np.array(picture_samples(model))
    assert samples[1::2].max() < 230 and (samples.min(), samples.max()) == (0, 255)
    assert (samples == picture_samples(model)).all()


def test_a_lone_outlier_does_not_set_the_range():
    graph = Graph()
    graph.outputs = [
        graph.add(ops.RELU, graph.add(ops.RELU, graph.add_input("x", (1, 64, 64, 64))))
    ]
    samples = np.random.default_rng(0).random((32, 1, 1, 64, 64, 64), np.float32)
    samples[0, 0, 0, 0, 0, 0] = 10
    _, inner, output = (node.output for node in to_int8(graph, samples, signed=False).nodes)
    assert 1 < 255 * inner.scale < 9 < 255 * output.scale


def test_the_bias_makes_up_for_weights_that_all_round_one_way():
    graph = Graph()
    x = graph.add_input("x", (200, 101))
    weights = [[127] + [0.4] * 100]  # One step is 1, so all but the first round to nothing.
    graph.outputs = [layer(graph, ops.Dense(), x, weights)]
    feed = [np.random.default_rng(0).random(x.shape, np.float32)]
    assert max(errors(graph, to_int8(graph, [feed], signed=True), feed)) < 0.03


def test_rounding_errors_of_neighbouring_taps_cancel():
    graph = Graph()
    weights = np.full((1, 5, 5, 2), [127, 0.4])
    graph.outputs = [layer(graph, ops.Conv(), graph.add_input("x", (1, 5, 5, 2)), weights)]
    narrowed = to_int8(graph, [[np.ones((1, 5, 5, 2), np.float32)]], signed=True)
    assert abs(narrowed.nodes[1].inputs[1].values()[..., 1].sum() - 25 * 0.4) < 3


def test_a_filter_of_nothing_keeps_its_bias():
    graph = Graph()
    x = graph.add_input("x", (3, 2))
    graph.outputs = [layer(graph, ops.Dense(), x, [[0, 0], [1e-30, 0], [1, 1]], 5)]
    for feed in ([np.ones(x.shape, np.float32)], [np.zeros(x.shape, np.float32)]):
        assert max(errors(graph, to_int8(graph, [feed], signed=True), feed)) < 0.01


def test_scores_below_a_step_of_integer_softmax_keep_their_top_class():
    graph = Graph()
    graph.outputs = [graph.add(ops.Softmax(), graph.add_input("x", (1, 1000)))]
    logits = np.zeros((1, 1000), np.float32)
    logits[0, [3, 700]] = 0.2, 0.3
    (codes,) = RefProgram(to_int8(graph, [[logits]], signed=False)).run([logits])
    assert (codes.dtype, codes.argmax()) == (np.uint8, 700)


def test_a_warm_start_loads_no_weights_and_changes_nothing():
    graph, feed = cases.build(cases.residual_block, "float32", seed=101)
    cold = to_int8(graph, [feed], signed=True)
    report = compare_with_float(narrow_model(graph, cold, [feed]))

    def unloadable(tensor):
        return (
            replace(tensor, constant=replace(tensor.data, load=None)) if tensor.constant else tensor
        )

    lazy = graph.with_nodes(
        replace(n, inputs=tuple(map(unloadable, n.inputs))) for n in graph.nodes
    )
    warm = to_int8(lazy, [feed], signed=True)
    assert warm.fingerprint() == cold.fingerprint()
    assert compare_with_float(narrow_model(lazy, warm, [feed])) == report


def test_other_samples_or_weights_calibrate_again():
    graph, (x,) = cases.build(cases.residual_block, "float32")
    other, _ = cases.build(cases.residual_block, "float32", seed=1)
    pairs = (graph, x), (graph, 2 * x), (other, x)
    assert len({to_int8(g, [[array]], signed=True).outputs[0].scale for g, array in pairs}) == 3


@pytest.mark.parametrize(
    ("samples", "cause"),
    [
        ([], "at least one sample"),
        ([[np.zeros((2, 300))]], "must have shape"),
        ([[np.zeros((1, 300))], [np.full((1, 300), np.nan)]], "sample 2 .* NaN"),
    ],
)
def test_bad_samples(samples, cause):
    with pytest.raises(InputError, match=cause):
        to_int8(cases.build(cases.ANY_TYPE["dense"], "float32")[0], samples, signed=True)


def test_the_report_measures_each_layer_and_the_top_class():
    graph = Graph()
    x = graph.add_input("x", (2, 2))
    graph.outputs = [layer(graph, ops.Dense(), x, np.eye(2))]
    feed = [np.float32([[1, 1.0001], [0, 1]])]  # The first row becomes a tie.
    for narrowed, samples in (to_half(graph), ()), (to_int8(graph, [feed], signed=True), [feed]):
        report = compare_with_float(narrow_model(graph, narrowed, samples), *feed)
        (expected,) = errors(graph, narrowed, feed)
        assert [(row.name, row.total) for row in report.layers] == [
            ("dense", pytest.approx(expected, rel=0.01))
        ]
        assert report.top1_agreement == 0.5
        assert "top-1 agreement 50 %" in report.summary()


def test_no_codes_are_spent_where_hard_swish_is_flat_and_its_dip_is_kept():
    graph = Graph()
    x = graph.add_input("x", (4096, 2))
    gated = graph.add(ops.Activation("hard_swish"), layer(graph, ops.Dense(), x, 10 * np.eye(2)))
    graph.outputs = [layer(graph, ops.Dense(), gated, np.eye(2))]
    feed = [np.random.default_rng(0).normal(size=x.shape).astype(np.float32)]
    _, before, after, _ = (node.output for node in to_int8(graph, [feed], signed=False).nodes)
    for tensor, lowest in (before, -3), (after, -0.375):
        assert -tensor.zero_point * tensor.scale == pytest.approx(lowest, abs=tensor.scale / 2)
