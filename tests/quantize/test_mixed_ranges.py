"""Where one scale would wipe out part of a tensor, the quantiser keeps it in float and says so."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import graph_examples as ge
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Tensor, ops
from graph_examples.jobs import convert
from graph_examples.quantize import to_half, to_int8
from graph_examples.quantize.precision import float_layers
from graph_examples.quantize.samples import picture_samples
from tests import yolo_models
from tests.backends import cases
from tests.backends.agreement import require_opencl
from tests.formats.oracles import run_litert
from tests.onnx_format.models import run_in_runtime
from tests.quantize.test_calibration import layer
from tests.quantize.test_graphs import errors

FAULTS = Path(__file__).with_name("faults")
LOGISTIC = ops.Activation("logistic")
# Each detector, the axis along which four box values precede the scores, and the output's type.
DETECTORS = {
    "v8": (yolo_models.yolov8, 1, "float32"),
    "v8_normalised": (lambda: yolo_models.yolov8(96, normalised=True, seed=1), 1, "int8"),
    "v5": (yolo_models.yolov5, 2, "float32"),
    "v8n": (lambda: yolo_models.yolov8(**yolo_models.YOLOV8N), 1, "float32"),
}


def run_fault(file, target):
    """The real values of an int8 run, and those of ONNX Runtime or LiteRT in float."""
    path = FAULTS / file
    feed, (expected,) = (
        list(np.load(path.with_suffix(f".{end}.npz")).values()) for end in ("in", "expected")
    )
    model = ge.load(path, data_type="QASYMM8_SIGNED", calibration=[feed])
    with ge.prepare(model, target, fallback=False) as session:
        return model.graph.outputs[0].real(session.run(*feed)[0]), expected


@pytest.fixture(params=["neon", "cl"])
def target(request):
    if request.param == "cl":
        require_opencl()
    return request.param


def test_scores_survive_beside_pixel_boxes(target, capsys):
    actual, expected = run_fault("boxes_and_scores.onnx", target)
    assert np.abs(actual - expected)[:, 4:].max() < 0.05
    assert "stay in float: Sigmoid5" in capsys.readouterr().err


def test_a_filler_before_a_max_pool_sets_no_range(target, capsys):
    actual, expected = run_fault("pad_before_pool.tflite", target)
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
    assert "stay in float" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "name", [*list(DETECTORS)[:3], pytest.param("v8n", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_a_detector_keeps_its_answers_here_and_in_its_exports(name, tmp_path):
    build, axis, output_type = DETECTORS[name]
    onnx.save(source := build(), tmp_path / "float.onnx")
    pixels = ge.Preprocessing(deviation=(255,))
    wide = ge.load(tmp_path / "float.onnx", preprocessing=pixels)
    model = convert(wide, "QASYMM8_SIGNED", picture_samples(wide))
    (output,), x = model.graph.outputs, ge.preprocess(model, "cat.ppm")
    assert (output.name, output.dtype) == ("output0", output_type)
    assert not any(node.output.quantization for node in model.graph.nodes if "Sub" in node.name)
    float_flops = sum(node.flops for node in model.graph.nodes if node.output.is_float)
    assert float_flops < 0.01 * model.graph.flops
    for suffix in ("onnx", "tflite"):
        ge.export(model, tmp_path / f"int8.{suffix}")
    with ge.prepare(model, "neon" if name == "v8n" else "ref", fallback=False) as session:
        results = [
            *session.run(x),
            *run_in_runtime(tmp_path / "int8.onnx", [x], optimize=True),
            *run_litert((tmp_path / "int8.tflite").read_bytes(), [x.transpose(0, 2, 3, 1)], False),
        ]
    boxes, scores = np.split(*run_in_runtime(source, [x]), [4], axis)
    assert np.ptp(scores) > 0.3
    for result in results:
        our_boxes, our_scores = np.split(output.real(result), [4], axis)
        assert np.abs(our_scores - scores).max() < 0.05
        assert np.abs(our_boxes - boxes).mean() < 0.005 * boxes.max()


def constant(values):
    return Tensor.of("constant", np.asarray(values, np.float32))


def scaled(b, x, factor):
    return b.add(ops.Activation("linear", factor), x)


def joined_in_two_steps(b):
    x = b.conv(b.input(1, 6, 6, 4), 4)
    inner = b.add(ops.Concat(3), scaled(b, x, 12), b.add(LOGISTIC, x))
    return b.add(ops.Concat(3), scaled(b, x, 100), inner)


def joined_and_parted(b):
    x = b.conv(b.input(1, 6, 6, 4), 4)
    both = b.add(ops.Concat(3), scaled(b, x, 500), x)
    return b.add(ops.Slice((0, 0, 0, 4), (1, 6, 6, 4)), both)


def one_layer_for_both(b):
    weights = b.values((6, 8)) * np.float32([300, 300, 300, 300, 1, 1])[:, None]
    return layer(b.graph, ops.Dense(), b.input(40, 8), weights)


def scaled_by_row(b):
    scores = b.add(LOGISTIC, layer(b.graph, ops.Dense(), b.input(6, 8), b.values((30, 8))))
    rows = b.add(ops.Eltwise("mul"), scores, constant([[640]] * 4 + [[1]] * 2))
    return b.add(ops.Transpose((1, 0)), rows)


def joined_before_a_layer(b):
    both = b.add(ops.Concat(3), scaled(b, b.input(1, 6, 6, 2), 1000), b.input(1, 6, 6, 2))
    weights = b.values((4, 1, 1, 4)) * np.float32([1e-3, 1e-3, 1, 1])
    return b.conv(layer(b.graph, ops.Conv(), both, weights), 4)


def masked_softmax(b):
    mask = constant(np.triu(np.full((4, 4), -1e4), 1))
    scores = b.add(ops.Softmax(), b.add(ops.Eltwise("add"), b.input(9, 4, 4), mask))
    return layer(b.graph, ops.Dense(), scores, b.values((3, 4)))


def filler_before_a_min_pool(b):
    padded = b.add(ops.Pad(RING, 1e9), b.conv(b.input(1, 6, 6, 4), 4))
    return b.conv(b.add(ops.Pool("max", (3, 3)), scaled(b, padded, -1)), 4)


RING = (0, 0), (1, 1), (1, 1), (0, 0)
MIXED = [
    joined_in_two_steps,
    joined_and_parted,
    one_layer_for_both,
    scaled_by_row,
    joined_before_a_layer,
    masked_softmax,
    filler_before_a_min_pool,
]


def worst_channel_error(graph, narrowed, feed):
    (actual,), (expected,) = (RefProgram(g).run(feed) for g in (narrowed, graph))
    error = narrowed.outputs[0].real(actual) - expected
    norms = (np.linalg.norm(a.reshape(-1, a.shape[-1]), axis=0) for a in (error, expected))
    return np.divide(*norms).max()


@pytest.mark.parametrize("case", MIXED, ids=lambda case: case.__name__)
def test_small_values_survive_wherever_they_meet_large_ones(case, capsys):
    graph, feed = cases.build(case, "float32")
    assert worst_channel_error(graph, to_int8(graph, [feed], signed=True), feed) < 0.06
    assert "would wipe out" in capsys.readouterr().err


def test_features_of_different_units_reach_the_first_layer():
    b, units = cases.Builder("float32"), np.float32([1000, 1000, 1, 1])
    graph, (x,) = b.finish(layer(b.graph, ops.Dense(), b.input(32, 4), b.values((3, 4)) / units))
    narrowed = to_int8(graph, [[x * units]], signed=True)
    assert worst_channel_error(graph, narrowed, [x * units]) < 0.03


@pytest.mark.parametrize("value", [-1e9, -np.inf, -3e38])
@pytest.mark.parametrize("moved", [False, True])
def test_any_low_filler_saturates(value, moved):
    b = cases.Builder("float32")
    x = b.add(ops.Pad(RING, value), b.conv(b.input(1, 6, 6, 4), 4))
    x = b.add(ops.Transpose((0, 2, 1, 3)), x) if moved else x
    graph, feed = b.finish(b.conv(b.add(ops.Pool("max", (3, 3)), x), 4))
    narrowed = to_int8(graph, [feed], signed=False)
    assert not float_layers(narrowed) and max(errors(graph, narrowed, feed)) < 0.03
    half = dict(RefProgram(to_half(graph)).trace(feed))
    assert all(np.isfinite(values).all() for values in half.values()) or np.isinf(value)
    assert np.isfinite([*half.values()][-1]).all()


@pytest.mark.parametrize(
    ("value", "reader"), [(-9, ops.Pool("max", (1, 1))), (9, ops.Pool("avg", (3, 3)))]
)
def test_a_filler_that_reaches_the_result_keeps_its_value(value, reader):
    b = cases.Builder("float32")
    graph, feed = b.finish(b.add(reader, b.add(ops.Pad(RING, value), b.input(1, 4, 4, 4))))
    assert max(errors(graph, to_int8(graph, [feed], signed=True), feed)) < 0.02


def test_a_score_can_pass_any_that_calibration_saw():
    b = cases.Builder("float32")
    x = b.input(20, 2)
    logits, boxes = (layer(b.graph, ops.Dense(), x, np.eye(2) * n, -4) for n in (1, 300))
    graph, _ = b.finish(b.add(ops.Concat(1), boxes, b.add(LOGISTIC, logits)))
    empty = np.full(x.shape, -1, np.float32)
    empty[0, 0] = -8
    narrowed = to_int8(graph, [[empty]], signed=True)
    logit_codes = next(node.output for node in narrowed.nodes if node.name == logits.name)
    assert logit_codes.real(np.int8([127])) > 3.9


def test_scores_that_find_nothing_and_quiet_features_stay_8_bit():
    b = cases.Builder("float32")
    x = b.input(1, 6, 6, 8)
    levels = [layer(b.graph, ops.Conv(), x, b.values((3, 1, 1, 8)) / 4, n) for n in (0, -9)]
    features = b.values((32, 1, 1, 8)) * np.geomspace(1, 1e-3, 32).reshape(-1, 1, 1, 1)
    scores = b.add(ops.Concat(1), *(b.add(LOGISTIC, level) for level in levels))
    graph, feed = b.finish([scores, layer(b.graph, ops.Conv(), x, features)])
    assert not any(node.output.is_float for node in to_int8(graph, [feed], signed=True).nodes)


def test_a_quiet_branch_that_nothing_amplifies_stays_8_bit():
    b = cases.Builder("float32")
    x = b.input(1, 6, 6, 4)
    graph, feed = b.finish(b.conv(b.add(ops.Concat(3), b.conv(x, 4), scaled(b, x, 1e-3)), 4))
    narrowed = to_int8(graph, [feed], signed=True)
    assert not float_layers(narrowed) and max(errors(graph, narrowed, feed)) < 0.03


def test_a_logit_that_is_near_zero_by_chance_stays_8_bit():
    b = cases.Builder("float32")
    x = b.input(1, 8)
    weights, bias = b.values((4, 8)), np.float32([3, -3, 3, 0.01])
    graph, feed = b.finish(layer(b.graph, ops.Dense(), x, weights, bias - weights @ b.feed[0][0]))
    assert to_int8(graph, [feed], signed=True).outputs[0].dtype == np.int8


def test_only_the_output_that_would_be_wiped_out_changes_type():
    b = cases.Builder("float32")
    x = b.conv(b.input(1, 6, 6, 4), 4)
    scores = b.add(LOGISTIC, x)
    graph, feed = b.finish([b.add(ops.Concat(3), scaled(b, x, 300), scores), scores, x])
    narrowed = to_int8(graph, [feed], signed=False)
    assert [tensor.dtype.name for tensor in narrowed.outputs] == ["float32", "uint8", "uint8"]
    assert max(errors(graph, narrowed, feed)) < 0.02


@pytest.mark.parametrize(
    "name",
    [
        "lenet",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("squeezenet", "shufflenet", "mobilenet_v2", "resnet18", "inception_v3")
        ),
    ],
)
def test_classifiers_stay_8_bit(name, capsys):
    x = ge.preprocess(ge.load(name, weights="random"), "cat.ppm")
    graph = ge.load(name, weights="random", data_type="QASYMM8", calibration=[[x]]).graph
    # Seeded weights can give scores too flat for the integer softmax.
    assert {n.op.kind for n in graph.nodes if n.output.is_float} <= {"convert", "softmax"}
    assert graph.outputs[0].dtype == np.uint8 and "wipe out" not in capsys.readouterr().err
