"""Tells from its shapes how a detector's file gives its boxes, and turns them into SSD's rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from accessors.base import AccessorError, Array, Shape
from accessors.detections import best_boxes
from graph_examples.support.notices import warn

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))  # Of YOLO's grids.
_ANCHORS_IN_A_CELL = 3  # In YOLOv5. Later ones have one.
_OVERLAP, _MOST_BOXES = 0.45, 300
_LARGEST_FRACTION = 4  # No box in pixels is as small, and none in fractions is as large.


@dataclass(frozen=True)
class DetectorForm:
    """How a detector's outputs are laid out.

    - `yolov8`: for each anchor a centre, a size and each class's score, as YOLO11 has too.
    - `yolov5`: the same, with the score of there being any object before those of the classes.
    - `ssd`: TFLite's four outputs, of boxes, classes, scores and their count.
    - `rows`: Caffe's rows of image, class, score and corners.
    """

    kind: Literal["yolov8", "yolov5", "ssd", "rows"]
    classes: int | None = None
    anchors: int = 0

    @staticmethod
    def of(shapes: Sequence[Shape], size: tuple[int, int]) -> "DetectorForm":
        """Recognise the outputs of a detector whose input has this width and height."""
        ranks = sorted(map(len, shapes))
        if ranks == [1, 2, 2, 3] and max(shapes, key=len)[2] == 4:
            return DetectorForm("ssd")
        if ranks == [4] and (shapes[0][1], shapes[0][3]) == (1, 7):
            return DetectorForm("rows")
        if ranks in ([3], [3, 3]) and (form := _yolo_form(shapes, size)):
            return form
        raise AccessorError(
            f"Outputs of shape {', '.join(map(str, shapes))} are not those of YOLOv5, YOLOv8, "
            "YOLO11 or an SSD with its post-processing. Save them, and decode them yourself."
        )

    def rows(self, outputs: Sequence[Array], size: tuple[int, int], min_score: float) -> Array:
        """Decode real outputs into rows of image, class, score and corners in 0..1, best first."""
        if self.kind == "rows":
            rows = outputs[0].reshape(-1, 7)
            return np.asarray(rows[(rows[:, 2] > min_score) & (rows[:, 0] >= 0)])
        found = []
        for image in range(len(outputs[0])):
            parts = [np.asarray(output[image], np.float64) for output in outputs]
            if self.kind == "ssd":
                boxes, overlap = _ssd_boxes(parts), 1.0
            else:
                boxes, overlap = self._yolo_boxes(parts, size)
            found += [[image, *row] for row in best_boxes(boxes, min_score, overlap, _MOST_BOXES)]
        return np.array(found, np.float64).reshape(-1, 7)

    def _yolo_boxes(self, parts: list[Array], size: tuple[int, int]) -> tuple[Array, float]:
        """Return the candidates, and the overlap at which one suppresses another."""
        parts = [part if len(part) == self.anchors else part.T for part in parts]
        table = np.hstack(sorted(parts, key=lambda part: part.shape[1] != 4))
        places, scores = table[:, :4], table[:, 4:]
        if np.nanmax(places, initial=0) > _LARGEST_FRACTION:  # TFLite exports give fractions.
            places = places / (size * 2)
        if self.classes is None and not (scores[:, 1] % 1).any():  # Corners, score and class.
            return np.hstack([scores[:, ::-1], places]), 1.0
        if self.kind == "yolov5":
            scores = scores[:, 1:] * scores[:, :1]
        if np.nanmax(scores, initial=0) > 1.01:
            warn("Some scores exceed 1, so these may be logits, or a pose model's key points.")
        centres, halves = places[:, :2], places[:, 2:] / 2
        best = scores.argmax(axis=1), scores.max(axis=1)
        return np.column_stack([*best, centres - halves, centres + halves]), _OVERLAP


def _yolo_form(shapes: Sequence[Shape], size: tuple[int, int]) -> DetectorForm | None:
    """The number of anchors tells the generation. Failing that, the order of the axes does."""
    (_, *sides), *others = shapes
    cells = [sum(-(-size[0] // step) * -(-size[1] // step) for step in one) for one in _STRIDES]
    v5_counts = [_ANCHORS_IN_A_CELL * count for count in cells]
    anchors = next((side for side in sides if side in cells + v5_counts), None)
    if others and not (anchors and anchors in others[0][1:]):
        return None
    count = anchors or max(sides)
    values = sum(shape[1] * shape[2] // count for shape in shapes)
    if not anchors and sides == [count, 6]:
        return DetectorForm("yolov5", None, count)  # Or boxes that are decoded already.
    is_v5 = anchors not in cells if anchors else sides[0] == count
    if (classes := values - 4 - is_v5) < 1:
        return None
    return DetectorForm("yolov5" if is_v5 else "yolov8", classes, count)


def _ssd_boxes(parts: list[Array]) -> Array:
    """TensorFlow 1 puts the boxes first and classes before scores. TensorFlow 2 does neither."""
    count, first, second, corners = sorted(parts, key=lambda part: part.ndim)
    classes, scores = (first, second) if parts[0] is corners else (second, first)
    if (classes % 1).any():
        classes, scores = scores, classes
    return np.column_stack([classes, scores, corners[:, [1, 0, 3, 2]]])[: int(np.nan_to_num(count))]
