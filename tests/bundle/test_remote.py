"""--remote, from the command line. Each command must give what it gives on this machine."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.formats import write_model
from tests import box_sets
from tests.bundle.boards import EVERY_LINK
from tests.bundle.conftest import spoil_layer
from tests.measure.small import residual_network


@pytest.fixture
def here_and_there(board, cli):
    """Runs a command on this machine and on the board, with PLACE changed, and gives both JSONs."""

    def run(line, status=0):
        here = cli(line.replace("PLACE", "here"), "--json=-")
        there = cli(line.replace("PLACE", "there"), "--json=-", board.flag)
        assert (here.status, there.status) == (status, status), here.err + there.err
        assert 1 <= board.hang_up() <= 3
        return here.json, there.json

    return run


@pytest.fixture
def small(cli):
    write_model(residual_network()[0], "small.tflite")


@EVERY_LINK
def test_a_soak(here_and_there, small):
    here, there = here_and_there("run small.tflite --rate=200 --iterations=30")
    assert set(here) == set(there) and here["passed"] is there["passed"] is True
    for result in (here, there):
        assert (result["soak"]["runs"], result["soak"]["wrong_runs"]) == (30, 0)
    assert "python" not in there["machine"]["versions"] and there["peak_rss_mb"] < 20


@EVERY_LINK
def test_accuracy_on_a_folder(here_and_there, tiny):
    colours = {"0/a": (200, 9, 9), "1/b": (9, 200, 9), "2/c": (9, 9, 200), "2/wrong": (200, 9, 9)}
    for name, colour in colours.items():
        (path := Path(f"photos/{name}.ppm")).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P6 6 4 255\n" + bytes(colour) * 24)
    here, there = here_and_there("run tiny.onnx --validation-path=photos")
    assert here["accuracy"] == there["accuracy"] and there["accuracy"]["top1"] == 0.75


def test_a_detectors_accuracy(here_and_there):
    box_sets.write_detector()
    box_sets.write_set()
    here, there = here_and_there("run fixed.onnx --validation-path=set --min-accuracy=0.6")
    assert here["accuracy"] == there["accuracy"]
    assert there["accuracy"]["map"] == pytest.approx(box_sets.MAP)


@EVERY_LINK
def test_the_spoilt_layer_is_named(here_and_there, small, monkeypatch):
    spoil_layer(monkeypatch, "conv_3")
    here, there = here_and_there("run small.tflite --compare-with=ref", status=1)
    assert (
        here["layers"] == there["layers"] and there["layers"]["first_out_of_tolerance"] == "conv_3"
    )


@EVERY_LINK
def test_layers_are_dumped(here_and_there, small):
    here_and_there("run small.tflite --dump-layers=PLACE")
    here, there = (
        {f.name: f.read_bytes() for f in Path(p).glob("*.npy")} for p in ("here", "there")
    )
    assert here == there and len(here) >= 5


@pytest.mark.parametrize("data_type", ["F32", "QASYMM8"])
def test_one_request_has_one_result_whoever_asks_and_wherever_it_runs(data_type, board, tiny, cli):
    flags = f"tiny.onnx --type={data_type} --image=cat.ppm --threads=1 --iterations=2 --json=-"
    keywords = {"data_type": data_type, "image": "cat.ppm", "threads": 1, "iterations": 2}
    runs, cells = [], []
    for remote, flag in ((None, []), (board.url, [board.flag])):
        cells += cli(f"benchmark {flags} --targets=neon", *flag).json["cells"]
        runs.append(cli(f"run {flags}", *flag).json)
        runs.append(ge.evaluate("tiny.onnx", remote=remote, **keywords).json())
    same = "type", "weights", "target", "device", "passed", "checked", "top", "quantization"
    for run in runs:
        assert run["passed"] and run["checked"] and run["top"]
        assert {key: run[key] for key in same} == {key: runs[0][key] for key in same}
    verdicts = {(run["check"]["against"], run["check"]["relative_l2"]) for run in runs}
    assert verdicts == {(cell["checked_against"], cell["relative_l2"]) for cell in cells}
    assert len(verdicts) == 1 and [cell["status"] for cell in cells] == ["ok", "ok"]


def test_the_tuner_file_that_a_board_fills_is_read_again(board, tiny, cli, system_opencl):
    line = "run tiny.onnx --target=cl --no-fallback --tuner-file=t.json", board.flag
    assert cli(*line, "--enable-tuner", "--tuner-mode=rapid").status == 0
    assert board.hang_up() == 3 and "float32 input" in Path("t.json").read_text()
    outcome = cli(*line)
    assert outcome.status == 0 and "tuner" not in outcome.err


@pytest.mark.parametrize("board", ["sshd"], indirect=True)
def test_ctrl_c_at_a_terminal_keeps_a_soak_so_far(board, small):
    """A terminal signals ssh too, which must live to give the board's record."""
    words = "-m graph_examples run small.tflite --duration=1000 --rate=20 --json=r.json"
    command = [sys.executable, *words.split(), board.flag]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    options = {"stderr": subprocess.PIPE, "text": True, "env": environment, "process_group": 0}
    with subprocess.Popen(command, **options) as process:
        next(line for line in process.stderr if "of 1000 s" in line)
        os.killpg(process.pid, signal.SIGINT)
        process.communicate()
    result = json.loads(Path("r.json").read_text())
    assert result["soak"]["runs"] > 0 and result["machine"]["cpu"] and not result["passed"]


def test_a_plain_run_checks_the_board(board, small, cli, monkeypatch):
    assert "Test passed" in cli("run small.tflite", board.flag).out
    spoil_layer(monkeypatch, "conv_3")
    outcome = cli("run small.tflite", board.flag)
    assert outcome.status == 1 and "Test FAILED" in outcome.out


def test_a_pass_is_not_remembered_for_a_driver_that_changed(
    board, tiny, cli, system_opencl, monkeypatch
):
    line = "run tiny.onnx --target=cl --no-fallback --image=cat.ppm --json=-", board.flag
    assert cli(*line).json["passed"] and cli(*line).json["check"]["remembered"]
    board.hang_up()
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-D_cl_exp=_cl_exp2")
    assert cli(*line).status == 1


def test_a_classifier_gives_the_same_bits_and_layers(here_and_there, tiny):
    flags = "--image=cat.ppm --iterations=2 --profile --save-output=PLACE.npy --csv=PLACE.csv"
    here, there = here_and_there(f"run tiny.onnx {flags}")
    np.testing.assert_array_equal(np.load("here.npy"), np.load("there.npy"))
    assert (
        here["top"] == there["top"]
        and there["timing_ms"]["steady"] > 0 == there["timing_ms"]["load"]
    )
    assert [row["name"] for row in here["profile"]] == [row["name"] for row in there["profile"]]


def test_a_detector_gets_its_boxes_in_no_time(here_and_there):
    flags = "--weights=random --image=cat.ppm --profile --iterations=1 --save-output=PLACE.npz"
    here, there = here_and_there(f"run ssd_mobilenet {flags}")
    assert here["detections"] == there["detections"] != []
    assert {row["target"] for row in there["profile"]} == {"neon"}


def test_cl_is_compared_with_neon_on_the_board(board, small, cli, system_opencl):
    result = cli("run small.tflite --target=cl --compare-with=neon --json=-", board.flag).json
    assert result["passed"] and result["target"] == "cl" and board.hang_up() == 3


@pytest.mark.parametrize("board", ["dropbear"], indirect=True)
def test_a_whole_sweep_shares_one_link(board, tiny, cli):
    flags = "benchmark lenet tiny.tflite --targets=neon --iterations=3 --html=r.html --json=-"
    outcome = cli(flags, board.flag)
    assert outcome.status == 0, outcome.out
    for cell in outcome.json["cells"]:
        assert cell["status"] == "ok" and len(cell["samples_ms"]) == 3 and cell["layers"]
        assert cell["relative_l2"] < 1e-5 and "python" not in cell["machine"]["versions"]
        assert cell["peak_rss_mb"] < 20
    assert not board.servers() and board.hang_up() == 3


@pytest.mark.parametrize(
    ("fault", "reason"), [("small", "File too large"), ("drop", "Cannot reach")]
)
def test_a_fault_fills_one_cell(fault, reason, board, tiny, cli):
    (board.client / fault).write_text("1000000")
    outcome = cli("benchmark lenet tiny.onnx --targets=neon --iterations=1 --json=-", board.flag)
    first, second = outcome.json["cells"]
    assert (outcome.status, first["status"], second["status"]) == (2, "error", "ok")
    assert reason in first["reason"] and not list(board.folder.rglob("partial-*"))


def test_doctor_checks_both_targets(board, cli, system_opencl):
    result = cli("doctor --json=-", board.flag).json
    assert result["targets"]["neon"]["status"] == "ok" and result["machine"]["clusters"]
    assert result["targets"]["cl"]["status"] == "ok" and board.hang_up() == 3
    assert cli("doctor --clear-caches", board.flag).status == 0 and not board.files


def test_without_opencl_neon_takes_over(board, tiny, cli, monkeypatch):
    monkeypatch.setenv("GRAPH_EXAMPLES_CL_LIBRARY", "absent.so")
    line = "run tiny.onnx --target=cl --json=-", board.flag
    outcome = cli(*line)
    assert outcome.json["target"] == "neon" and "OpenCL has no device" in outcome.err
    assert cli(*line, "--no-fallback").status == 2


@pytest.mark.parametrize("board", ["sshd"], indirect=True)
def test_an_unknown_host_key_is_refused(board, tiny, cli):
    (board.client / "known").write_text("")
    outcome = cli("run tiny.onnx --target=cl", board.flag)
    assert outcome.status == 2 and "Host key verification failed" in outcome.err
    assert board.hang_up() == 1


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--remote=ssh://-oProxyCommand=x", "neither ssh://"),
        ("--remote=ssh://a;b", "neither ssh://"),
        ("--remote=board", "neither ssh://"),
        ("--remote=adb://other", "device 'other' not found"),
        ("--remote=adb://mock/dev/null", "Cannot make a folder"),
        ("--target=cpu", "neon and cl"),
        ("--op-target=conv=cl", "one target"),
    ],
)
def test_refusal(flags, complaint, board, tiny, cli):
    outcome = cli("run tiny.onnx", board.flag, flags)  # The last --remote counts.
    assert outcome.status == 2 and complaint in outcome.err
