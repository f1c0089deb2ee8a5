import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import graph_examples as ge
from graph_examples.measure import machine, soak
from graph_examples.runtime import session
from tests.measure.pages import Page
from tests.measure.small import residual_network, write_tree

PACED = "--target=neon", "--threads=1", "--rate=1000", "--iterations=20"


def simulate(monkeypatch, root, milliseconds, rate, duration):
    """Soak on a clock that only the test moves, on a board that gains a degree a second."""
    clock, starts, lines, samples = [0.0], [], [], []

    def advance(seconds):
        clock[0] += seconds

    def infer():
        starts.append(clock[0])
        advance(milliseconds(len(starts)) / 1e3)
        write_tree(
            root, {"sys/class/thermal/thermal_zone0/temp": str(40000 + int(clock[0]) * 1000)}
        )
        return [np.zeros(1)]

    write_tree(root, {"sys/class/thermal/thermal_zone0/temp": "0"})
    monkeypatch.setattr(
        session, "time", SimpleNamespace(perf_counter=lambda: clock[0], sleep=advance)
    )
    monkeypatch.setattr(soak, "Sensors", partial(machine.Sensors, root, {0}))
    result = soak.Soak(rate)
    runs = ge.Session.timed_runs(
        SimpleNamespace(run=infer, on_board=None), count=0, duration=duration, rate=rate
    )
    soak.SoakWatcher(result, samples, lambda _: None, lines.append).watch(runs, duration)
    return result, starts, lines


def test_runs_keep_their_pace_and_the_board_is_watched(monkeypatch, tmp_path):
    result, starts, lines = simulate(monkeypatch, tmp_path, lambda _: 20, rate=10, duration=3)
    assert starts == pytest.approx(np.arange(30) / 10)
    assert result.summary() == "30 runs in 3.0 s: 10.0 a second, 0 late, 0 wrong"
    assert [span.temperature_c for span in result.timeline] == [40] * 10 + [41] * 10 + [42] * 10
    assert lines == [f"{s} of 3 s, {s}1 runs, 20.00 ms, 0 wrong, 4{s} C" for s in (1, 2)]
    assert result.format().splitlines()[-1].split()[:2] == [
        "Temperature",
        "▁" * 10 + "▅" * 10 + "█" * 10,
    ]


def test_no_burst_follows_a_late_run(monkeypatch, tmp_path):
    result, starts, _ = simulate(monkeypatch, tmp_path, lambda n: 350 if n == 2 else 20, 10, 0.7)
    assert starts == pytest.approx([0, 0.1, 0.45, 0.55, 0.65])
    assert result.late_runs == 1 and "1 of 5 runs ended too late" in result.doubts[0]


def test_an_unpaced_soak_has_a_bounded_timeline(monkeypatch, tmp_path):
    result, _, _ = simulate(monkeypatch, tmp_path, lambda _: 7.8125, None, 4)
    assert result.runs == sum(span.runs for span in result.timeline) == 512
    assert 100 < len(result.timeline) < 123


@pytest.fixture
def at_run(monkeypatch):
    """Changes the outputs of one paced run, counted from 1."""

    def arrange(number, change):
        timed_runs = ge.Session.timed_runs

        def changed(session, *inputs, **pace):
            is_soak = pace.get("rate") or pace.get("duration")
            for place, run in enumerate(timed_runs(session, *inputs, **pace), 1):
                is_due = is_soak and place == number
                yield run._replace(outputs=change(run.outputs)) if is_due else run

        monkeypatch.setattr(ge.Session, "timed_runs", changed)

    return arrange


def spoil(outputs):
    return [outputs[0] + 1]


def test_one_wrong_run_in_the_middle_fails_a_run(command, at_run):
    status, printed, _ = command("run", "small.tflite", *PACED, "--profile")
    assert status == 0 and " 0 wrong" in printed and "p99" in printed
    assert max(len(line) for line in printed.split("Device")[1].splitlines()[1:]) <= 80
    at_run(7, spoil)
    status, printed, _ = command("run", "small.tflite", *PACED)
    assert status == 1 and "1 of 20 runs went wrong. The first was run 7," in printed


def test_one_wrong_run_in_the_middle_fails_a_cell(command, in_process, at_run):
    at_run(7, spoil)
    assert command("benchmark", "small.tflite", *PACED, "--json=r.json", "--html=r.html")[0] == 1
    (cell,) = json.loads(Path("r.json").read_text())["cells"]
    assert (cell["status"], cell["timing_ms"], cell["soak"]["wrong_runs"]) == ("wrong", None, 1)
    assert cell["relative_l2"] > 0.01
    page = Page("r.html")
    assert "The first was run 7," in page.opening and page.plots[0] == "Time"


def test_ctrl_c_keeps_a_soak_so_far(command, at_run, capsys):
    def interrupt(_):
        raise KeyboardInterrupt

    at_run(11, interrupt)
    with pytest.raises(KeyboardInterrupt):
        command("run", "small.tflite", "--duration=1000", "--json=r.json")
    assert "Soak of 10 runs" in capsys.readouterr().out
    assert json.loads(Path("r.json").read_text())["soak"]["runs"] == 10


def test_a_soak_from_python(at_run):
    graph, feed = residual_network()
    at_run(1, spoil)
    with ge.prepare(graph, threads=1) as session:
        timing = ge.time_runs(session, *feed, duration=0.05)
        with pytest.raises(ge.InputError, match="`rate`"):
            ge.time_runs(session, *feed, rate=0)
    assert timing.soak.wrong_runs == 1 and timing.soak.seconds >= 0.0499
    assert timing.p90_ms <= timing.p99_ms


def test_a_plain_run_shows_its_time_and_a_rate_needs_a_length(command):
    assert " ms, first run " in command("run", "small.tflite", "--target=ref")[1]
    status, _, error = command("run", "small.tflite", "--rate=30")
    assert status == 2 and "--duration" in error
