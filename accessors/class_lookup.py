"""Finds a class's number from what a list or a folder calls it."""

import re
from collections.abc import Sequence
from functools import cached_property
from unicodedata import normalize

from accessors.base import AccessorError
from graph_examples.support.samples import IMAGENET_LABELS, IMAGENET_SYNSETS, sample_path

_SYNSET = re.compile(r"n[0-9]{8}(?![0-9])")
IMAGENET_CLASSES = (1000, 1001)  # The extra one is a background, and comes first.


class ClassLookup:
    """Looks up names, synsets and numbers. Without `labels`, 1000 classes are ImageNet's."""

    def __init__(self, labels: Sequence[str] | None = None, classes: int | None = None) -> None:
        self._classes = classes or len(labels or ()) or IMAGENET_CLASSES[0]
        self._is_imagenet = self._classes in IMAGENET_CLASSES
        self._given = labels

    def find(self, name: str) -> int | None:
        """Return the class's number, or None if no class is called that."""
        found = self._whole.get(plain_name(name)) or self._synonyms.get(plain_name(name))
        if found and len(found) > 1:
            raise AccessorError(
                f"'{name}' is the name of classes {' and '.join(map(str, found))}. "
                "Give its number or its synset instead."
            )
        if found or name.isdecimal():
            return found[0] if found else int(name)
        synset = _SYNSET.match(name.lower())
        if not synset or synset[0] not in self._synsets:
            return None
        place = self._synsets[synset[0]]
        if self._is_imagenet:
            return place + self._classes - len(self._synsets)
        return self.find(_sample_lines(IMAGENET_LABELS)[place])

    @cached_property
    def _labels(self) -> Sequence[str]:
        if self._given or not self._is_imagenet:
            return self._given or ()
        return ("background", *_sample_lines(IMAGENET_LABELS))[-self._classes :]

    @cached_property
    def _whole(self) -> dict[str, list[int]]:
        return _by_name([[label] for label in self._labels])

    @cached_property
    def _synonyms(self) -> dict[str, list[int]]:
        return _by_name([label.split(",") for label in self._labels])

    @cached_property
    def _synsets(self) -> dict[str, int]:
        return {synset: place for place, synset in enumerate(_sample_lines(IMAGENET_SYNSETS))}


def _by_name(names: Sequence[Sequence[str]]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for class_id, synonyms in enumerate(names):
        for name in set(map(plain_name, synonyms)):
            found.setdefault(name, []).append(class_id)
    return found


def plain_name(name: str) -> str:
    """Drop what a folder's name does differently: its case, its accents' form and its spaces."""
    return " ".join(normalize("NFC", name).replace("_", " ").casefold().split())


def _sample_lines(name: str) -> list[str]:
    return sample_path(name).read_text(encoding="utf-8").splitlines()
