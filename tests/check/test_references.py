"""A reference file is read as its maker meant it, and a mismatch names its likely cause."""

from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples import check
from graph_examples.graph import Graph, ops
from graph_examples.model.imported import imported_model
from tests.backends.cases import SAME, Builder
from tests.check.test_mutations import case
from tests.cli.conftest import cli  # noqa: F401

DATA = Path(__file__).parents[2] / "data"
FAULTS = Path(__file__).parents[1] / "faults"


def verdict_on(model, feed, path, array, spoil=lambda output: output):
    np.save(path, array)
    with ge.prepare(model, "ref") as session:
        reference = check.read_reference(str(path), model)
        outputs = [spoil(output) for output in session.run(*feed)]
        return check.expect(session, feed, reference=reference).judge(outputs)


@pytest.mark.parametrize("data_type", ["F32", "F16", "QASYMM8"])
def test_logits_are_a_reference_for_a_softmax(data_type, tmp_path):
    model, feed, *_ = case("Classifier", data_type)
    logits = np.log(case("Classifier", "F32")[-1][0]) + 3
    verdict = verdict_on(model, feed, tmp_path / "r.npy", logits)
    assert verdict.passed and not verdict.weak and "holds logits" in verdict.format()
    assert not verdict_on(model, feed, tmp_path / "r.npy", logits[:, ::-1]).passed


@pytest.mark.parametrize(
    ("network", "slip", "cause"),
    [
        ("Image", lambda y: y.swapaxes(1, 2), "once transposed"),
        ("Classifier", lambda y: np.roll(y, 1, axis=1), "background class"),
        ("Image", lambda y: np.rint(y * 50 + 128), "scale of 0.02 and a zero point of 128"),
        ("Image", lambda y: y[:, ::-1], "the same input"),
    ],
)
def test_a_mismatch_names_the_slip_in_the_reference(network, slip, cause, tmp_path):
    model, feed, _, (right,) = case(network, "F32")
    verdict = verdict_on(model, feed, tmp_path / "r.npy", slip(right))
    assert not verdict.passed and cause in verdict.format() and cause in verdict.json()["note"]


def test_a_near_reference_is_blamed_on_preprocessing_only_if_ref_agrees_with_us(tmp_path):
    model, (x,), *_ = case("Image", "F32")
    near = ge.prepare(model, "ref").run(0.95 * x)[0]
    assert str(model.preprocessing) in verdict_on(model, [x], tmp_path / "r.npy", near).note
    spoilt = verdict_on(model, [x], tmp_path / "r.npy", near, lambda output: 1.1 * output)
    assert "differ from those of ref too" in spoilt.note


def test_a_class_too_many_is_named_before_the_run(tmp_path):
    np.save(tmp_path / "r.npy", np.zeros((4, 11), np.float32))
    with pytest.raises(ge.InputError, match="background class"):
        check.read_reference(str(tmp_path / "r.npy"), case("Classifier", "F32")[0])


def test_named_arrays_are_bound_by_name(tmp_path):
    graph = Graph()
    x = graph.add_input("x", (2,))
    graph.outputs = [graph.add(ops.RELU, x, name=name) for name in ("a", "b")]
    np.savez(tmp_path / "r.npz", b=np.float32([3, 4]), a=np.float32([1, 2]))
    reference = check.read_reference(str(tmp_path / "r.npz"), imported_model(graph, "two"))
    np.testing.assert_array_equal(reference.arrays, [[1, 2], [3, 4]])


def test_a_tolerance_that_is_given_alone_gets_its_partner_by_type():
    def rule(data_type, **given):
        model, feed, _, expected = case("Image", data_type)
        with ge.prepare(model, "neon") as session:
            return check.expect(session, feed, **given).judge(expected).matches[0].rule

    assert rule("F32", atol=0.5) == "atol 0.5, rtol 0.0001"
    assert rule("F16", atol=0.5) == "atol 0.5, rtol 0.02"
    assert rule("QASYMM8", rtol=0.5) == "atol 3, rtol 0.5"


def test_the_allowance_follows_the_conditioning_of_the_model():
    """Each layer doubles what the one before got wrong, so no constant could serve both depths."""

    def allowed(depth):
        graph = Graph()
        y = graph.add_input("x", (64,))
        for _ in range(depth):
            y = graph.add(ops.Activation("cos"), graph.add(ops.Activation("linear", 4.0), y))
        graph.outputs = [y]
        x = np.linspace(0.1, 0.9, 64, dtype=np.float32)
        with ge.Session(graph, "neon") as session:
            expectation = check.expect(session, [x])
            assert expectation.judge(session.run(x)).passed
        return expectation.measured[0].allowed.max()

    assert allowed(1) < 1e-4 and allowed(8) > 1e-3


def test_a_result_that_passes_the_strict_test_pays_for_no_noisy_run(monkeypatch):
    monkeypatch.setattr("graph_examples.check.rounding.NoisySimulation", None)
    b = Builder("float32")
    graph, feed = b.finish(b.conv(b.input(1, 5, 5, 4), 4, (3, 3), pads=SAME))
    with ge.Session(graph, "neon") as session:
        assert check.expect(session, feed).judge(session.run(*feed)).passed


def test_a_gelu_that_cancels_in_half_is_no_fault(cli):  # noqa: F811
    files = FAULTS / "gelu_tanh.onnx", f"--input={FAULTS}/gelu_tanh.in.npz"
    assert cli("run --type=F16 --compare-with=ref", *files).status == 0


def test_resnet50_matches_the_logits_of_timm(cli, downloads):  # noqa: F811
    """The file holds their softmax, which gives them back but for a constant."""
    np.save("logits.npy", np.log(np.load(DATA / "timm-parity/resnet50.a1_in1k.npy")) + 5)
    run = cli("run resnet50 --image=cat.ppm --reference=logits.npy")
    assert run.status == 0 and "1000 out of 1000" in run.out and "Test passed" in run.out


@pytest.mark.parametrize("function", ["gelu", "swish", "hard_swish", "soft_relu", "logistic"])
def test_channels_that_a_gate_has_all_but_shut_are_no_fault(function):
    graph = Graph()
    graph.outputs = [graph.add(ops.Activation(function, 1.0), graph.add_input("x", (16, 64)))]
    x = np.float32(np.linspace(-12, 3, 64) + 0.05 * np.linspace(-1, 1, 16)[:, None])
    for target in ("neon", "cpu"):
        with ge.Session(graph, target) as session:
            assert check.expect(session, [x]).judge(session.run(x)).passed


def test_a_golden_may_hold_a_list_of_any_length(cli):  # noqa: F811
    path, golden = FAULTS / "suppressing_tail.onnx", "--reference=golden/expected.h5"
    assert cli("golden -o golden", path).status == 0
    run = cli(f"run --load=golden/input.h5 {golden}", path)
    assert (run.status, "Test passed" in run.out) == (0, True)
    assert cli(f"run {golden}", path).status == 1  # The photograph gives no row.
