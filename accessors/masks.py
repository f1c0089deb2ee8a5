"""An object's mask and a segmenter's classes, and how each is drawn over a picture."""

import colorsys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from accessors.base import Array

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True)
class Segment:
    id: int
    label: str | None
    share: float  # Of the picture's pixels.

    def __str__(self) -> str:
        return f"{self.share:6.1%} - [id = {self.id}]" + (f", {self.label}" if self.label else "")


class Mask:
    """The pixels of one object. `numpy.asarray` gives a truth for each pixel of the frame.

    `size` is the frame's height and width. `counts` are COCO's run lengths.
    """

    def __init__(self, frame: tuple[int, int], corner: tuple[int, int], pixels: Array) -> None:
        self.size, self.area = frame[::-1], int(np.count_nonzero(pixels))
        self._corner, self._shape, self._bits = corner, pixels.shape, np.packbits(pixels)

    def __repr__(self) -> str:
        return f"Mask(size={self.size}, area={self.area})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mask) and self.json() == other.json()

    def __hash__(self) -> int:
        return hash((self.size, self.area))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        (left, top), (height, width) = self._corner, self._shape
        whole = np.zeros(self.size, dtype or bool)
        own = np.unpackbits(self._bits, count=height * width).reshape(height, width)
        whole[top : top + height, left : left + width] = own
        return whole

    @property
    def counts(self) -> list[int]:
        """The lengths of the runs outside and inside it by turns, column by column."""
        pixels = np.asarray(self).ravel("F")
        changes = np.flatnonzero(np.diff(pixels, prepend=False))
        return [*np.diff(changes, prepend=0, append=pixels.size).tolist()]

    def json(self) -> dict[str, object]:
        return {"size": list(self.size), "counts": self.counts}


def class_colour(class_id: int) -> tuple[int, ...]:
    """Give neighbouring classes hues that lie far apart."""
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(class_id * 0.618 % 1, 0.7, 1))


def tint(pixels: Array, inside: Array, class_id: int) -> None:
    pixels[inside] = (pixels[inside] + np.array(class_colour(class_id))) // 2


def draw_mask(picture: "Image", classes: Array) -> "Image":
    """Tint a copy of `picture` in one colour a class. Class 0 is the background, and stays."""
    from PIL import Image

    pixels = np.array(picture.convert("RGB"))
    for class_id in np.unique(classes[classes > 0]).tolist():
        tint(pixels, classes == class_id, class_id)
    return Image.fromarray(pixels)
