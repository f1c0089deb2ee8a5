"""Top-1 and top-5 accuracy over a list of labelled pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from accessors.base import AccessorError, Array
from accessors.images import ImageFormat
from accessors.picture_lists import LabelledImage
from accessors.pictures import UndecodedPictureError, read_picture
from accessors.top import best_classes, score_rows
from graph_examples.support.notices import warn
from graph_examples.support.tables import printable

if TYPE_CHECKING:
    from PIL.Image import Image

    from accessors.box_labels import BoxedImage


def read_or_miss(path: str) -> "Image | None":
    """Read a labelled picture, or warn that it is lost or damaged."""
    try:
        return read_picture(path)
    except UndecodedPictureError:
        raise  # The model is not to blame, so it is no miss.
    except AccessorError as error:
        warn(f"{error} It counts as a miss.")
        return None


class PictureBatches:
    """Loads the listed pictures a batch at a time. One that cannot be read is reported and kept."""

    def __init__(
        self, images: Sequence[LabelledImage], image_format: ImageFormat | None = None
    ) -> None:
        self.images = images
        self.loaded: list[LabelledImage | None] = []  # The current rows; None if unreadable.
        self.unreadable: list[str] = []
        self._format = image_format or ImageFormat()
        self.rows = range(0)  # The places of the current batch among `images`.

    def load(self, tensor: Array) -> None:
        self.rows = range(self.rows.stop, min(self.rows.stop + len(tensor), len(self.images)))
        self.loaded = []
        tensor[...] = 0
        for row, image in enumerate(self.images[self.rows.start : self.rows.stop]):
            if (picture := read_or_miss(image.path)) is None:
                self.unreadable.append(image.path)
                self.loaded.append(None)
            else:
                self._format.fill(tensor[row], picture)
                self.loaded.append(image)


class Tally:
    """Scores the rows that `source` loaded."""

    def __init__(self, source: PictureBatches) -> None:
        self.images = 0
        self.best: list[list[int]] = []  # Each picture's best five. A miss without scores has none.
        self._source = source
        self._hits = {1: 0, 5: 0}
        self._hits_if_shifted = {-1: 0, 1: 0}

    def accuracy(self, top_n: int) -> float:
        """The fraction of the pictures so far whose class was among the best 1 or 5."""
        return self._hits[top_n] / max(self.images, 1)

    def add(self, tensor: Array) -> None:
        for image, scores in zip(self._source.loaded, score_rows(tensor), strict=False):
            self.images += 1
            best = []
            if image and np.isnan(scores).any():
                warn(f"The scores of {image.path} hold NaN. It counts as a miss.")
            elif image:
                best = best_classes(scores, 5)
                for top_n in self._hits:
                    self._hits[top_n] += image.class_id in best[:top_n]
                for shift in self._hits_if_shifted:
                    self._hits_if_shifted[shift] += image.class_id + shift == best[0]
            self.best.append(best)
        if self.images == len(self._source.images):
            self._warn_if_shifted()

    def _warn_if_shifted(self) -> None:
        for shift, hits in self._hits_if_shifted.items():
            if hits > max(2 * self._hits[1], self.images / 3):
                warn(
                    f"Top-1 accuracy would be {hits / self.images:g} with every listed class moved "
                    f"by {shift:+}. Check whether the list and the network both count a background."
                )


class ValidationInputAccessor(PictureBatches):
    """Loads the listed pictures a batch at a time, and prints a line for each."""

    def access_tensor(self, tensor: Array) -> bool:
        self.load(tensor)
        for row in self.rows:
            print(validating_line(row, self.images))
        return bool(self.loaded)


class ValidationOutputAccessor(Tally):
    """Scores the rows that `source` loaded, and prints the accuracy after the last one."""

    def access_tensor(self, tensor: Array) -> bool:
        self.add(tensor)
        if self.images == len(self._source.images):
            unreadable = len(self._source.unreadable)
            print(format_accuracy(self.accuracy(1), self.accuracy(5), self.images, unreadable))
        return True


def validating_line(row: int, images: "Sequence[LabelledImage | BoxedImage]") -> str:
    """Give Compute Library's line for one picture."""
    return f"[{row + 1}/{len(images)}] Validating {printable(images[row].path)}"


def format_accuracy(top1: float, top5: float, images: int, unreadable: int) -> str:
    """Give the lines with which Compute Library ends a validation."""
    lines = []
    for top_n, fraction in ((1, top1), (5, top5)):
        hits = round(fraction * images)
        lines += [
            f"----------Top {top_n} accuracy ----------\n",
            f"Positive samples : {hits}",
            f"Negative samples : {images - hits}",
            f"Accuracy : {fraction:g}",
        ]
    if unreadable:
        lines.append(f"Unreadable images : {unreadable} (counted as negative)")
    return "\n".join(lines)
