"""Gives every tensor its place on the device, and moves inputs and outputs."""

import math
import mmap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import numpy as np
import pyopencl as cl

from graph_examples.backends.cl.buffers import ALIGNMENT, SPARE_BYTES, BufferPlan
from graph_examples.backends.cl.device import OpenDevice
from graph_examples.backends.cl.faults import device_error
from graph_examples.backends.cl.lowering import Lowered
from graph_examples.backends.common.weights import WeightBlob
from graph_examples.graph import Array, Constant, Tensor
from graph_examples.graph.views import row_length
from graph_examples.support.errors import DeviceLimitError
from graph_examples.support.limits import megabytes, require_memory

_CACHE_KIND = "cl-weights"
_CURE = "Use a smaller batch, image or data type, or another target."


class Memory:
    """The buffers of a `BufferPlan`, on a device.

    Kernels take a buffer and a start in it, since sub-buffers are faulty on older Mali drivers.
    """

    def __init__(self, device: OpenDevice, lowered: Lowered) -> None:
        """Plan, and refuse what cannot fit. `allocate` then takes the memory."""
        self._device, self._views = device, lowered.views
        self._places: dict[Tensor, tuple[Any, int]] = {}
        plan = BufferPlan.of(lowered)
        self._ends, self._constants = plan.ends, plan.constants
        if plan.least_buffer_bytes > device.max_buffer_bytes:
            cause = (
                f"cannot hold a tensor of {megabytes(plan.least_buffer_bytes)}, since its largest "
                f"buffer is {megabytes(device.max_buffer_bytes)}"
            )
            raise device_error(device.info, cause, _CURE, DeviceLimitError)
        self._arenas = plan.arenas(device.max_buffer_bytes)
        self._check_total()

    def allocate(self) -> None:
        context, flags = self._device.context, cl.mem_flags
        # Only memory that the driver allocates for the host can be mapped without a copy.
        mappable = flags.READ_WRITE | (flags.ALLOC_HOST_PTR if self._device.shares_memory else 0)
        for tensor in self._ends:
            self._places[tensor] = cl.Buffer(context, mappable, tensor.nbytes + SPARE_BYTES), 0
        for arena in self._arenas:
            buffer = cl.Buffer(context, flags.READ_WRITE, arena.size + SPARE_BYTES)
            self._places.update((tensor, (buffer, at)) for tensor, at in arena.offsets.items())
        constants = {tensor.data.digest: tensor.data for tensor in self._constants}
        uploaded = _upload(self._device, list(constants.values()))
        buffers = dict(zip(constants, uploaded, strict=True))
        self._places.update((t, (buffers[t.data.digest], 0)) for t in self._constants)

    def place(self, storage: Tensor) -> tuple[Any, int]:
        """A tensor's buffer, and its first element in that."""
        buffer, at = self._places[storage]
        return buffer, at // storage.dtype.itemsize

    def write(self, queue: Any, tensor: Tensor, values: Array) -> None:
        """Fill one of the graph's inputs, which are dense."""
        if self._device.shares_memory:
            with self._mapped(queue, tensor, cl.map_flags.WRITE_INVALIDATE_REGION) as mapped:
                mapped[:] = values.reshape(-1)
        else:
            cl.enqueue_copy(queue, self._places[tensor][0], np.ascontiguousarray(values))

    def read(self, queue: Any, tensor: Tensor) -> Array:
        if self._device.shares_memory:
            with self._mapped(queue, tensor, cl.map_flags.READ) as mapped:
                return self._gather(tensor, mapped)
        buffer, at, count = self._extent(tensor)
        elements = np.empty(count, tensor.dtype)
        cl.enqueue_copy(queue, elements, buffer, src_offset=at)
        return self._gather(tensor, elements)

    def release(self) -> None:
        self._places.clear()

    def _extent(self, tensor: Tensor) -> tuple[Any, int, int]:
        """The buffer, the first byte, and the elements from a tensor's first to its last."""
        view, row = self._views[tensor], row_length(tensor)
        buffer, at = self._places[view.storage]
        count = (tensor.size // row - 1) * view.pitch + row
        return buffer, at + view.offset * tensor.dtype.itemsize, count

    def _gather(self, tensor: Tensor, elements: Array) -> Array:
        strides = [step * elements.itemsize for step in self._views[tensor].strides(tensor.shape)]
        return np.ndarray(tensor.shape, tensor.dtype, elements, strides=strides).copy()

    @contextmanager
    def _mapped(self, queue: Any, tensor: Tensor, flags: Any) -> Iterator[Array]:
        buffer, at, count = self._extent(tensor)
        mapped: Any = cl.enqueue_map_buffer(queue, buffer, flags, at, (count,), tensor.dtype)[0]
        try:
            yield mapped
        finally:
            mapped.base.release(queue)

    def _check_total(self) -> None:
        info = self._device.info
        weights = sum({t.data.digest: t.nbytes for t in self._constants}.values())
        tensors = sum(arena.size for arena in self._arenas) + sum(t.nbytes for t in self._ends)
        if weights + tensors > info.memory_bytes:
            cause = (
                f"cannot hold {megabytes(weights)} for weights and {megabytes(tensors)} for "
                f"tensors, since it has {megabytes(info.memory_bytes)}"
            )
            raise device_error(info, cause, _CURE, DeviceLimitError)
        sizes = {"weights": weights, "tensors": tensors if self._device.shares_memory else 0}
        if info.kind == "gpu":
            sizes["the copy of one layer's weights"] = max(
                (t.nbytes for t in self._constants), default=0
            )
        require_memory("This network on cl", **sizes)


def _upload(device: OpenDevice, constants: Sequence[Constant]) -> Iterator[Any]:
    """A buffer for each constant. A CPU reads the packed block in place, and a GPU gets copies."""
    if not constants:
        return
    blob = WeightBlob(ALIGNMENT, SPARE_BYTES)
    starts = [blob.place(constant) for constant in constants]
    block = blob.contents(_allocate, _CACHE_KIND if device.use_cache else None)
    copies = device.info.kind == "gpu"
    source = cl.mem_flags.COPY_HOST_PTR if copies else cl.mem_flags.USE_HOST_PTR
    for start, constant in zip(starts, constants, strict=True):
        end = start + math.prod(constant.shape) * constant.dtype.itemsize
        content = block[start : end + SPARE_BYTES]
        yield cl.Buffer(device.context, cl.mem_flags.READ_ONLY | source, hostbuf=content)
        if copies:
            # A board's GPU takes its copy from the same RAM, which may not hold the weights twice.
            mapping = cast(mmap.mmap, cast(memoryview, block.base).obj)
            mapping.madvise(mmap.MADV_DONTNEED, 0, end // mmap.PAGESIZE * mmap.PAGESIZE)


def _allocate(size: int) -> Array:
    mapping = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(OSError):  # As NumPy asks for its large arrays. Not every kernel has them.
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memoryview(mapping), np.uint8)
