"""Rows of results as aligned text or as CSV. Names from a model file stay text in both."""

import csv
import io
import math
import os
import shutil
import sys
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from graph_examples.support.files import write_bytes

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_LEAST_WIDTH = 80
_GAP = "  "
_LONGEST_WHOLE_WORD = 16
_JOINERS = "\u200c\u200d"  # Persian and emoji are spelt with them.


def printable(text: str) -> str:
    """Put `text` on one line, with nothing that a terminal would obey."""
    return "".join(letter if _is_text(letter) else "?" for letter in text)


def _is_text(letter: str) -> bool:
    return letter.isprintable() or letter in _JOINERS or unicodedata.category(letter) == "Zs"


def page_width() -> int:
    """80 columns, or all those of a wider terminal."""
    is_terminal = sys.stdout is not None and sys.stdout.isatty()
    return max(_LEAST_WIDTH, shutil.get_terminal_size().columns if is_terminal else 0)


def paragraph(text: str, indent: str = "") -> str:
    """Wrap `text` to the page. Flags and paths stay whole, so that they can be copied."""
    return textwrap.fill(
        printable(text),
        page_width(),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


class Columns:
    """Lays out a header and rows like `samples` within the page, and drops no letter.

    `align` holds "<" or ">" for each column. Only those on the left are narrowed. A name that is
    too long for the first column gets a line of its own, and other text wraps in its column.
    """

    def __init__(self, samples: Iterable[Sequence[str]], align: str) -> None:
        self._align, self._page = align, page_width()
        columns = list(zip(*samples, strict=True))
        self._widths = widths = [max(map(len, texts)) for texts in columns]
        least = [len(columns[0][0]), *map(_least_width, columns[1:], align[1:])]
        for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - self._page):
            if roomy := [place for place, width in enumerate(widths) if width > least[place]]:
                widths[max(reversed(roomy), key=widths.__getitem__)] -= 1

    def format(self, row: Sequence[str]) -> str:
        name, *others = map(printable, row)
        lines = []
        if len(name) > self._widths[0]:
            lines, name = textwrap.wrap(name, self._page), ""
        columns = list(zip([name, *others], self._align, self._widths, strict=True))
        pieces = [
            textwrap.wrap(text, width) if side == "<" and len(text) > width else [text]
            for text, side, width in columns
        ]
        for texts in zip_longest(*pieces, fillvalue=""):
            padded = map("{:{}{}}".format, texts, self._align, self._widths)
            lines.append(_GAP.join(padded).rstrip())
        return "\n".join(lines)


def _least_width(texts: Sequence[str], side: str) -> int:
    if side == ">":
        return max(map(len, texts))
    return min(max(map(len, " ".join(texts).split()), default=1), _LONGEST_WHOLE_WORD)


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> str:
    """Lay rows out in columns. `align` holds "<" or ">" for each."""
    lines = [headers, *rows]
    return "\n".join(map(Columns(lines, align).format, lines))


def format_ms(milliseconds: float) -> str:
    """Show a time with at least three significant digits, down to the microsecond."""
    decimals = 3 if milliseconds < 1 else 2 if milliseconds < 100 else 1
    return f"{milliseconds:.{decimals}f}"


def format_rate(per_second: float) -> str:
    """Show frames or runs a second, with at least three significant digits."""
    return f"{per_second:.0f}" if per_second >= 100 else f"{per_second:#.3g}".rstrip(".")


def format_error(relative_l2: float | None) -> str:
    if relative_l2 is None or not math.isfinite(relative_l2):  # JSON holds neither.
        return "-"
    return f"{relative_l2:.1e}" if relative_l2 else "0"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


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
