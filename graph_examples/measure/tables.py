"""Rows of results as aligned text or as CSV. Names from a model file stay text in both."""

import csv
import io
import os
from collections.abc import Iterable, Sequence

from graph_examples.support.files import write_bytes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """Put `text` on one line, with nothing that a terminal would obey."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """Lay rows out in columns. `align` holds "<" or ">" for each."""
    from tabulate import tabulate  # Late, since a plain run prints no table.

    lines = [[printable(cell) for cell in row] for row in (headers, *rows)]
    sides = ["left" if side == "<" else "right" for side in align]
    return tabulate(lines, tablefmt="plain", colalign=sides, disable_numparse=True)


def format_ms(milliseconds: float) -> str:
    """Show a time with at least three significant digits, down to the microsecond."""
    decimals = 3 if milliseconds < 1 else 2 if milliseconds < 100 else 1
    return f"{milliseconds:.{decimals}f}"


def write_csv(
    path: str | os.PathLike[str], headers: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Write a CSV file. Text that a spreadsheet would run as a formula gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in (headers, *rows))
    write_bytes(path, text.getvalue().encode(errors="replace"))


def _inert(cell: object) -> object:
    if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell
