"""The words that Python and the native thread pool share. All are 64 bits wide."""

from enum import IntEnum

LINE_WORDS = 16  # Counters lie this far apart, so that no two threads share a cache line.
REGION_SHIFT = 56
# Kernels may read this far past the end of a buffer, and never write there.
SLACK_BYTES = 1024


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
    COUNTERS = 6  # For each step: tasks finished, then tasks claimed from each thread's share.
    STAMPS = 7  # When each step ended, in nanoseconds.
    FIRST_STEP = 8
    END_STEP = 9
    PROFILING = 10
    CLOCK_GETTIME = 11
    SYSCALL = 12
    ABORT = 13
    STOP = 14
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
