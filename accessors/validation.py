"""Top-1 and top-5 accuracy over a list of labelled pictures."""

from collections.abc import Sequence

import numpy as np

from accessors.base import AccessorError, Array
from accessors.images import ImageFormat
from accessors.picture_lists import LabelledImage
from accessors.pictures import read_picture
from accessors.top import best_classes, score_rows
from graph_examples.support.notices import warn


class ValidationInputAccessor:
    """Loads the listed pictures a batch at a time. One that cannot be read is reported and kept."""

    def __init__(
        self, images: Sequence[LabelledImage], image_format: ImageFormat | None = None
    ) -> None:
        self.images = images
        self.loaded: list[LabelledImage | None] = []  # The current rows; None if unreadable.
        self.unreadable: list[str] = []
        self._format = image_format or ImageFormat()
        self._next = 0

    def access_tensor(self, tensor: Array) -> bool:
        self.loaded = []
        tensor[...] = 0
        for row, image in enumerate(self.images[self._next : self._next + len(tensor)]):
            self._next += 1
            print(f"[{self._next}/{len(self.images)}] Validating {image.path}")
            try:
                picture = read_picture(image.path)
            except AccessorError as error:
                warn(f"{error} It counts as a miss.")
                self.unreadable.append(image.path)
                self.loaded.append(None)
            else:
                self._format.fill(tensor[row], picture)
                self.loaded.append(image)
        return bool(self.loaded)


class ValidationOutputAccessor:
    """Scores the rows that `source` loaded, and prints the accuracy after the last one."""

    def __init__(self, source: ValidationInputAccessor) -> None:
        self.images = 0
        self.best: list[list[int]] = []  # Each picture's best five. A miss without scores has none.
        self._source = source
        self._hits = {1: 0, 5: 0}
        self._hits_if_shifted = {-1: 0, 1: 0}

    def accuracy(self, top_n: int) -> float:
        """The fraction of the pictures so far whose class was among the best 1 or 5."""
        return self._hits[top_n] / max(self.images, 1)

    def access_tensor(self, tensor: Array) -> bool:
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
            self._report()
        return True

    def _report(self) -> None:
        for top_n, hits in self._hits.items():
            print(f"----------Top {top_n} accuracy ----------\n")
            print(f"Positive samples : {hits}\nNegative samples : {self.images - hits}")
            print(f"Accuracy : {self.accuracy(top_n):g}")
        if self._source.unreadable:
            print(f"Unreadable images : {len(self._source.unreadable)} (counted as negative)")
        for shift, hits in self._hits_if_shifted.items():
            if hits > max(2 * self._hits[1], self.images / 3):
                warn(
                    f"Top-1 accuracy would be {hits / self.images:g} with every listed class moved "
                    f"by {shift:+}. Check whether the list and the network both count a background."
                )
