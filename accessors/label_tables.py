"""Reduces a table of classes with three or more columns to its ids and names."""

import csv
import re
from collections.abc import Sequence

_ID = re.compile(r"[0-9]{1,7}(\.0+)?")
# A number, a WordNet synset, a Freebase id or a colour.
_CODE = re.compile(r"[-+]?[0-9.,]+|n[0-9]{8}|/[a-z]/\w+|#[0-9a-fA-F]{6}")
_NAME_HEADS = ("displayname", "name", "names", "classname", "labelname", "label", "class")
_ID_HEADS = frozenset({"id", "idx", "index", "classid", "number"})
_MAX_TITLE_LINES = 3


def narrowed_table(lines: Sequence[str]) -> list[str] | None:
    """A line of id and name for each row, or None if `lines`, header and all, are no such table."""
    for separator in (mark for mark in "\t;|," if mark in lines[-1]):
        for skipped in range(min(_MAX_TITLE_LINES + 1, len(lines) - 1)):
            head = _cells(lines[skipped - 1], separator) if skipped else []
            if any(map(_CODE.fullmatch, head)):
                break  # A row, and no title.
            heads = [re.sub(r"[\W_]", "", cell.lower()) for cell in head]
            rows = [_cells(line, separator, len(heads)) for line in lines[skipped:]]
            if found := _reduced(rows, heads, separator):
                return found
    return None


def _cells(line: str, separator: str, columns: int = 0) -> list[str]:
    """Split a line into its cells.

    In `0,tench, Tinca tinca`, the comma with a space after it is part of the name, unless a header
    has as many `columns` as the line has fields.
    """

    def split(text: str) -> list[str]:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
        return [cell.replace("\0", ", ").strip() for cell in cells]

    cells = split(line)
    is_tight = separator == "," and not line.partition(",")[2].startswith(" ")
    return split(line.replace(", ", "\0")) if is_tight and len(cells) != columns else cells


def _reduced(rows: list[list[str]], heads: list[str], separator: str) -> list[str] | None:
    widths = {len(row) for row in rows}
    # Ragged rows with no header are a list whose names have commas of their own.
    is_ragged = separator == "," and len(widths) > 1 and len(heads) < max(widths)
    if min(widths) < 2 or max(widths) < 3 or is_ragged:
        return None
    columns = list(zip(*rows, strict=False))
    codes = [place for place, cells in enumerate(columns) if all(map(_CODE.fullmatch, cells))]
    texts = [place for place, cells in enumerate(columns) if place not in codes and any(cells)]
    uncoded = [place for place in range(min(len(heads), len(columns))) if place not in codes]
    named = [place for head in _NAME_HEADS for place in uncoded if heads[place] == head]
    if not texts or not (codes or named):
        return None
    names = [name or str(row) for row, name in enumerate(columns[(named or texts)[0]])]
    numbered = [place for place in codes if all(map(_ID.fullmatch, columns[place]))]
    ids = [place for place in numbered if _ID_HEADS.intersection(heads[place:][:1])]
    ids += [place for place in numbered if place == 0 or _counts_rows(columns[place])]
    if not ids or min(map(float, columns[ids[0]])) > 1:
        return [f"{index}\t{name}" for index, name in enumerate(names)]
    return [
        f"{float(index):.0f}\t{name}" for index, name in zip(columns[ids[0]], names, strict=True)
    ]


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = sorted(map(float, cells))
    return numbers == [numbers[0] + step for step in range(len(numbers))]
