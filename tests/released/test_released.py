"""Version 0.1.0's interface still works, and the files that it stored still open.

`record.py`, run on that release, made everything in `files/`.
"""

import json
import shutil
from functools import reduce
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from graph_examples.backends.cl import tuner_file
from graph_examples.cli import main
from graph_examples.cli.dispatch import build_parser
from tests.backends.agreement import require_opencl
from tests.released.record import parameters

FILES = Path(__file__).with_name("files")
INTERFACE = json.loads((FILES / "interface.json").read_text())
# Their fixed default tolerance passed wrong outputs. It now follows the reference's scale.
CORRECTED = {"accessors:compare": ("0.0001", "None"), "accessors:NumPyAccessor": ("0.0001", "None")}


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a line in a copy of the files. Returns its status, its JSON and its warnings."""
    monkeypatch.chdir(shutil.copytree(FILES, tmp_path / "files"))

    def run(line):
        status = main([*line.split(), "--json=-"])
        printed, warnings = capsys.readouterr()
        assert printed, warnings
        return status, json.loads(printed), warnings

    return run


def stored(name):
    return json.loads((FILES / name).read_text())


def lost_keys(old, new, place=""):
    """Where a script that reads `old` would fail on `new`."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - {"versions"}:  # Those of whatever libraries were loaded.
            yield from lost_keys(old[key], new[key], key) if key in new else [f"{place}.{key}"]
    elif isinstance(old, list) and isinstance(new, list):
        if old and new:
            yield from lost_keys(old[0], new[0], place)
    elif isinstance(old, dict | list) or (old and new and type(old) is not type(new)):
        yield place


def test_every_name_takes_the_arguments_that_it_took():
    for title, listed in INTERFACE["names"].items():
        package, name = title.split(":")
        listed = listed.replace(*CORRECTED[title]) if title in CORRECTED else listed
        member = reduce(getattr, name.split("."), import_module(package))
        old, new = listed.split("; ") if listed else [], parameters(member) if listed else []
        positional = [parameter for parameter in old if "POSITIONAL" in parameter]
        assert set(old) <= set(new) and new[: len(positional)] == positional, title


@pytest.mark.parametrize("name", INTERFACE["flags"])
def test_every_command_takes_the_flags_that_it_took(name):
    assert set(INTERFACE["flags"][name].split()) <= set(build_parser().commands[name].flags())


def test_a_script_that_reads_a_runs_json_finds_every_key(command):
    old = stored("run.json")
    status, new, _ = command(
        "run tiny.onnx --input=x.npy --reference=y.npy --compare-with=ref --profile"
    )
    assert (status, new["version"], list(lost_keys(old, new))) == (0, old["version"], [])
    assert new["top"] == [
        best | {"score": pytest.approx(best["score"], 1e-4)} for best in old["top"]
    ]


@pytest.mark.slow
def test_a_sweep_serves_as_a_baseline(command):
    old = stored("benchmark.json")
    _, new, _ = command("benchmark tiny.onnx --targets=cpu --threads=1 --baseline=benchmark.json")
    (change,) = new["baseline"]
    assert change["old_ms"] == old["cells"][0]["timing_ms"]["median"] and change["ratio"]
    assert list(lost_keys(old, new)) == []


@pytest.mark.parametrize(
    ("model", "name"), [("tiny.onnx", "golden"), ("int8.tflite", "golden-int8")]
)
def test_goldens_pass(command, model, name):
    h5 = f"--load={name}/input.h5 --reference={name}/expected.h5"
    for files in (h5, f"--input={name}/input.npy --reference={name}/expected.npy"):
        status, result, _ = command(f"run {model} {files}")
        assert (status, result["match"]["matches"]) == (0, 5)
    assert command(f"golden {model} --load={name}/input.h5 -o again")[0] == 0
    old, new = stored(f"{name}/golden.json"), json.loads(Path("again/golden.json").read_text())
    assert list(lost_keys(old, new)) == []
    assert (new["version"], new["files"]) == (old["version"], old["files"])


def test_dumped_layers_are_all_compared(command):
    status, result, _ = command("run tiny.onnx --target=ref --input=x.npy --compare-with=layers")
    names = [layer["name"] for layer in stored("layers/layers.json")["layers"]]
    assert (status, [layer["name"] for layer in result["layers"]["layers"]]) == (0, names)
    assert main(["run", "tiny.onnx", "--target=ref", "--compare-with=layers"]) == 2  # Other input.


@pytest.mark.parametrize("model", ["tiny.onnx", "tiny.tflite", "tiny.nnpkg"])
def test_an_export_gives_the_answer_that_it_gave(command, model):
    x = np.load("x.npy")
    np.save("x.npy", x if model.endswith("onnx") else x.transpose(0, 2, 3, 1))
    status, result, _ = command(f"run {model} --input=x.npy --reference=y.npy")
    assert (status, result["match"]["matches"]) == (0, 5)


def test_a_package_passes_its_own_test(command):
    assert command("run tiny.nnpkg")[1]["match"]["matches"] == 5


def test_a_tuner_file_is_read_whole():
    winners = tuner_file.read(FILES / "tuner.json")
    with_buffers = {  # A plan now ends with whether it reads images.
        device: {layer: [*plan, 0] for layer, plan in plans.items()}
        for device, plans in stored("tuner.json")["devices"].items()
    }
    assert json.loads(tuner_file.encode(winners))["devices"] == with_buffers


def test_a_tuner_files_layers_are_looked_up_under_the_same_names(command, monkeypatch):
    require_opencl()
    from graph_examples.backends.cl.tuner import Tuner

    (plans,) = stored("tuner.json")["devices"].values()
    asked, key = set(), Tuner._key
    monkeypatch.setattr(Tuner, "_key", lambda *given: asked.add(key(*given)) or key(*given))
    flags = "--target=cl --no-fallback --tuner-file=tuner.json"
    status, _, warnings = command(f"run tiny.onnx --input=x.npy --reference=y.npy {flags}")
    assert (status, asked) == (0, set(plans)) and "tuner.json" not in warnings
