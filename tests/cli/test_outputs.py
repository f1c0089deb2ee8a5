"""An output replaces only what is empty or of its own kind, and leaves no stale pass behind."""

import json
import os
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from PIL import Image

import graph_examples as ge
from accessors.writers import save_picture
from graph_examples.support.errors import InputError
from graph_examples.support.output_kinds import FILE_KINDS
from graph_examples.support.outputs import is_of_kind, write_folder

RELEASED = Path(__file__).parent.parent / "released/files"
RUN = "run m.onnx --target=ref"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def model(cli):
    shutil.copy(RELEASED / "tiny.onnx", "m.onnx")
    shutil.copy(RELEASED / "benchmark.json", "sweep.json")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((f"{RUN} --{flag}=", "out") for flag in ("json", "csv", "trace", "dump", "save-output")),
        (f"{RUN} --save-output=", "out.npz"),
        *((f"report sweep.json --{flag}=", "out") for flag in ("json", "html", "junit")),
        *(("export m.onnx -o ", f"out.{end}") for end in ("onnx", "tflite", "tosa", "nnpkg.zip")),
        ("inspect m.onnx --json=", "out"),
    ],
)
def test_a_file_replaces_its_own_kind_and_nothing_else_unless_forced(cli, line, name):
    Path(name).write_text("mine")
    before, refused = contents(), cli(line + name)
    assert (refused.status, refused.out, contents()) == (2, "", before)
    assert name in refused.err and "--force" in refused.err
    assert cli(f"{line}{name} --force").status == 0 and Path(name).read_bytes() != b"mine"
    assert sum(is_of_kind(name, kind) for kind in FILE_KINDS) == 1
    assert cli(line + name).status == 0
    Path(name).write_bytes(b"")
    assert cli(line + name).status == 0 and Path(name).read_bytes()


@pytest.mark.parametrize(
    "line",
    [
        "benchmark --json m.onnx",
        "benchmark --html m.onnx lenet",
        "report --json sweep.json copy.json",
        f"{RUN} --json=sweep.json",
        "benchmark lenet --json=run.json",
        "inspect m.onnx --json=run.json",
        "golden m.onnx -o new --json=golden.json",
        "benchmark lenet --json=mine.json",
        "benchmark lenet --html=mine.html",
        "benchmark lenet --csv=mine.csv",
        "benchmark lenet --junit=mine.xml",
        f"{RUN} --dump=mine.h5",
        f"{RUN} --save-output=mine.npz",
        f"{RUN} --save-image=mine.png",
        "export m.onnx -o mine.onnx",
        "export m.onnx -o mine.tflite",
        "export m.onnx -o mine.nnpkg.zip",
        "quantize m.onnx -o mine.onnx",
    ],
)
def test_a_file_of_the_same_format_is_not_yet_of_the_same_kind(cli, line):
    shutil.copy("sweep.json", "copy.json")
    shutil.copy(RELEASED / "run.json", "run.json")
    shutil.copy(RELEASED / "golden/golden.json", "golden.json")
    Path("mine.json").write_text('{"version": 1, "passed": true}')
    Path("mine.html").write_text("<!DOCTYPE html>\n<html><title>PASS: mine</title></html>")
    Path("mine.csv").write_text("model,target\n")
    Path("mine.xml").write_text("<?xml version='1.0'?>\n<testsuites name=\"pytest\"/>")
    with h5py.File("mine.h5", "w") as file:
        file.create_group("model_weights")
    for name in ("mine.npz", "mine.nnpkg.zip"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("metadata/MANIFEST", "{}")
    Image.new("RGB", (2, 2)).save("mine.png")
    for end in ("onnx", "tflite"):
        ours = (RELEASED / f"tiny.{end}").read_bytes()
        Path(f"mine.{end}").write_bytes(ours.replace(b"graph_examples", b"another_writer"))
    before, run = contents(), cli(line)
    assert (run.status, run.out, contents()) == (2, "", before) and "--force" in run.err


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("run.json", "run --json"),
        ("benchmark.json", "benchmark --json"),
        ("tiny.onnx", ".onnx"),
        ("int8.tflite", ".tflite"),
        ("y.npy", "numpy"),
    ],
)
def test_a_released_file_is_of_its_kind(name, kind):
    assert [one for one in FILE_KINDS if is_of_kind(RELEASED / name, one)] == [kind]


@pytest.mark.parametrize("suffix", ["png", "jpg", "gif", "tiff", "webp", "ppm", "bmp"])
def test_a_saved_picture_is_known_again(suffix):
    save_picture(f"a.{suffix}", Image.new("RGB", (4, 4), "white"))
    assert is_of_kind(f"a.{suffix}", "picture")
    with Image.open(f"a.{suffix}") as saved:
        assert np.asarray(saved.convert("RGB")).min() == 255


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("golden m.onnx -o d", "d/expected.npy"),
        (f"{RUN} --dump-layers=d", "d/layers.json"),
        ("export m.onnx -o d.nnpkg", "d.nnpkg/model.tflite"),
        ("kernels m.onnx --gpu=mali-g52 -o d", "d/*.cl"),
    ],
)
def test_a_folder_keeps_what_was_edited_or_is_not_ours(cli, line, name):
    assert [cli(line).status, cli(line).status] == [0, 0]
    path = min(Path().glob(name))
    ours = path.read_bytes()
    path.write_text("edited")
    path.with_name("notes.txt").write_text("mine")
    before, run = contents(), cli(line)
    assert (run.status, run.out, contents()) == (2, "", before) and "been changed" in run.err
    assert cli(f"{line} --force").status == 0
    assert (path.read_bytes(), path.with_name("notes.txt").read_text()) == (ours, "mine")
    next(path.parent.glob(".graph_examples*")).unlink()  # As version 0.1 left a folder.
    before, run = contents(), cli(line)
    assert (run.status, contents()) == (2, before) and "not on record" in run.err


def test_download_keeps_a_users_checkpoint(cli):
    Path("model.safetensors").write_text("mine")
    run = cli("download resnet18 -o .")
    assert run.status == 2 and "model.safetensors is not on record" in run.err


def test_python_obeys_the_rule():
    model = ge.load("m.onnx")
    Path("mine.onnx").write_text("mine")
    Path("layers.json").write_text("mine")
    feed = np.load(RELEASED / "x.npy")
    with ge.prepare(model, "ref") as session:
        for write in (
            lambda **force: ge.export(model, "mine.onnx", **force),
            lambda **force: ge.dump_layers(session, ".", feed, **force),
        ):
            before = contents()
            with pytest.raises(InputError, match="`force=True`"):
                write()
            assert contents() == before
            write(force=True)
            assert contents() != before


def test_our_stale_files_go_and_no_record_reaches_outside_its_folder():
    write_folder("d", "kernels", {"a.cl": b"a", "old/b.cl": b"b"})
    record = json.loads(Path("d/.graph_examples-kernels").read_text())
    record["files"]["../m.onnx"] = []
    Path("d/.graph_examples-kernels").write_text(json.dumps(record))
    write_folder("d", "kernels", {"c.cl": b"c"}, force=True)
    assert sorted(os.listdir("d")) == [".graph_examples-kernels", "c.cl"]
    assert Path("m.onnx").exists()


def test_a_folder_cut_short_is_no_output_and_can_be_written_again(monkeypatch):
    def files(content):
        return dict.fromkeys(["golden.json", "input.npy", "expected.npy"], content)

    def failing(path, target, replace=Path.replace):
        if path.name == "expected.npy":
            raise KeyboardInterrupt
        return replace(path, target)

    write_folder("d", "golden", files(b"old"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", failing)
        write_folder("d", "golden", files(b"new"))
    assert not Path("d/golden.json").exists()
    write_folder("d", "golden", files(b"third"))
    assert {path.read_bytes() for path in Path("d").glob("[!.]*")} == {b"third"}


@pytest.mark.parametrize("fault", ["--image=absent.png", "--no-such-flag", "--threads=many"])
def test_a_run_that_exits_2_leaves_no_pass(cli, fault):
    shutil.copy(RELEASED / "run.json", "run.json")
    run = cli(f"{RUN} {fault} --JSON run.json")
    saved = json.loads(Path("run.json").read_text())
    assert (run.status, saved["passed"]) == (2, False) and saved["error"] in run.err
    assert cli(f"{RUN} --json=run.json").status == 0


def test_an_interrupted_run_leaves_no_pass_and_help_changes_nothing(cli, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    shutil.copy(RELEASED / "run.json", "run.json")
    cli(f"{RUN} --json=run.json --help")
    assert json.loads(Path("run.json").read_text())["passed"]
    monkeypatch.setattr("graph_examples.jobs.paths.check_paths", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cli(f"{RUN} --json=run.json")
    assert not json.loads(Path("run.json").read_text())["passed"]


def test_a_sweep_that_exits_2_leaves_no_pass_but_keeps_its_baseline(cli):
    assert cli("report sweep.json --junit=j.xml --html=p.html").status == 0
    before = Path("sweep.json").read_bytes()
    for typo in ("", "--typo"):
        line = f"benchmark m.onnx --baseline=sweep.json --json=./sweep.json {typo}"
        assert cli(f"{line} --junit=j.xml --html=p.html").status == 2
        assert Path("sweep.json").read_bytes() == before
    assert ElementTree.parse("j.xml").getroot().get("errors") == "1"
    assert "<title>INCOMPLETE" in Path("p.html").read_text()
    assert is_of_kind("j.xml", "junit") and is_of_kind("p.html", "html")
    assert cli("benchmark absent.onnx --json=sweep.json").status == 2
    assert "did not finish" in cli("report sweep.json").err
    kept = json.loads(Path("sweep.json").read_text())
    assert not kept["passed"] and kept["cells"] == json.loads(before)["cells"]


@pytest.mark.parametrize(
    ("line", "pattern"),
    [
        ("kernels m.onnx --gpu=mali-g52", "*.cl"),
        pytest.param("bundle m.onnx --deviation=1", "src/*.c", marks=pytest.mark.slow),
    ],
)
def test_a_users_file_is_kept_whose_name_only_compiling_tells(cli, line, pattern):
    assert cli(f"{line} -o first").status == 0
    mine = Path("mine", min(Path("first").glob(pattern)).relative_to("first"))
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    before, run = contents(), cli(f"{line} -o mine")
    assert (run.status, contents()) == (2, before) and mine.name in run.err
