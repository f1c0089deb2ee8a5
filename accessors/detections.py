"""Boxes from SSD's rows and from YOLO's heads, as a table and drawn on a picture."""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from accessors.base import AccessorError, Array

if TYPE_CHECKING:
    from PIL.Image import Image

# Width and height in input pixels, three for each head from the coarsest grid to the finest.
YOLOV3_ANCHORS = (
    ((116, 90), (156, 198), (373, 326)),
    ((30, 61), (62, 45), (59, 119)),
    ((10, 13), (16, 30), (33, 23)),
)
_MAX_CANDIDATES = 4096


@dataclass(frozen=True)
class Detection:
    image: int
    id: int
    label: str | None
    score: float
    box: tuple[float, float, float, float]  # xmin, ymin, xmax, ymax in pixels.

    def __str__(self) -> str:
        corners = ", ".join(f"{value:.4g}" for value in self.box)
        return f"{self.image:<7} {self.label or self.id:<7} {self.score:<12.4g} [{corners}]"


class DetectionOutputAccessor:
    """Prints rows of image, class, score and corners in 0..1, scaled to each image's size.

    `sizes` holds the width and height of each image. `detections` keeps the latest result.
    """

    def __init__(
        self, sizes: Sequence[tuple[int, int]], labels: Sequence[str] | None = None
    ) -> None:
        self.detections: list[Detection] = []
        self._sizes, self._labels = sizes, labels

    def access_tensor(self, tensor: Array) -> bool:
        self.detections = to_detections(tensor, self._sizes, self._labels)
        print(format_detections(self.detections))
        return True


def to_detections(
    rows: Array, sizes: Sequence[tuple[int, int]], labels: Sequence[str] | None
) -> list[Detection]:
    """Name rows of image, class, score and corners in 0..1, and scale them to their images."""
    names, found = dict(enumerate(labels or ())), []
    for image, class_id, score, left, top, right, bottom in rows.reshape(-1, 7).tolist():
        if score > 0 and 0 <= image < len(sizes):
            width, height = sizes[int(image)]
            box = (left * width, top * height, right * width, bottom * height)
            found.append(Detection(int(image), int(class_id), names.get(class_id), score, box))
    return found


def format_detections(detections: Sequence[Detection]) -> str:
    """Make Compute Library's table of boxes."""
    table = ["Image | Label | Confidence | [ xmin, ymin, xmax, ymax ]", *map(str, detections)]
    body = "\n".join(table) if detections else "No detection found."
    return f"---------------------- Detections ----------------------\n\n{body}"


def decode_yolo(
    heads: Sequence[Array],
    size: tuple[int, int],
    confidence: float = 0.5,
    overlap: float = 0.45,
    keep: int = 100,
) -> Array:
    """SSD-style rows, best first, from YOLOv3's NCHW heads after their logistic function.

    `size` is the width and height of the network's input.
    """
    if [head.ndim for head in heads] != [4] * len(YOLOV3_ANCHORS):
        raise AccessorError(
            f"Outputs of shape {', '.join(str(head.shape) for head in heads)} are not YOLOv3's "
            "three heads, which are all that decode_yolo reads."
        )
    coarse_first = sorted(heads, key=lambda head: head.size)
    found = []
    for image in range(len(heads[0])):
        boxes = np.concatenate(
            [
                _decode_head(head[image], np.array(anchors) / size)
                for head, anchors in zip(coarse_first, YOLOV3_ANCHORS, strict=True)
            ]
        )
        found += [[image, *row] for row in best_boxes(boxes, confidence, overlap, keep)]
    return np.array(found, np.float32).reshape(-1, 7)


def _decode_head(head: Array, anchors: Array) -> Array:
    """A row of class, score and corners for each anchor of each cell."""
    _, rows, columns = head.shape
    cells = head.astype(np.float64).reshape(len(anchors), -1, rows, columns).transpose(0, 2, 3, 1)
    grid = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
    centres = (cells[..., :2] + grid) / (columns, rows)
    with np.errstate(over="ignore"):
        halves = np.exp(cells[..., 2:4]) * anchors[:, None, None] / 2
    classes = cells[..., 5:]
    scores = cells[..., 4:5] * classes.max(axis=-1, keepdims=True)
    corners = np.concatenate([centres - halves, centres + halves], axis=-1).clip(0, 1)
    boxes = np.concatenate([classes.argmax(axis=-1, keepdims=True), scores, corners], axis=-1)
    return boxes.reshape(-1, 6)


def best_boxes(boxes: Array, confidence: float, overlap: float | None, keep: int) -> Array:
    """Choose the best rows of class, score and corners. With no `overlap`, none is suppressed."""
    boxes = boxes[(boxes[:, 1] > confidence) & np.isfinite(boxes).all(axis=1)]
    boxes = boxes[np.argsort(-boxes[:, 1], kind="stable")[:_MAX_CANDIDATES]]
    if overlap is None:
        return boxes[:keep]
    return boxes[list(islice(suppress(boxes[:, 2:], overlap, boxes[:, 0]), keep))]


def suppress(corners: Array, overlap: float, classes: Array | None = None) -> Iterator[int]:
    """Non-maximum suppression of boxes that come best first. Yields the place of each that stays.

    A box goes if its intersection over union with a kept one of its class exceeds `overlap`.
    """
    areas = np.prod(corners[:, 2:] - corners[:, :2], axis=1)
    candidates = np.arange(len(corners))
    while candidates.size:
        best, rest = candidates[0], candidates[1:]
        yield int(best)
        sides = np.minimum(corners[best, 2:], corners[rest, 2:])
        sides -= np.maximum(corners[best, :2], corners[rest, :2])
        shared = np.prod(np.maximum(sides, 0), axis=1)
        covered = shared > overlap * (areas[best] + areas[rest] - shared)
        if classes is not None:
            covered &= classes[rest] == classes[best]
        candidates = rest[~covered]


def class_colour(class_id: int) -> tuple[int, ...]:
    """Give neighbouring classes hues that lie far apart."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(class_id * 0.618 % 1, 0.7, 1))


def draw_detections(picture: "Image", detections: Sequence[Detection]) -> "Image":
    """A copy of `picture` with a labelled box for each detection, in one colour a class."""
    from PIL import ImageDraw, ImageFont

    drawn = picture.convert("RGB")
    canvas = ImageDraw.Draw(drawn)
    stroke = max(2, min(drawn.size) // 200)
    font = ImageFont.load_default(6 * stroke)
    limits = np.array(drawn.size) - 1
    for found in sorted(detections, key=lambda detection: detection.score):
        corners = np.sort(np.nan_to_num(np.reshape(found.box, (2, 2))).clip(0, limits), axis=0)
        left, top, right, bottom = corners.ravel().tolist()
        colour = class_colour(found.id)
        caption = f"{found.label or found.id} {found.score:.2f}"
        canvas.rectangle((left, top, right, bottom), outline=colour, width=stroke)
        origin = (left + stroke, top + stroke)
        canvas.rectangle(canvas.textbbox(origin, caption, font), fill=colour)
        canvas.text(origin, caption, fill="black", font=font)
    return drawn
