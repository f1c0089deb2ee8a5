"""Cut-off, empty, mislabelled and corrupted model files get an InputError and nothing else."""

import os
import random
from contextlib import suppress

import pytest

from graph_examples.formats import is_model_path, read_goldens, read_model, write_model
from graph_examples.formats.tflite.read import from_tflite
from graph_examples.formats.tflite.write import to_tflite
from graph_examples.graph.passes import optimize
from graph_examples.support.errors import InputError
from tests.formats import graphs, operators
from tests.formats.oracles import goldens_of

ROUNDS = int(os.environ.get("GRAPH_EXAMPLES_FUZZ_ROUNDS", "2"))
READABLE = ["onnx", "tflite", "zip"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for suffix in [*READABLE, "tosa"]:
        write_model(graphs.build("conv_dilated", "float32")[0], folder / f"model.{suffix}")
    write_model(graphs.build("max_pool", "float32")[0], folder / "model.tested.zip", goldens_of)
    return {path.name.removeprefix("model."): path.read_bytes() for path in folder.iterdir()}


def read(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    return read_model(tmp_path / name)


def mutated(content, rng):
    """Small numbers and extremes make plausible sizes, offsets and indices."""
    data = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data))
        if rng.random() < 0.5:
            data[at] = rng.randrange(256)
        else:
            word = rng.choice([-1, 0, 1, 2, 3, 5, 9, -2, 2**15, 2**31 - 1, -(2**31)])
            data[at & ~3 : (at & ~3) + 4] = word.to_bytes(4, "little", signed=True)
    return bytes(data)


@pytest.mark.parametrize("suffix", READABLE)
@pytest.mark.parametrize("share", [0, 0.001, 0.1, 0.5, 0.9, 0.99])
def test_cut_off(suffix, share, files, tmp_path):
    with pytest.raises(InputError, match=f"model.{suffix}" + (" is empty" if share == 0 else "")):
        read(tmp_path, f"model.{suffix}", files[suffix][: int(share * len(files[suffix]))])


@pytest.mark.parametrize(("real", "label"), [(a, b) for a in READABLE for b in READABLE if a != b])
def test_mislabelled(real, label, files, tmp_path):
    with pytest.raises(InputError, match="its content looks like"):
        read(tmp_path, f"model.{label}", files[real])


@pytest.mark.parametrize("suffix", READABLE)
def test_content_decides_without_a_known_suffix(suffix, files, tmp_path):
    assert read(tmp_path, "model.bin", files[suffix]).flops > 0


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b"\x10\0\0\0TOSA", "written but not read"),
        (b"\x10\0\0\0CIR0", "Circle"),
        (b"\x10\0\0\0ORTM", "ONNX Runtime's own format"),
        (b"some text", "is no TFLite model"),
    ],
)
def test_something_else(content, complaint, tmp_path):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, "model.tflite", content)


def test_paths_that_hold_no_model(tmp_path):
    os.mkfifo(tmp_path / "pipe.tflite")
    for name, complaint in [
        ("absent.onnx", "No such"),
        ("pipe.tflite", "regular"),
        ("", "MANIFEST"),
    ]:
        with pytest.raises(InputError, match=complaint):
            read_model(tmp_path / name)


def test_unknown_suffix_is_not_written(tmp_path):
    with pytest.raises(InputError, match=r"End it in \.onnx"):
        write_model(graphs.build("dense", "float32")[0], tmp_path / "model.pb")


def test_a_folder_of_weights_does_not_hide_a_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lenet").mkdir()
    assert [is_model_path(text) for text in ("lenet", "./lenet", "a.TFLITE")] == [False, True, True]


@pytest.mark.filterwarnings("error")
def test_corrupted_tflite():
    seeds = [operators.build(operators.ALL[name], dtype)[0] for name, dtype in operators.TYPED]
    small = ("conv_dilated", "depth_multiplier", "softmax_short", "lrn_any_power")
    seeds += [to_tflite(graphs.build(name, "float32")[0]) for name in small]
    seeds += [to_tflite(graphs.build(name, "int8")[0]) for name in (*small[:3], "conversions")]
    rng, accepted = random.Random(0), 0
    for content in seeds * ROUNDS:
        with suppress(InputError):
            optimize(from_tflite(mutated(content, rng), "model"))
            accepted += 1
    assert 0 < accepted < len(seeds) * ROUNDS


def test_corrupted_zip(files, tmp_path):
    rng, accepted, content = random.Random(0), 0, files["tested.zip"]
    for _ in range(50 * ROUNDS):
        with suppress(InputError):  # The directory at the end is where a zip's structure is.
            read(tmp_path, "model.zip", content[:-300] + mutated(content[-300:], rng))
            accepted += 1
            read_goldens(tmp_path / "model.zip")
    assert 0 < accepted < 50 * ROUNDS
