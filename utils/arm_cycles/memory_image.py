"""Lays out in one file all that the driver reads and writes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.layout import LINE_WORDS, SLACK_BYTES, JobWord, Region, ThreadWord
from graph_examples.graph import Array
from utils.arm_cycles.executable import MEMORY_ADDRESS, Executable

_PAGE = 4096


class MemoryImage:
    """The file that the program maps. Afterwards it holds the outputs."""

    def __init__(
        self,
        file: Path,
        model: CompiledModel,
        program: Executable,
        inputs: Sequence[Array],
        threads: int = 1,
    ) -> None:
        self._file, self._model = file, model
        self._contents: dict[int, Array] = {}
        self._size = 0
        words = np.zeros((threads, ThreadWord.WORDS), np.int64)
        job = np.zeros(JobWord.WORDS, np.int64)
        self._place(words)
        words[:, ThreadWord.JOB] = self._place(job)
        words[:, ThreadWord.THREAD] = range(threads)
        regions = words[:, ThreadWord.REGIONS :]
        regions[:, Region.ARENA] = self._arena = self._reserve(model.arena_bytes)
        regions[:, Region.WEIGHTS] = self._place(model.weights)
        for own, own_regions in zip(words, regions, strict=True):
            own[ThreadWord.ARGUMENTS] = self._reserve(8 * model.table.most_arguments)
            own_regions[Region.SCRATCH] = self._reserve(model.scratch_bytes)
        self._describe_job(job, program, threads)
        with open(file, "wb") as stream:
            for offset, content in self._contents.items():
                stream.seek(offset)
                stream.write(content.data)
            stream.truncate(self._size)
        arena = self._mapped_arena()
        for place, array in zip(model.inputs, inputs, strict=True):
            place.within(arena)[...] = array

    def outputs(self) -> list[Array]:
        arena = self._mapped_arena()
        return [place.within(arena).copy() for place in self._model.outputs]

    def _describe_job(self, job: Array, program: Executable, threads: int) -> None:
        table = self._model.table
        routines = [program.functions[name].start for name in self._model.routines]
        job[JobWord.THREADS], job[JobWord.END_STEP] = threads, table.step_count
        job[JobWord.STEPS] = self._place(table.steps)
        job[JobWord.GROUPS] = self._place(table.groups)
        job[JobWord.TASKS] = self._place(table.tasks)
        job[JobWord.LOOPS] = self._place(table.loops)
        job[JobWord.ROUTINES] = self._place(np.array(routines, np.int64))
        counters = (table.step_count + 1) * (threads + 1)
        job[JobWord.COUNTERS] = self._reserve(counters * 8 * LINE_WORDS)
        job[JobWord.STAMPS] = self._reserve(table.step_count * 8)
        job[JobWord.CLOCK_GETTIME] = program.functions["clock_gettime"].start
        job[JobWord.SYSCALL] = program.functions["syscall"].start

    def _place(self, content: Array) -> int:
        self._contents[self._size] = content
        return self._reserve(content.nbytes)

    def _reserve(self, size: int) -> int:
        """Set zero bytes aside, and return the address that the program will find them at."""
        address = MEMORY_ADDRESS + self._size
        self._size += -(-(size + SLACK_BYTES) // _PAGE) * _PAGE
        return address

    def _mapped_arena(self) -> Array:
        return np.memmap(self._file, np.uint8, "r+", self._arena - MEMORY_ADDRESS)
