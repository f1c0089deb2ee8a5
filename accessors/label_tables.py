"""Reduces a table of classes with three or more columns to its ids and names."""

import csv
import re
from collections.abc import Sequence

_ID = re.compile(r"[0-9]{1,7}(\.0)?")
# A number, a WordNet synset, a Freebase id or a colour.
_CODE = re.compile(r"[-+]?[0-9.,]+|n[0-9]{8}|/[a-z]/\w+|#[0-9a-fA-F]{6}")
_NAME_HEADS = ("displayname", "name", "names", "classname", "labelname", "label", "class")
_ID_HEADS = frozenset({"id", "idx", "index", "classid", "number"})
_MAX_TITLE_LINES = 3


def narrowed_table(lines: Sequence[str]) -> list[str] | None:
    """A line of id and name for each row, or None if `lines`, header and all, are no such table."""
    for separator in "\t;|,":
        rows = _cells(lines, separator)
        for skipped in range(min(_MAX_TITLE_LINES + 1, len(rows) - 1)):
            head = rows[skipped - 1] if skipped else []
            heads = [re.sub(r"[\W_]", "", cell.lower()) for cell in head]
            if found := _reduced(rows[skipped:], heads, separator):
                return found
    return None


def _cells(lines: Sequence[str], separator: str) -> list[list[str]]:
    """In `0,tench, Tinca tinca`, the comma with a space after it is part of the name."""
    rows = []
    for line in lines:
        is_tight = separator == "," and not line.partition(",")[2].startswith(" ")
        text = line.replace(", ", "\0") if is_tight else line
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        rows.append([cell.replace("\0", ", ").strip() for cell in cells])
    return rows


def _reduced(rows: list[list[str]], heads: list[str], separator: str) -> list[str] | None:
    widths = {len(row) for row in rows}
    # Ragged rows with no header are a list whose names have commas of their own.
    is_ragged = separator == "," and len(widths) > 1 and len(heads) < max(widths)
    if min(widths) < 2 or max(widths) < 3 or is_ragged:
        return None
    columns = list(zip(*rows, strict=False))
    codes = [place for place, cells in enumerate(columns) if all(map(_CODE.fullmatch, cells))]
    texts = [place for place, cells in enumerate(columns) if place not in codes and any(cells)]
    named = [place for head in _NAME_HEADS for place in texts if heads[place:][:1] == [head]]
    if not texts or not (codes or named):
        return None
    names = columns[(named or texts)[0]]
    numbered = [place for place in codes if all(map(_ID.fullmatch, columns[place]))]
    ids = [place for place in numbered if _ID_HEADS.intersection(heads[place:][:1])]
    ids += [place for place in numbered if place == 0 or _counts_rows(columns[place])]
    if not ids or min(map(float, columns[ids[0]])) > 1:
        return [f"{index}\t{name}" for index, name in enumerate(names)]
    return [f"{index}\t{name}" for index, name in zip(columns[ids[0]], names, strict=True)]


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = sorted(map(float, cells))
    return numbers == [numbers[0] + step for step in range(len(numbers))]
