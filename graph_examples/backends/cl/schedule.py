"""A compiled graph as plain data: what `program.py` runs here, and a bundle's C on a board."""

from enum import IntEnum
from typing import NamedTuple

from graph_examples.backends.compiler import TensorPlace

BUILD_OPTIONS = ["-cl-std=CL1.2", "-w"]
ALIGNMENT = 256
SPARE_BYTES = 64  # After every buffer, since a compiler may widen a load at a tensor's end.
# Launches go to the device in batches, and the host stays at most two batches ahead. So the device
# starts early and never runs dry, and Ctrl-C has little to wait for.
BATCH_LAUNCHES = 24
BATCH_WORK = 10**9
# The operations in one launch, and between two flushes. Panfrost resets a GPU whose job takes
# 500 ms, and a small Mali may do under 10^9 in that time.
JOB_WORK = {"gpu": 2 * 10**8, "cpu": 2 * 10**9}


class BufferRole(IntEnum):
    ARENA = 0
    MAPPED = 1  # An input or an output, which the host maps.
    CONSTANT = 2


class Buffer(NamedTuple):
    """A device buffer, with its spare bytes. A constant's lie at `start` in the packed weights."""

    role: BufferRole
    size: int
    start: int = 0


class Launch(NamedTuple):
    """One call of a kernel. Each argument is a buffer's number and a first element in it.

    Kernels take such a start because sub-buffers are faulty on older Mali drivers.
    """

    program: int
    kernel: str
    items: int
    group: int
    work: int
    layer: int
    arguments: list[tuple[int, int]]


class Layer(NamedTuple):
    kernel: str
    output: TensorPlace | None


class Schedule(NamedTuple):
    """All that a device needs to run a graph, but its weights.

    `programs` are sources of a few kernels each, and `layers` follow the graph's nodes.
    """

    programs: list[str]
    buffers: list[Buffer]
    launches: list[Launch]
    layers: list[Layer]
    inputs: list[TensorPlace]
    outputs: list[TensorPlace]
    weights_key: str
