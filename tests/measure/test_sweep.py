import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from graph_examples.measure.baseline import Baseline
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.measure.report import write_report
from graph_examples.support.errors import InputError
from tests.measure.cells import cell, misbehave, sweep
from utils.report_picture import photograph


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


def baseline(tmp_path, *cells):
    (tmp_path / "old.json").write_text(json.dumps(sweep(*cells).json()))
    return Baseline(tmp_path / "old.json")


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
    (change,) = baseline(tmp_path, cell(old)).compare([cell(new)])
    assert (change.verdict, change.regressed) == (verdict, verdict in ("slower", "now fails"))


def test_two_boards_are_compared_on_their_default_threads(tmp_path):
    old = baseline(tmp_path, cell(threads=4, default_threads=True))
    changes = old.compare([cell(threads=2, default_threads=True), cell(threads=1)])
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
    path = baseline(tmp_path, cell()).path
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=r"old\.json is no benchmark result"):
        Baseline(path)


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


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))

    def handle_data(self, data):
        self.text += data


def report(tmp_path, name):
    cells = cell(name=name, text=name), cell([], name=name, text=name, target="cl")
    write_report(tmp_path / "r.html", sweep(*cells), baseline(tmp_path, *cells).compare(cells))
    return tmp_path / "r.html"


@pytest.mark.parametrize("name", ["<b>", '"></svg><script>x</script>', "&lt;{body}"])
def test_markup_stays_text_in_the_report(tmp_path, name):
    plain, marked = Page(report(tmp_path, "PLAIN")), Page(report(tmp_path, name))
    assert marked.tags == plain.tags
    assert marked.text.count(name) == plain.text.count("PLAIN") > 5


def test_the_report_has_its_plots_and_needs_no_other_file(tmp_path):
    page = Page(report(tmp_path, "net"))
    plots = [dict(attributes)["aria-label"] for tag, attributes in page.tags if tag == "svg"]
    assert plots == ["Latency", "Time of each layer", "Roofline"]
    assert not {key for _, attributes in page.tags for key, _ in attributes} & {"src", "href"}
    assert "url(" not in page.text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_chromium_draws_the_bars_with_no_network(tmp_path):
    photograph("chromium", report(tmp_path, "net"), tmp_path / "r.png", (1160, 1000))
    pixels = np.asarray(Image.open(tmp_path / "r.png").convert("RGB"))
    assert (pixels == (0x00, 0x72, 0xB2)).all(axis=2).sum() > 3000
