"""From pictures and frames to answers in a bundle, which must be those that Python gives."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import graph_examples as ge
from graph_examples.backends.native.host_part import HostPart
from tests.bundle.conftest import SANITIZE, emulating, result_of, start
from tests.bundle.detectors import NAMES, write_detector
from tests.bundle.test_pictures import scene
from tests.onnx_format.models import Sketch

FAULTS = Path(__file__).parents[1] / "faults"
FRAME = "--frame=frame.raw --frame-format=nv12 --frame-size=202x118"
PART = f"{FRAME} --frame-stride=208 --frame-region=11,5,150,101 --frame-colours=bt709"
KEYS = "top", "detections", "segments", "rows"


@pytest.fixture(autouse=True)
def pictures(cli, monkeypatch):
    monkeypatch.setenv("ASAN_OPTIONS", "detect_leaks=0")  # `run` keeps its memory until it ends.
    scene((202, 118)).save("scene.jpg")
    np.asarray(scene((208, 177), "L")).tofile("frame.raw")


def assert_same_as_python(cli, model, run, flags):
    """The JSON's answers, their text and the saved outputs. Returns Python's JSON."""
    here = cli(f"run {model} {flags} --json=a.json --save-output=a.npz")
    there = start(run, *flags.split(), "--json=b.json", "--save-output=b.npz")
    assert here.status == there.returncode == 0, here.err + there.stderr
    ours, theirs = (json.loads(Path(name).read_text()) for name in ("b.json", "a.json"))
    assert {key: ours[key] for key in KEYS} == {key: theirs[key] for key in KEYS}
    shown = there.stdout.partition("Device : ")[2].partition("\n\n")[2].partition("\nAs a check")[0]
    assert shown.strip() and shown.strip() in here.out
    np.testing.assert_equal(dict(np.load("b.npz")), dict(np.load("a.npz")))
    return theirs


def boxes(detections):
    return [[found["id"], 100 * found["score"], *found["box"]] for found in detections]


def test_every_way_gives_the_same_boxes(bundled, cli, tmp_path):
    model = write_detector(tmp_path / "m.onnx")
    run, arm = bundled("", model) / "run", bundled("--machine=cortex-a76", model, "arm")
    data = Path("frame.raw").read_bytes()
    frame = ge.Frame(data, 202, 118, "nv12", 208, (11, 5, 150, 101), colours="bt709")
    with ge.prepare(ge.load(model)) as session:
        for flags, picture in (("--image=scene.jpg", "scene.jpg"), (PART, frame)):
            found = assert_same_as_python(cli, model, run, flags)["detections"]
            assert len(found) > 5 and {one["label"] for one in found} == set(NAMES)
            predicted = map(vars, session.predict(picture).detections)
            emulated = result_of(*emulating("cortex-a76", arm), *flags.split())["detections"]
            assert boxes(predicted) == boxes(found)
            np.testing.assert_allclose(boxes(emulated), boxes(found), atol=0.01)
    fewer = assert_same_as_python(cli, model, run, f"{PART} --min-score=0.8")["detections"]
    assert 0 < len(fewer) < len(found)
    timed = result_of(run, *PART.split(), "--iterations=2")
    assert timed["detections"] == found and set(timed["frame_ms"]) < set(timed["timing_ms"])


@pytest.mark.parametrize("task", ["segment", "pose", "obb"])
def test_masks_key_points_and_angles_are_shown(task, bundled, sanitized, cli, tmp_path):
    model = write_detector(tmp_path / "m.onnx", task)
    run = (sanitized / "build" if task == "segment" else bundled("", model)) / "run"
    for flags in ("--image=scene.jpg", PART):
        best, *_ = assert_same_as_python(cli, model, run, flags)["detections"]
        assert {"segment": "mask", "pose": "keypoints", "obb": "angle"}[task] in best


def drawings(cli, model, run, flags, name="png"):
    assert cli(f"run {model} {flags} --save-image=a.png").status == 0
    for _ in range(2):  # It replaces its own picture.
        done = start(run, *flags.split(), f"--save-image=b.{name}")
        assert done.returncode == 0 and f"Saved b.{name}" in done.stdout, done.stderr
    return np.asarray(Image.open(f"b.{name}")), np.asarray(Image.open("a.png"))


def test_a_segmenter_keeps_every_flag_that_it_was_bundled_with(bundled, cli):
    Path("names.txt").write_text('sky\nsea\nwet "sand" %s\n')
    flags = "--task=segment --letterbox --deviation=255 --interpolation=bicubic --labels=names.txt"
    folder = bundled(flags, FAULTS / "planar_masks.tflite")
    model = f"{FAULTS / 'planar_masks.tflite'} {flags}"
    segments = assert_same_as_python(cli, model, folder / "run", PART)["segments"]
    assert 'wet "sand" %s' in {one["label"] for one in segments}
    np.testing.assert_array_equal(*drawings(cli, model, folder / "run", PART))
    facts = json.loads((folder / "bundle.json").read_text())
    assert (facts["task"], len(facts["labels"])) == ("segment", 3)
    stated = {"letterbox": True, "deviation": [255], "interpolation": "bicubic"}
    assert stated.items() <= facts["preprocessing"].items()


def test_a_picture_that_a_model_makes_is_saved(bundled, cli):
    s = Sketch()
    made = s.Tanh(s.Conv(s.input(1, 3, 20, 22), s.filters(3, 3, 1, 1)))
    Path("m.onnx").write_bytes(s.model(made).SerializeToString())
    flags = "--task=image --letterbox --mean=128 --deviation=64 --channel-order=BGR"
    run = bundled(flags, "m.onnx") / "run"
    for name in ("png", "bmp", "ppm"):
        pair = drawings(cli, f"m.onnx {flags}", run, "--image=scene.jpg", name)
        np.testing.assert_array_equal(*pair)


def test_boxes_are_drawn_where_python_draws_them(sanitized, cli):
    flags, run = f"{PART} --min-score=0.895", sanitized / "build/run"
    plain = drawings(cli, sanitized / "m.onnx", run, f"{PART} --min-score=1")
    np.testing.assert_array_equal(*plain)
    ours, theirs = ((x != plain[0]).any(2) for x in drawings(cli, sanitized / "m.onnx", run, flags))
    assert 0 < theirs.mean() < 0.7 and (ours & theirs).sum() > 0.6 * (ours | theirs).sum()


def test_a_classifier_and_a_picture_beside_a_tensor(bundled, cli):
    flags = "--crop=0.8 --type=QASYMM8 --calibration=."
    run = bundled(flags) / "run"
    top = assert_same_as_python(cli, f"tiny.onnx {flags}", run, "--image=scene.jpg")["top"]
    assert "real_score" in top[0]
    model = FAULTS / "picture_and_size.onnx"
    np.save("size.npy", [*np.load(model.with_suffix(".in.npz")).values()][1])
    run = bundled("--deviation=1", model, "two") / "run"
    assert_same_as_python(cli, f"{model} --deviation=1", run, "--image=scene.jpg --input=size.npy")
    assert "1 other input" in start(run, "--image=scene.jpg").stderr


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (FRAME, "frame.raw: The frame has 36816 bytes, but 202x118 in nv12"),
        (f"{PART} --frame-size=201x118", "even width and height"),
        (f"{PART} --frame-stride=200", "The stride is 200"),
        (f"{PART} --frame-region=100,0,103,5", "no part of"),
        (f"{PART} --frame-region=1,2,3", "X,Y,WIDTH,HEIGHT"),
        (f"{PART} --frame-format=nv16", "not one of nv12, nv21"),
        (f"{PART} --image=scene.jpg", "Keep one"),
        ("--frame=frame.raw", "--frame-format and --frame-size"),
        ("--image=scene.jpg --frame-size=2x2", "Give --frame"),
        ("--image=frame.raw", "give --frame"),
        ("--image=scene.jpg --min-score=nan", "from 0 to 1"),
        ("--save-image=x.png", "draws on a picture"),
        ("--image=scene.jpg --save-image=x.gif", "End it in"),
        ("--image=scene.jpg --save-image=mine.png", "--force"),
    ],
)
def test_bad_input_is_refused(flags, complaint, sanitized):
    scene((5, 5)).save("mine.png")
    done = start(sanitized / "build/run", *flags.split())
    assert done.returncode == 2 and complaint in done.stderr


def test_a_board_that_fits_frames_wrongly_fails(bundled, monkeypatch):
    def with_colours_swapped(host, graph, compiled, fittings, refusal):
        add_pictures(host, graph, compiled, {0: replace(fittings[0], is_bgr=True)}, refusal)

    add_pictures = HostPart.add_pictures
    monkeypatch.setattr(HostPart, "add_pictures", with_colours_swapped)
    done = start(bundled() / "run", "--json=-")
    assert done.returncode == 1 and json.loads(done.stdout)["fault"]["kind"] == "frame"


def test_the_example_prints_the_boxes(sanitized):
    np.asarray(scene((202, 177), "L")).tofile("frame.raw")
    shown = start(sanitized / "build/example", sanitized, "frame.raw", "202", "118")
    rows = [re.fullmatch(r"\d (.+) (\S+) \[(.+)\]", line) for line in shown.stdout.splitlines()]
    found = result_of(sanitized / "run", *FRAME.split())["detections"]
    assert shown.returncode == 0 and [row[1] for row in rows] == [one["label"] for one in found]
    corners = [json.loads(f"[{row[3]}]") for row in rows]
    np.testing.assert_allclose(corners, [one["box"] for one in found], atol=0.51)
    assert start(sanitized / "build/example", sanitized, "frame.raw", "202", "116").returncode == 2


def test_random_frames_stay_within_their_memory(sanitized, bundled, monkeypatch):
    """The detector resizes as OpenCV does, and the classifier as Pillow does."""
    monkeypatch.delenv("ASAN_OPTIONS")
    source, wraps = Path(__file__).with_name("random_frames.c"), "malloc calloc realloc free"
    fenced = "-DFENCED", *(f"-Wl,--wrap={name}" for name in wraps.split())
    cropping = bundled("--name=m --crop=0.8 --interpolation=bicubic")
    for folder, place, flags in (
        (sanitized, "build", SANITIZE),
        (sanitized, "lib", fenced),
        (cropping, "lib", fenced),
    ):
        words = f"-I{folder}/include", "-DNETWORK=m_network", source, *flags, "-pthread"
        built = start("cc", "-Wall", "-Werror", *words, folder / place / "libm_network.a")
        assert built.returncode == 0, built.stderr
        done = start("./a.out", folder, "150")
        assert (done.returncode, done.stderr) == (0, "")
