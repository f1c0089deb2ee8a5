"""Top-1 and top-5 accuracy over a list of labelled pictures."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from accessors.base import AccessorError, Array, FilePath
from accessors.images import ImageFormat
from accessors.pictures import read_picture
from accessors.text import read_lines, unquote
from accessors.top import best_classes, score_rows
from graph_examples.support.notices import warn

_ID = r'"?(?P<id>-?[0-9]{1,9})(?:\.0+)?"?'
_SUFFIX = r"(?i:\.(?:p[pgbn]m|jpe?g|png|bmp|tiff?|webp|gif))"
_NAME_FIRST = re.compile(rf"(?P<name>.*[^\s,;|])[\s,;|]+{_ID}")
_CLASS_FIRST = re.compile(rf'{_ID}[\s,;|]+(?P<name>[^\s,;|].*{_SUFFIX}"?)')
_WITH_NOTE = re.compile(rf'(?P<name>.*{_SUFFIX}"?)[\s,;|]+{_ID}\s*[,;\t]\s*"?[^\W\d].*')
_ROW_NUMBER = re.compile(r"([0-9]+)[,;\t](.+)")
_PICTURE_NAME = re.compile(rf"{_SUFFIX}\b|[0-9]$")


@dataclass(frozen=True)
class LabelledImage:
    path: str
    class_id: int


def read_validation_list(
    path: FilePath, prefix: str = "", first: int = 0, last: int | None = None
) -> list[LabelledImage]:
    """Entries `first` to `last` inclusive, from 0, of a list whose lines are `name class_id`.

    `prefix` is the pictures' folder, or the start of their paths. Without one, names are relative
    to the working folder, or else to the list.
    """
    entries: list[tuple[str, int]] = []
    for number, line in read_lines(path):
        text = line.rstrip(",;\t")
        forms = (form.fullmatch(text) for form in (_WITH_NOTE, _NAME_FIRST, _CLASS_FIRST))
        if match := next(filter(None, forms), None):
            entries.append((unquote(match["name"]), int(match["id"])))
        elif entries or _PICTURE_NAME.search(line):  # Otherwise it is a title or a header.
            raise AccessorError(
                f"Line {number} of {path} is '{line[:80]}'. "
                "Write a file name, then a space, tab or comma, then the class's number."
            )
    entries = _without_row_numbers(entries)
    chosen = entries[first : None if last is None else last + 1]
    if not chosen:
        raise AccessorError(
            f"{path} has {len(entries)} lines of the form 'name class_id', and none from number "
            f"{first} on. Check the file and the range, which counts from 0."
        )
    return [LabelledImage(_locate(name, prefix, path), class_id) for name, class_id in chosen]


def _without_row_numbers(entries: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Drop a first column that counts the rows from 0, as pandas saves one."""
    bare = [
        (unquote(match[2]), class_id)
        for row, (name, class_id) in enumerate(entries)
        if (match := _ROW_NUMBER.fullmatch(name)) and match[1] == str(row)
    ]
    return bare if len(bare) == len(entries) else entries


def _locate(name: str, prefix: str, listing: FilePath) -> str:
    spellings = (name, name.replace("\\", "/"))
    if os.path.isdir(prefix):
        places = [f"{prefix.rstrip('/')}/{spelling.lstrip('/')}" for spelling in spellings]
    else:
        places = [prefix + spelling for spelling in spellings]
    if not prefix:
        places += [str(Path(listing).parent / spelling) for spelling in spellings]
    return next(filter(os.path.exists, places), places[0])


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
        self._source = source
        self._hits = {1: 0, 5: 0}
        self._hits_if_shifted = {-1: 0, 1: 0}

    def accuracy(self, top_n: int) -> float:
        """The fraction of the pictures so far whose class was among the best 1 or 5."""
        return self._hits[top_n] / max(self.images, 1)

    def access_tensor(self, tensor: Array) -> bool:
        for image, scores in zip(self._source.loaded, score_rows(tensor), strict=False):
            self.images += 1
            if image and np.isnan(scores).any():
                warn(f"The scores of {image.path} hold NaN. It counts as a miss.")
            elif image:
                best = best_classes(scores, 5)
                for top_n in self._hits:
                    self._hits[top_n] += image.class_id in best[:top_n]
                for shift in self._hits_if_shifted:
                    self._hits_if_shifted[shift] += image.class_id + shift == best[0]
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
