"""The Python side of the thread pool: it owns the threads and the words that they share."""

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from graph_examples.backends.neon.executable import Executable
from graph_examples.backends.neon.jit import Library
from graph_examples.backends.neon.layout import LINE_WORDS, SLACK_BYTES, Job, Region, Seat
from graph_examples.graph import Array
from graph_examples.support import cpu
from graph_examples.support.errors import TargetError

_HUGE_PAGE = 2 * 2**20
_Entry = Callable[[int], int]


def allocate(size: int) -> Array:
    """Zeroed, aligned bytes with slack after them, in huge pages where that saves TLB misses."""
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


def _words(*shape: int) -> Array:
    count = int(np.prod(shape))
    return allocate(8 * count)[: 8 * count].view(np.int64).reshape(shape)


class _Shared:
    """Everything that native code touches. Workers hold it, so it outlives their last step."""

    def __init__(self, executable: Executable, arena: Array, weights: Array, threads: int) -> None:
        self.library = Library(executable.objects)
        self.job, self.seats = _words(Job.WORDS), _words(threads, Seat.WORDS)
        self.stamps = _words(executable.step_count)
        self.layer_times = _words(threads, len(executable.layers) + LINE_WORDS)
        routines = [self.library.address(name) for name in executable.routines]
        tables = {
            Job.STEPS: executable.steps,
            Job.TASKS: executable.tasks,
            Job.CALLS: executable.calls,
            Job.ROUTINES: np.array(routines, np.uint64),
            Job.COUNTERS: _words(executable.step_count, threads + 1, LINE_WORDS),
            Job.STAMPS: self.stamps,
        }
        for field, table in tables.items():
            self.job[field] = table.ctypes.data
        libc = ctypes.CDLL(None)
        self.job[Job.CLOCK_GETTIME] = ctypes.cast(libc.clock_gettime, ctypes.c_void_p).value
        self.job[Job.SYSCALL] = ctypes.cast(libc.syscall, ctypes.c_void_p).value
        self.job[Job.THREADS] = threads
        scratch = allocate(threads * executable.scratch_bytes)
        arguments = _words(threads, executable.most_arguments + LINE_WORDS)
        for thread, seat in enumerate(self.seats):
            seat[Seat.JOB], seat[Seat.THREAD] = self.job.ctypes.data, thread
            seat[Seat.ARGUMENTS] = arguments[thread].ctypes.data
            seat[Seat.LAYER_TIMES] = self.layer_times[thread].ctypes.data
            regions = seat[Seat.REGIONS :]
            regions[Region.ARENA], regions[Region.WEIGHTS] = arena.ctypes.data, weights.ctypes.data
            regions[Region.SCRATCH] = scratch.ctypes.data + thread * executable.scratch_bytes
        self._kept = tables, arena, weights, scratch, arguments

    def entry(self, name: str, thread: int = 0) -> Callable[[], int]:
        function: _Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(
            self.library.address(name)
        )
        seat = self.seats[thread].ctypes.data
        return lambda: function(seat)


class Pool:
    def __init__(self, executable: Executable, arena: Array, weights: Array, threads: int) -> None:
        threads = min(threads, int(np.diff(executable.steps).max(initial=1)))
        shared = self._shared = _Shared(executable, arena, weights, threads)
        self._start, self._work, self._settle = map(shared.entry, ("start", "work", "settle"))
        self._cores = preferred_cores(threads)
        workers: list[threading.Thread] = []
        self.close = weakref.finalize(self, _dismiss, shared, workers, os.getpid())
        for thread in range(1, threads):
            serve = shared.entry("serve", thread)
            worker = threading.Thread(target=_serve, args=(serve, shared, self._cores), daemon=True)
            try:
                worker.start()
            except RuntimeError as error:
                raise TargetError(f"Cannot start {threads} threads. Ask for fewer.") from error
            workers.append(worker)

    def run(self, first: int, end: int, *, profiling: bool = False) -> None:
        """Run the steps from `first` up to `end`. An interrupt stops the workers too."""
        job = self._shared.job
        self._settle()
        job[Job.FIRST_STEP], job[Job.END_STEP] = first, end
        job[Job.PROFILING], job[Job.ABORT] = profiling, 0
        if profiling:
            self._shared.layer_times.fill(0)
        try:
            with confined(self._cores):
                self._start()
                while not self._work():
                    pass
        except BaseException:
            job[Job.ABORT] = 1
            self._settle()
            raise

    def times(self) -> tuple[Array, Array]:
        """After a profiled run, in ns: when each step ended, and all threads' work by layer."""
        self._settle()
        return np.maximum.accumulate(self._shared.stamps), self._shared.layer_times.sum(axis=0)


def preferred_cores(threads: int) -> set[int] | None:
    """The big cores, if there are little ones too and the threads can do without them."""
    big = {core.index for core in cpu.big_cores()}
    return big if threads <= len(big) < len(os.sched_getaffinity(0)) else None


@contextmanager
def confined(cores: set[int] | None) -> Iterator[None]:
    """Keep the calling thread on `cores` for a while."""
    if cores is None:
        yield
        return
    before = os.sched_getaffinity(0)
    with suppress(OSError):  # A core may have gone offline.
        os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _serve(serve: Callable[[], int], keep_alive: _Shared, cores: set[int] | None) -> None:
    with confined(cores):
        serve()


def _dismiss(shared: _Shared, workers: list[threading.Thread], process: int) -> None:
    if os.getpid() != process:
        return
    shared.job[Job.ABORT] = shared.job[Job.STOP] = 1
    shared.entry("wake")()
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join()
