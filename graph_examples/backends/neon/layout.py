"""The memory that Python and native code share: 64-bit words, and blocks for the routines."""

import mmap
from contextlib import suppress
from enum import IntEnum

import numpy as np

from graph_examples.graph import Array

LINE_WORDS = 16  # Counters lie this far apart, so that no two threads share a cache line.
REGION_SHIFT = 56
FRAME_STEP = -1  # A step before the call table's, which fits a frame to an input.
# Kernels may read this far past the end of a buffer, and never write there.
SLACK_BYTES = 1024
_HUGE_PAGE = 2 * 2**20


class Region(IntEnum):
    """The top byte of a call's argument. The driver adds that region's address to the rest."""

    NUMBER = 0
    ARENA = 1
    WEIGHTS = 2
    SCRATCH = 3


class JobWord(IntEnum):
    """The words that all threads share."""

    THREADS = 0
    STEPS = 1  # This and the next three are the addresses of `CallTable`'s words.
    GROUPS = 2
    TASKS = 3
    LOOPS = 4
    ROUTINES = 5
    COUNTERS = 6  # From `FRAME_STEP` on: tasks finished, then those claimed from each share.
    STAMPS = 7  # When each step ended, in nanoseconds.
    FIRST_STEP = 8
    END_STEP = 9
    PROFILING = 10
    CLOCK_GETTIME = 11
    SYSCALL = 12
    ABORT = 13
    STOP = 14
    FRAME = 15  # For `FRAME_STEP`: two words, which are the addresses of `fit` and of its block.
    EPOCH = LINE_WORDS  # Counts the runs. Idle workers sleep on it.
    BUSY = 2 * LINE_WORDS  # Workers that have not left the last run.
    WORDS = 3 * LINE_WORDS


class ThreadWord(IntEnum):
    """One thread's own words, which are the argument of the driver's functions."""

    JOB = 0
    THREAD = 1
    ARGUMENTS = 2  # Room for one call's arguments.
    NODE_TIMES = 3
    REGIONS = 4
    WORDS = LINE_WORDS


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
