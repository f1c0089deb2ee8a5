"""A graph as a list of launches whose arguments are set once."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyopencl as cl

from graph_examples.backends.base import Step
from graph_examples.backends.cl import compiler
from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.faults import reporting
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.lowering import Lowered, LoweredNode
from graph_examples.backends.cl.memory import Memory
from graph_examples.graph import Array
from graph_examples.support.rounding import ceil_div, round_up

# Launches go to the device in batches, and the host stays at most two batches ahead. So the device
# starts early and never runs dry, and Ctrl-C has little to wait for.
BATCH_LAUNCHES = 24
BATCH_WORK = 10**9
# The operations in one launch, and between two flushes. Panfrost resets a GPU whose job takes
# 500 ms, and a small Mali may do under 10^9 in that time.
JOB_WORK = {"gpu": 2 * 10**8, "cpu": 2 * 10**9}


@dataclass(frozen=True)
class _Launch:
    handle: Any
    size: tuple[int]
    group: tuple[int]
    offset: tuple[int] | None
    work: int

    def enqueue(self, queue: Any) -> Any:
        return cl.enqueue_nd_range_kernel(queue, self.handle, self.size, self.group, self.offset)


class ClProgram:
    def __init__(self, device: OpenDevice, lowered: Lowered) -> None:
        self._device, self._graph, self._stages = device, lowered.graph, lowered.stages
        self._memory = Memory(device, lowered)
        self._job_work, self._stamps = JOB_WORK[device.info.kind], device.has_timestamps
        with reporting(device.info, "allocate this network's memory"):
            self._memory.allocate()
        programs = compiler.build(device, lowered.kernels)
        with reporting(device.info, "launch kernels"):
            self._queue = cl.CommandQueue(device.context)
            bound = [[self._bind(programs[k.name], k) for k in s.kernels] for s in lowered.stages]
        self._by_stage = [
            [part for launch in launches for part in _sliced(launch, self._job_work)]
            for launches in bound
        ]
        self._launches = [launch for launches in self._by_stage for launch in launches]
        self._rehearse([launch for launches in bound for launch in launches])

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._working(self._queue):
            self._upload(inputs)
            self._enqueue(self._queue, self._launches)
            return self._download()

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """What no kernel accounts for counts as waiting, so the steps add up to the wall clock."""
        with self._working(self._queue):
            start = time.perf_counter()
            self._upload(inputs)
            self._queue.finish()
            begun = uploaded = time.perf_counter()
            times = self._stamped_times() if self._stamps else None
            if times is None:
                self._stamps, begun = False, time.perf_counter()
                times = self._host_times()
            computed = time.perf_counter()
            self._download()
        downloaded = time.perf_counter()
        return [
            Step(None, "upload", 1e3 * (uploaded - start)),
            *(
                Step(s.node.name, stage_label(s), ms)
                for s, ms in zip(self._stages, times, strict=True)
            ),
            Step(None, "queue", max(1e3 * (computed - begun) - sum(times), 0.0)),
            Step(None, "download", 1e3 * (downloaded - computed)),
        ]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        with self._working(self._queue):
            self._upload(inputs)
            for stage, launches in zip(self._stages, self._by_stage, strict=True):
                self._enqueue(self._queue, launches)
                yield stage.node.name, self._memory.read(self._queue, stage.node.output)

    def close(self) -> None:
        self._launches, self._by_stage = [], []
        self._memory.release()

    @contextmanager
    def _working(self, queue: Any) -> Iterator[None]:
        """Leave nothing running, even after Ctrl-C: kernels read host memory that may be freed."""
        with reporting(self._device.info, "run kernels"):
            try:
                yield
            finally:
                queue.finish()

    def _bind(self, program: Any, kernel: Kernel) -> _Launch:
        handle = cl.Kernel(program, kernel.name)
        for index, view in enumerate(kernel.arguments.values()):
            buffer, start = self._memory.place(view.storage)
            handle.set_arg(2 * index, buffer)
            handle.set_arg(2 * index + 1, np.uint64(start + view.offset))
        group = compiler.group_size(self._device, handle, kernel)
        return _Launch(handle, (round_up(kernel.items, group),), (group,), None, kernel.work)

    def _rehearse(self, launches: Sequence[_Launch]) -> None:
        """Launch each kernel on work-items beyond its last, which do nothing.

        Drivers load code and claim memory at a first launch. So they fail here, while another
        device can still step in, and not in the first run.
        """
        idle = [replace(launch, size=launch.group, offset=launch.size) for launch in launches]
        with self._working(self._queue):
            if events := [launch.enqueue(self._queue) for launch in idle]:
                cl.wait_for_events(events)

    def _enqueue(self, queue: Any, launches: Sequence[_Launch]) -> list[Any]:
        events, previous_batch, count, work, unflushed = [], None, 0, 0, 0
        for launch in launches:
            if unflushed and unflushed + launch.work > self._job_work:
                queue.flush()
                unflushed = 0
            events.append(launch.enqueue(queue))
            count, work, unflushed = count + 1, work + launch.work, unflushed + launch.work
            if count == BATCH_LAUNCHES or work >= BATCH_WORK:
                queue.flush()
                if previous_batch is not None:
                    previous_batch.wait()
                previous_batch, count, work, unflushed = events[-1], 0, 0, 0
        return events

    def _upload(self, inputs: Sequence[Array]) -> None:
        for tensor, values in zip(self._graph.inputs, inputs, strict=True):
            self._memory.write(self._queue, tensor, values)

    def _download(self) -> list[Array]:
        return [self._memory.read(self._queue, tensor) for tensor in self._graph.outputs]

    def _stamped_times(self) -> list[float] | None:
        """By the device's clock, from the end of one layer to the end of the next.

        None if the driver claims a clock, and then refuses it or stamps no passing time.
        """
        stamping = cl.command_queue_properties.PROFILING_ENABLE
        stamps = []
        with suppress(cl.Error):  # A fault in the kernels shows again when the host times them.
            queue = cl.CommandQueue(self._device.context, properties=stamping)
            try:
                events = self._enqueue(queue, self._launches)
            finally:
                queue.finish()
            stamps = [e.profile.start for e in events[:1]] + [e.profile.end for e in events]
        if not stamps or stamps[-1] <= stamps[0]:
            return None
        ends = np.cumsum([0, *map(len, self._by_stage)])
        return [float(ns) / 1e6 for ns in np.diff([stamps[end] for end in ends])]

    def _host_times(self) -> list[float]:
        times = []
        for launches in self._by_stage:
            start = time.perf_counter()
            self._enqueue(self._queue, launches)
            self._queue.finish()
            times.append(1e3 * (time.perf_counter() - start))
        return times


def _sliced(launch: _Launch, most_work: int) -> Iterator[_Launch]:
    """Launches of whole work-groups that together do the work of one."""
    (size,), (group,) = launch.size, launch.group
    groups = size // group
    step = ceil_div(groups, max(ceil_div(launch.work, most_work), 1))
    for first in range(0, groups, step):
        count = min(step, groups - first)
        offset = (first * group,) if first else None
        work = launch.work * count // groups
        yield _Launch(launch.handle, (count * group,), launch.group, offset, work)


def stage_label(stage: LoweredNode) -> str:
    return " + ".join(dict.fromkeys(kernel.label for kernel in stage.kernels)) or "view"
