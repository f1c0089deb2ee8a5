"""SSD's post-processing and box suppression in TFLite, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from graph_examples.formats.tflite.read import from_tflite
from graph_examples.formats.tflite.subgraph import Operator
from graph_examples.graph import Quantization, Tensor
from graph_examples.runtime import Session
from tests.formats import operators
from tests.formats.oracles import run_litert

OPTIONS = {
    "max_detections": 20,
    "max_classes_per_detection": 1,
    "detections_per_class": 7,
    "num_classes": 4,
    "nms_iou_threshold": 0.4,
    "nms_score_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}


def detector(dtype, **changes):
    def case(m):
        sizes = m.rng.integers(40, 160, (60, 4))
        anchors = Tensor.of("anchors", np.float32(sizes / 256))
        if m.integer:
            anchors = Tensor.of("anchors", np.uint8(sizes), Quantization((1 / 256,)))
        real = Tensor("", (), np.dtype(np.float32))
        offsets = m.input(1, 60, 4, like=m.fixed(1 / 64, 128))
        m.op(
            "SIN",
            offsets,
            m.input(1, 60, 5, like=m.fixed(1 / 128, 128)),
            anchors,
            like=real,
            count=4,
        )

    options = flexbuffers.Dumps(OPTIONS | changes)
    return operators.edited(
        case, dtype, operators.as_custom("TFLite_Detection_PostProcess", options)
    )


def run(content, feed):
    with Session(from_tflite(content, "model"), "neon", fallback=False) as session:
        return session.run(*feed)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("threshold", [0.3, 127 / 128, 2.0, 99.0])
def test_detection(dtype, regular, threshold):
    content, feed = detector(dtype, use_regular_nms=regular, nms_score_threshold=threshold)
    (*ours, count), (*theirs, their_count) = run(content, feed), run_litert(content, feed)
    assert count == their_count
    for actual, expected in zip(ours, theirs, strict=True):
        expected[:, int(count[0]) :] = 0  # LiteRT may leave unused rows as it found them.
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("each", [3, 6])
def test_several_classes_for_a_box(each, regular):
    content, feed = detector("float32", max_classes_per_detection=each, use_regular_nms=regular)
    (*ours, count), (*theirs, their_count) = run(content, feed), run_litert(content, feed)
    assert count == their_count > 0
    rows = np.arange(20 * each)
    is_written = rows < count if regular else (rows // each < count) & (rows % each < 4)
    for actual, expected in zip(ours, theirs, strict=True):
        expected[:, ~is_written] = 0
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("most", [3, 50])
def test_suppression(version, most):
    def case(m):
        limits = [Tensor.of("limit", np.array(x, np.float32)) for x in (0.2, -0.5, 0)]
        given = m.input(40, 4), m.input(40), operators.scalar(most), *limits[: version - 2]
        types = ["int32", "float32", "int32"][:: 6 - version]
        outputs = tuple(Tensor("y", (), np.dtype(name)) for name in types)
        m.operators.append(Operator(f"NON_MAX_SUPPRESSION_V{version}", given, outputs))

    content, feed = operators.build(case, "float32")
    for actual, expected in zip(run(content, feed), run_litert(content, feed), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
