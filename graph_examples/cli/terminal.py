"""Prints results while a progress bar is showing."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout


@contextmanager
def above(bar: object) -> Iterator[None]:
    """Hold back what a block prints, and wipe the bar first, lest the two share a line.

    `bar` comes from `notices.progress`, and draws itself again at its next step.
    """
    with redirect_stdout(io.StringIO()) as lines:
        yield
    if wipe := getattr(bar, "clear", None):
        wipe()
    print(lines.getvalue(), end="", flush=True)
