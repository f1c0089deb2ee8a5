"""A segmenter's output as a class for each pixel: counted, and drawn over a picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from accessors.base import Array
from accessors.detections import class_colour

if TYPE_CHECKING:
    from PIL.Image import Image

UNSEEN = -1  # The class of a pixel that a crop kept from the model.


@dataclass(frozen=True)
class Segment:
    id: int
    label: str | None
    share: float  # Of the picture's pixels.

    def __str__(self) -> str:
        return f"{self.share:6.1%} - [id = {self.id}]" + (f", {self.label}" if self.label else "")


def class_map(planes: Array) -> Array:
    """Give each pixel of a CHW tensor its class. One plane holds classes, or one class's score."""
    if len(planes) > 1:
        return np.asarray(planes.argmax(axis=0), np.int32)
    (plane,) = planes
    if plane.dtype.kind != "f":
        return np.asarray(plane, np.int32)
    if plane.min() >= 0 and not (plane % 1).any():
        return np.asarray(plane, np.int32)
    is_probability = plane.min() >= 0 and plane.max() <= 1
    return np.asarray(plane > 0.5 * is_probability, np.int32)


def count_segments(classes: Array, labels: Sequence[str] | None) -> list[Segment]:
    """List the classes that are present, the largest first."""
    ids, counts = np.unique(classes[classes != UNSEEN], return_counts=True)
    names = dict(enumerate(labels or ()))
    found = zip(ids.tolist(), counts.tolist(), strict=True)
    segments = (Segment(id, names.get(id), count / classes.size) for id, count in found)
    return sorted(segments, key=lambda segment: -segment.share)


def draw_mask(picture: "Image", classes: Array) -> "Image":
    """Tint a copy of `picture` in one colour a class. Class 0 is the background, and stays."""
    from PIL import Image

    pixels = np.array(picture.convert("RGB"))
    for class_id in np.unique(classes[classes > 0]).tolist():
        inside = classes == class_id
        pixels[inside] = (pixels[inside] + np.array(class_colour(class_id))) // 2
    return Image.fromarray(pixels)
