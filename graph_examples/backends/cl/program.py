"""A graph as a list of launches whose arguments are set once."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from graph_examples.backends.base import Step
from graph_examples.backends.cl import compiler
from graph_examples.backends.cl.device import OpenDevice, reporting
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.backends.cl.lowering import Lowered, Stage
from graph_examples.backends.cl.memory import Memory
from graph_examples.graph import Array
from graph_examples.support.rounding import ceil_div

# Launches go to the device in batches, and the host stays at most two batches ahead. So the device
# starts early and never runs dry, and Ctrl-C has little to wait for. Longer kernels are sliced.
_BATCH_LAUNCHES = 24
_BATCH_WORK = 2 * 10**9


@dataclass(frozen=True)
class _Launch:
    handle: Any
    size: tuple[int]
    group: tuple[int]
    offset: tuple[int] | None
    work: int


class ClProgram:
    def __init__(self, device: OpenDevice, lowered: Lowered) -> None:
        self._device, self._graph, self._stages = device, lowered.graph, lowered.stages
        self._memory = Memory(device, lowered)
        with reporting(device.info):
            self._memory.allocate()
            self._queue = cl.CommandQueue(device.context)
            programs = compiler.build(device, lowered.kernels)
            self._by_stage = [
                [part for k in stage.kernels for part in self._bind(programs[k.name], k)]
                for stage in lowered.stages
            ]
        self._launches = [launch for launches in self._by_stage for launch in launches]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._working(self._queue):
            self._upload(inputs)
            _enqueue(self._queue, self._launches)
            return self._download()

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """What no kernel accounts for counts as waiting, so the steps add up to the wall clock."""
        with self._working(self._queue):
            start = time.perf_counter()
            self._upload(inputs)
            self._queue.finish()
            uploaded = time.perf_counter()
            times = self._stamped_times() if self._device.has_timestamps else self._host_times()
            computed = time.perf_counter()
            self._download()
        downloaded = time.perf_counter()
        return [
            Step(None, "upload", 1e3 * (uploaded - start)),
            *(Step(s.node.name, _label(s), ms) for s, ms in zip(self._stages, times, strict=True)),
            Step(None, "queue", max(1e3 * (computed - uploaded) - sum(times), 0.0)),
            Step(None, "download", 1e3 * (downloaded - computed)),
        ]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        with self._working(self._queue):
            self._upload(inputs)
            for stage, launches in zip(self._stages, self._by_stage, strict=True):
                _enqueue(self._queue, launches)
                yield stage.node.name, self._memory.read(self._queue, stage.node.output)

    def close(self) -> None:
        self._launches, self._by_stage = [], []
        self._memory.release()

    @contextmanager
    def _working(self, queue: Any) -> Iterator[None]:
        """Leave nothing running, even after Ctrl-C: kernels read host memory that may be freed."""
        with reporting(self._device.info):
            try:
                yield
            finally:
                queue.finish()

    def _bind(self, program: Any, kernel: Kernel) -> Iterator[_Launch]:
        handle = cl.Kernel(program, kernel.name)
        for index, view in enumerate(kernel.arguments.values()):
            buffer, start = self._memory.place(view.storage)
            handle.set_arg(2 * index, buffer)
            handle.set_arg(2 * index + 1, np.uint64(start + view.offset))
        group = compiler.group_size(self._device, handle, kernel)
        groups = ceil_div(kernel.items, group)
        step = ceil_div(groups, ceil_div(kernel.work, _BATCH_WORK))
        for first in range(0, groups, step):
            count = min(step, groups - first)
            offset = (first * group,) if first else None
            yield _Launch(handle, (count * group,), (group,), offset, kernel.work * count // groups)

    def _upload(self, inputs: Sequence[Array]) -> None:
        for tensor, values in zip(self._graph.inputs, inputs, strict=True):
            self._memory.write(self._queue, tensor, values)

    def _download(self) -> list[Array]:
        return [self._memory.read(self._queue, tensor) for tensor in self._graph.outputs]

    def _stamped_times(self) -> list[float]:
        """By the device's clock, from the end of one layer to the end of the next."""
        stamping = cl.command_queue_properties.PROFILING_ENABLE
        queue = cl.CommandQueue(self._device.context, properties=stamping)
        with self._working(queue):
            events = _enqueue(queue, self._launches)
        stamps = [event.profile.start for event in events[:1]] or [0]
        stamps += [event.profile.end for event in events]
        ends = np.cumsum([0, *map(len, self._by_stage)])
        return [float(ns) / 1e6 for ns in np.diff([stamps[end] for end in ends])]

    def _host_times(self) -> list[float]:
        times = []
        for launches in self._by_stage:
            start = time.perf_counter()
            _enqueue(self._queue, launches)
            self._queue.finish()
            times.append(1e3 * (time.perf_counter() - start))
        return times


def _enqueue(queue: Any, launches: Sequence[_Launch]) -> list[Any]:
    events, previous_batch, count, work = [], None, 0, 0
    for launch in launches:
        events.append(
            cl.enqueue_nd_range_kernel(
                queue, launch.handle, launch.size, launch.group, launch.offset
            )
        )
        count, work = count + 1, work + launch.work
        if count == _BATCH_LAUNCHES or work >= _BATCH_WORK // 2:
            queue.flush()
            if previous_batch is not None:
                previous_batch.wait()
            previous_batch, count, work = events[-1], 0, 0
    return events


def _label(stage: Stage) -> str:
    return " + ".join(dict.fromkeys(kernel.label for kernel in stage.kernels)) or "view"
