"""A raw frame goes wherever a picture may, and gives what OpenCV's pixels of it give."""

import json
from pathlib import Path

import pytest
from PIL import Image

import graph_examples as ge
from tests.frames.frames import noise_frame

FRAME = "--frame=a.yuv --frame-format=nv12 --frame-size=20x12"


@pytest.fixture
def frame(cli):
    made, pixels = noise_frame("nv12", 20, 12, padding=4, region=(3, 1, 9, 7))
    made.data.tofile("a.yuv")
    Image.fromarray(pixels).save("a.png")
    return made


def test_the_flags_describe_the_frame(tiny, frame):
    expected = tiny("--image=a.png --json=-").json
    found = tiny(f"{FRAME} --frame-stride=24 --frame-region=3,1,9,7 --json=-").json
    assert found["top"] == expected["top"]
    other = tiny(f"{FRAME} --frame-stride=24 --frame-region=3,1,9,7 --frame-colours=bt709 --json=-")
    assert other.json["top"] != expected["top"]


def test_the_whole_way_is_timed_for_a_frame_alone(tiny, frame):
    timed = tiny(f"{FRAME} --frame-stride=24 --iterations=3 --json=a.json")
    assert "From frame to answers over 3 run(s)" in timed.out
    assert json.loads(Path("a.json").read_text())["frame_ms"].keys() >= {"min", "median", "p99"}
    assert tiny("--image=a.png --iterations=3 --json=-").json["frame_ms"] is None


@pytest.mark.parametrize("data_type", ["F32", "QASYMM8"])
def test_evaluate_takes_a_frame_and_calibrates_on_its_region(tiny, frame, data_type):
    flags = {"data_type": data_type, "min_agreement": 0}
    ours, expected = (ge.evaluate("tiny.onnx", "ref", image=x, **flags) for x in (frame, "a.png"))
    assert ours.top == expected.top


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (FRAME, "a.yuv has 428 bytes"),
        (f"{FRAME} --frame-stride=18", "The stride is 18"),
        (f"{FRAME} --frame-size=20x11", "even width and height"),
        (f"{FRAME} --frame-size=20", "is not WxH"),
        (f"{FRAME} --image=a.png", "Keep one"),
        (f"{FRAME} --frame-stride=24 --save-output=a.yuv --force", "a.yuv"),
        ("--frame=a.yuv --frame-size=20x12", "--frame-format=nv12"),
        ("--frame=b.yuv --frame-size=20x12 --frame-format=rgb", "b.yuv"),
        ("--image=a.png --frame-region=0,0,2,2", "Give --frame."),
    ],
)
def test_a_mistake_exits_2(tiny, frame, flags, complaint):
    outcome = tiny(flags)
    assert outcome.status == 2
    assert complaint in outcome.err
    assert Path("a.yuv").read_bytes() == frame.data.tobytes()
