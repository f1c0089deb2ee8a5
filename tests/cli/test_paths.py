"""No command replaces a file that it reads, or writes one twice."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from graph_examples.cli.dispatch import COMMANDS, load_command
from graph_examples.cli.parser import offered_options
from tests.cli.onnx_files import node, save_model


@pytest.fixture
def files(cli, tiny_folder):
    """Fills the working folder, and returns a function that tells what is in it."""
    Path("m.onnx").write_bytes((tiny_folder / "tiny.onnx").read_bytes())
    names = """r.npy old.json labels.txt tuned.json cal/a.npy g/input.h5 d/layers.json
        acl/cnn_data/net/w.npy hub/model.safetensors hub/config.json p.nnpkg/metadata/MANIFEST
        p.nnpkg/model.tflite pics/out-0.png"""
    for name in names.split():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(name)
    Image.new("RGB", (6, 4)).save("a.png")
    Path("pics/link.png").symlink_to("../a.png")
    Path("val.txt").write_text("a.png 0\n")
    Path("soft").symlink_to("m.onnx")
    Path("here").symlink_to(".")
    Path("dangling").symlink_to("new")
    os.link("m.onnx", "hard")
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        *(f"run m.onnx --json={name}" for name in ("m.onnx", "soft", "hard", "here/g/../m.onnx")),
        *(f"run m.onnx --{flag}=m.onnx" for flag in ("csv", "trace", "dump", "save-output")),
        "run soft --json=m.onnx",
        "run m.onnx --reference=r.npy --save-output=./r.npy",
        "run m.onnx --expected-output-filename=r.npy --save-output=r.npy",
        "run m.onnx --input=cal/a.npy --input=r.npy --save-output=r.npy",
        "run m.onnx --labels=labels.txt --csv=labels.txt",
        "run m.onnx --load=g/input.h5 --dump=g/input.h5",
        "run m.onnx --image=a.png --save-image=a.png",
        "run m.onnx --image=pics --save-image=a.png",
        "run m.onnx --image=pics --save-image=pics/out.png",
        "run m.onnx --validation-file=val.txt --json=a.png",
        "run m.onnx --calibration=cal --save-output=cal/a.npy",
        "run m.onnx --compare-with=d --dump-layers=d/",
        "run m.onnx --tuner-file=tuned.json --json=tuned.json",
        "run m.onnx --enable-tuner --tuner-file=m.onnx",
        "run p.nnpkg --json=p.nnpkg/metadata/MANIFEST",
        "run lenet --data=acl --save-output=acl/cnn_data/net/w.npy",
        "run resnet50 0 acl a.png --json=a.png",
        "run resnet18 --weights=hub/model.safetensors --json=hub/config.json",
        "benchmark m.onnx --baseline=old.json --json=old.json",
        "benchmark lenet --iterations=1 m.onnx --html=hard",
        "golden m.onnx --load=g/input.h5 -o g",
        "export m.onnx -o m.onnx",
        "export p.nnpkg -o p.nnpkg",
        "export p.nnpkg/model.tflite -o p.nnpkg",
        "quantize m.onnx -o here/m.onnx",
        "download resnet18 --weights=hub -o hub",
    ],
)
@pytest.mark.parametrize("force", ["", "--force"])
def test_an_input_is_never_replaced(cli, files, line, force):
    before, run = files(), cli(f"{line} {force}")
    assert run.status == 2 and "which this command reads" in run.err and files() == before


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx --json=new --csv=here/new",
        "run m.onnx --json=new --trace=dangling",
        "run lenet --json=hard --csv=m.onnx",
        "run m.onnx --dump-layers=new --json=new",
        "run m.onnx --dump-layers=new/layers --json=new",
        "run m.onnx --dump-layers=cal --json=cal/layers.json",
        "benchmark m.onnx --csv=new --html=new",
        "golden m.onnx -o g --json=g/golden.json",
        "export m.onnx -o new.onnx --json=new.onnx",
    ],
)
def test_two_outputs_never_share_a_file(cli, files, line):
    before, run = files(), cli(line)
    assert run.status == 2 and "would both write" in run.err and files() == before


@pytest.mark.parametrize(
    "line",
    [
        "run m.onnx --target=ref --json=/dev/null --csv=/dev/null",
        "run m.onnx --target=cpu --compare-with=ref --dump-layers=ref --json=ref.json",
        "run m.onnx --target=ref --image=a.png --dump-layers=. --save-output=out.npy",
        "golden lenet -o lenet --json=lenet.json",
        "golden m.onnx -o pics --image=a.png --json=pics/run.json",
    ],
)
def test_neighbours_are_no_clash_even_on_a_second_run(cli, files, line):
    assert [cli(line).status, cli(line).status] == [0, 0]


def test_an_onnx_files_external_weights_are_an_input(cli):
    weights = np.ones((32, 32), np.float32)
    save_model("m.onnx", [node("MatMul", ["x", "w"], ["y"])], weights, w=weights)
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="w.bin")
    assert "which this command reads" in cli("run m.onnx --json=w.bin").err
    assert Path("w.bin").read_bytes() == weights.tobytes()


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--json=out", "out"),
        ("--save-output=out.npy", "out.npy"),
        ("--dump-layers=d", "d/layers.json"),
    ],
)
def test_a_file_keeps_its_mode_and_a_read_only_one_is_refused(tiny, flags, name):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_text("old")
    path.chmod(0o444)
    run = tiny(flags)
    assert (run.status, run.out, path.read_text()) == (2, "", "old") and "read-only" in run.err
    path.chmod(0o640)
    assert tiny(f"{flags} --force").status == 0
    assert path.stat().st_mode & 0o777 == 0o640 and path.read_bytes() != b"old"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_that_takes_a_path_declares_its_files(command):
    defaults = load_command(command).defaults
    for _, name, option, record in offered_options(defaults):
        takes_any_text = option.parse is None and not isinstance(getattr(record, name), bool)
        if takes_any_text or any(word in str(option.metavar) for word in ("FILE", "DIR")):
            assert option.files or name in ("device", "keep_float", "board", "signature"), name
