import csv
import json
from pathlib import Path

import numpy as np
import pytest

from graph_examples.jobs import cells
from graph_examples.measure.isolation import Failure
from tests.measure.small import disturb

SWEEP = "benchmark", "small.tflite", "--iterations=3"


@pytest.mark.slow
def test_a_sweep_in_real_processes_writes_every_form(command):
    Path("small.tflite").rename("=<b>.tflite")
    flags = "--targets=neon", "--threads=1,2", "--json=r.json", "--csv=r.csv", "--html=r.html"
    status, printed, _ = command("benchmark", "=<b>.tflite", "--iterations=3", *flags)
    assert (status, printed.count("=<b>.tflite")) == (0, 2)
    result = json.loads(Path("r.json").read_text())
    assert [(cell["machine"]["threads"], len(cell["samples_ms"])) for cell in result["cells"]] == [
        (1, 3),
        (2, 3),
    ]
    assert {cell["checked_against"] for cell in result["cells"]} == {"ref"}
    assert {roof["threads"] for roof in result["ceilings"]} == {1, 2}
    rows = list(csv.DictReader(Path("r.csv").read_text().splitlines()))
    assert [row["model"] for row in rows] == ["'=<b>.tflite"] * 2
    assert "=&lt;b&gt;.tflite" in Path("r.html").read_text()


def test_data_takes_the_place_of_the_default_weights(command_json, in_process):
    folder = Path("cnn_data/lenet_model")
    folder.mkdir(parents=True)
    shapes = {"conv1": (20, 1, 5, 5), "conv2": (50, 20, 5, 5), "ip1": (500, 800), "ip2": (10, 500)}
    for layer, shape in shapes.items():
        np.save(folder / f"{layer}_w", np.zeros(shape, np.float32))
        np.save(folder / f"{layer}_b", np.ones(shape[0], np.float32))
    for flags, source in ((["--data=."], "data"), ([], "synthetic")):
        status, result = command_json("benchmark", "lenet", "--targets=cpu", *flags)
        assert (status, result["cells"][0]["weights"]["source"]) == (0, source)


@pytest.mark.parametrize(("how", "status"), [("crash", "crashed"), ("hang", "timeout")])
def test_a_lost_cell_has_its_reason_and_the_sweep_goes_on(command_json, in_process, how, status):
    in_process["neon"] = how
    exit_status, result = command_json(*SWEEP, "--targets=neon,cpu")
    lost, timed = result["cells"]
    assert (exit_status, lost["status"], lost["timing_ms"]) == (2, status, None)
    assert lost["reason"]
    assert timed["status"] == "ok"


def test_a_wrong_output_gets_no_time_even_on_ref(command_json, in_process, monkeypatch):
    assert command_json(*SWEEP, "--targets=ref", "--types=F32,f16,qasymm8_signed")[0] == 0
    disturb(monkeypatch, lambda _, values: values * 1.001)
    status, result = command_json(*SWEEP, "--targets=ref")
    (cell,) = result["cells"]
    assert (status, cell["status"], cell["timing_ms"]) == (1, "wrong", None)


def test_a_missing_target_is_an_error_only_if_it_was_named(command_json, in_process, monkeypatch):
    def only_cpu(target, _):
        return None if target == "cpu" else Failure("unavailable", "Install it.")

    monkeypatch.setattr(cells, "why_unavailable", only_cpu)
    status, result = command_json(*SWEEP)
    assert status == 0
    assert [cell["status"] for cell in result["cells"]] == ["unavailable", "unavailable", "ok"]
    assert command_json(*SWEEP, "--targets=cl,cpu")[0] == 2
    assert command_json(*SWEEP, "--max-ms=cl=10")[0] == 2


@pytest.mark.parametrize(("factor", "status", "verdict"), [(1e-6, 1, "slower"), (1e6, 0, "faster")])
def test_a_slowdown_exits_1(command, command_json, in_process, factor, status, verdict):
    _, old = command_json(*SWEEP, "--targets=cpu")
    timing = old["cells"][0]["timing_ms"]
    timing.update({key: factor * value for key, value in timing.items()})
    Path("old.json").write_text(json.dumps(old))
    exit_status, printed, _ = command(*SWEEP, "--targets=cpu", "--baseline=old.json")
    assert (exit_status, printed.split("\n\n")[-2].split()[-1]) == (status, verdict)


def test_bad_input_stops_the_sweep_before_it_starts(command, command_json, in_process, monkeypatch):
    _, old = command_json("benchmark", "lenet", "--targets=cpu", "--iterations=1")
    assert old["cells"][0]["weights"]["source"] == "synthetic"
    old["cells"][0]["variant"] = "timm"
    Path("old.json").write_text(json.dumps(old))
    monkeypatch.setattr(cells, "call_isolated", None)
    for words, complaint in [
        (["--baseline=old.json"], "variant 'timm' and not 'acl'"),
        (["absent.onnx"], "absent.onnx"),
        (["--targets=neon,gles"], "'gles' is not one of"),
    ]:
        status, _, error = command("benchmark", "lenet", *words)
        assert status == 2
        assert complaint in error
