"""A user's own model shows its boxes, its mask or its picture, in the pixels of their picture."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image

import graph_examples as ge
from graph_examples import layers
from graph_examples.graph import Graph, Tensor
from graph_examples.model import heads
from graph_examples.model.answers import read_answers
from graph_examples.model.description import Model, WeightsInfo

SIDE, CLASSES = 64, 3
# The picture is 256 × 128, so a letterbox shrinks it by 4 and puts a bar of 16 above it.
SQUARES = {0: (32, 32), 2: (192, 64)}  # By channel: the corner of a square of 32 pixels.
BOXES = {0: [24, 20, 72, 76], 2: [184, 52, 232, 108]}  # Each is 48 × 56 about its square's centre.


@pytest.fixture
def picture(tmp_path):
    pixels = np.zeros((128, 256, 3), np.uint8)
    for channel, (left, top) in SQUARES.items():
        pixels[top : top + 32, left : left + 32, channel] = 255
    Image.fromarray(pixels).save(tmp_path / "squares.png")


def yolov8():
    """Each of its 84 anchors has a fixed box, and scores by how pure a colour its cell is."""
    stream = ge.Stream("yolo") << layers.InputLayer((1, 3, SIDE, SIDE))
    levels, places = [], []
    for stride in (8, 16, 32):
        purity = np.float32(16 * np.eye(3) - 8 + (stride > 8) * -16 * np.eye(3))[..., None, None]
        level = ge.SubStream(stream) << layers.PoolingLayer("avg", stride, stride=stride)
        level << layers.ConvolutionLayer(CLASSES, 1, weights=purity, bias=np.float32([-4] * 3))
        levels.append(level << layers.ReshapeLayer((1, CLASSES, -1)))
        centres = np.arange(stride // 2, SIDE, stride)
        places += [(x, y, 12, 14) for y in centres for x in centres]
    scores = ge.SubStream(stream) << layers.ConcatLayer(*levels, axis=2)
    scores << layers.ActivationLayer("logistic")
    # The boxes follow the scores a little, so that no pass can take them for constants.
    boxes = (
        ge.SubStream(scores) << layers.SliceLayer(0, 1) << layers.ActivationLayer("linear", 0.01)
    )
    grid = ge.SubStream(stream) << layers.ConstantLayer((1, 4, 84), np.float32(places).T[None])
    boxes << layers.EltwiseLayer(boxes, grid)
    return stream << layers.ConcatLayer(boxes, scores) << layers.OutputLayer()


def assert_planted(detections, within):
    assert sorted(box["id"] for box in detections) == sorted(BOXES)
    for box in detections:
        np.testing.assert_allclose(box["box"], BOXES[box["id"]], atol=within)
        assert box["score"] > 0.8


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize(("data_type", "within"), [("F32", 0.1), ("QASYMM8_SIGNED", 1.5)])
def test_planted_boxes_in_a_letterbox(suffix, data_type, within, cli, picture, tmp_path):
    ge.export(yolov8(), f"yolo.{suffix}")
    (tmp_path / "names.txt").write_text("red\ngreen\nblue\n")
    (tmp_path / "samples").mkdir()
    (tmp_path / "samples/squares.png").symlink_to(tmp_path / "squares.png")
    flags = f"--task=detect --letterbox --deviation=255 --labels=names.txt --type={data_type}"
    flags += " --calibration=samples" * (data_type != "F32")
    result = cli(f"run yolo.{suffix} {flags} --image=squares.png --save-image=o.png --json=-").json
    assert_planted(result["detections"], within)
    assert {box["label"] for box in result["detections"]} == {"red", "blue"}
    drawn = np.asarray(Image.open("o.png"))
    assert drawn.shape == (128, 256, 3) and drawn[70, 24:26].any() and not drawn[70, 20].any()


def test_an_export_remembers_its_task(cli, picture):
    ge.export(yolov8(), "bare.onnx")
    assert cli("export bare.onnx --head=yolov8 --letterbox --deviation=255 -o y.tflite").status == 0
    assert_planted(cli("run y.tflite --image=squares.png --json=-").json["detections"], 0.1)
    assert cli("run y.tflite --image=squares.png --min-score=1 --json=-").json["detections"] == []


def test_ultralytics_metadata_is_enough(cli, picture):
    ge.export(yolov8(), "y.onnx")
    model = onnx.load("y.onnx")
    names = "{0: 'red', 1: 'green', 2: \"blue's\"}"
    onnx.helper.set_model_props(model, {"author": "Ultralytics", "task": "detect", "names": names})
    onnx.save(model, "y.onnx")
    detections = cli("run y.onnx --image=squares.png --json=-").json["detections"]
    assert_planted(detections, 0.1)
    assert {box["label"] for box in detections} == {"red", "blue's"}


def table(anchors, *rows):
    found = np.zeros((1, anchors, len(rows[0])))
    found[0, : len(rows)] = rows
    return found


V8 = table(84, (32, 16, 32, 16, 0.1, 0.9), (33, 16, 32, 16, 0.1, 0.8), (9, 9, 5, 5, 0.2, 0.1))
SSD = [
    np.array([[[0.125, 0.25, 0.375, 0.75], [0, 0, 1, 1]]]),
    np.ones((1, 2)),
    np.full((1, 2), 0.9),
]
FORMS = {
    "v8": [V8.swapaxes(1, 2)],
    "v8 with anchors first": [V8],
    "v8 in fractions": [(V8 / [64, 64, 64, 64, 1, 1]).swapaxes(1, 2)],
    "v8 in two outputs": [V8[..., 4:], V8[..., :4]],
    "v5": [table(252, (32, 16, 32, 16, 0.9, 0.1, 1), (9, 9, 5, 5, 0.2, 0.1, 1))],
    "decoded": [table(30, (16, 8, 48, 24, 0.9, 1))],
    "three lists": [np.array([[16.0, 8, 48, 24]]), np.array([1]), np.array([0.9])],
    "ssd": [*SSD, np.ones(1)],
    "ssd of TensorFlow 2": [SSD[2], SSD[0], np.ones(1), SSD[1]],
    "caffe": [table(5, (0, 1, 0.9, 0.25, 0.125, 0.75, 0.375))[None]],
}


STATED = {
    "v8 with anchors first": "yolov8",
    "v8 in two outputs": "yolov8",
    "decoded": "end2end",
    "three lists": "end2end",
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_output(name):
    outputs = [Tensor(f"y{n}", array.shape, array.dtype) for n, array in enumerate(FORMS[name])]
    graph = Graph([Tensor("x", (1, 3, SIDE, SIDE), np.dtype(np.float32))], [], outputs)
    only = heads.only_head(graph, classes=2)
    assert (only is None) == (name in STATED)
    weights = WeightsInfo("file", "")
    model = Model(name=name, graph=graph, weights=weights, task="detect", head=only or STATED[name])
    ((found,),) = (answer.detections for answer in read_answers(model, FORMS[name]))
    np.testing.assert_allclose([found.id, found.score, *found.box], [1, 0.9, 16, 8, 48, 24])


def per_pixel(weights, bias):
    weights = np.float32(weights)[..., None, None]
    layer = layers.ConvolutionLayer(len(weights), 1, weights=weights, bias=np.float32(bias))
    return ge.Stream() << layers.InputLayer((1, 3, SIDE, SIDE)) << layer << layers.OutputLayer()


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
def test_a_mask(suffix, cli, picture):
    ge.export(per_pixel([[0, 0, 0], [1, 0, 0], [0, 0, 1]], [127, 0, 0]), f"m.{suffix}")
    flags = "--task=segment --letterbox --deviation=1 --image=squares.png"
    flags += " --save-image=mask.png --json=-"
    shares = {one["id"]: one["share"] for one in cli(f"run m.{suffix} {flags}").json["segments"]}
    assert shares == {0: 30 / 32, 1: 1 / 32, 2: 1 / 32}
    changed = (np.asarray(Image.open("mask.png")) != np.asarray(Image.open("squares.png"))).any(2)
    assert changed[32:64, 32:64].all() and changed.sum() == 2 * 32**2


@pytest.mark.parametrize("suffix", ["onnx", "tflite"])
@pytest.mark.parametrize(
    "pixels", ["--deviation=255", "--mean=127.5 --deviation=127.5", "--deviation=1"]
)
def test_a_picture_loses_its_bars(suffix, pixels, cli, picture):
    ge.export(per_pixel(np.eye(3), [0, 0, 0]), f"m.{suffix}")
    flags = f"--task=image --letterbox --image=squares.png --save-image=out.png {pixels}"
    flags += " --interpolation=bilinear"
    assert cli(f"run m.{suffix} {flags}").status == 0
    expected = Image.open("squares.png").resize((64, 32), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(Image.open("out.png"), expected)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--task=detect", "cannot be read as a detector"),
        ("--task=image", "does not fit tiny.tflite"),
        ("--letterbox --crop=0.9", "Keep one"),
        ("--min-accuracy=0.5", "no labelled pictures"),
    ],
)
def test_refusal(flags, complaint, tiny):
    outcome = tiny(flags)
    assert outcome.status == 2 and complaint in outcome.err


def test_inspect(cli, tiny):
    cli("quantize tiny.onnx --image=cat.ppm --io-type=QASYMM8_SIGNED -o q.tflite")
    facts = cli("inspect q.tflite --json=-").json
    (scores,) = facts["outputs"]
    assert (scores["shape"], scores["scale"], scores["zero_point"]) == ([1, 3], 1 / 256, -128)
    assert facts["operators"]["conv"] == 1 and facts["fallback_nodes"] == []

    model = onnx.load("tiny.onnx")
    (softmax,) = (node for node in model.graph.node if node.op_type == "Softmax")
    softmax.op_type = "Hardmax"
    onnx.save(model, "odd.onnx")
    shown = " ".join(cli("inspect odd.onnx").out.split())
    assert shown.count("(Hardmax) would fall back") == 2


@pytest.mark.parametrize("damage", ["{", '{"version": 2}', "[]"])
def test_unreadable_metadata_is_refused(damage, cli, tiny):
    model = onnx.load("tiny.onnx")
    onnx.helper.set_model_props(model, {"graph_examples": damage})
    onnx.save(model, "bad.onnx")
    outcome = cli("run bad.onnx")
    assert outcome.status == 2 and "metadata of bad.onnx" in outcome.err


@pytest.mark.parametrize(
    "flags",
    [
        "-o r.onnx",
        "-o r.tflite --type=QASYMM8_SIGNED",
        "-o r.nnpkg --type=QASYMM8 --io-type=QASYMM8",
    ],
)
def test_an_exported_resnet18_knows_the_cat(flags, cli, downloads):
    name = cli(f"export resnet18 --weights=pretrained {flags} --json=-").json["output"]
    outcome = cli(f"run {name} --image=cat.ppm --json=-")
    best = json.loads(outcome.out)["top"][0]
    assert best["label"] == "Egyptian cat" and best.get("real_score", best["score"]) > 0.9
    assert outcome.err == ""
