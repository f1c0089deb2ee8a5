"""The files that commit 4bf68ac stored still open, and its flags are still taken."""

import json
import shutil
from pathlib import Path

import pytest

from graph_examples.cli import main
from graph_examples.cli.dispatch import build_parser
from tests.released.test_released import lost_keys

FILES = Path(__file__).with_name("4bf68ac")
INTERFACE = json.loads((FILES / "interface.json").read_text())


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line in a copy of the files. Returns its status and its JSON."""
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))

    def run(line):
        status = main([*line.split(), "--json=-"])
        printed, warnings = capsys.readouterr()
        assert printed, warnings
        return status, json.loads(printed)

    return run


def stored(name):
    return json.loads((FILES / name).read_text())


@pytest.mark.parametrize("name", INTERFACE["flags"])
def test_every_command_takes_the_flags_that_it_took(name):
    assert set(INTERFACE["flags"][name].split()) <= set(build_parser().commands[name].flags())


@pytest.mark.parametrize(
    ("model", "expected"), [("described.onnx", "cat.npy"), ("described.tflite", "cat-int8.npy")]
)
def test_an_export_keeps_its_preprocessing(command, model, expected):
    status, result = command(f"run {model} --image=cat.ppm --reference={expected}")
    assert (status, result["match"]["matches"]) == (0, 5)


def test_a_golden_of_a_calibrated_model_passes(command):
    files = "--load=golden-calibrated/input.h5 --reference=golden-calibrated/expected.h5"
    status, result = command(f"run described.onnx --type=QASYMM8_SIGNED {files}")
    assert (status, result["match"]["matches"]) == (0, 5)


@pytest.mark.slow
def test_a_suite_runs_and_its_results_are_shown(command):
    old, (status, new) = stored("suite.json"), command("benchmark --suite=suite.toml")
    assert (status, new["board"], list(lost_keys(old, new))) == (0, "Bench", [])
    assert [cell["limits"] for cell in new["cells"]] == [cell["limits"] for cell in old["cells"]]
    assert command("report suite.json --html=old.html")[0] == 0
    assert "paced" in Path("old.html").read_text()


@pytest.mark.slow
def test_a_script_that_reads_bundle_json_finds_every_key(command):
    assert command("bundle described.onnx -o new")[0] == 0
    new = json.loads(Path("new/bundle.json").read_text())
    assert (new["version"], list(lost_keys(stored("bundle/bundle.json"), new))) == (1, [])
