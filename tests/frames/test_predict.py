"""`predict` writes frames to a program's input, on each target's own threads or device."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import graph_examples as ge
from graph_examples.graph import Graph, Quantization, ops
from graph_examples.model.description import WeightsInfo
from tests.backends.agreement import CL_OPTIONS, require_opencl
from tests.cli.tiny import tiny_scores, tiny_stream
from tests.frames.frames import noise_frame, noise_frames

CODES = {"uint8": Quantization.per_tensor(1, 0)}
# The shape and type of an input, and how pictures reach it.
INPUTS = {
    "yolo": ((1, 21, 18, 3), "uint8", {"letterbox": True, "interpolation": "linear", "bgr": True}),
    "timm": (
        (1, 3, 13, 13),
        "float32",
        {"crop": 0.9, "interpolation": "bicubic", "mean": (1, 2, 3)},
    ),
    "grey": ((1, 1, 10, 7), "float16", {"letterbox": True, "deviation": 255}),
}


def mirror(*inputs, **preprocessing):
    """Make a model that gives its inputs back, with their last axes first."""
    graph = Graph()
    tensors = [
        graph.add_input(f"x{n}", shape, dtype, quantization=CODES.get(dtype))
        for n, (shape, dtype) in enumerate(inputs)
    ]
    outputs = [graph.add(ops.Transpose(tuple(range(len(x.shape)))[::-1]), x) for x in tensors]
    return ge.Model(
        name="mirror",
        graph=graph.with_outputs(outputs),
        weights=WeightsInfo("file", ""),
        preprocessing=ge.Preprocessing(**preprocessing),
    )


@pytest.mark.parametrize("target", ["neon", "cl"])
@pytest.mark.parametrize("kind", INPUTS)
def test_a_target_fits_any_frame_as_preprocess_does(target, kind, monkeypatch):
    if target == "cl":
        require_opencl()
    shape, dtype, preprocessing = INPUTS[kind]
    model = mirror((shape, dtype), **preprocessing)
    monkeypatch.delattr(ge.Session, "run")  # The target must do the work itself.

    @settings(max_examples=60)
    @given(noise_frames())
    def check(made):
        (output,) = session.predict(made[0]).outputs
        np.testing.assert_array_equal(output.T, ge.preprocess(model, made[0]))

    options = CL_OPTIONS if target == "cl" else {"threads": 3}
    with ge.prepare(model, target, fallback=False, **options) as session:
        check()


@pytest.mark.parametrize("target", ["neon", "ref"])
def test_more_pictures_and_other_inputs_follow_the_first(target):
    picture = (1, 3, 6, 8), "float32"
    model = mirror(picture, ((1, 2), "float32"), picture)
    (first, pixels), (second, others) = noise_frame("nv12", 8, 6), noise_frame("bgr", 8, 6)
    with ge.prepare(model, target) as session:
        for size in ([[6, 8]], {"x1": [[6, 8]]}):
            outputs = session.predict(first, second, size).outputs
            for output, expected in zip(outputs[::2], (pixels, others), strict=True):
                np.testing.assert_array_equal(output[..., 0].transpose(1, 0, 2), expected)
            assert outputs[1].tolist() == [[6], [8]]
        with pytest.raises(ge.InputError, match=r"2 picture\(s\), then 'x1', but got 2"):
            session.predict(first, second)
        with pytest.raises(ge.InputError, match="'x1' must have shape"):
            session.predict(first, second, [1, 2, 3])


@pytest.mark.parametrize("function", [None, np.flipud])
def test_a_classifier_names_the_best_classes(function):
    colour = (10, 200, 90)
    model = ge.load(tiny_stream(), preprocessing=ge.Preprocessing(preprocessor=function))
    model = replace(model, task="classify", labels=("red", "green", "blue"))
    with ge.prepare(model) as session:
        answers = session.predict(np.full((9, 9, 3), colour, np.uint8))
    expected = tiny_scores(colour[::-1] if function else colour)[0]
    assert [entry.id for entry in answers.top] == np.argsort(-expected).tolist()
    assert answers.top[0].score == pytest.approx(expected.max())
    assert answers.detections is answers.segments is None


@pytest.mark.parametrize("score", [50, -1, np.nan, "0.5"])
def test_a_minimum_score_is_from_0_to_1(score):
    session = ge.prepare(mirror(((1, 3, 6, 8), "float32")), "ref")
    with session, pytest.raises(ge.InputError, match="from 0 to 1"):
        session.predict("cat.ppm", min_score=score)


def test_a_detector_of_unknown_head_does_not_seem_to_see_nothing():
    session = ge.prepare(ge.load(Path(__file__).parents[1] / "faults/detr_scores.onnx"), "ref")
    with session, pytest.raises(ge.InputError, match="Give `head`"):
        session.predict("cat.ppm")


def test_a_graph_alone_cannot_predict():
    with ge.prepare(tiny_stream(), "ref") as session, pytest.raises(ge.InputError, match="load"):
        session.predict("cat.ppm")
