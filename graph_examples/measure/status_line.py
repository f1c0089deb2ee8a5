"""One line on stderr that says how a long wait is going."""

import shutil
import sys
import time
from typing import Self

from graph_examples.support.tables import printable

_SECONDS_BETWEEN_LOG_LINES = 30


class StatusLine:
    """On a terminal it is redrawn in place. A log gets a line now and then, as a sign of life."""

    def __init__(self, quiet_seconds: float = 0) -> None:
        self._drawn = 0
        self._next_log_line = time.monotonic() + quiet_seconds

    def show(self, text: str) -> None:
        if sys.stderr.isatty():
            self._draw(printable(text)[: (shutil.get_terminal_size().columns or 80) - 1])
        elif time.monotonic() >= self._next_log_line:
            self._next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            print(printable(text), file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def clear(self) -> None:
        """Wipe the line, so that something else may be printed."""
        if self._drawn:
            self._draw("")

    def _draw(self, text: str) -> None:
        print(f"\r{text:{self._drawn}}", end="\r", file=sys.stderr, flush=True)
        self._drawn = len(text)
