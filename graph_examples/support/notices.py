"""Warnings, which go to the `graph_examples` logger, and progress bars, which go to stderr."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from logging import LogRecord

Item = TypeVar("Item")
LOGGER = "graph_examples"
_listeners: list[Callable[[str], None]] = []


def warn(message: str) -> None:
    """Log a warning. Within `warnings_to`, it goes there and no further."""
    import logging  # Most runs have nothing to warn of, and start-up counts.

    logger = logging.getLogger(LOGGER)
    if _divert not in logger.filters:
        logger.addFilter(_divert)
    logger.warning("%s", message)


@contextmanager
def warnings_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Hand the warnings of a block to `listener`, in place of the logger's handlers."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def print_warning(message: str) -> None:
    print(f"WARNING: {message}", file=sys.stderr, flush=True)


def _divert(record: "LogRecord") -> bool:
    if _listeners:
        _listeners[-1](record.getMessage())
    return not _listeners


def progress(items: Collection[Item], title: str) -> Iterable[Item]:
    """Iterate over `items`, with a bar on a terminal once the wait is long enough to notice."""
    if not items or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, desc=title, leave=False, delay=0.3)
