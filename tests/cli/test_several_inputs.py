"""A picture beside other inputs, and beside a second picture."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import graph_examples as ge
from graph_examples.graph import Graph
from graph_examples.model.feeding import picture_inputs

STEM = Path(__file__).parents[1] / "faults" / "picture_and_size"
RUN = "run pair.onnx --target=ref --deviation=2"


@pytest.fixture
def pair(cli):
    """gain · (left − right), where only `right` has its channels last, and flat pictures."""
    shapes = {"gain": [1], "left": [1, 3, 4, 4], "right": [1, 4, 4, 3], "y": [1, 3, 4, 4]}
    *inputs, y = (helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items())
    nodes = [
        helper.make_node("Transpose", ["right"], ["planar"], perm=[0, 3, 1, 2]),
        helper.make_node("Sub", ["left", "planar"], ["apart"]),
        helper.make_node("Mul", ["apart", "gain"], ["y"]),
    ]
    graph, opsets = helper.make_graph(nodes, "pair", inputs, [y]), [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), "pair.onnx")
    np.save("gain.npy", np.float32([3]))
    for name, red in {"l/0": 100, "l/1": 200, "r/0": 10, "r/1": 40, "odd/0": 0}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (9, 7), (red, 8, 8)).save(f"{name}.png")


def reds(outputs):
    assert not outputs[:, 1:].any()
    return outputs[:, 0, 0, 0].tolist()


def test_a_picture_goes_beside_its_size(cli):
    np.save("size.npy", np.array([[8, 8]]))
    flags = f"--image={STEM}.ppm --deviation=1 --input=size.npy --reference={STEM}.expected.npz"
    assert cli(f"run {STEM}.onnx {flags}").status == 0


@pytest.mark.parametrize(
    ("left", "right", "wanted"),
    [("l/0.png", "r/1.png", [90]), ("l", "r", [135, 240]), ("l/0.png", "r", [135, 90])],
)
def test_each_picture_input_has_its_image(cli, pair, left, right, wanted):
    flags = f"--image={left} --image={right} --input=gain.npy --save-output=y.npy"
    assert cli(f"{RUN} {flags}").status == 0
    assert reds(np.load("y.npy")) == wanted


def test_python_takes_the_same(pair):
    model, gain = ge.load("pair.onnx", deviation=2), np.float32([3])
    with ge.prepare(model, "ref") as session:
        assert reds(*session.run(gain, *ge.preprocess(model, "l/1.png", "r/0.png"))) == [285]
    result = ge.evaluate(model, "ref", image=["l/1.png", "r/0.png"], input=[gain])
    assert reds(*result.outputs) == [285]
    with pytest.raises(ge.InputError, match="takes 2 pictures a row, and got 1"):
        ge.preprocess(model, "l/1.png")


def test_one_picture_input_runs_each_image(cli, pair, tiny):
    rows = tiny("--image=l/1.png --image=r --json=-").json["rows"]
    assert [row["image"] for row in rows] == ["l/1.png", "r/0.png", "r/1.png"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--image=l --input=gain.npy", "takes 2 pictures, and got 1. Give --image for each"),
        ("--image=l --image=r", "takes 'gain' (float32 (1,)). Give --input for each"),
        ("--image=l --image=odd --input=gain.npy", "odd has 1 picture(s), and another folder 2"),
        ("--image=l --image=r --input=gain.npy --input=gain.npy", "1 input(s) beside its"),
    ],
)
def test_what_is_missing_is_named(cli, pair, flags, message):
    result = cli(f"{RUN} {flags}")
    assert result.status == 2 and message in result.err


@pytest.mark.parametrize(
    "flags", ["--image=l --image=r", "--fix-input=right:0 --image=l --calibration=l"]
)
def test_eight_bits_are_calibrated_on_the_pictures(cli, pair, flags):
    flags += " --input=gain.npy --type=QASYMM8_SIGNED --io-type=F32 --save-output=y.npy"
    assert cli(f"{RUN} {flags}").status == 0
    wanted = [135, 240] if "--image=r" in flags else [150, 300]
    np.testing.assert_allclose(np.load("y.npy")[:, 0, 0, 0], wanted, atol=3)


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        ({"size": (1, 2), "image": (1, 3, 8, 8)}, [1]),
        ({"depth": (1, 1, 8, 8), "masked_image": (1, 3, 8, 8)}, [1]),
        ({"a": (1, 1, 8, 8), "b": (1, 8, 8, 1), "mean": (1, 3, 1, 1)}, [0, 1]),
        ({"attention_mask": (1, 1, 8, 8), "past_key_values.0.key": (1, 3, 8, 64)}, []),
    ],
)
def test_which_inputs_take_pictures(shapes, wanted):
    graph = Graph()
    for name, shape in shapes.items():
        graph.add_input(name, shape)
    assert picture_inputs(graph) == wanted
