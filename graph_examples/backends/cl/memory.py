"""A schedule's buffers on a device, and the moves of tensors in and out of them."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import pyopencl as cl

from graph_examples.backends.cl.compiler import CompiledCl
from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.faults import device_error, reporting
from graph_examples.backends.cl.schedule import Buffer, BufferRole
from graph_examples.backends.compiler import TensorPlace
from graph_examples.graph import Array, Tensor
from graph_examples.support.errors import DeviceLimitError
from graph_examples.support.limits import megabytes, require_memory

_CURE = "Use a smaller batch, image or data type, or another target."


class Memory:
    """Allocates a compiled model's buffers and uploads its weights, or refuses what cannot fit."""

    def __init__(self, device: OpenDevice, compiled: CompiledCl) -> None:
        self._device = device
        _require_room(device, compiled.schedule.buffers)
        weights = compiled.packed_weights()
        with reporting(device.info, "allocate this network's memory"):
            self.buffers = [_allocate(device, each, weights) for each in compiled.schedule.buffers]

    def write(self, queue: Any, place: TensorPlace, values: Array) -> None:
        """Fill one of the graph's inputs, which are dense."""
        if self._device.shares_memory:
            with self._mapped(queue, place, cl.map_flags.WRITE_INVALIDATE_REGION) as mapped:
                mapped.view(place.dtype)[:] = values.reshape(-1)
        else:
            cl.enqueue_copy(queue, self.buffers[place.buffer], np.ascontiguousarray(values))

    def read(self, queue: Any, place: TensorPlace, tensor: Tensor) -> Array:
        if self._device.shares_memory:
            with self._mapped(queue, place, cl.map_flags.READ) as mapped:
                return place.read(mapped, tensor)
        span = np.empty(place.span, np.uint8)
        cl.enqueue_copy(queue, span, self.buffers[place.buffer], src_offset=place.offset)
        return place.read(span, tensor)

    @contextmanager
    def _mapped(self, queue: Any, place: TensorPlace, flags: Any) -> Iterator[Array]:
        buffer, elements = self.buffers[place.buffer], ((place.span,), np.dtype(np.uint8))
        mapped: Any = cl.enqueue_map_buffer(queue, buffer, flags, place.offset, *elements)[0]
        try:
            yield mapped
        finally:
            mapped.base.release(queue)


def _require_room(device: OpenDevice, buffers: Sequence[Buffer]) -> None:
    info, largest = device.info, max((buffer.size for buffer in buffers), default=0)
    if largest > device.max_buffer_bytes:
        cause = (
            f"cannot hold a tensor of {megabytes(largest)}, since its largest "
            f"buffer is {megabytes(device.max_buffer_bytes)}"
        )
        raise device_error(info, cause, _CURE, DeviceLimitError)
    constants = [buffer.size for buffer in buffers if buffer.role == BufferRole.CONSTANT]
    weights = sum(constants)
    tensors = sum(buffer.size for buffer in buffers) - weights
    if weights + tensors > info.memory_bytes:
        cause = (
            f"cannot hold {megabytes(weights)} for weights and {megabytes(tensors)} for "
            f"tensors, since it has {megabytes(info.memory_bytes)}"
        )
        raise device_error(info, cause, _CURE, DeviceLimitError)
    sizes = {"weights": weights, "tensors": tensors if device.shares_memory else 0}
    if info.kind == "gpu":
        sizes["the copy of one layer's weights"] = max(constants, default=0)
    require_memory("This network on cl", **sizes)


def make_image(device: OpenDevice, buffer: Buffer, content: Array) -> Any:
    """Copy rows of texels to an image, which the driver lays out as suits its texture unit."""
    form = cl.ImageFormat(cl.channel_order.RGBA, cast(Any, buffer.texel))
    flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    shape = buffer.width, buffer.height
    return cl.create_image(device.context, flags, form, shape, hostbuf=content)


def _allocate(device: OpenDevice, buffer: Buffer, weights: Array) -> Any:
    """Make one buffer. A CPU reads the packed weights in place, and a GPU gets copies, in order."""
    flags = cl.mem_flags
    if buffer.role != BufferRole.CONSTANT:
        # Only memory that the driver allocates for the host can be mapped without a copy.
        is_mapped = buffer.role == BufferRole.MAPPED and device.shares_memory
        access = flags.READ_WRITE | (flags.ALLOC_HOST_PTR if is_mapped else 0)
        return cl.Buffer(device.context, access, buffer.size)
    end = buffer.start + buffer.size
    content = weights[buffer.start : end]
    if buffer.texel:
        copy = make_image(device, buffer, content)
    elif device.info.kind == "cpu":
        return cl.Buffer(device.context, flags.READ_ONLY | flags.USE_HOST_PTR, hostbuf=content)
    else:
        copy = cl.Buffer(device.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=content)
    if device.info.kind == "cpu":
        return copy
    # A board's GPU takes its copy from the same RAM, which may not hold the weights twice.
    mapping = cast(mmap.mmap, cast(memoryview, weights.base).obj)
    mapping.madvise(mmap.MADV_DONTNEED, 0, end // mmap.PAGESIZE * mmap.PAGESIZE)
    return copy
