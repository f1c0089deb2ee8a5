"""The words that Python and the native driver share. All are 64 bits wide."""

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


class Job(IntEnum):
    """What all threads share."""

    THREADS = 0
    STEPS = 1  # Each step's first task, and one more for the end.
    TASKS = 2  # Each task's first word in CALLS, likewise.
    CALLS = 3  # Routine, layer, the number of arguments, and the arguments.
    ROUTINES = 4
    COUNTERS = 5  # For each step: tasks finished, then tasks claimed from each thread's share.
    STAMPS = 6  # When each step ended, in nanoseconds.
    FIRST_STEP = 7
    END_STEP = 8
    PROFILING = 9
    CLOCK_GETTIME = 10
    SYSCALL = 11
    ABORT = 12
    STOP = 13
    EPOCH = LINE_WORDS  # Counts the runs. Idle workers sleep on it.
    BUSY = 2 * LINE_WORDS  # Workers that have not left the last run.
    WORDS = 3 * LINE_WORDS


class Seat(IntEnum):
    """One thread's own words, which are the argument of the driver's functions."""

    JOB = 0
    THREAD = 1
    ARGUMENTS = 2  # Room for one call's arguments.
    LAYER_TIMES = 3
    REGIONS = 4
    WORDS = LINE_WORDS
