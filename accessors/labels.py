"""Reads class names, and lines them up with a network's classes."""

import re

from accessors.base import AccessorError, FilePath
from accessors.label_tables import narrowed_table
from accessors.text import is_header, read_lines, unquote
from graph_examples.support.notices import warn

_SEPARATOR = r"(?:\s*[,;:|=\t]\s*|\s+)"
_ID_FIRST = re.compile(rf"""\{{?\s*["']?([0-9]{{1,7}})(?:\.0)?["']?(?:\.\s+|{_SEPARATOR})(.+)""")
_ID_LAST = re.compile(r"""(.+)[,;\t]\s*"?([0-9]{1,7})"?""")
_SYNSET = re.compile(rf"""^["']?n[0-9]{{8}}["']?{_SEPARATOR}(?=.)""")
_BACKGROUND = re.compile(r"[\W_]*(background|dummy|unlabell?ed|none|\?\?\?)[\W_]*", re.IGNORECASE)
_IMAGENET_CLASSES = 1000
_MAX_TITLE_LINES = 3


def read_labels(path: FilePath, classes: int | None = None, background: bool = False) -> list[str]:
    """One name a line, with or without an id, a synset or more columns beside it.

    With `classes`, the result has exactly that many. `background` says that the network's class 0
    is the background, which a list may then leave out; so it may for ImageNet's 1001.
    """
    lines = [line for _, line in read_lines(path, keep_header=True)]
    lines = narrowed_table(lines) or lines[is_header(lines[0]) :]
    labels = _by_id(path, lines, classes) or [_name(line) for line in lines]
    if classes is None or len(labels) == classes:
        return labels
    starts_with_background = _BACKGROUND.fullmatch(labels[0])
    if len(labels) == classes + 1 and starts_with_background:
        warn(f"{path} starts with '{labels[0]}', a class that this network lacks. Skipping it.")
        return labels[1:]
    background |= classes == _IMAGENET_CLASSES + 1
    if len(labels) == classes - 1 and background and not any(map(_BACKGROUND.fullmatch, labels)):
        warn(f"{path} has {len(labels)} labels for {classes} classes. Taking 0 as the background.")
        return ["background", *labels]
    cure = (
        "Add or remove the odd line, which is often a first 'background' or a title."
        if abs(len(labels) - classes) == 1
        else "Give this network's list, with one label a line."
    )
    raise AccessorError(
        f"{path} has {len(labels)} labels, but the network has {classes} classes. {cure}"
    )


def is_background(label: str) -> bool:
    """Whether a label stands for no class."""
    return bool(_BACKGROUND.fullmatch(label))


def without_background(labels: list[str]) -> list[str]:
    """Drop a first label that stands for no class."""
    return labels[is_background(labels[0]) :]


def _name(text: str) -> str:
    return unquote(_SYNSET.sub("", unquote(text.rstrip(",;\t") or text)))


def _numbered(lines: list[str]) -> list[tuple[int, str]]:
    """The ids and names, if all lines but a title have an id in the same place."""
    for pattern, id_group in ((_ID_FIRST, 1), (_ID_LAST, 2)):
        matches = [pattern.fullmatch(line.rstrip(",;\t}")) for line in lines]
        title = next((row for row, match in enumerate(matches) if match), len(lines))
        found = [(int(match[id_group]), match[3 - id_group]) for match in matches if match]
        whole = title + len(found) == len(lines)
        if whole and title <= _MAX_TITLE_LINES and title < len(found) and min(found)[0] <= 1:
            return found
    return []


def _by_id(path: FilePath, lines: list[str], classes: int | None) -> list[str]:
    numbered = _numbered(lines)
    names = {index: _name(name) for index, name in numbered}
    if len(names) < len(numbered):
        raise AccessorError(f"{path} gives two labels the same id. Give each class one line.")
    if not names:
        return []
    if max(names) - min(names) + 1 == len(names):
        return [names[index] for index in sorted(names)]
    # With gaps, as in COCO, nothing but the ids can say where a name belongs.
    if classes not in (None, max(names) + 1):
        raise AccessorError(
            f"{path} has ids up to {max(names)} with gaps, but the network has {classes} classes. "
            "Give this network's list, counting from 0."
        )
    return [names.get(index, str(index)) for index in range(max(names) + 1)]
