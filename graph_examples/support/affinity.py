"""Reads a choice of cores, such as 4-7, and keeps a thread on them."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby

from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.options import option_name

Cores = frozenset[int]
_MOST_CORES = 1024  # A cpu_set_t has room for no more.


def parse_cores(text: str) -> Cores:
    """Read numbers and ranges with commas between them, as taskset does."""
    cores: set[int] = set()
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (1, 0)
        if not first <= last < _MOST_CORES:
            raise ValueError(f"'{text}' is no list of cores, such as 4-7 or 0,2,4-5")
        cores.update(range(first, last + 1))
    if len(cores) > MAX_THREADS:
        raise ValueError(f"'{text}' has more than {MAX_THREADS} cores")
    return frozenset(cores)


def format_cores(cores: Collection[int]) -> str:
    """Spell cores as `parse_cores` reads them."""
    runs = groupby(enumerate(sorted(cores)), lambda pair: pair[1] - pair[0])
    spans = ([core for _, core in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def usable_cores() -> Cores:
    """Find the cores that are online and in this process's cpuset. It need not be on them now."""
    with confined(frozenset(range(_MOST_CORES))):
        return frozenset(os.sched_getaffinity(0))


def require_cores(wanted: Cores, usable: Cores, machine: str = "this machine") -> None:
    if missing := wanted - usable:
        raise InputError(
            f"{option_name('cores', format_cores(wanted))}: core {min(missing)} of {machine} is "
            f"absent, offline or forbidden to this process. Choose among {format_cores(usable)}."
        )


def move_to(cores: Cores | None) -> set[int] | None:
    """Move the calling thread to `cores`. Returns those that it had, unless it has not moved."""
    if not cores or (before := os.sched_getaffinity(0)) == cores:
        return None
    with suppress(OSError):  # A core may have gone offline.
        os.sched_setaffinity(0, cores)
    return before


@contextmanager
def confined(cores: Cores | None) -> Iterator[None]:
    """Keep the calling thread on `cores` for a while. Threads that it starts stay on them."""
    before = move_to(cores)
    try:
        yield
    finally:
        if before:
            os.sched_setaffinity(0, before)
