"""A graph as a list of launches whose arguments are set once."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyopencl as cl

from graph_examples.backends.base import Step
from graph_examples.backends.cl import binaries
from graph_examples.backends.cl.compiler import CompiledCl
from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.faults import reporting
from graph_examples.backends.cl.frames import DeviceFitter
from graph_examples.backends.cl.memory import Memory
from graph_examples.backends.cl.schedule import Launch, batches, job_work
from graph_examples.frames.fitting import Fitting, FrameInput
from graph_examples.graph import Array
from graph_examples.support.digest import digest
from graph_examples.support.rounding import ceil_div, round_up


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
    """A compiled graph that is loaded on a device of this machine."""

    def __init__(self, device: OpenDevice, compiled: CompiledCl) -> None:
        self._device, self._compiled, self._graph = device, compiled, compiled.graph
        self._memory = Memory(device, compiled)
        self._job_work = job_work(device.info.kind, device.info.name, device.info.compute_units)
        self._stamps = device.has_timestamps
        schedule = compiled.schedule
        self._built = built = binaries.build(device, schedule)
        with reporting(device.info, "launch kernels"):
            self._queue = cl.CommandQueue(device.context)
            bound = [self._bind(built[each.program].program, each) for each in schedule.launches]
        self._by_layer: list[list[_Launch]] = [[] for _ in schedule.layers]
        for planned, launch in zip(schedule.launches, bound, strict=True):
            self._by_layer[planned.layer] += _sliced(launch, self._job_work)
        self._launches = [launch for launches in self._by_layer for launch in launches]
        self._unfused: ClProgram | None = None
        self._fitters: dict[tuple[int, Fitting], DeviceFitter] = {}
        self._rehearse(bound)

    @property
    def digest(self) -> str:
        """A digest of the driver's binaries, the launches and the weights."""
        schedule = self._compiled.schedule
        calls = repr((schedule.buffers, schedule.launches))
        return digest(*(built.digest for built in self._built), calls, schedule.weights_key)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._working(self._queue):
            self._upload(inputs)
            self._enqueue(self._queue, self._launches)
            return self._download()

    def run_frames(self, inputs: Sequence[Array | FrameInput]) -> list[Array]:
        kept = []
        with self._working(self._queue):
            for number, (place, given) in enumerate(
                zip(self._compiled.inputs, inputs, strict=True)
            ):
                if not isinstance(given, FrameInput):
                    self._memory.write(self._queue, place, given)
                    continue
                if not (fitter := self._fitters.get(key := (number, given.fitting))):
                    buffer = self._memory.buffers[place.buffer]
                    fitter = DeviceFitter(self._device, given.fitting, place, buffer)
                    self._fitters[key] = fitter
                kept += fitter.aim(given.frame)
                launch = self._sized(fitter.handle, fitter.launch)
                self._enqueue(self._queue, [*_sliced(launch, self._job_work)])
            self._enqueue(self._queue, self._launches)
            return self._download()

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """Run once, and time each layer. The rest is "queue", so the steps add up to the whole."""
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
        timed = zip(self._graph.nodes, self._compiled.layers, times, strict=True)
        return [
            Step(None, "upload", 1e3 * (uploaded - start)),
            *(Step(node.name, layer.kernel, ms) for node, layer, ms in timed),
            Step(None, "queue", max(1e3 * (computed - begun) - sum(times), 0.0)),
            Step(None, "download", 1e3 * (downloaded - computed)),
        ]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Yield each node's output. One that fusion hides comes from an unfused program."""
        if not self._unfused and (traceable := self._compiled.traceable()) is not self._compiled:
            self._unfused = ClProgram(self._device, traceable)
        unfused = self._unfused.trace(inputs) if self._unfused else None
        with self._working(self._queue):
            self._upload(inputs)
            layers = zip(self._graph.nodes, self._compiled.layers, self._by_layer, strict=True)
            for node, layer, launches in layers:
                self._enqueue(self._queue, launches)
                hidden = next(unfused) if unfused else None
                if layer.output:
                    yield node.name, self._memory.read(self._queue, layer.output, node.output)
                elif hidden:
                    yield hidden

    def close(self) -> None:
        self._launches, self._by_layer, self._fitters = [], [], {}
        self._memory.buffers.clear()
        if self._unfused:
            self._unfused.close()

    @contextmanager
    def _working(self, queue: Any) -> Iterator[None]:
        """Leave nothing running, even after Ctrl-C: kernels read host memory that may be freed."""
        with reporting(self._device.info, "run kernels"):
            try:
                yield
            finally:
                queue.finish()

    def _bind(self, program: Any, launch: Launch) -> _Launch:
        handle = cl.Kernel(program, launch.kernel)
        for index, (buffer, first) in enumerate(launch.arguments):
            handle.set_arg(2 * index, self._memory.buffers[buffer])
            handle.set_arg(2 * index + 1, np.uint64(first))
        return self._sized(handle, launch)

    def _sized(self, handle: Any, launch: Launch) -> _Launch:
        group = binaries.group_size(self._device, handle, launch)
        return _Launch(handle, (round_up(launch.items, group),), (group,), None, launch.work)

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
        events: list[Any] = []
        batch_ends: list[Any] = []
        for jobs in batches((launch.work for launch in launches), self._job_work):
            if len(batch_ends) > 1:
                batch_ends[-2].wait()
            for job in jobs:
                events += (launches[number].enqueue(queue) for number in job)
                queue.flush()
            batch_ends.append(events[-1])
        return events

    def _upload(self, inputs: Sequence[Array]) -> None:
        for place, values in zip(self._compiled.inputs, inputs, strict=True):
            self._memory.write(self._queue, place, values)

    def _download(self) -> list[Array]:
        outputs = zip(self._compiled.outputs, self._graph.outputs, strict=True)
        return [self._memory.read(self._queue, place, tensor) for place, tensor in outputs]

    def _stamped_times(self) -> list[float] | None:
        """Run, and time each layer by the device's clock, from the end of the one before.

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
        edges = np.cumsum([0, *map(len, self._by_layer)])
        return [float(ns) / 1e6 for ns in np.diff([stamps[edge] for edge in edges])]

    def _host_times(self) -> list[float]:
        times = []
        for launches in self._by_layer:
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
