"""Detected objects: from SSD's rows and YOLO's heads, as a table, and drawn on a picture."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from accessors.base import AccessorError, Array
from accessors.masks import Mask, class_colour, tint

if TYPE_CHECKING:
    from PIL.Image import Image

_SEEN_KEYPOINT = 0.5  # The least score of a key point that is drawn.
_USE_PREDICT = "Call session.predict(picture), which decodes each kind of head."


class Keypoint(NamedTuple):
    x: float
    y: float
    score: float  # 1 where the model gives none.


@dataclass(frozen=True)
class Detection:
    """An object, in the pixels of its picture. The last three are None if its head lacks them."""

    image: int
    id: int
    label: str | None
    score: float
    box: tuple[float, float, float, float]  # xmin, ymin, xmax, ymax.
    angle: float | None = None  # In radians, by which the box turns clockwise about its centre.
    keypoints: tuple[Keypoint, ...] | None = None
    mask: Mask | None = None

    def __str__(self) -> str:
        corners = ", ".join(f"{value:.4g}" for value in self.box)
        text = f"{self.image:<7} {self.label or self.id:<7} {self.score:<12.4g} [{corners}]"
        if self.angle is not None:
            text += f" angle {self.angle:.4g}"
        if self.mask:
            text += f" mask of {self.mask.area} pixels"
        points = (f"({x:.4g}, {y:.4g}, {score:.2f})" for x, y, score in self.keypoints or ())
        return f"{text}\n        {' '.join(points)}" if self.keypoints else text

    @property
    def corners(self) -> list[tuple[float, float]]:
        """The four corners of the box, once it has turned."""
        left, top, right, bottom = self.box
        centre = complex(left + right, top + bottom) / 2
        turn = complex(math.cos(self.angle or 0), math.sin(self.angle or 0))
        upright = (left, top), (right, top), (right, bottom), (left, bottom)
        turned = (centre + (complex(*corner) - centre) * turn for corner in upright)
        return [(corner.real, corner.imag) for corner in turned]

    def json(self) -> dict[str, object]:
        facts = vars(self) | {"mask": self.mask and self.mask.json()}
        return {key: value for key, value in facts.items() if value is not None or key == "label"}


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
    is_table = rows.shape[-1:] == (7,) or (rows.ndim < 3 and rows.size % 7 == 0)
    is_real = rows.dtype.kind == "f"
    if not is_table or not is_real or (np.nan_to_num(rows.reshape(-1, 7)[:, :2]) % 1).any():
        raise AccessorError(
            f"A tensor of {rows.dtype} {rows.shape} does not hold SSD's rows of image, class, "
            f"score and corners. {_USE_PREDICT}"
        )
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
    """SSD-style rows, best first, from YOLOv3's three heads or a YOLOv8's one output.

    YOLOv3's come after their logistic function. `size` is the input's width and height.
    """
    from accessors.decoding import layouts
    from accessors.decoding.decoders import LoadedDecoder
    from accessors.decoding.tables import Output

    arrays = [heads] if isinstance(heads, np.ndarray) else [*map(np.asarray, heads)]
    tensors = tuple(Output(index, array.shape) for index, array in enumerate(arrays))
    given, shapes = layouts.Outputs(size, tensors), ", ".join(str(x.shape) for x in arrays)
    name = "yolov3" if given.ranks == [4] * 3 else layouts.only_head(given, None)
    head = layouts.find_head(name, given) if name in ("yolov3", "yolov5", "yolov8") else None
    if not head or len({len(array) for array in arrays}) > 1:
        raise AccessorError(
            f"Outputs of shape {shapes} are not YOLOv3's three heads, nor plainly those of a "
            f"YOLOv5 or YOLOv8 with an input of {size[0]}×{size[1]}. {_USE_PREDICT}"
        )
    if any(array.dtype.kind != "f" for array in arrays):
        raise AccessorError(f"The outputs hold codes, whose scale is not known. {_USE_PREDICT}")
    arrays = [np.ascontiguousarray(array, np.float32) for array in arrays]
    routines, found = LoadedDecoder(replace(head, overlap=overlap, most=max(keep, 0))), []
    for image in range(len(arrays[0])):
        records, _ = routines.decode(arrays, image, head.own_view, confidence)
        found += [[image, *row] for row in records[:, :6] / (1, 1, *size, *size)]
    return np.array(found, np.float32).reshape(-1, 7)


def draw_detections(picture: "Image", detections: Sequence[Detection]) -> "Image":
    """A copy of `picture` with each detection's box, label, mask and key points."""
    from PIL import Image, ImageDraw, ImageFont

    pixels = np.array(picture.convert("RGB"))
    for found in detections:
        if found.mask and found.mask.size == pixels.shape[:2]:
            tint(pixels, np.asarray(found.mask), found.id)
    drawn = Image.fromarray(pixels)
    canvas = ImageDraw.Draw(drawn)
    stroke = max(2, min(drawn.size) // 200)
    font = ImageFont.load_default(6 * stroke)
    limits = np.array(drawn.size) - 1
    for found in sorted(detections, key=lambda detection: detection.score):
        corners = np.sort(np.nan_to_num(np.reshape(found.box, (2, 2))).clip(0, limits), axis=0)
        left, top, right, bottom = corners.ravel().tolist()
        colour = class_colour(found.id)
        caption = f"{found.label or found.id} {found.score:.2f}"
        if found.angle is None:
            canvas.rectangle((left, top, right, bottom), outline=colour, width=stroke)
        else:
            outline = np.clip(found.corners, -limits, 2 * limits).tolist()
            canvas.line([*map(tuple, outline + outline[:2])], colour, stroke, joint="curve")
            left, top = np.clip(min(outline, key=lambda corner: corner[1]), 0, limits).tolist()
        for x, y, score in found.keypoints or ():
            if score >= _SEEN_KEYPOINT and math.isfinite(x + y):
                canvas.ellipse((x - stroke, y - stroke, x + stroke, y + stroke), colour)
        origin = (left + stroke, top + stroke)
        canvas.rectangle(canvas.textbbox(origin, caption, font), fill=colour)
        canvas.text(origin, caption, fill="black", font=font)
    return drawn
