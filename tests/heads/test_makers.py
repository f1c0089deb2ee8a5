"""Each head gives the answers that its makers' decoder does, and they can be shown."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import accessors
from accessors.detections import Detection, Keypoint
from accessors.masks import Mask
from graph_examples.jobs.describing import described
from graph_examples.jobs.options import ModelOptions
from graph_examples.model.answers import read_answers
from tests.heads.fixtures import CASES, PICTURE, fixture


@pytest.mark.parametrize("name", CASES)
def test_a_head_agrees_with_its_makers(name):
    model, outputs, wanted = fixture(name)
    (answer,) = read_answers(model, outputs, [PICTURE])
    scores = [one.score for one in answer.detections]
    assert scores == sorted(scores, reverse=True)
    for one in wanted:
        one["box"] = one["box"] if "angle" in one else np.clip(one["box"], 0, [150, 94] * 2)

    def order(one):
        return one["id"], round(one["score"], 4), *np.round(one["box"])

    wanted.sort(key=order)
    ours = sorted(answer.detections, key=lambda one: order(vars(one)))
    assert wanted and [one.id for one in ours] == [one["id"] for one in wanted]
    for found, theirs in zip(ours, wanted, strict=True):
        assert found.json().keys() - {"image", "label"} == theirs.keys()
        np.testing.assert_allclose(found.box, theirs["box"], atol=0.02)
        for key in theirs.keys() & {"score", "angle", "keypoints"}:
            np.testing.assert_allclose(getattr(found, key), theirs[key], rtol=1e-3, atol=1e-3)
        if mask := theirs.get("mask"):
            pixels = np.repeat(np.arange(len(mask["counts"])) % 2, mask["counts"])
            differing = np.asarray(found.mask) != pixels.reshape(mask["size"], order="F")
            # Within half a cell of the bars, they repeat the edge and we read on.
            assert differing[5:-5].sum() <= 1 and found.mask.size == (94, 150)


def test_decode_yolo_reads_a_yolov8_or_refuses_it():
    table = np.zeros((1, 84, 84), np.float32)
    table[0, [0, 1, 2, 3, 4 + 7], 30] = 32, 16, 32, 16, 0.9
    for given in (table, [table]):
        rows = accessors.decode_yolo(given, (64, 64))
        np.testing.assert_allclose(rows, [[0, 7, 0.9, 0.25, 0.125, 0.75, 0.375]], rtol=1e-6)
    for outputs, size in [(table, (96, 96)), (table[:, :56], (64, 64)), (np.int8(table), (64, 64))]:
        with pytest.raises(accessors.AccessorError, match=r"session\.predict"):
            accessors.decode_yolo([outputs], size)
    for rows in (table, table.reshape(1, -1, 7) + 0.5):
        with pytest.raises(accessors.AccessorError, match="does not hold SSD's rows"):
            accessors.DetectionOutputAccessor([(64, 64)]).access_tensor(rows)


def test_a_masks_run_lengths_go_down_each_column():
    mask = Mask((3, 4), (1, 2), np.array([[1, 0], [1, 1]], bool))
    assert mask.json() == {"size": [4, 3], "counts": [6, 2, 3, 1]}
    assert Mask((1, 2), (0, 0), np.ones((1, 1), bool)).counts == [0, 1, 1]


def test_angles_key_points_and_masks_are_printed_and_drawn():
    points = (Keypoint(10, 90, 0.9), Keypoint(90, 90, 0.1))
    mask = Mask((100, 100), (48, 60), np.ones((4, 4), bool))
    found = Detection(0, 1, "a", 0.5, (20, 40, 80, 60), np.pi / 2, points, mask)
    assert str(found).endswith(
        "[20, 40, 80, 60] angle 1.571 mask of 16 pixels\n        (10, 90, 0.90) (90, 90, 0.10)"
    )
    np.testing.assert_allclose(found.corners, [(60, 20), (60, 80), (40, 80), (40, 20)])
    drawn = np.asarray(accessors.draw_detections(Image.new("RGB", (100, 100)), [found])).any(axis=2)
    assert drawn[70, 60] and drawn[90, 10] and drawn[61, 50]
    assert not (drawn[50, 20] or drawn[90, 90] or drawn[70, 50])


def test_a_box_that_is_inside_out_has_no_mask():
    model, (rows, prototypes), _ = fixture("yolo26n-seg")
    rows[..., :4] = 60, 20, 2, 40
    assert read_answers(model, [rows, prototypes])[0].detections == []


def test_the_task_segment_means_instances_where_the_outputs_hold_those():
    model = replace(fixture("yolo11n-seg")[0], task="features", head=None)
    told = described(model, ModelOptions(task="segment"))
    assert (told.task, told.head) == ("detect", "segment")
