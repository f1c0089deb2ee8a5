"""Scores a detector on pictures with labelled boxes, as mAP by pycocotools."""

import io
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from accessors.box_labels import BoxedImage, LabelledBox
from accessors.coco_labels import read_coco
from accessors.validation import read_or_miss
from accessors.yolo_labels import read_yolo
from graph_examples.graph import Array
from graph_examples.model import heads
from graph_examples.model.answers import AnswerReader
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_input, picture_tensor
from graph_examples.model.tasks import classes_of
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.tables import format_table

if TYPE_CHECKING:
    from PIL.Image import Image

MIN_SCORE = 0.001  # Precision is averaged over all recalls, so unlikely boxes count too.
_MOST_BOXES = 100  # Of a class in a picture, as COCO's rules have it.
_SKEW = 0.02  # How far a resized picture's sides may be out of proportion.
Entry = dict[str, Any]  # A box as pycocotools takes it.


@dataclass(frozen=True)
class ClassAccuracy:
    """The average precision of one class that has labelled boxes."""

    id: int
    label: str | None
    boxes: int
    map: float
    map50: float


@dataclass(frozen=True)
class BoxAccuracy:
    """The classes' mean average precision, over IoUs of 0.5 to 0.95 and at 0.5."""

    map: float
    map50: float
    images: int
    unreadable: list[str]
    classes: list[ClassAccuracy]

    @property
    def headline(self) -> tuple[str, float]:
        """The name and the value of the figure that a limit holds."""
        return "mAP", self.map

    def format(self) -> str:
        rows = (
            [f"{one.id} {one.label or ''}", str(one.boxes), f"{one.map:.4f}", f"{one.map50:.4f}"]
            for one in self.classes
        )
        lines = [
            format_table(["Class", "Boxes", "mAP", "mAP50"], rows, "<>>>"),
            "\n---------- Box accuracy ----------\n",
            f"Pictures : {self.images}",
            f"mAP (IoU 0.5 to 0.95) : {self.map:.4f}",
            f"mAP50 (IoU 0.5) : {self.map50:.4f}",
        ]
        if self.unreadable:
            lines.append(
                f"Unreadable images : {len(self.unreadable)} (their boxes count as missed)"
            )
        return "\n".join(lines)


def read_boxed_pictures(file: str | None, folder: str | None, model: Model) -> list[BoxedImage]:
    """Read COCO's JSON or YOLO's text labels, with their classes numbered as the model's are."""
    if not (head := heads.detector(model)):
        raise heads.unknown_head(model)
    if model.head == "obb":
        raise NotApplicableError(
            f"{model.name} gives rotated boxes, which COCO's mAP cannot score."
        )
    if find_spec("pycocotools") is None:
        raise InputError(
            "mAP is computed by pycocotools, which is not installed. It is the `map` extra: "
            f"{sys.executable} -m pip install pycocotools"
        )
    if file and file.lower().endswith(".json"):
        labelled = read_coco(file, folder)
    else:
        points, values = head.keypoints
        labelled = read_yolo(file, folder, points * values)
    return labelled.in_classes_of(model.labels, classes_of(model))


def score_boxes(
    run: Callable[[Array], list[Array]],
    model: Model,
    pictures: Sequence[BoxedImage],
    on_batch: Callable[[range, list[Array]], None],
    min_score: float | None = None,
) -> BoxAccuracy:
    """Run the pictures a batch at a time, and compare the detections with their boxes.

    `on_batch` gets each batch's places among `pictures`, and the outputs with a row for each.
    """
    from PIL import Image

    batch, least = (
        picture_tensor(model.graph).shape[0],
        MIN_SCORE if min_score is None else min_score,
    )
    truths: list[Entry] = []
    found: list[Entry] = []
    reader, unreadable = AnswerReader(model), []
    for start in range(0, len(pictures), batch):
        rows = range(start, min(start + batch, len(pictures)))
        read = [read_or_miss(pictures[row].path) for row in rows]
        shown = [picture or Image.new("RGB", (1, 1)) for picture in read]
        outputs = run(picture_input(model, shown))
        answers = reader.read(outputs, shown, least, masks=False)
        for row, picture, answer in zip(rows, read, answers, strict=True):
            truths += [_entry(row, box) for box in _in_pixels(pictures[row], picture)]
            if picture is None:
                unreadable.append(pictures[row].path)
                continue
            for one in answer.detections or ():
                left, top, right, bottom = one.box
                box = LabelledBox(one.id, left, top, right - left, bottom - top)
                found.append(_entry(row, box) | {"score": one.score})
        on_batch(rows, [output[: len(rows)] for output in outputs])
    classes = _class_accuracies(truths, found, len(pictures), model.labels or ())
    means = np.mean([(one.map, one.map50) for one in classes], axis=0).tolist()
    return BoxAccuracy(means[0], means[1], len(pictures), unreadable, classes)


def _in_pixels(image: BoxedImage, picture: "Image | None") -> Sequence[LabelledBox]:
    """Scale a picture's boxes to its real size, which may be a resized one."""
    if picture is None or image.size is None:
        return image.boxes
    across, down = picture.width / image.size[0], picture.height / image.size[1]
    if image.size != (1, 1) and abs(across / down - 1) > _SKEW:
        raise InputError(
            f"{image.path} is {picture.width}×{picture.height} when upright, but its boxes are for "
            f"{image.size[0]:g}×{image.size[1]:g}. Give the picture as it was labelled."
        )
    return [
        LabelledBox(class_id, left * across, top * down, width * across, height * down, is_crowd)
        for class_id, left, top, width, height, is_crowd in image.boxes
    ]


def _entry(image: int, box: LabelledBox) -> Entry:
    return {
        "image_id": image,
        "category_id": box.class_id,
        "bbox": [box.left, box.top, box.width, box.height],
        "area": box.width * box.height,
        "iscrowd": int(box.is_crowd),
    }


def _class_accuracies(
    truths: list[Entry], found: list[Entry], images: int, labels: Sequence[str]
) -> list[ClassAccuracy]:
    """Have pycocotools score each class that has a box outside a crowd."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    counts = Counter(truth["category_id"] for truth in truths if not truth["iscrowd"])

    def indexed(entries: list[Entry]) -> Any:
        for number, entry in enumerate(entries, 1):  # It takes the id 0 for "no match".
            entry["id"] = number
        data = COCO()
        data.dataset = {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": class_id} for class_id in counts],
            "annotations": entries,
        }
        data.createIndex()
        return data

    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(indexed(truths), indexed(found), "bbox")
        settings = evaluation.params
        settings.areaRng, settings.maxDets = [[-np.inf, np.inf]], [_MOST_BOXES]
        evaluation.evaluate()
        evaluation.accumulate()
    by_iou = evaluation.eval["precision"][..., 0, 0].mean(axis=1).T  # Class × IoU.
    names = dict(enumerate(labels))
    return [
        ClassAccuracy(
            class_id, names.get(class_id), counts[class_id], float(row.mean()), float(row[0])
        )
        for class_id, row in zip(sorted(counts), by_iou, strict=True)
    ]
