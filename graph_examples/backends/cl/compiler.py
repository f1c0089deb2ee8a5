"""Builds each distinct kernel once, and keeps the driver's binaries in the cache."""

import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyopencl as cl

from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.faults import BUILD_VARIABLES, reporting, require_linker
from graph_examples.backends.cl.kernels.prelude import program_source
from graph_examples.backends.cl.kernels.source import Kernel
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress

_CACHE_KIND = "cl-programs"
OPTIONS = ["-cl-std=CL1.2", "-w"]
# Each program has a fixed cost, but a build cannot be interrupted. A GPU's driver does all of its
# work in the build, and PoCL most of it at each kernel's first launch.
KERNELS_IN_PROGRAM = {"gpu": 2, "cpu": 12}


def build(device: OpenDevice, kernels: Sequence[Kernel]) -> dict[str, Any]:
    """The built program that holds each kernel, by the kernel's name."""
    distinct = list({kernel.name: kernel for kernel in kernels}.values())
    size = KERNELS_IN_PROGRAM[device.info.kind]
    programs: dict[str, Any] = {}
    missing: list[tuple[Kernel, list[Kernel]]] = []
    for batch in (distinct[start : start + size] for start in range(0, len(distinct), size)):
        if program := load_program(device, program_source(batch, device.features)):
            programs.update((kernel.name, program) for kernel in batch)
        else:
            missing += [(kernel, batch) for kernel in batch]
    for kernel, batch in progress(missing, "Compiling OpenCL kernels"):
        if kernel is batch[0]:
            source = program_source(batch, device.features)
            program = build_program(device, source)
        with reporting(device.info, "launch kernels"):
            _launch_idle(device, program, kernel)
        programs[kernel.name] = program
        if kernel is batch[-1]:
            store_program(device, source, program)
    return programs


def build_program(device: OpenDevice, source: str) -> Any:
    require_linker(device.info)
    with reporting(device.info, "build kernels"):
        return _built(cl.Program(device.context, source))


def load_program(device: OpenDevice, source: str) -> Any:
    """The program from its cached binary, or None."""
    binary = cache.load(_CACHE_KIND, _key(device, source)) if device.use_cache else None
    if binary is not None:
        with suppress(cl.Error):  # A driver may refuse its own binary, and then we build anew.
            return _built(cl.Program(device.context, [device.info.handle], [bytes(binary)]))
    return None


def store_program(device: OpenDevice, source: str, program: Any) -> None:
    with suppress(cl.Error):  # A driver that gives no binary can still run the program.
        if device.use_cache and (binary := program.binaries[0]):
            cache.store(_CACHE_KIND, _key(device, source), binary)


def group_size(device: OpenDevice, handle: Any, kernel: Kernel) -> int:
    """A kernel that needs many registers has a lower limit than its device."""
    query, chip = cl.kernel_work_group_info.WORK_GROUP_SIZE, device.info.handle
    return int(
        min(kernel.group, handle.get_work_group_info(query, chip), chip.max_work_item_sizes[0])
    )


def _key(device: OpenDevice, source: str) -> str:
    added_options = (os.environ.get(name, "") for name in BUILD_VARIABLES)
    return digest(device.identity, *OPTIONS, *added_options, source)


def _built(program: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        return program.build(OPTIONS)


def _launch_idle(device: OpenDevice, program: Any, kernel: Kernel) -> None:
    """Make a lazy driver compile now, by launching work-items that lie beyond the last."""
    handle, queue = cl.Kernel(program, kernel.name), cl.CommandQueue(device.context)
    untouched = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, 16)
    for index in range(len(kernel.arguments)):
        handle.set_arg(2 * index, untouched)
        handle.set_arg(2 * index + 1, np.uint64(0))
    group = (group_size(device, handle, kernel),)
    cl.enqueue_nd_range_kernel(queue, handle, group, group, (kernel.items,)).wait()
