"""Builds a schedule's programs, and keeps the driver's binaries in the cache."""

import warnings
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.discovery import driver_settings
from graph_examples.backends.cl.faults import reporting, require_linker
from graph_examples.backends.cl.memory import make_image
from graph_examples.backends.cl.schedule import BUILD_OPTIONS, Buffer, Launch, Schedule
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress

_CACHE_KIND = "cl-programs"


class Built(NamedTuple):
    """pyopencl's program, and a digest of its binary and of all that it was built with."""

    program: Any
    digest: str


def build(device: OpenDevice, schedule: Schedule) -> list[Built]:
    """Return each of the schedule's programs, from the cache or else built now."""
    loaded = (load_program(device, source) for source in schedule.programs)
    ready = {number: built for number, built in enumerate(loaded) if built}
    missing = {each.kernel: each for each in schedule.launches if each.program not in ready}
    last = {launch.program: launch for launch in missing.values()}
    started: dict[int, Any] = {}
    for launch in progress(missing.values(), "Compiling OpenCL kernels"):
        number, source = launch.program, schedule.programs[launch.program]
        if number not in started:
            started[number] = build_program(device, source)
        with reporting(device.info, "launch kernels"):
            _launch_idle(device, started[number], launch, schedule.buffers)
        if launch is last[number]:
            ready[number] = store_program(device, source, started[number])
    return [ready[number] for number in range(len(schedule.programs))]


def build_program(device: OpenDevice, source: str) -> Any:
    require_linker(device.info)
    with reporting(device.info, "build kernels"):
        return _built(cl.Program(device.context, source))


def load_program(device: OpenDevice, source: str) -> Built | None:
    """Return the program from its cached binary, if there is one."""
    key = _key(device, source)
    if device.use_cache and (binary := cache.load(_CACHE_KIND, key)) is not None:
        with suppress(cl.Error):  # A driver may refuse its own binary, and then we build anew.
            program = _built(cl.Program(device.context, [device.info.handle], [bytes(binary)]))
            return Built(program, digest(key, binary))
    return None


def store_program(device: OpenDevice, source: str, program: Any) -> Built:
    """Keep the binary of a program whose kernels have all been launched."""
    key, binary = _key(device, source), b""
    with suppress(cl.Error):  # A driver that gives no binary can still run the program.
        binary = program.binaries[0]
    if binary and device.use_cache:
        cache.store(_CACHE_KIND, key, binary)
    return Built(program, digest(key, binary))


def group_size(device: OpenDevice, handle: Any, launch: Launch) -> int:
    """Return the launch's work-group size, or less for a kernel that needs many registers."""
    query, chip = cl.kernel_work_group_info.WORK_GROUP_SIZE, device.info.handle
    return int(
        min(launch.group, handle.get_work_group_info(query, chip), chip.max_work_item_sizes[0])
    )


def _key(device: OpenDevice, source: str) -> str:
    # A driver reads some of its settings when it starts, and others at each build.
    settings = device.info.settings, driver_settings()
    toolchain = device.info.handle.platform.version  # PoCL names its LLVM there.
    return digest(device.identity, toolchain, *settings, *BUILD_OPTIONS, source)


def _built(program: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return program.build(BUILD_OPTIONS)


def _launch_idle(device: OpenDevice, program: Any, launch: Launch, buffers: list[Buffer]) -> None:
    """Make a lazy driver compile now, by launching work-items that lie beyond the last."""
    handle, queue = cl.Kernel(program, launch.kernel), cl.CommandQueue(device.context)
    untouched = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 16)
    wanted = (buffers[number]._replace(width=1, height=1) for number, _ in launch.arguments)
    stand_ins = [
        make_image(device, b, np.zeros(16, "u1")) if b.texel else untouched for b in wanted
    ]
    for index, stand_in in enumerate(stand_ins):
        handle.set_arg(2 * index, stand_in)
        handle.set_arg(2 * index + 1, np.uint64(0))
    group = (group_size(device, handle, launch),)
    cl.enqueue_nd_range_kernel(queue, handle, group, group, (launch.items,)).wait()
