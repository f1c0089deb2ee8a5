"""Compiles for the chosen device, and loads the result on it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyopencl as cl

from graph_examples.backends.base import Device, Options
from graph_examples.backends.cl import binaries
from graph_examples.backends.cl.device import OpenDevice, open_device
from graph_examples.backends.cl.discovery import DeviceInfo
from graph_examples.backends.cl.faults import device_error, reporting
from graph_examples.backends.cl.program import ClProgram
from graph_examples.graph import Graph, Node
from graph_examples.support.notices import warn

_PROBE = "__kernel void probe(__global uint* y) { y[get_global_id(0)] = 3 * get_global_id(0); }"
_PROBE_ITEMS = 16


class ClBackend:
    def __init__(self, info: DeviceInfo, options: Options) -> None:
        self._open = open_device(info, options.cl_tiles, options.cl_cache)
        self._compiler = self._open.compiler(options)
        # PoCL has a compute unit for each of its threads. A GPU is driven by one.
        threads = info.compute_units if info.kind == "cpu" else 1
        if info.kind == "cpu" and options.threads not in (0, threads):
            warn(
                f"{info.name} runs {threads} thread(s), not {options.threads}. Only PoCL takes a "
                "number of threads, and only when OpenCL first starts in a process."
            )
        self.device = Device(info.name, info.kind, threads, info.release, self._open.features.half)

    def supports(self, node: Node) -> bool:
        return self._compiler.supports(node)

    def compile(self, graph: Graph) -> ClProgram:
        if self._compiler.options.tuner:
            probe(self._open)  # The search would take a dead device for one that refuses each plan.
            self._compiler.tune(graph, partial(ClProgram, replace(self._open, use_cache=False)))
        return ClProgram(self._open, self._compiler.compile(graph))


def probe(device: OpenDevice) -> None:
    """Run a kernel that owes nothing to our generators, and raise DeviceError if that fails."""
    cached = binaries.load_program(device, _PROBE)
    program = cached.program if cached else binaries.build_program(device, _PROBE)
    result = np.zeros(_PROBE_ITEMS, np.uint32)
    with reporting(device.info, "launch kernels"):
        queue, kernel = cl.CommandQueue(device.context), cl.Kernel(program, "probe")
        buffer = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, result.nbytes)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (_PROBE_ITEMS,), (1,)).wait()
        cl.enqueue_copy(queue, result, buffer)
    if not np.array_equal(result, 3 * np.arange(_PROBE_ITEMS)):
        raise device_error(device.info, "gets the simplest kernel wrong", "Update its driver.")
    if not cached:
        binaries.store_program(device, _PROBE, program)
