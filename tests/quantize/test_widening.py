"""The search for layers to widen, on graphs in which one layer is known to be at fault."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.graph import Graph, ops
from graph_examples.jobs.loading import convert
from graph_examples.model.description import Precision, Preprocessing
from graph_examples.model.imported import imported_model
from graph_examples.quantize import widening
from graph_examples.quantize.agreement import Agreement, exposures, split_samples
from graph_examples.quantize.faults import narrowing_fault
from tests.cli.onnx_files import node, save_model
from tests.quantize.test_faults import chain, dense

INT8 = "QASYMM8_SIGNED"


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def model_of(graph, **precision):
    return replace(imported_model(graph, "m"), precision=Precision(**precision))


def error(model, inputs):
    with ge.Session(model.graph, "ref") as ours, ge.Session(model.original.graph, "ref") as wide:
        actual, (expected,) = ours.run(*inputs)[0], wide.run(*inputs)
    difference = model.graph.outputs[0].real(actual) - expected
    return np.linalg.norm(difference) / np.linalg.norm(expected)


def offset_chain():
    """`lift` adds 500 to values of about 1, which leaves them one code, and `drop` takes it off."""
    graph = Graph()
    x = dense(graph, graph.add_input("x", (32, 8)), np.linalg.qr(noise(8, 8))[0], "first")
    x = dense(graph, dense(graph, x, np.eye(8), "lift", 500), np.eye(8), "drop", -500)
    graph.outputs = [dense(graph, x, np.linalg.qr(noise(8, 8, seed=1))[0], "last")]
    return graph, [[noise(32, 8, seed=seed)] for seed in range(4)]


def test_only_the_layers_at_fault_are_widened(capsys):
    graph, samples = offset_chain()
    plain, cured = (convert(model_of(graph, min_agreement=a), INT8, samples) for a in (0, None))
    unseen = [noise(32, 8, seed=9)]
    assert error(plain, unseen) > 0.3 and error(cured, unseen) < 0.07
    assert (plain.precision.widened, cured.precision.widened) == ((), ("lift", "drop"))
    assert "50 % of the operations" in capsys.readouterr().err
    assert ge.compare_with_float(cured).json()["widened"] == ["lift", "drop"]


def test_a_model_that_agrees_is_left_as_it_is():
    graph, samples = chain(1, 2)
    plain, searched = (convert(model_of(graph, min_agreement=a), INT8, samples) for a in (0, None))
    assert searched.graph.fingerprint() == plain.graph.fingerprint()
    assert searched.precision.agreement > 0.98


def test_the_rounding_of_8_bit_inputs_counts():
    sizes, graph = np.float32([60] + [1] * 7), Graph()
    x = dense(graph, graph.add_input("x", (32, 8)), np.diag(1 / sizes), "evening")
    graph.outputs = [dense(graph, x, np.linalg.qr(noise(8, 8))[0], "last")]
    samples = [[noise(32, 8, seed=seed) * sizes] for seed in range(4)]
    real, coded = (convert(model_of(graph, io_type=io), INT8, samples) for io in ("F32", INT8))
    assert narrowing_fault(real) is None and error(real, samples[0]) < 0.07
    fault = narrowing_fault(coded)
    assert fault.kind == "disagreement" and "io_type" in fault.message


@pytest.mark.parametrize("data_type", ["F32", "F16"])
def test_a_target_that_cannot_be_held_is_not_dropped_in_silence(capsys, data_type):
    ge.load("lenet", weights="random", data_type=data_type)
    assert "is ignored" not in capsys.readouterr().err
    ge.load("lenet", weights="random", data_type=data_type, min_agreement=0.9)
    assert "`min_agreement` is ignored" in capsys.readouterr().err


def test_the_search_is_remembered_and_not_run_for_seeded_weights(monkeypatch):
    graph, samples = offset_chain()
    first = convert(model_of(graph), INT8, samples)
    monkeypatch.setattr(widening, "choose_widened", None)
    assert convert(model_of(graph), "QASYMM8", samples).precision == first.precision
    assert ge.load("lenet", weights="random", data_type=INT8).precision.agreement is None


@pytest.mark.parametrize("gains", [(100, 1000, 1e-4, 1), (1, 1e-4, 1e-4, 1e4, 1e4, 1)])
def test_overflow_and_underflow_in_f16_are_cured(gains):
    graph, samples = chain(*gains)
    assert narrowing_fault(convert(model_of(graph, min_agreement=0), "F16", samples))
    cured = convert(model_of(graph), "F16", samples)
    assert narrowing_fault(cured) is None and error(cured, samples[0]) < 0.01
    assert "l0" not in cured.precision.widened


@pytest.mark.parametrize("count", [2, 3, 8, 17, 64])
def test_no_sample_both_calibrates_and_judges(count):
    calibrating, held_out = split_samples(list(range(count)))
    assert sorted(calibrating + held_out) == list(range(count))
    assert 0 < len(held_out) <= min(max(count // 4, 1), 8)


def test_pictures_are_judged_darker_and_brighter_too():
    graph = Graph()
    graph.outputs = [graph.add(ops.RELU, graph.add_input("x", (1, 3, 2, 2), layout="NCHW"))]
    pixels = Preprocessing(mean=(100,), deviation=(50,))
    model = replace(model_of(graph), preprocessing=pixels, knows_pixels=True)
    forms = exposures(model, [np.full((1, 3, 2, 2), (200 - 100) / 50, np.float32)])
    assert [round(x.mean() * 50 + 100) for (x,) in forms] == [200, 50, 255]
    stripes = np.broadcast_to(np.float32([0, 1]), (1, 3, 2, 2))
    forms = exposures(model, [stripes], mirror=True)
    assert len(forms) == 6 and (forms[3][0] == [1, 0]).all()


def test_a_classifier_is_scored_by_the_probability_that_it_shares():
    def classifier(order):
        graph = Graph()
        logits = dense(graph, graph.add_input("x", (1, 3)), np.eye(3)[order], "fc")
        graph.outputs = [graph.add(ops.Softmax(), logits)]
        return graph

    model = replace(model_of(classifier([0, 1, 2])), task="classify")
    agreement = Agreement(model, [[np.log(np.float32([[0.6, 0.3, 0.1]]))]])
    assert agreement.scores(classifier([1, 0, 2])) == pytest.approx([0.3 + 0.3 + 0.1])


@pytest.mark.parametrize("command", ["quantize -o out.onnx", "export -o out.onnx", "golden -o out"])
def test_nothing_is_written_if_the_agreement_is_out_of_reach(cli, command):
    x, w = noise(16, 8, seed=2), noise(8, 8, seed=1)
    save_model("m.onnx", [node("MatMul", ["x", "w"], ["y"])], x, w=w)
    line = f"{command} m.onnx --type={INT8} --calibration=. --json=result.json"
    run = cli(f"{line} --min-agreement=0.9999")
    assert run.status == 1 and "--min-agreement" in run.out and not list(Path().glob("out*"))
    assert json.loads(Path("result.json").read_text())["fault"]["kind"] == "disagreement"
    assert "no widening reaches the target" in run.err
    assert cli(f"{line} --min-agreement=0.9").status == 0
    assert cli(f"{line} --min-agreement=2").status == 2


@pytest.mark.parametrize("command", ["quantize -o out.onnx", "export -o out.onnx", "bundle -o out"])
def test_a_file_is_timed_on_made_up_samples_but_not_shipped(cli, command):
    save_model("m.onnx", [node("MatMul", ["x", "w"], ["y"])], noise(16, 8), w=noise(8, 8, seed=1))
    assert cli(f"run m.onnx --type={INT8}").status == 0
    run = cli(f"{command} m.onnx --type={INT8}")
    assert run.status == 2 and "--calibration" in run.err and not list(Path().glob("out*"))


def test_nor_is_a_file_shipped_that_only_our_cat_has_calibrated(cli):
    x, w = noise(1, 3, 8, 8), noise(4, 3, 3, 3, seed=1)
    save_model("m.onnx", [node("Conv", ["x", "w"], ["y"])], x, w=w)
    flags = f"m.onnx --type={INT8} --deviation=255"
    assert cli(f"run {flags} --target=ref").status == 0
    run = cli(f"export {flags} -o out.onnx")
    assert run.status == 2 and "--calibration" in run.err and not Path("out.onnx").exists()
    with pytest.raises(ge.InputError, match="calibration"):
        ge.export(ge.load("m.onnx", data_type=INT8, deviation=255), "out.onnx")
    assert cli(f"export {flags} --image=cat.ppm -o out.onnx").status == 0
    assert cli(f"export lenet --weights=random --type={INT8} -o lenet.onnx").status == 0
