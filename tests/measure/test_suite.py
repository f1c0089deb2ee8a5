import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from PIL import Image

from graph_examples import export, zoo
from graph_examples.formats import write_model
from graph_examples.jobs import cells as cell_jobs
from graph_examples.jobs import sweeping
from graph_examples.jobs.planning import CellOptions
from graph_examples.jobs.suite import read_suite
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from tests.cli.tiny import tiny_stream
from tests.measure.pages import Page
from tests.measure.small import residual_network

OUTPUTS = "--html=r.html", "--junit=r.xml", "--json=r.json", "--csv=r.csv"
SUITE = """
board = "Board <i>7"
targets = ["cpu"]
iterations = 2
warmup = 1
threads = 1

[[models]]
model = "lenet"
batches = 1

[[models]]
model = "srcnn955"
image-width = 16
image-height = 16

[[models]]
model = "<b>.tflite"
targets = ["neon", "cpu"]
max-ms = { neon = MAX_MS, cpu = 1e6 }

[[models]]
model = "tiny.onnx"
deviation = 1
name = "=1+1"
validation-file = "list.txt"
min-accuracy = MIN_ACCURACY
"""


@pytest.fixture
def suite(command, in_process, monkeypatch):
    """Writes two networks and two model files as board/suite.toml, and runs it."""
    monkeypatch.setattr(sweeping, "measure_ceilings", lambda _: {"gflops": 9, "gbytes_per_s": 9})
    folder = Path("board")
    folder.mkdir()
    Path("small.tflite").rename(folder / "<b>.tflite")
    export(tiny_stream(), folder / "tiny.onnx")
    for colour in ("red", "lime", "blue"):
        Image.new("RGB", (6, 4), colour).save(folder / f"{colour}.png")
    (folder / "list.txt").write_text("red.png 0\nlime.png 1\nblue.png 2\nred.png 1\n")

    def run(max_ms=1e6, min_accuracy=0.75):
        text = SUITE.replace("MAX_MS", str(max_ms)).replace("MIN_ACCURACY", str(min_accuracy))
        (folder / "suite.toml").write_text(text)
        return command("benchmark", "--suite=board/suite.toml", *OUTPUTS)

    return run


def junit_marks():
    """The model and the mark of each test case that did not pass."""
    cases = ElementTree.parse("r.xml").iter("testcase")
    marks = ("failure", "error", "skipped")
    return [
        (case.get("classname"), part.tag) for case in cases for part in case if part.tag in marks
    ]


def saved_cells():
    return json.loads(Path("r.json").read_text())["cells"]


def csv_column(name):
    return [row[name] for row in csv.DictReader(Path("r.csv").read_text().splitlines())]


def test_a_suite_passes_in_every_output(suite):
    status, printed, _ = suite()
    names = ["lenet", "srcnn955", "<b>.tflite", "<b>.tflite", "=1+1"]
    assert status == 0 and printed.endswith("PASS. 5 cells: 5 passed.\n")
    assert max(map(len, printed.splitlines())) <= 80
    cells, page = saved_cells(), Page("r.html")
    assert [cell["model"] for cell in cells] == names
    assert cells[1]["input_shapes"] == [[1, 3, 16, 16]] and len(cells[0]["samples_ms"]) == 2
    assert cells[4]["accuracy"] == {"top1": 0.75, "top5": 1, "images": 4}
    assert page.opening.strip().startswith("PASSBoard <i>7") and "ONNX Runtime" in page.opening
    assert all(name in page.text and name in printed for name in names)
    assert [case.get("classname") for case in ElementTree.parse("r.xml").iter("testcase")] == names
    assert junit_marks() == [] and csv_column("model")[-1] == "'=1+1"


@pytest.mark.parametrize(
    ("limits", "model", "reason"),
    [
        ({"max_ms": 1e-6}, "<b>.tflite", "over the limit of 1e-06 ms"),
        ({"min_accuracy": 0.76}, "=1+1", "accuracy is 0.75, under the limit of 0.76"),
        ({}, "<b>.tflite", "by a relative L2 error of 0.01."),
    ],
)
def test_one_bad_cell_fails_in_every_output(suite, command, monkeypatch, limits, model, reason):
    def off_on_neon(session, *inputs, run=Session.run):
        return [
            array * (1.01 if session.target == "neon" else 1) for array in run(session, *inputs)
        ]

    if not limits:
        monkeypatch.setattr(Session, "run", off_on_neon)
    status, printed, _ = suite(**limits)
    assert status == 1 and reason in " ".join(printed.split())
    page = Page("r.html")
    assert page.opening.strip().startswith("FAIL") and f"{model} on " in page.opening
    assert reason in page.opening and "Target neon" in page.opening
    assert sorted(style for style, _ in page.boxes) == ["fail"] + ["pass"] * 4
    assert junit_marks() == [(model, "failure")]
    assert ElementTree.parse("r.xml").getroot().get("failures") == "1"
    assert command("report", "r.json", "--html=again.html")[0] == 1
    assert Path("again.html").read_text() == Path("r.html").read_text()


@pytest.mark.parametrize(
    ("flag", "statuses"),
    [
        ("--batches=2", ["ok", "skipped"]),
        ("--mean=1", ["skipped", "ok"]),
        ("--types=F32", ["ok", "skipped"]),
    ],
)
def test_what_does_not_apply_to_a_model_skips_its_cell(command, in_process, flag, statuses):
    write_model(residual_network("int8")[0], Path("int8.tflite"))
    export(tiny_stream(), "tiny.onnx")
    file = "int8.tflite" if "types" in flag else "tiny.onnx"
    flags = flag, "--targets=cpu", "--iterations=1", "--junit=r.xml", "--csv=r.csv"
    assert command("benchmark", "lenet", file, *flags)[0] == 0
    assert csv_column("status") == statuses and [mark for _, mark in junit_marks()] == ["skipped"]
    alone = ("lenet", file)[statuses.index("skipped")]
    status, _, error = command("benchmark", alone, *flags)
    assert status == 2 and "Leave" in error


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("max-ms = 1e6\ntypes = 'F16'\nmodel = 'int8.tflite'", "would be skipped"),
        ("max-ms = { cl = 1e6 }\nmodel = 'lenet'", "lenet has a limit on cl"),
    ],
)
def test_a_limit_that_no_cell_is_held_to_is_refused(command, in_process, entry, complaint):
    write_model(residual_network("int8")[0], Path("int8.tflite"))
    Path("s.toml").write_text(f"[[models]]\n{entry}")
    flags = "--suite=s.toml", "--targets=cpu", "--iterations=1"
    status, printed, error = command("benchmark", "small.tflite", *flags)
    assert (status, printed) == (2, "") and complaint in error


def test_all_plans_every_network(command_json, monkeypatch):
    monkeypatch.setattr(zoo, "names", lambda: ["edsr", "lenet"])
    monkeypatch.setattr(sweeping.CellRunner, "finish", lambda _, pending, __: pending.cell)
    words = "benchmark", "--all", "LeNet", "small.tflite", "--targets=cpu"
    cells = command_json(*words)[1]["cells"]
    assert [cell["model"] for cell in cells] == ["edsr", "lenet", "small.tflite"]
    assert cells[0]["input_shapes"] == [[1, 3, 64, 36]]
    cells = command_json(*words, "--types=F16")[1]["cells"]
    assert [cell["status"] for cell in cells] == ["skipped", "not run", "not run"]


def test_cold_and_warm_prepare_are_told_apart(command, in_process, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for kind in ("cold", "warm"):
        command("benchmark", "small.tflite", "--targets=neon", "--threads=1", "--csv=r.csv")
        assert csv_column("warm_prepare_ms") == csv_column("prepare_ms") != [""]
        assert (csv_column("cold_prepare_ms") != [""]) == (kind == "cold")


@pytest.mark.slow
def test_ctrl_c_keeps_the_finished_rows_in_every_output(command):
    models = '{model = "small.tflite"}, {model = "small.tflite", name = "long", duration = 500}'
    Path("s.toml").write_text(f'targets = "neon"\nthreads = 1\nmodels = [{models}]')
    flags = "--suite=s.toml", "--html=r.html", "--junit=r.xml", "--csv=r.csv", "--json=-"
    with subprocess.Popen(
        [sys.executable, "-m", "graph_examples", "benchmark", *flags],
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert "long on neon" in process.stderr.readline()  # The soak's progress.
            assert csv_column("status") == ["ok", "not run"]
        finally:
            process.send_signal(signal.SIGINT)
        printed, errors = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in errors
    assert [cell["status"] for cell in json.loads(printed)["cells"]] == ["ok", "not run"]
    assert junit_marks() == [("long", "error")]
    assert "INCOMPLETE" in Page("r.html").opening


def test_a_row_is_printed_before_the_next_cell_starts(command, in_process, monkeypatch, capsys):
    seen, measure = [], cell_jobs.measure_cell

    def watched(*arguments):
        seen.append(capsys.readouterr().out.count("small.tflite"))
        return measure(*arguments)

    monkeypatch.setattr(cell_jobs, "measure_cell", watched)
    command("benchmark", "small.tflite", "--targets=cpu", "--threads=1,2")
    assert seen == [0, 0, 1, 0]  # Each cell is tried, and then timed.


def read(tmp_path, text, encoding="utf-8", given=()):
    (tmp_path / "s.toml").write_bytes(text.encode(encoding))
    return read_suite(str(tmp_path / "s.toml"), CellOptions(), given)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_keys_are_read_as_their_flags(tmp_path, encoding):
    text = """iterations = 5\r\nwarmup = 7\r\nrest = 2\r\n[[models]]\r\nmodel = "é.onnx"
        Input_Shape = [1, 3, 8, 8]\nmean = [1, 2.5, 3]\nfast-math = true\nrest = 3
        type = "f16"\nop-target = { conv = "cl", pool = "cpu" }\nkeep-float = ["a", "b"]
        min-fps = { CL = 30 }\nmax-p99-ms = 40\nweights = "random"\n"""
    (tmp_path / "random").mkdir()
    (model,) = read(tmp_path, text, encoding, given={"warmup", "rest"}).models
    options, sweep = model.options, model.options.sweep
    assert (model.source, sweep.iterations, sweep.warmup, sweep.rest) == ("é.onnx", 5, 3, 3)
    assert (options.model.input_shapes, sweep.types) == ({None: (1, 3, 8, 8)}, ("F16",))
    assert (options.model.mean, options.model.keep_float) == ((1, 2.5, 3), "a,b")
    assert options.session.op_targets == {"conv": "cl", "pool": "cpu"}
    assert options.session.fast_math and options.model.weights == "random"
    assert options.limits.for_target("cl") == {"max_p99_ms": 40, "min_fps": 30}
    assert options.limits.for_target("neon") == {"max_p99_ms": 40}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "lists no models"),
        ("version = 2", "version 2"),
        ("models = [lenet]", "is not TOML.*line 1"),
        ('[[model]]\nmodel = "lenet"', r"\[\[models\]\]"),
        ("[[models]]\nmax-ms = 1", "model 1: it lacks"),
        ('models = ["lenet", {model = "lenet", max-m = 1}]', "model 2.*nearest is 'max-ms'"),
        ("min-accuracy = 75", "min-accuracy: '75' is no number from 0 to 1"),
        ("max-ms = nan", "finite"),
        ("max-ms = { gles = 1 }", "'gles' is not one of"),
        ("max-ms = 1\nmax_ms = 2", "twice"),
        ('fast-math = "no"', "takes true or false"),
        ("targets = []", "empty"),
    ],
)
def test_a_mistake_in_a_suite_is_named(tmp_path, text, complaint):
    with pytest.raises(InputError, match=rf"s\.toml.*{complaint}"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('models = ["lenet", "lenet"]', "twice"),
        ('min-accuracy = 0.5\nmodels = ["lenet"]', "no labelled pictures"),
        ('models = ["small.tflite"]', "would replace"),
    ],
)
def test_a_suite_that_cannot_be_judged_is_refused(command, text, complaint):
    Path("s.toml").write_text(text)
    status, _, error = command("benchmark", "--suite=s.toml", "--csv=small.tflite", "--force")
    assert status == 2 and complaint in error
