"""Memory that routines may work in."""

import mmap
from contextlib import suppress

import numpy as np

from graph_examples.backends.neon.layout import SLACK_BYTES
from graph_examples.graph import Array

_HUGE_PAGE = 2 * 2**20


def allocate(size: int) -> Array:
    """Map aligned zero bytes with slack after them, in huge pages where that saves TLB misses."""
    size += SLACK_BYTES
    alignment = _HUGE_PAGE if size > _HUGE_PAGE // 4 else mmap.PAGESIZE
    try:
        block = mmap.mmap(-1, size + 2 * alignment, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError from error
    if alignment == _HUGE_PAGE:
        with suppress(OSError):
            block.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(block, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]
