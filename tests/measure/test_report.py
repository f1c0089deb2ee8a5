import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from graph_examples.cli import main
from graph_examples.measure.baseline import Baseline
from graph_examples.measure.cell import Rejection, Score
from graph_examples.measure.saved import read_sweep
from graph_examples.measure.soak import Soak, Span
from graph_examples.report import html as report_package
from graph_examples.report.html import write_report
from graph_examples.report.junit import write_junit
from graph_examples.support.tables import format_table
from tests.measure.cells import cell, sweep
from tests.measure.pages import Page
from utils.report_picture import photograph

RELEASED = Path(__file__).parents[1] / "released" / "files"
SOAK = Soak(30, 2, 60, 0, 0, None, [Span(s, 30, 0, 10, 12, 2400, 800, 50 + s) for s in (1, 2)])


def with_measured(one, **fields):
    return replace(one, measured=replace(one.measured, **fields))


def every_kind(name="net"):
    """A sweep with each part of the format, and `name` for each text from outside."""
    timed = with_measured(cell(name=name, text=name), soak=SOAK, accuracy=Score(0.5, 1, 4))
    crashed = cell([], name=name, text=name, target="cl")
    rejection = Rejection("ref", 0.25, timed.measured.machine)
    wrong = replace(crashed, target="cpu", status="wrong", rejected=rejection)
    earlier = Baseline(sweep(timed))
    cells = [replace(one, change=earlier.compare(one)) for one in (timed, crashed, wrong)]
    return replace(sweep(*cells), board=name, created=name)


def page_of(tmp_path, *sweeps):
    write_report(tmp_path / "r.html", sweeps)
    return Page(tmp_path / "r.html")


def test_the_matrix_has_the_ratio_to_the_fastest_baseline(tmp_path):
    times = {"neon": 10, "cl": 80, "cpu": 40, "armnn": 20}
    cells = [cell([ms], batch=4, target=target) for target, ms in times.items()]
    other_type = cell([1], batch=4, target="cpu", type="F16")
    boxes = [words for _, words in page_of(tmp_path, sweep(*cells, other_type)).boxes]
    assert boxes[0] == "✓ Pass error 0 10.00 ms 400 fps 2.00× the speed of armnn "
    assert "0.25× the speed of armnn · not a GPU" in boxes[1]
    assert "0.50× the speed of armnn" in boxes[2] and "fastest baseline" in boxes[3]


@pytest.mark.parametrize("name", ["<b>", '"></svg><script>x</script>', "&lt;{body}", "=1+1"])
def test_markup_stays_text_in_the_page_and_the_junit_file(tmp_path, name):
    plain, marked = (page_of(tmp_path, *[every_kind(text)] * 2) for text in ("PLAIN", name))
    assert marked.tags == plain.tags
    assert marked.text.count(name) == plain.text.count("PLAIN") > 5
    write_junit(tmp_path / "r.xml", [every_kind(f"{name}\x1b\udc80")])
    root = ElementTree.parse(tmp_path / "r.xml")
    assert {case.get("classname") for case in root.iter("testcase")} == {f"{name}??"}


def test_the_page_has_its_plots_and_needs_no_other_file(tmp_path):
    page = page_of(tmp_path, every_kind())
    soak = ["Time", "CPU clock", "GPU clock", "Temperature"]
    assert page.plots == [*soak, "Time of each layer", "Roofline"]
    assert not {key for _, attributes in page.tags for key, _ in attributes} & {"src", "href"}
    assert "url(" not in (tmp_path / "r.html").read_text()


def test_no_colour_has_two_meanings():
    style = Path(report_package.__file__).with_name("page.css").read_text()
    colours = re.findall(r"^\.\w+ \{ --(?:ink|colour): (#\w+)", style, re.MULTILINE)
    assert len(set(colours)) == len(colours) == 9


def test_a_saved_sweep_reads_back_whole(tmp_path):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "a.json").write_text(json.dumps(every_kind().json()), encoding)
        assert read_sweep(tmp_path / "a.json") == every_kind()


def test_the_released_results_stand_beside_new_ones(command, in_process):
    shutil.copy(RELEASED / "tiny.onnx", ".")
    flags = "--targets=cpu", "--threads=1", "--board=New <b>", "--json=new.json"
    assert command("benchmark", "tiny.onnx", *flags)[0] == 0
    files = str(RELEASED / "benchmark.json"), "new.json"
    status, printed, _ = command(
        "report", *files, "--html=r.html", "--junit=r.xml", "--json=r.json"
    )
    new = json.loads(Path("new.json").read_text())["cells"][0]
    old_ms, old_board = 0.1440080000065791, "2 x Intel(R) Xeon(R) Processor @ 2.00GHz"
    page = Page("r.html")
    for name in (old_board, "ONNX Runtime 1.32.0", "New <b>", new["machine"]["driver"]):
        assert name in page.opening and name in " ".join(printed.split())
    (_, before), (_, after) = page.boxes
    assert status == 0 and "0.144 ms 6944 fps" in before
    assert f"{old_ms / new['timing_ms']['median']:.2f}× the speed of A" in after
    suites = ElementTree.parse("r.xml").getroot()
    assert [suite.get("name") for suite in suites] == [old_board, "New <b>"]
    (change,) = json.loads(Path("r.json").read_text())["sweeps"][1]["against_first"]
    assert change["old_ms"] == old_ms


def test_unlike_work_gets_no_ratio(tmp_path):
    _, (_, words) = page_of(tmp_path, sweep(cell()), sweep(cell(batch=2))).boxes
    assert "not the same work as A" in words and "×" not in words


def test_report_exits_as_the_sweep_did(command):
    Path("a.json").write_text(json.dumps(every_kind().json()))
    assert command("report", "a.json")[0] == 1
    for words, complaint in [
        ([], "nothing to report"),
        ([str(RELEASED / "run.json")], "is no benchmark result"),
        (["a.json", "--html=a.json"], "would replace"),
    ]:
        status, _, error = command("report", *words)
        assert status == 2 and complaint in error


def places(value):
    """Yield each container of a JSON value with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@settings(max_examples=int(2.5 * settings().max_examples))
@given(st.data(), st.sampled_from([None, "x", 0, -1, 1e-320, 1e308, 10**400, [], {}, True, ...]))
def test_a_damaged_file_is_rendered_or_refused(tmp_path_factory, data, damage):
    saved = json.loads(json.dumps(every_kind().json()))
    spots = list(places(saved))
    holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
    holder[key] = damage
    if damage is ...:
        del holder[key]
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(saved))
    assert main(["report", str(path), str(path), "--html=/dev/null", "--junit=/dev/null"]) < 3


@given(st.lists(st.text("ab/ ", min_size=1, max_size=200), min_size=2, max_size=2))
def test_a_table_fits_80_columns_and_loses_no_letter(texts):
    table = format_table(["Layer", "ms", "Kernel"], [[texts[0], "1.000", texts[1]]], "<><")
    head, *lines = table.splitlines()
    assert max(map(len, [head, *lines])) <= 80
    assert "".join("".join(lines).split()) == "".join("1.000".join(texts).split())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize("status", ["ok", "missed"])
def test_chromium_shows_the_last_cells_failure_on_the_first_screen(tmp_path, status):
    cells = [cell(name=f"net{number}") for number in range(30)]
    page_of(tmp_path, sweep(*cells, cell(status=status, reason="Too slow.")))
    photograph("chromium", tmp_path / "r.html", tmp_path / "r.png", (1160, 600))
    pixels = np.asarray(Image.open(tmp_path / "r.png").convert("RGB"))
    red, green = ((pixels == rgb).all(axis=2).sum() for rgb in ((179, 38, 30), (20, 105, 46)))
    assert (red > 2000, green > 2000) == (status == "missed", status == "ok")
