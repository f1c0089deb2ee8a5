"""Shows that a device builds and launches, with a kernel that owes nothing to our generators."""

import numpy as np
import pyopencl as cl

from graph_examples.backends.cl import binaries
from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.faults import device_error, reporting

_SOURCE = "__kernel void probe(__global uint* y) { y[get_global_id(0)] = 3 * get_global_id(0); }"
_ITEMS = 16


def probe(device: OpenDevice) -> None:
    """Raise DeviceError, with the cause and the cure, if the device does not work."""
    cached = binaries.load_program(device, _SOURCE)
    program = cached.program if cached else binaries.build_program(device, _SOURCE)
    result = np.zeros(_ITEMS, np.uint32)
    with reporting(device.info, "launch kernels"):
        queue, kernel = cl.CommandQueue(device.context), cl.Kernel(program, "probe")
        buffer = cl.Buffer(device.context, cl.mem_flags.READ_WRITE, result.nbytes)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (_ITEMS,), (1,)).wait()
        cl.enqueue_copy(queue, result, buffer)
    if not np.array_equal(result, 3 * np.arange(_ITEMS)):
        raise device_error(device.info, "gets the simplest kernel wrong", "Update its driver.")
    if not cached:
        binaries.store_program(device, _SOURCE, program)
