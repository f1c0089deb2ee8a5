"""The Python side of the thread pool: it owns the threads and the words that they share."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.layout import (
    FRAME_STEP,
    LINE_WORDS,
    JobWord,
    Region,
    ThreadWord,
    allocate,
)
from graph_examples.codegen.linker import LoadedCode
from graph_examples.frames.fitting import Fitter
from graph_examples.graph import Array
from graph_examples.support import cpu
from graph_examples.support.affinity import Cores, confined, move_to
from graph_examples.support.errors import TargetError

_Entry = Callable[[ctypes.c_void_p], int]


def _words(*shape: int) -> Array:
    count = int(np.prod(shape))
    return allocate(8 * count)[: 8 * count].view(np.int64).reshape(shape)


class _Shared:
    """Everything that native code touches. Workers hold it, so it outlives their last step."""

    def __init__(self, model: CompiledModel, code: LoadedCode, arena: Array, threads: int) -> None:
        self.code, table = code, model.table
        self.job, self.thread_words = _words(JobWord.WORDS), _words(threads, ThreadWord.WORDS)
        self.stamps, self.frame = _words(table.step_count), _words(2)
        self.node_times = _words(threads, len(model.nodes) + LINE_WORDS)
        routines = [self.code.address(name) for name in model.routines]
        tables = {
            JobWord.STEPS: table.steps,
            JobWord.GROUPS: table.groups,
            JobWord.TASKS: table.tasks,
            JobWord.LOOPS: table.loops,
            JobWord.ROUTINES: np.array(routines, np.uint64),
            JobWord.COUNTERS: _words(table.step_count + 1, threads + 1, LINE_WORDS),
            JobWord.STAMPS: self.stamps,
            JobWord.FRAME: self.frame,
        }
        for field, words in tables.items():
            self.job[field] = words.ctypes.data
        libc = ctypes.CDLL(None)
        self.job[JobWord.CLOCK_GETTIME] = ctypes.cast(libc.clock_gettime, ctypes.c_void_p).value
        self.job[JobWord.SYSCALL] = ctypes.cast(libc.syscall, ctypes.c_void_p).value
        self.job[JobWord.THREADS] = threads
        scratch = allocate(threads * model.scratch_bytes)
        arguments = _words(threads, table.most_arguments + LINE_WORDS)
        for thread, own in enumerate(self.thread_words):
            own[ThreadWord.JOB], own[ThreadWord.THREAD] = self.job.ctypes.data, thread
            own[ThreadWord.ARGUMENTS] = arguments[thread].ctypes.data
            own[ThreadWord.NODE_TIMES] = self.node_times[thread].ctypes.data
            regions = own[ThreadWord.REGIONS :]
            regions[Region.ARENA] = arena.ctypes.data
            regions[Region.WEIGHTS] = 0 if model.pieces else model.weights.ctypes.data
            regions[Region.SCRATCH] = scratch.ctypes.data + thread * model.scratch_bytes
        self._kept = tables, arena, model.weights, model.pieces, scratch, arguments

    def entry(self, name: str, thread: int = 0) -> Callable[[], int]:
        function: _Entry = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(
            self.code.address(name)
        )
        return partial(function, ctypes.c_void_p(self.thread_words[thread].ctypes.data))


class ThreadPool:
    """Runs a model's steps on the calling thread and its workers, on `cores` if they are given."""

    def __init__(
        self, model: CompiledModel, code: LoadedCode, arena: Array, cores: Cores | None = None
    ) -> None:
        threads = min(model.threads, model.table.most_tasks)
        shared = self._shared = _Shared(model, code, arena, threads)
        self._start, self._work, self._settle = map(shared.entry, ("start", "work", "settle"))
        self._cores = cores or preferred_cores(threads)
        self._job, self._frame = shared.job.data, shared.frame.data  # Quicker to write than arrays.
        self._has_workers = threads > 1
        self._asked: tuple[int, int, bool] | None = None  # What the job's words say.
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
        job = self._job
        if self._has_workers:
            self._settle()
        if self._asked != (asked := (first, end, profiling)):  # A small model notices the stores.
            job[JobWord.FIRST_STEP], job[JobWord.END_STEP] = first, end
            job[JobWord.PROFILING], job[JobWord.ABORT] = profiling, 0
            self._asked = asked
        if profiling:
            self._shared.node_times.fill(0)
        before = self._cores and move_to(self._cores)
        try:
            self._start()
            while not self._work():
                pass
        except BaseException:
            self._asked = None
            job[JobWord.ABORT] = 1
            self._settle()
            raise
        finally:
            if before:
                os.sched_setaffinity(0, before)

    def fit(self, fitter: Fitter) -> None:
        """Fit the frame that `fitter` is aimed at."""
        self._frame[0], self._frame[1] = fitter.fit_address, fitter.address
        self.run(FRAME_STEP, 0)

    def times(self) -> tuple[Array, Array]:
        """When each step of a profiled run ended, and all threads' work on each node, in ns."""
        self._settle()
        return np.maximum.accumulate(self._shared.stamps), self._shared.node_times.sum(axis=0)


def preferred_cores(threads: int) -> Cores | None:
    """The big cores, if there are little ones too and the threads can do without them."""
    big = frozenset(core.index for core in cpu.big_cores())
    return big if threads <= len(big) < len(os.sched_getaffinity(0)) else None


def _serve(serve: Callable[[], int], keep_alive: _Shared, cores: Cores | None) -> None:
    with confined(cores):
        serve()


def _dismiss(shared: _Shared, workers: list[threading.Thread], process: int) -> None:
    if os.getpid() != process:
        return
    shared.job[JobWord.ABORT] = shared.job[JobWord.STOP] = 1
    shared.entry("wake")()
    for worker in workers:
        if worker is not threading.current_thread():
            worker.join()
