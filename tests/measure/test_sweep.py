import csv
import json

import pytest

from graph_examples.measure.baseline import Baseline
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.measure.saved import read_sweep
from graph_examples.support.errors import InputError
from tests.measure.cells import cell, misbehave, sweep


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("well", "well"),
        ("refuse", Failure("error", "No such thing.")),
        ("crash", Failure("crashed", "Stopped by signal 11 (Segmentation fault).")),
        ("raise", Failure("crashed", "Ended with status 1. ZeroDivisionError: division by zero")),
    ],
)
def test_a_call_in_its_own_process_gives_its_result_or_the_reason(how, expected):
    assert call_isolated(misbehave, how, timeout=120) == (expected, ["Something is odd."])


def test_a_call_that_hangs_is_ended():
    assert call_isolated(misbehave, "hang", timeout=0.5)[0].status == "timeout"


def test_a_call_reports_its_progress_while_it_runs():
    def stop(text):
        raise KeyboardInterrupt(text)

    with pytest.raises(KeyboardInterrupt, match=r"^halfway$"):
        call_isolated(misbehave, "dawdle", timeout=50, on_progress=stop)


def baseline(tmp_path, *cells):
    (tmp_path / "old.json").write_text(json.dumps(sweep(*cells).json()))
    return Baseline(read_sweep(tmp_path / "old.json"))


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([10], [10.4], "same"),
        ([10], [10.6], "slower"),
        ([10], [9], "faster"),
        ([8, 10, 13], [9, 11.5, 14], "inconclusive"),
        ([5, 10, 30], [10], "inconclusive"),
        ([9.8, 10, 10.4], [9.9, 10.2, 10.5], "same"),
        ([8, 10, 13], [18, 20, 23], "slower"),
        ([10], [], "now fails"),
        ([], [10], "no baseline"),
    ],
)
def test_a_change_counts_beyond_the_noise(tmp_path, old, new, verdict):
    change = baseline(tmp_path, cell(old)).compare(cell(new))
    assert (change.verdict, change.regressed) == (verdict, verdict in ("slower", "now fails"))


def test_two_boards_are_compared_on_their_default_threads(tmp_path):
    old = baseline(tmp_path, cell(threads=4, default_threads=True))
    changes = map(old.compare, [cell(threads=2, default_threads=True), cell(threads=1)])
    assert [change.verdict for change in changes] == ["same", "no baseline"]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"variant": "timm"}, "variant 'acl' and not 'timm'"),
        ({"batch": 2}, "inputs of shape"),
        ({"target": "cl"}, "no time for any"),
    ],
)
def test_an_unlike_baseline_is_refused(tmp_path, change, complaint):
    with pytest.raises(InputError, match=complaint):
        baseline(tmp_path, cell()).require_comparable([cell(**change)])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"version": 1', '"version": 2'),
        ('"median": 10.0', '"median": 0'),
        ("cells", "x"),
        ("{", ""),
    ],
)
def test_a_damaged_baseline_is_bad_input(tmp_path, old, new):
    baseline(tmp_path, cell())
    path = tmp_path / "old.json"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"old\.json is no benchmark result"):
        read_sweep(path)


def test_a_failed_cell_has_the_same_keys_and_no_time():
    timed, failed = sweep(cell(), cell([])).json()["cells"]
    assert timed.keys() == failed.keys()
    assert (timed["gflops"], failed["gflops"], failed["timing_ms"]) == (100, None, None)


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_a_formula_stays_text_in_the_csv(tmp_path, name):
    sweep(cell(name=name, text=name), cell([], text=name)).write_csv(tmp_path / "t.csv")
    timed, failed = csv.DictReader((tmp_path / "t.csv").read_text().splitlines())
    assert timed["model"] == timed["device"] == failed["reason"] == f"'{name}"
    assert (timed["median_ms"], failed["median_ms"]) == ("10.0", "")
