"""Warnings and progress. Both go to stderr, so that stdout holds results alone."""

import sys
from collections.abc import Collection, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def warn(message: str) -> None:
    print(f"WARNING: {message}", file=sys.stderr, flush=True)


def progress(items: Collection[Item], title: str) -> Iterable[Item]:
    """Iterate over `items`, with a bar on a terminal once the wait is long enough to notice."""
    if not items or not sys.stderr.isatty():
        return items
    from tqdm import tqdm

    return tqdm(items, desc=title, leave=False, delay=0.3)
