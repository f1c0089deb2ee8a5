"""The generated decoders, against NumPy and `ref`, for any type, order and size of output."""

import re
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

import graph_examples as ge
from accessors.decoding.decoders import Classifier, LoadedDecoder, Segmenter, View
from accessors.decoding.layouts import Outputs, find_head
from accessors.decoding.tables import Output
from accessors.top import best_classes
from graph_examples import layers
from graph_examples.backends.ref.detection import suppress
from graph_examples.bundle.division import bundled_decoder, divide
from graph_examples.codegen import jit
from graph_examples.codegen.host import HostRoutines, host_source
from graph_examples.codegen.machine import AVX2, NEON, SSE4
from graph_examples.model.answers import decoder_of
from graph_examples.model.description import Model, WeightsInfo
from graph_examples.runtime.session import Session
from tests.heads.fixtures import fixture

SIZE = (96, 64)  # It has 126 cells, which fill no whole number of vectors.


def decoded(decoder, arrays, view=None, min_score=0, image=0):
    arrays = [*map(np.ascontiguousarray, arrays)]
    return LoadedDecoder(decoder).decode(arrays, image, view or decoder.own_view, min_score)[0]


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point", "is_turned"),
    [
        ("int8", 1 / 256, -128, False),
        ("uint8", 1 / 128, 30, True),
        ("int16", 1 / 256, 7, False),
        ("float16", 1, 0, True),
    ],
)
def test_each_threshold_keeps_the_boxes_that_numpy_does(dtype, scale, zero_point, is_turned):
    random = np.random.default_rng(0)
    real = random.integers(1, 128, (2, 4 + 19, 126)) / 128
    real[:, 4:] *= random.random((2, 19, 126)) < 0.03
    real[1, -1, -1] = 127 / 128  # In the last vector's overhang, either way.
    values = (real / scale + zero_point).astype(dtype)
    values = values.swapaxes(1, 2) if is_turned else values
    head = find_head("yolov8", Outputs(SIZE, (Output(0, values.shape, dtype, scale, zero_point),)))
    centres, halves = real[1, :2].T, real[1, 2:4].T / 2
    boxes = np.hstack([centres - halves, centres + halves]) * (SIZE * 2)
    scores, ids = real[1, 4:].max(axis=0), real[1, 4:].argmax(axis=0)
    for least in (0, 0.001, 0.5 - 1e-6, 0.5, scores[0], 126 / 128, 1):
        kept = (suppress(boxes, scores * (ids == one), least, 0.7, 300) for one in range(19))
        rows = sorted(chain(*kept), key=lambda row: (-scores[row], row))
        wanted = np.column_stack([ids, scores, boxes.clip(0, SIZE * 2)])[rows]
        assert len(wanted) or least == 1
        found = decoded(head, [values], min_score=least, image=1)
        np.testing.assert_allclose(found[:, :6], wanted, atol=1e-4)


def test_a_region_moves_and_clips_boxes_and_what_is_not_finite_is_dropped():
    rows = [[-8, 16, 48, 60, 0.9, 3], [0, 0, np.nan, 9, 0.8, 0], [0, 0, 9, 9, 0.7, np.inf]]
    rows = np.float32([[*rows, [0, 0, 9, 9, np.nan, 0]]])
    head = find_head("end2end", Outputs(SIZE, (Output(0, rows.shape),)))
    # A region of 192 × 80 at (100, 10) is halved, and lies under a bar of 12.
    found = decoded(head, [rows], View(0, 12, 96, 40, 100, 10, 192, 80))
    np.testing.assert_allclose(found, [[3, 0.9, 100, 18, 196, 90, 0]], rtol=1e-6)


def ssd():
    """Its offsets and scores are a function of the picture."""
    image = ge.Stream("ssd") << layers.InputLayer((2, 3, 24, 24))
    random = np.random.default_rng(0)

    def branch(filters, gain):
        weights = np.float32(random.normal(size=(filters, 3, 4, 4)) * gain)
        found = ge.SubStream(image) << layers.ConvolutionLayer(
            filters, 4, stride=4, weights=weights, bias=False
        )
        return found << layers.PermuteLayer((0, 2, 3, 1))

    grid = ge.SubStream(image) << layers.PoolingLayer("avg", 4, stride=4)
    priors = grid << layers.PriorBoxLayer(ge.SubStream(image), 9, None, aspect_ratios=())
    scores = branch(4, 0.4) << layers.ReshapeLayer((2, -1, 4)) << layers.SoftmaxLayer()
    scores << layers.FlattenLayer()
    boxes = branch(4, 0.1) << layers.FlattenLayer()
    boxes << layers.DetectionOutputLayer(scores, priors, 4, keep_top_k=12, top_k=9)
    return boxes << layers.OutputLayer()


def test_a_bundles_ssd_decoder_gives_what_the_operator_does():
    graph = ssd().graph
    model = Model(
        name="ssd",
        graph=graph,
        weights=WeightsInfo("file", ""),
        task="detect",
        head="detection_output",
    )
    division, x = divide(graph), np.float32(np.random.default_rng(1).normal(size=(2, 3, 24, 24)))
    with Session(graph, "ref") as whole, Session(division.bundled, "ref") as part:
        (rows,), raw = whole.run(x), part.run(x)
    for image in range(2):
        wanted = rows[image, rows[image, :, 2] > 0, 1:] * (1, 1, 24, 24, 24, 24)
        assert len(wanted) == 12
        for decoder, outputs in [
            (bundled_decoder(model, division, None), raw),
            (decoder_of(model), [rows]),
        ]:
            found = decoded(decoder, outputs, image=image)
            np.testing.assert_allclose(found[:, :6], wanted, atol=1e-4)


def test_split_heads_of_logits_give_key_points_and_angles():
    """Worked out by hand, for the cell in column 2 and row 1 of the grid whose stride is 16."""
    grids = [np.full((1, 65, 64 // step, 96 // step), -20, np.float32) for step in (8, 16, 32)]
    grids[1][0, [1, 16 + 2, 32 + 3, 48 + 2, 64], 1, 2] = 20, 20, 20, 20, np.log(3)
    cell = 96 + 6 + 2  # Its centre is at (40, 24), and its sides are 1, 2, 3 and 2 cells away.
    angles, points = np.zeros((1, 1, 126), np.float32), np.zeros((1, 17, 3, 126), np.float32)
    angles[..., cell], points[0, 16, :, cell] = 0.75, (30, 20, 0.6)
    raw = np.zeros((1, 126, 51), np.float32)
    raw[0, cell, 48:] = -0.0625, 0.125, np.log(1.5)
    tables = [
        part.reshape(1, len(part), -1).swapaxes(1, 2)
        for x in grids
        for part in (x[0, 64:], x[0, :64])
    ]

    def found(name, arrays):
        tensors = tuple(Output(index, array.shape) for index, array in enumerate(arrays))
        (record,) = decoded(find_head(name, Outputs(SIZE, tensors)), arrays, min_score=0.5)
        return record

    for arrays in ([*grids, points], [raw, *tables]):
        record = found("pose", arrays)
        np.testing.assert_allclose(record[:6], [0, 0.75, 24, 0, 88, 56], atol=1e-4)
        np.testing.assert_allclose(record[-3:], [30, 20, 0.6], atol=1e-4)
    # A quarter turn takes the centre from a cell to the right of the anchor to one below it.
    wanted = [0, 0.75, 8, 8, 72, 72, np.pi / 2]
    np.testing.assert_allclose(found("obb", [*grids, angles]), wanted, atol=1e-4)


def test_a_tie_goes_to_the_lower_class_and_nan_comes_last():
    scores = np.float32([np.nan, 2, -np.inf, 7, 2, np.nan])
    assert best_classes(scores, 5) == [3, 1, 4, 2, 0]
    assert best_classes(np.uint8([3, 200, 9]), 5) == [1, 2, 0]


@pytest.mark.parametrize("form", ["planes", "channels last", "classes", "chances", "logits"])
def test_segments_are_shares_of_the_region(form):
    scores = np.float32(np.random.default_rng(0).normal(size=(1, 5, 7, 9)))
    classes = (
        scores[0].argmax(axis=0) if form[0] in "pc" and form != "chances" else scores[0, 0] > 0
    )
    values = {
        "planes": scores,
        "channels last": scores.transpose(0, 2, 3, 1),
        "classes": classes[None],
        "chances": 1 / (1 + np.exp(-scores[:, :1])),
        "logits": scores[:, :1],
    }[form]
    output = Output(0, values.shape, values.dtype.name, channels_last=form == "channels last")
    routines, values = LoadedDecoder(Segmenter((18, 14), output.planes())), values.copy()
    view = View(-2, 2, 22, 10, 5, 5, 33, 15)  # A crop hides a cell's width at each side.
    records, work = routines.decode([values], 0, view)
    wanted = np.int32(classes[1:6]).repeat(3, 0).repeat(3, 1)
    wanted = np.pad(wanted, [(0, 0), (3, 3)], constant_values=-1)
    np.testing.assert_array_equal(routines.class_map(work, view), wanted)
    shares = enumerate(np.bincount(wanted[wanted >= 0]) / wanted.size)
    np.testing.assert_allclose(records, sorted(shares, key=lambda pair: -pair[1]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolo11n-seg", "yolo11n-obb", "hf-detr", "rockchip-yolov8"])
def test_every_machine_gives_the_same_bits_and_calls_no_library(name, monkeypatch):
    model, outputs, _ = fixture(name, np.float16)
    head = replace(decoder_of(model), most_of_class=50, is_caffes=name == "hf-detr")
    halves = Output(0, (1, 3, 5, 5), "float16")
    others = (Classifier.of(halves, 75), Segmenter((5, 5), halves.planes())) * (name == "hf-detr")
    for machine in (NEON, SSE4):
        for decoder in (head, *others):
            assembly = jit.assembly(host_source(decoder, machine), machine)
            assert not re.search(r"^\s+(callq?|bl|blr)\s", assembly, re.MULTILINE)
    found = []
    for machine in (one for one in (SSE4, AVX2, NEON) if one.runs_here()):
        routines = HostRoutines(head, machine)
        monkeypatch.setattr(
            "accessors.decoding.decoders.load_routines", lambda _, own=routines: own
        )
        found.append(decoded(head, outputs))
    assert len(found[0]) and all(np.array_equal(one, found[0]) for one in found)
