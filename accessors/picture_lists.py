"""Reads labelled pictures: from a list, or from a folder for each class."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from unicodedata import normalize

from accessors.base import AccessorError, FilePath
from accessors.class_lookup import IMAGENET_CLASSES, ClassLookup
from accessors.pictures import PICTURE_SUFFIXES, list_pictures
from accessors.text import read_lines, unquote
from graph_examples.support.notices import warn

# The form with an exponent is what numpy.savetxt writes.
_NUMBER = r'"?-?(?:[0-9](?:\.[0-9]+)?[eE]\+0?[0-8]|[0-9]{1,9}(?:\.0+)?)"?'
_ID = rf"(?P<id>{_NUMBER})"
_SUFFIX = f"(?i:{'|'.join(map(re.escape, PICTURE_SUFFIXES))})"
_NAME_FIRST = re.compile(rf"(?P<name>.*[^\s,;|])[\s,;|]+{_ID}")
_CLASS_FIRST = re.compile(rf'{_ID}[\s,;|]+(?P<name>[^\s,;|].*{_SUFFIX}"?)')
_WITH_NOTE = re.compile(rf'(?P<name>.*{_SUFFIX}"?)[\s,;|]+{_ID}\s*[,;\t]\s*"?[^\W\d].*')
_WORD = r"[^\s,;|]"
# The class is a synset or a name, which may hold spaces or end in a number.
_NAMED_AFTER_PICTURE = (
    re.compile(rf'(?P<name>.*{_SUFFIX}"?)[\s,;|]+(?P<id>(?!{_NUMBER}(?:[\s,;|]|$)|\(){_WORD}.*)'),
    # A cell such as "30 km/h" is a name too, though it starts with a number.
    re.compile(rf'(?P<name>.*{_SUFFIX}"?)\s*[,;\t|]\s*(?P<id>{_NUMBER} +{_WORD}.*)'),
)
_NAMED_BEFORE_PICTURE = (
    re.compile(
        rf'(?P<id>(?!{_NUMBER}[\s,;|])[^/\\]*{_WORD})\s*[,;\t|]\s*(?P<name>{_WORD}.*{_SUFFIX}"?)'
    ),
    re.compile(rf'(?P<id>n[0-9]{{8}})\s+(?P<name>.*{_SUFFIX}"?)'),
    re.compile(rf'"?(?P<name>(?:.*[/\\])?(?P<id>[^/\\]+)[/\\][^/\\]*{_SUFFIX})"?'),
)
_ROW_NUMBER = re.compile(r"([0-9]+)[,;\t](.+)")
_PICTURE_NAME = re.compile(rf"{_SUFFIX}\b|[0-9]$")


@dataclass(frozen=True)
class LabelledImage:
    path: str
    class_id: int


def read_validation_list(
    path: FilePath,
    prefix: str = "",
    first: int = 0,
    last: int | None = None,
    find_class: Callable[[str], int | None] | None = None,
) -> list[LabelledImage]:
    """Entries `first` to `last` inclusive, from 0, of a list whose lines are `name class`.

    `prefix` is the pictures' folder, or the start of their paths. Without one, names are relative
    to the working folder, or else to the list. `find_class` gives the number of a class that is
    named, and by default knows ImageNet's names and synsets.
    """
    find_class = find_class or ClassLookup().find
    entries: list[tuple[str, int]] = []
    for number, line in read_lines(path):
        if entry := _entry(line.rstrip(",;\t"), find_class):
            entries.append(entry)
        elif entries or _PICTURE_NAME.search(line):  # Otherwise it is a title or a header.
            raise AccessorError(
                f"Line {number} of {path} is '{line[:80]}'. Write a file name, then a space, tab "
                "or comma, then the class's number, its synset or its name among the labels."
            )
    entries = _without_row_numbers(entries)
    _refuse_stray_row(entries, prefix, path)
    chosen = entries[first : None if last is None else last + 1]
    if not chosen:
        raise AccessorError(
            f"{path} has {len(entries)} lines of the form 'name class_id', and none from number "
            f"{first} on. Check the file and the range, which counts from 0."
        )
    return [LabelledImage(locate(name, prefix, path), class_id) for name, class_id in chosen]


def _refuse_stray_row(entries: list[tuple[str, int]], prefix: str, listing: FilePath) -> None:
    """Refuse a row such as a spreadsheet's total, which would count as a missed picture."""
    bare = [name for name, _ in entries if not name.lower().endswith(PICTURE_SUFFIXES)]
    if len(bare) == 1 < len(entries) and not os.path.exists(locate(bare[0], prefix, listing)):
        raise AccessorError(f"{listing} lists '{bare[0]}', which is no picture. Remove that line.")


def _entry(text: str, find_class: Callable[[str], int | None]) -> tuple[str, int] | None:
    """Split a line into a picture's name and its class."""

    def named(form: re.Pattern[str]) -> tuple[str, int] | None:
        if not (match := form.fullmatch(text)):
            return None
        first_cell = re.split(r"[,;\t|]", match["id"])[0]
        for name in (match["id"], first_cell):
            if (class_id := find_class(unquote(name))) is not None:
                return unquote(match["name"]), class_id
        return None

    def numbered(form: re.Pattern[str]) -> tuple[str, int] | None:
        if not (match := form.fullmatch(text)):
            return None
        class_id = float(match["id"].strip('"'))
        return (unquote(match["name"]), int(class_id)) if class_id.is_integer() else None

    for form in _NAMED_AFTER_PICTURE:
        if form.fullmatch(text):
            return named(form)
    entries = chain(
        map(numbered, (_WITH_NOTE, _NAME_FIRST, _CLASS_FIRST)), map(named, _NAMED_BEFORE_PICTURE)
    )
    return next(filter(None, entries), None)


def read_class_folders(
    folder: FilePath, find_class: Callable[[str], int | None], classes: int, is_unnamed: bool
) -> list[LabelledImage]:
    """List the pictures in each subfolder, which is called by its class.

    If the model's classes are unnamed and there is a folder for each, they count in sorted order.
    """
    pictures = list_pictures(folder)
    if loose := next((path for path in pictures if path.parent == Path(folder)), None):
        raise AccessorError(
            f"{loose} is in no class's folder. Move it into one, or give a list of the pictures "
            "and their classes."
        )
    names = [path.relative_to(folder).parts[0] for path in pictures]
    ids = {name: find_class(name) for name in sorted(set(names))}
    if is_unnamed and classes not in IMAGENET_CLASSES:
        _refuse_two_orders(folder, list(ids), classes)
    unknown = [name for name, class_id in ids.items() if class_id is None]
    if unknown and not (is_unnamed and len(ids) == classes):
        raise AccessorError(
            f"No class is called '{unknown[0]}', as a folder in {folder} is. Name each folder by "
            "its class's number, synset or label, or give the model's labels."
        )
    if unknown:
        warn(f"The classes have no labels, so the folders in {folder} count in sorted order.")
        ids = {name: place for place, name in enumerate(ids)}
    pairs = zip(pictures, names, strict=True)
    return [LabelledImage(str(path), ids[name] or 0) for path, name in pairs]


def _refuse_two_orders(folder: FilePath, names: list[str], classes: int) -> None:
    """Refuse numbers that sort otherwise as text, since a model may have learnt either order."""
    width = len(str(classes - 1))
    is_numbered = all(name.isdecimal() for name in names)
    if is_numbered and any(len(name) < width and int(name) > 1 for name in names):
        raise AccessorError(
            f"The folders in {folder} are numbered, and the model has no labels, so its class 2 "
            "may be folder 2 or, sorted as text by torchvision and Keras, folder 10. Give labels "
            f"that list the folders' names in the model's order, or rename 2 to {2:0{width}} and "
            "so on if the numbers are the classes."
        )


def _without_row_numbers(entries: list[tuple[str, int]]) -> list[tuple[str, int]]:
    """Drop a first column that counts the rows from 0, as pandas saves one."""
    bare = [
        (unquote(match[2]), class_id)
        for row, (name, class_id) in enumerate(entries)
        if (match := _ROW_NUMBER.fullmatch(name)) and match[1] == str(row)
    ]
    return bare if len(bare) == len(entries) else entries


def locate(name: str, prefix: str, listing: FilePath) -> str:
    """Find a picture, perhaps under the name that another system or an editor has respelt."""
    plain = name.replace("\\", "/").replace("\xa0", " ")
    spellings = dict.fromkeys((name, plain, normalize("NFC", plain), normalize("NFD", plain)))
    if os.path.isdir(prefix):
        places = [f"{prefix.rstrip('/')}/{spelling.lstrip('/')}" for spelling in spellings]
    else:
        places = [prefix + spelling for spelling in spellings]
    if not prefix:
        places += [str(Path(listing).parent / spelling) for spelling in spellings]
    return next(filter(os.path.exists, places), places[0])
