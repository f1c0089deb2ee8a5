"""A session on a board, from Python. Each result must be what a session on this machine gives."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.backends.board import workspace
from graph_examples.backends.board.machine import reach
from graph_examples.measure.phases import Phases
from graph_examples.measure.timing import SoakOptions, Timer
from tests.backends import cases
from tests.bundle.boards import EVERY_LINK, wait_for
from tests.cl import graphs
from tests.measure.small import residual_network
from tests.onnx_format.models import Sketch


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@EVERY_LINK
def test_a_session_runs_traces_and_times_over_one_link(board):
    graph, feed = residual_network()
    with ge.prepare(graph, remote=board.url) as there, ge.prepare(graph) as here:
        for scale in (1, 2, 1):
            assert_same(there.run(scale * feed[0]), here.run(scale * feed[0]))
        traced, expected = there.trace(*feed), here.trace(*feed)
        assert list(traced) == list(expected)
        assert_same(traced.values(), expected.values())
        assert [row.name for row in there.profile(*feed)] == [r.name for r in here.profile(*feed)]
        timing = ge.time_runs(there, *feed, iterations=5000)
        assert len(timing.samples_ms) == 5000 and "python" not in timing.machine["versions"]
        assert_same(timing.outputs, here.run(*feed))
        assert there.device == here.device and there.code_digest != here.code_digest
    assert not board.servers() and board.hang_up() == 3
    copied = {file: file.stat().st_ino for file in board.files}
    ge.prepare(graph, remote=board.url).close()
    assert board.hang_up() == 1 and copied == {file: file.stat().st_ino for file in board.files}


@pytest.mark.parametrize("data_type", ["F32", "QASYMM8"])
def test_layers_that_fusion_hides_are_traced(data_type, board):
    model = ge.load("mobilenet_v2", weights="random", data_type=data_type)
    x = ge.preprocess(model, "cat.ppm")
    with ge.prepare(model, remote=board.url) as there, ge.prepare(model) as here:
        traced, expected = there.trace(x), here.trace(x)
    assert list(traced) == list(expected)
    assert_same(traced.values(), expected.values())


def test_cl_traces_and_tunes(board, system_opencl, tmp_path):
    graph, feed = residual_network()
    tuned = {"tuner": True, "tuner_mode": "rapid", "tuner_file": tmp_path / "tuned.json"}
    with (
        ge.prepare(graph, "cl", remote=board.url, **tuned) as there,
        ge.prepare(graph, "ref") as ref,
    ):
        comparison = ge.compare_layers(there, ref, *feed)
        assert there.target == "cl" and comparison.passed and len(comparison.layers) > 1
        assert any(row.milliseconds for row in there.profile(*feed))
    assert there.device.name in (tmp_path / "tuned.json").read_text()
    assert not board.servers() and board.hang_up() == 3


def test_cl_has_images_and_fused_layers_on_a_board(board, system_opencl):
    graph, feed = cases.build(graphs.FUSED, "float16")
    with (
        ge.prepare(graph, "cl", remote=board.url, cl_tiles="valhall") as there,
        ge.prepare(graph, "ref") as ref,
    ):
        comparison = ge.compare_layers(there, ref, *feed)
        assert comparison.passed and len(comparison.layers) == len(there.graph.nodes)
        kernels = [row.kernel for row in there.profile(*feed)]
    assert any(name.startswith("stripes") and name.endswith("image") for name in kernels)


def test_a_soak_keeps_its_pace_and_sees_wrong_runs(board):
    """The fault is a weight that changes under the running program, and then changes back."""
    graph, feed = residual_network()
    with ge.prepare(graph, remote=board.url, threads=1) as session:
        paced = ge.time_runs(session, *feed, rate=200, iterations=20).soak
        assert (paced.runs, paced.wrong_runs) == (20, 0) and paced.seconds >= 0.0999
        (server,) = board.servers()
        weights = board.files[0].with_name((server / "cmdline").read_text().split("\0")[2])
        sound = weights.read_bytes()

        def overwrite(content):
            with open(weights, "r+b") as file:
                file.write(content)

        def check(outputs):
            is_right = np.array_equal(outputs[0], timer.outputs[0])
            checked.append(is_right)
            overwrite(sound[:256] + bytes(len(sound) - 256) if len(checked) == 1 else sound)
            return None if is_right else "It is wrong."

        checked, timer = [], Timer(Phases(), session, feed)
        timer.warm_up(1)
        timer.time(0, SoakOptions(duration=2, rate=100), check=check)
        soak = timer.result().soak
    assert checked[:2] == [True, False] and 0 < soak.wrong_runs < soak.runs
    assert "It is wrong." in soak.fault


def test_ctrl_c_keeps_a_soak_so_far_and_the_session(board):
    graph, feed = residual_network()

    def interrupt(_):
        raise KeyboardInterrupt

    with ge.prepare(graph, remote=board.url) as session:
        timer = Timer(phases := Phases(), session, feed)
        timer.warm_up(1)
        with pytest.raises(KeyboardInterrupt):
            timer.time(0, SoakOptions(duration=1000, rate=50), interrupt)
        assert not board.servers() and timer.result().soak.runs == len(phases.samples) > 0
        assert_same(session.run(*feed), timer.outputs)
    assert set(phases.memory_mb()) == {"prepare", "first_run", "steady"}
    assert phases.costs().peak_rss_mb < 20  # No Python fits in that.


def test_a_layer_that_the_board_lacks_is_refused(board, tmp_path):
    s = Sketch()
    (tmp_path / "m.onnx").write_bytes(s.model(s.Hardmax(s.input(2, 5))).SerializeToString())
    with pytest.raises(ge.TargetError, match=r"Hardmax.*falsify"):
        ge.prepare(ge.load(tmp_path / "m.onnx"), remote=board.url)
    with pytest.raises(ge.InputError, match="neon and cl, and not cpu"):
        ge.prepare(residual_network()[0], "cpu", remote=board.url)
    with pytest.raises(ge.InputError, match="op_targets"):
        ge.prepare(residual_network()[0], remote=board.url, op_targets={"conv": "cl"})


@pytest.mark.parametrize("board", ["dropbear", "old-adb"], indirect=True)
def test_hundreds_of_old_files_make_way(board, monkeypatch):
    folder = Path(reach(board.url).workspace.folder)
    for number in range(600):
        (folder / f"{number:032x}-4").write_text("four")
        os.utime(folder / f"{number:032x}-4", (number, number))
    (folder / "notes.txt").write_text("mine")
    monkeypatch.setattr(workspace, "MOST_KEPT_BYTES", 8)
    ge.prepare(residual_network()[0], remote=board.url).close()
    assert sorted(file.name for file in folder.glob("*-4")) == [f"{n:032x}-4" for n in (598, 599)]
    assert not any(file.is_symlink() or file.is_dir() for file in board.files)
    reach(board.url).workspace.clear()
    assert board.files == [folder / "notes.txt"]


def test_a_folder_without_modes_or_links_will_do(board):
    for tool in ("chmod", "ln"):
        (board.client / tool).write_text("#!/bin/sh\necho Operation not permitted >&2\nexit 1\n")
        (board.client / tool).chmod(0o755)
    # As on FAT, the file that is copied may run from the start.
    mock = (board.client / "adb").read_text()
    (board.client / "adb").write_text(f"{mock}    os.chmod(words[1], 0o755)\n")
    graph, feed = residual_network()
    with ge.prepare(graph, remote=board.url) as there, ge.prepare(graph) as here:
        assert_same(there.run(*feed), here.run(*feed))


def test_files_that_changed_on_the_board_are_copied_again(board):
    graph, feed = residual_network()
    with ge.prepare(graph, remote=board.url) as session:
        expected = session.run(*feed)
    board.hang_up()
    for file in board.files:
        file.write_bytes(file.read_bytes()[:-1] + b"?" if "x86" not in file.name else b"")
    with ge.prepare(graph, remote=board.url) as session:
        assert_same(session.run(*feed), expected)


def test_a_crash_is_an_error_and_a_lost_link_is_another(board):
    graph, feed = residual_network()
    with ge.prepare(graph, remote=board.url) as session:
        os.kill(int(board.servers()[0].name), signal.SIGSEGV)
        with pytest.raises(ge.TargetError, match="ended with signal 11"):
            session.run(*feed)
        session.run(*feed)
        (agent,) = set(board.programs()) - set(board.servers())
        os.kill(int(agent.name), signal.SIGKILL)
        wait_for(lambda: not board.programs())
        with pytest.raises(ge.TargetError, match="Cannot reach"):
            session.run(*feed)
    ge.prepare(graph, remote=board.url).close()


SOAK = """
import sys, graph_examples as ge
from tests.measure.small import residual_network
graph, feed = residual_network()
ge.time_runs(ge.prepare(graph, remote=sys.argv[1]), *feed, duration=1000, rate=10)
"""


@EVERY_LINK
def test_a_killed_client_leaves_no_process(board):
    with subprocess.Popen(
        [sys.executable, "-c", SOAK, board.url], cwd=Path(__file__).parents[2]
    ) as p:
        try:
            wait_for(board.servers, 300)
        finally:
            p.kill()
    wait_for(lambda: not board.programs(), 20)
