"""--remote, against an sshd that the tests start on loopback, and against a mock adb."""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from graph_examples.remote import running
from tests.bundle.conftest import start

AWKWARD = 'it\'s $(touch hacked) `x` ; "folder"'


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def on_path(monkeypatch, folder, name, script):
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def board(tmp_path):
    (folder := tmp_path / AWKWARD).mkdir()
    yield folder
    assert not list(tmp_path.rglob("hacked"))


@pytest.fixture
def adb(tmp_path, monkeypatch):
    (folder := tmp_path / "adb").mkdir()
    script = Path(__file__).with_name("mock_adb.py").read_text()
    on_path(monkeypatch, folder, "adb", f"#!{sys.executable}\n{script}")
    return folder


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    """The address of a real sshd. The client is the system's, with settings of the test's own."""
    sshd, client = shutil.which("sshd", path="/usr/sbin:/usr/bin"), shutil.which("ssh")
    if not (sshd and client):
        pytest.skip("openssh-server is not installed")
    (folder := tmp_path / "ssh").mkdir()
    for key in ("host", "user"):
        start("ssh-keygen", "-t", "ed25519", "-N", "", "-f", folder / key, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    settings = f"IdentityFile {folder}/user\nUserKnownHostsFile {folder}/known\nBatchMode yes\n"
    (folder / "config").write_text(f"{settings}KexAlgorithms curve25519-sha256\n")
    on_path(monkeypatch, folder, "ssh", f'#!/bin/sh\nexec {client} -F {folder}/config "$@"\n')
    with suppress(PermissionError):
        os.makedirs("/run/sshd", exist_ok=True)
    options = [f"ListenAddress 127.0.0.1:{port}", f"AuthorizedKeysFile {folder}/user.pub"]
    options += ["StrictModes no", "PidFile none", "UsePAM yes", "PasswordAuthentication no"]
    command = [sshd, "-D", "-f", os.devnull, "-h", folder / "host", *(f"-o{o}" for o in options)]
    with subprocess.Popen(command) as server:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
        yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}"
        server.terminate()


def programs_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [process] * (process / "exe").readlink().is_relative_to(folder)
    return found


def test_a_benchmark_over_ssh(ssh, board, tiny, cli):
    flags = "benchmark lenet tiny.tflite --targets=neon --iterations=3 --html=r.html --json=-"
    outcome = cli(flags, f"--remote={ssh}{board}")
    assert outcome.status == 0, outcome.out
    for cell in outcome.json["cells"]:
        assert cell["status"] == "ok" and len(cell["samples_ms"]) == 3 and cell["layers"]
        assert cell["relative_l2"] < 1e-5 and "python" not in cell["machine"]["versions"]
    assert not programs_in(board) and not list(board.rglob("partial-*"))


def test_a_killed_client_leaves_no_process(ssh, board, tiny):
    words = ["-m", "graph_examples", "run", "tiny.onnx", "--warmup=1000000000"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}

    def is_running():
        return any(b"--warmup" in (one / "cmdline").read_bytes() for one in programs_in(board))

    with subprocess.Popen([sys.executable, *words, f"--remote={ssh}{board}"], env=environment) as p:
        with suppress(OSError):
            wait_for(is_running, 300)
        p.kill()
    wait_for(lambda: not programs_in(board), 20)


def test_an_unknown_host_key_is_refused(ssh, tiny, cli, tmp_path):
    (tmp_path / "ssh/known").write_text("")
    outcome = cli(f"run tiny.onnx --remote={ssh}")
    assert outcome.status == 2 and "Host key verification failed" in outcome.err


def test_a_run_reports_as_usual_and_copies_only_what_changed(adb, board, tiny, cli):
    def pushes(flags):
        (adb / "log").write_text("")
        outcome = cli(f"run tiny.onnx {flags}", f"--remote=adb://mock{board}")
        assert outcome.status == 0 and "Top 3 predictions" in outcome.out, outcome.err
        assert "100 % matches" in outcome.out
        return (adb / "log").read_text().count("\npush ")

    assert pushes("--image=cat.ppm --iterations=2 --profile --save-output=there.npy") == 5
    cli("run tiny.onnx --image=cat.ppm --save-output=here.npy")
    np.testing.assert_array_equal(np.load("here.npy"), np.load("there.npy"))
    assert pushes("--image=cat.ppm --reference=here.npy") == 0
    assert pushes("") == 1  # Another input, so another golden.


def test_a_wrong_answer_from_a_board_fails(adb, board, tiny, cli, monkeypatch):
    finished, calls = running._finished, []

    def spoil_the_first(*given):
        calls.append(outputs := finished(*given))
        return [outputs[0][:, ::-1]] if len(calls) == 1 else outputs

    monkeypatch.setattr(running, "_finished", spoil_the_first)
    outcome = cli("run tiny.onnx --image=cat.ppm", f"--remote=adb://mock{board}")
    assert outcome.status == 1 and "Test FAILED" in outcome.out


def test_a_detector_gets_its_boxes(adb, board, cli):
    there = cli("run ssd_mobilenet --image=cat.ppm --json=-", f"--remote=adb://mock{board}").json
    here = cli("run ssd_mobilenet --image=cat.ppm --json=-").json
    assert there["passed"] and there["detections"] == here["detections"] != []


@pytest.mark.parametrize(("fault", "reason"), [("full", "No space left"), ("drop", "Cannot reach")])
def test_a_fault_fills_one_cell(fault, reason, adb, board, tiny, cli):
    (adb / fault).touch()
    line = "benchmark lenet tiny.onnx --targets=neon --iterations=1 --json=-"
    outcome = cli(line, f"--remote=adb://mock{board}")
    first, second = outcome.json["cells"]
    assert (outcome.status, first["status"], second["status"]) == (2, "error", "ok")
    assert reason in first["reason"] and not list(board.rglob("partial-*"))


def test_a_file_that_changed_on_the_board_is_copied_again(adb, board, tiny, cli):
    line = "run lenet", f"--remote=adb://mock{board}"
    assert cli(*line).status == 0
    weights = max(board.glob("*/*"), key=lambda file: file.stat().st_size)
    weights.write_bytes(weights.read_bytes()[:-1] + b"?")
    assert "has changed on" in cli(*line).err
    assert cli(*line).status == 0


def test_doctor_checks_both_targets(adb, board, cli, system_opencl):
    result = cli("doctor --json=-", f"--remote=adb://mock{board}").json
    assert result["targets"]["neon"]["status"] == "ok" and result["machine"]["clusters"]
    assert result["targets"]["cl"]["status"] == "ok"
    assert cli("doctor --clear-caches", f"--remote=adb://mock{board}").status == 0
    assert not list(board.glob("*/*"))


def test_without_opencl_neon_takes_over(adb, board, tiny, cli, monkeypatch):
    monkeypatch.setenv("GRAPH_EXAMPLES_CL_LIBRARY", "absent.so")
    line = "run tiny.onnx --target=cl --json=-", f"--remote=adb://mock{board}"
    outcome = cli(*line)
    assert outcome.json["target"] == "neon" and "OpenCL has no device" in outcome.err
    assert cli(*line, "--no-fallback").status == 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--remote=ssh://-oProxyCommand=x", "neither ssh://"),
        ("--remote=ssh://a;b", "neither ssh://"),
        ("--remote=board", "neither ssh://"),
        ("--remote=adb://other", "device 'other' not found"),
        ("--remote=adb://mock --target=cpu", "neon and cl"),
        ("--remote=adb://mock --duration=1", "--duration needs Python"),
    ],
)
def test_refusal(flags, complaint, adb, tiny, cli):
    outcome = cli(f"run tiny.onnx {flags}")
    assert outcome.status == 2 and complaint in outcome.err
