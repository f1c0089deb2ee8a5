"""A run with nothing to compare with checks itself, once for each compiled model and device."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples import zoo
from graph_examples.graph import ops
from graph_examples.support import notices
from graph_examples.zoo import hub
from tests.backends.agreement import require_opencl


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def spoil_neon(monkeypatch):
    from graph_examples.backends.neon.program import NeonProgram

    run = NeonProgram.run

    def spoil():
        monkeypatch.setattr(NeonProgram, "run", lambda *given: [1.1 * run(*given)[0]])

    return spoil


def test_a_pass_is_remembered_for_its_compiled_model(tiny):
    def check(flags=""):
        return tiny(f"--target=neon --json=- {flags}").json["check"]

    first, again, other_input, other_type = map(check, ("", "", "--image=cat.ppm", "--type=F16"))
    assert (first["against"], first["passed"], first["remembered"]) == ("ref", True, False)
    assert again["remembered"] and other_input["remembered"] and not other_type["remembered"]
    assert tiny("--target=neon").out.endswith("on this device before.\nTest passed\n")


def test_a_wrong_output_fails_every_time(tiny, spoil_neon):
    spoil_neon()
    for run in (tiny("--target=neon"), tiny("--target=neon")):
        assert run.status == 1 and run.out.endswith("Test FAILED\n")
        assert "Find the layer with --compare-with=ref." in run.out


def test_a_failed_soak_withdraws_an_earlier_pass(tiny, spoil_neon):
    assert tiny("--target=neon").status == 0
    spoil_neon()
    assert tiny("--target=neon --duration=0.01").status == 1
    assert tiny("--target=neon").status == 1


def test_a_failed_comparison_withdraws_an_earlier_pass(tiny, spoil_neon):
    assert tiny("--target=neon").status == 0
    assert tiny("--target=ref --no-check --save-output=y.npy").status == 0
    spoil_neon()
    assert tiny("--target=neon --reference=y.npy").status == 1
    assert tiny("--target=neon").status == 1


def test_a_target_compared_with_itself_is_still_checked(tiny, spoil_neon):
    spoil_neon()
    run = tiny("--target=neon --compare-with=neon")
    assert run.status == 1 and "compared with itself" in run.out


def test_a_tolerance_holds_for_its_own_run_alone(tiny, spoil_neon):
    spoil_neon()
    assert tiny("--target=neon --rtol=0.2").status == 0
    assert tiny("--target=neon").status == 1


def test_ref_never_checks_itself(tiny):
    pins = ",".join(f"{kind}=ref" for kind in sorted(ops.KINDS))
    assert tiny(f"--target=neon --op-target={pins} --json=-").json["check"]["against"] == "cpu"


@pytest.mark.parametrize("flag", ["reference", "compare-with", "image", "validation-path"])
def test_an_empty_path_is_refused(tiny, flag):
    run = tiny(f"--{flag}=")
    assert run.status == 2 and "it is empty" in run.err


def test_what_checked_nothing_does_not_say_that_it_passed(tiny, spoil_neon):
    spoil_neon()
    run = tiny("--target=neon --no-check")
    assert run.status == 0 and "Test passed" not in run.out and "Nothing was checked" in run.out
    assert tiny("--target=neon --no-check --json=-").json["checked"] is False


@pytest.mark.parametrize(
    "line",
    [
        "run resnet18 --save-output=y.npy",
        "run resnet18 --reference=x.npy",
        "run resnet18 --dump-layers=layers",
        "run resnet18 --validation-file=x.npy",
        "export resnet18 -o m.onnx",
        "quantize resnet18 -o m.onnx",
        "golden resnet18 -o goldens",
    ],
)
def test_seeded_weights_never_stand_in_for_what_is_kept(cli, monkeypatch, line):
    def offline(*_):
        raise hub.UnavailableError("timm/resnet18", "there is no network")

    monkeypatch.setattr(zoo.Network, "checkpoint", offline)
    np.save("x.npy", np.zeros((1, 1000), np.float32))
    run = cli(line)
    assert (run.status, run.out) == (2, "") and "--weights=random" in run.err
    assert [path.name for path in Path().iterdir()] == ["x.npy"]


@pytest.mark.slow
def test_a_run_without_its_download_checks_the_kernels_and_predicts_nothing(cli, monkeypatch):
    def offline(*_):
        raise hub.UnavailableError("timm/resnet18", "there is no network")

    monkeypatch.setattr(zoo.Network, "checkpoint", offline)
    run = cli("run resnet18 --image=cat.ppm")
    assert run.status == 0 and run.out.endswith("Test passed\n") and "[id = " not in run.out


@pytest.mark.slow
def test_a_driver_with_a_faulty_exp_fails_and_is_forgiven_once_mended(tmp_path):
    require_opencl()
    command = [sys.executable, "-m", "graph_examples.lenet", "--target=cl", "--no-fallback"]
    sound = os.environ | {"POCL_CACHE_DIR": str(tmp_path / "pocl")}
    spoilt = sound | {"POCL_EXTRA_BUILD_FLAGS": "-D_cl_exp=_cl_exp2"}
    runs = [subprocess.run(command, env=env, capture_output=True) for env in (sound, spoilt, sound)]
    assert [run.returncode for run in runs] == [0, 1, 0], runs[1].stderr


def test_python_gets_the_verdict_and_prints_nothing(tiny_folder, spoil_neon, capsys, tmp_path):
    options = {"image": "cat.ppm", "deviation": 1, "iterations": 2}
    result = ge.evaluate(tiny_folder / "tiny.onnx", save_output=tmp_path / "y.npy", **options)
    assert result.passed and result.checked and result.top[0].id == 0
    assert len(result.timing.samples_ms) == 2 and result.json()["target"] == "neon"
    spoil_neon()
    result = ge.evaluate(result.model, image="cat.ppm", reference=tmp_path / "y.npy")
    assert not result.passed and "differs" in result.failure
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"iteratons": 2}, "nearest is `iterations`"),
        ({"type": "F16"}, "nearest is `data_type`"),
        ({"warmup": -1}, "`warmup`: '-1'"),
        ({"check": "no"}, "neither True nor False"),
        ({"reference": ""}, "it is empty"),
        ({"reference": np.zeros(3)}, "takes a path"),
        ({"image": np.zeros((4, 4, 3))}, "is no picture"),
    ],
)
def test_a_bad_keyword_is_named(options, complaint):
    with pytest.raises(ge.InputError, match=complaint):
        ge.evaluate("lenet", **options)


def test_python_evaluates_arrays(tiny_folder):
    model = ge.load(tiny_folder / "tiny.onnx")
    (tensor,) = model.graph.inputs
    array = np.random.default_rng(0).random(tensor.shape, np.float32)
    (expected,) = ge.prepare(model, "ref").run(array)
    for given in (array, [array], {tensor.name: array}):
        np.testing.assert_allclose(ge.evaluate(model, input=given).outputs[0], expected, 1e-4, 1e-6)


@pytest.mark.slow
def test_python_loses_no_file_and_leaves_no_stale_pass(tiny_folder, tmp_path):
    path, junit = tmp_path / "m.onnx", tmp_path / "j.xml"
    ge.export(ge.load(tiny_folder / "tiny.onnx"), path)
    with pytest.raises(ge.InputError, match="loaded from"):
        ge.export(ge.load(path, data_type="F16"), path)
    with pytest.raises(ge.InputError, match="needs a value"):
        ge.write_golden(path, None)
    ge.benchmark(path, targets=["neon"], iterations=1, junit=junit)
    with pytest.raises(ge.InputError, match="use evaluate"):
        ge.benchmark(ge.load(path), junit=junit)
    assert 'errors="1"' in junit.read_text()


@pytest.mark.slow
def test_python_gets_goldens_and_sweeps(tiny_folder, tmp_path):
    model, goldens = tiny_folder / "tiny.onnx", tmp_path / "goldens"
    assert "expected.h5" in ge.write_golden(model, goldens)["files"]
    result = ge.evaluate(model, "cpu", load=goldens / "input.h5", reference=goldens / "expected.h5")
    assert result.match.passed
    page = tmp_path / "sweep.html"
    sweep = ge.benchmark(model, targets=["neon"], iterations=1, max_ms={"neon": 1e-9}, html=page)
    assert (sweep.verdict, sweep.cells[0].status) == ("FAIL", "missed") and page.exists()


def test_warnings_are_logged(caplog, monkeypatch):
    monkeypatch.setattr(notices, "_listeners", [])
    with caplog.at_level(logging.WARNING, "graph_examples"):
        ge.load("lenet", weights="random")
    assert "synthetic weights" in caplog.text
