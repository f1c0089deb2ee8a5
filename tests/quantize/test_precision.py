"""--keep-float, --io-type, and what the quantize command reports."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_examples as ge
from graph_examples import layers
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, ops
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize import to_half, to_int8
from graph_examples.quantize.comparison import compare_with_float
from graph_examples.quantize.precision import float_layers
from tests.backends import cases
from tests.formats.oracles import run_litert
from tests.onnx_format.models import run_in_runtime
from tests.quantize.narrow_models import narrow_model
from tests.quantize.test_calibration import layer
from tests.quantize.test_graphs import CASES, errors
from tests.quantize.test_mixed_ranges import FAULTS

X = np.random.default_rng(0).uniform(-1, 1, (1, 3, 6, 6)).astype(np.float32)
PIXELS = ge.Preprocessing(mean=(127.5,), deviation=(127.5,))
ON_THE_CAT = "--deviation=255 --image=cat.ppm"
NARROW = ["F16", "QASYMM8", "QASYMM8_SIGNED"]
DTYPES = {"F32": np.float32, "QASYMM8": np.uint8, "QASYMM8_SIGNED": np.int8}


def stream():
    def conv(name, channels):
        weights = np.random.default_rng(len(name)).normal(0, 0.2, (4, channels, 3, 3))
        return layers.ConvolutionLayer(4, 3, pad=1, weights=weights, bias=False, name=name)

    graph = ge.Stream("net") << layers.InputLayer(X.shape, name="picture")
    graph << conv("stem", 3) << layers.ActivationLayer(name="relu")
    branch = ge.SubStream(graph) << conv("block/conv", 4)
    graph << layers.EltwiseLayer(ge.SubStream(graph), branch, name="block/add")
    graph << conv("closing", 4) << layers.ActivationLayer("swish", 1, name="swish")
    return graph << layers.OutputLayer(name="result")


def load(data_type, **options):
    return ge.load(stream(), data_type=data_type, calibration=[[X]], **options)


@pytest.mark.parametrize("data_type", NARROW)
@pytest.mark.parametrize(
    ("names", "kept"),
    [
        ("stem", ["stem"]),
        ("relu", ["stem"]),
        ("block/*", ["block/conv"]),
        ("swish, stem", ["stem", "closing"]),
        (["CONV"], ["stem", "block/conv", "closing"]),
        ("softmax", []),
    ],
)
def test_names_patterns_and_kinds(data_type, names, kept):
    graph = load(data_type, keep_float=names).graph
    assert float_layers(graph) == kept
    assert (graph.outputs[0].dtype == np.float32) == ("closing" in kept)
    assert max(errors(stream().graph, graph, [X])) < (1e-6 if len(kept) == 3 else 0.05)


def test_a_kind_picks_one_piece_of_a_fused_layer():
    assert float_layers(load("QASYMM8", keep_float="eltwise").graph) == ["block/conv"]
    assert float_layers(load("QASYMM8", keep_float="closing/conv").graph) == ["closing/conv"]


@pytest.mark.parametrize("data_type", NARROW)
def test_a_first_layer_in_float_gets_the_input_unrounded(data_type):
    report = compare_with_float(load(data_type, keep_float="stem"), X)
    assert {row.name: row.total for row in report.layers}["stem"] < 1e-6


def test_a_variance_does_not_overflow_in_half():
    graph = ge.load(FAULTS / "f16_variance.onnx").graph
    feed = list(np.load(FAULTS / "f16_variance.in.npz").values())
    (expected,) = np.load(FAULTS / "f16_variance.expected.npz").values()
    (cured,) = RefProgram(to_half(graph)).run(feed)
    np.testing.assert_allclose(cured, expected, atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data_type": "F16", "keep_float": "stme"}, "'stme'.*Did you mean stem"),
        ({"data_type": None, "keep_float": "stem,"}, "called ''"),
        ({"data_type": "QASYMM8", "keep_float": "head/*"}, r"called 'head/\*'"),
        ({"data_type": "F16", "io_type": "QASYMM8"}, "for an 8-bit model"),
        ({"data_type": "QASYMM8", "io_type": "F16"}, "not one of F32"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ge.InputError, match=message):
        load(**options)


def real_output(model, run):
    """The model's answer for the bundled picture, which `run` computes from the input."""
    return model.graph.outputs[0].real(run(ge.preprocess(model, "cat.ppm"))[0])


@pytest.mark.parametrize("keep_float", [(), "stem,closing"])
@pytest.mark.parametrize("io_type", DTYPES)
@pytest.mark.parametrize("data_type", NARROW[1:])
def test_ends_of_each_type_run_and_export(data_type, io_type, keep_float, tmp_path):
    wide = ge.load(stream(), preprocessing=PIXELS)
    expected = real_output(wide, ge.prepare(wide, "ref").run)
    options = {"io_type": io_type, "keep_float": keep_float, "preprocessing": PIXELS}
    cat = [[ge.preprocess(wide, "cat.ppm")]]
    model = ge.load(stream(), data_type=data_type, calibration=cat, **options)
    ends = [(t.name, t.dtype, t.layout) for t in (*model.graph.inputs, *model.graph.outputs)]
    assert ends == [(name, DTYPES[io_type], "NCHW") for name in ("picture", "result")]
    for suffix in ("onnx", "tflite"):
        ge.export(model, tmp_path / f"m.{suffix}")
    assert [end.name for end in onnx.load(tmp_path / "m.onnx").graph.output] == ["result"]

    def in_litert(x):
        (y,) = run_litert((tmp_path / "m.tflite").read_bytes(), [x.transpose(0, 2, 3, 1)], False)
        return [y.transpose(0, 3, 1, 2)]

    runs = ge.prepare(model, "ref").run, lambda x: run_in_runtime(tmp_path / "m.onnx", [x])
    for run in (*runs, in_litert):
        assert np.linalg.norm(real_output(model, run) - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("io_type", DTYPES)
@pytest.mark.parametrize("stored_ends", [None, "QASYMM8_SIGNED"])
def test_a_stored_8_bit_model_changes_only_its_ends(stored_ends, io_type, tmp_path):
    ge.export(load("QASYMM8_SIGNED", io_type=stored_ends), path := tmp_path / "m.tflite")
    stored, model = (ge.load(path, preprocessing=PIXELS, io_type=t) for t in (None, io_type))
    assert model.graph.inputs[0].dtype == model.graph.outputs[0].dtype == DTYPES[io_type]
    before, after = (real_output(m, ge.prepare(m, "ref").run) for m in (stored, model))
    np.testing.assert_allclose(after, before, atol=2.1 * stored.graph.outputs[0].scale)
    with pytest.raises(ge.InputError, match="stored as QASYMM8_SIGNED"):
        ge.load(path, keep_float="conv")


def test_an_input_that_is_moved_to_a_float_layer_and_to_an_output_leaves_as_codes():
    b = cases.Builder("float32")
    moved = b.add(ops.Transpose((0, 2, 3, 1)), b.input(1, 5, 4, 4))
    graph, feed = b.finish([moved, b.add(ops.Lrn(), moved)])
    narrowed = to_int8(graph, [feed], signed=True)
    assert [tensor.dtype.name for tensor in narrowed.outputs] == ["int8", "float32"]
    assert errors(graph, narrowed, feed)[1] < 1e-6


@pytest.mark.parametrize("name", ["slopes", "prelu"])
def test_a_decomposed_layer_stays_float_whole(name):
    b = cases.Builder("float32")
    x = b.conv(b.input(1, 4, 4, 5), 5)
    y = b.add(ops.PRelu(), x, b.constant(5), name="slopes")
    graph, feed = b.finish(b.conv(b.add(ops.Pool("max", (2, 2)), y), 3))
    narrowed = to_int8(graph, [feed], signed=True, keep_float=[name])
    steps = [n for n in narrowed.nodes if n.name.startswith("slopes") and n.op.kind != "convert"]
    assert len(steps) > 1 and all(node.output.is_float for node in steps)


def test_half_can_give_float32():
    assert load("F16", io_type="F32").graph.outputs[0].dtype == np.float32


def test_harm_is_what_reaches_the_output():
    """The rounding of `ignored` is the coarsest, but the output hardly depends on it."""
    rng, graph = np.random.default_rng(0), Graph()
    x = graph.add_input("x", (64, 8))

    def dense(source, weights, bias=0):
        return layer(graph, ops.Dense(activation=ops.RELU6), source, weights, bias)

    ignored = graph.add(ops.Activation("exp"), x, name="exp")
    offset = graph.add(ops.Activation("linear", 0.05, 5), x, name="offset")
    branches = dense(ignored, rng.normal(0, 1e-6, (8, 8)), 1), dense(offset, 20 * np.eye(8), -97)
    graph.outputs = [graph.add(ops.Eltwise("add"), *branches)]
    feed = [rng.normal(size=x.shape).astype(np.float32)]
    model = narrow_model(graph, to_int8(graph, [feed], signed=True), [feed])
    ranking = compare_with_float(model, rank=True).ranking
    rows = {row.name: row for row in ranking}
    assert rows["exp"].own > rows["offset/conv"].own and rows["exp"].output_error < 1e-3
    assert ranking[0].name == "offset/conv"
    (before,) = errors(graph, to_int8(graph, [feed], signed=True), feed)
    assert ranking[0].output_error == pytest.approx(before, rel=0.2)


DETECTOR = f"{FAULTS / 'boxes_and_scores.onnx'}"


def test_quantize_ranks_layers_and_lists_those_in_float(cli, tmp_path):
    done = cli(f"quantize {ON_THE_CAT} -o m.onnx --json=- --keep-float=Conv7", DETECTOR)
    report = done.json["quantization"]
    assert (done.status, done.json["fault"], (tmp_path / "m.onnx").exists()) == (0, None, True)
    assert {"Conv7", "Sigmoid9"} < set(report["float_layers"])
    harms = {row["name"]: row["harm"] for row in report["ranking"]}
    assert set(harms) == {"Conv0/conv", "Conv0", "Conv3"}
    assert list(harms.values()) == sorted(harms.values(), reverse=True)


def test_quantize_writes_no_model_that_has_lost_its_scores(cli, tmp_path):
    done = cli(f"quantize {ON_THE_CAT} -o m.onnx --io-type=QASYMM8", DETECTOR)
    assert (done.status, list(tmp_path.iterdir())) == (1, [])
    assert "layer 'Concat10" in done.out and "Give --io-type=F32" in done.err


@pytest.mark.parametrize("io_type", DTYPES)
def test_a_run_takes_real_inputs_whatever_the_ends(cli, io_type):
    path = FAULTS / "pad_before_pool"
    flags = f"--type=QASYMM8 --io-type={io_type} --keep-float=pool --save-output=y.npy"
    done = cli(f"run --target=ref {flags}", f"{path}.tflite", f"--input={path}.in.npz")
    (expected,), actual = np.load(f"{path}.expected.npz").values(), np.load("y.npy")
    assert (done.status, actual.dtype) == (0, DTYPES[io_type])
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.999


def test_an_unknown_name_is_bad_input(cli):
    done = cli("export --type=F16 --keep-float=Conv7 --keep-float=Conv8 -o m.onnx", DETECTOR)
    assert done.status == 2 and "'Conv8'" in done.err


@pytest.mark.parametrize("name", ["residual_block", "branches"])
@given(data=st.data())
def test_any_choice_of_layers_and_ends_stays_near_float(name, data):
    graph, feed = cases.build(CASES[name], "float32")
    names = data.draw(st.lists(st.sampled_from([node.name for node in graph.nodes]), max_size=3))
    ends = data.draw(st.sampled_from([None, *DTYPES.values()]))
    codes = to_int8(graph, [feed], signed=True, keep_float=names, io_type=ends)
    for narrowed in (codes, to_half(graph, keep_float=names)):
        named = [node for node in narrowed.nodes if {node.name, *node.fused} & set(names)]
        assert all(node.output.dtype == np.float32 for node in named)
        results = RefProgram(narrowed).run(retyped_inputs(feed, graph, narrowed))
        for tensor, ours, exact in zip(
            narrowed.outputs, results, RefProgram(graph).run(feed), strict=True
        ):
            assert np.linalg.norm(tensor.real(ours) - exact) < 0.06 * np.linalg.norm(exact)
