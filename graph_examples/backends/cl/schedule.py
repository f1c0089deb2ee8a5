"""A compiled graph as plain data: what `program.py` runs here, and a bundle's C on a board."""

from collections.abc import Iterable, Iterator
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
# A later Mali may do this much on each core, by a part of its name: 4 ms at its peak rate, as the
# above is for a T860. Arm's first driver calls the G610 "LODX".
_FMA_LANES = {
    32: "g57 g68 g77 g78",
    64: "lodx g610 g710 g615 g715 g620 g720 g625 g725 g925",
}
CORE_WORK = {f"-{name}": n * 8 * 10**6 for n, names in _FMA_LANES.items() for name in names.split()}
MOST_CORES = 4  # More would save few flushes, and a driver's count of them is not always true.


def job_work(kind: str, name: str, cores: int) -> int:
    """Return the most operations that a device is given between two flushes."""
    known = (work for part, work in CORE_WORK.items() if part in name.lower())
    return max(JOB_WORK[kind], next(known, 0) * min(cores, MOST_CORES))


def batches(works: Iterable[int], most_work: int) -> Iterator[list[list[int]]]:
    """Divide launches, by number, into batches of jobs. Each job ends with a flush."""
    jobs: list[list[int]] = []
    count = in_batch = in_job = 0
    for number, work in enumerate(works):
        if not jobs or in_job + work > most_work:
            jobs.append([])
            in_job = 0
        jobs[-1].append(number)
        count, in_batch, in_job = count + 1, in_batch + work, in_job + work
        if count == BATCH_LAUNCHES or in_batch >= max(BATCH_WORK, most_work):
            yield jobs
            jobs, count, in_batch = [], 0, 0
    if jobs:
        yield jobs


class BufferRole(IntEnum):
    ARENA = 0
    MAPPED = 1  # An input or an output, which the host maps.
    CONSTANT = 2


class Texel(IntEnum):
    """The type of an image's four channels, by OpenCL's number for it."""

    UINT = 0x10DC
    HALF = 0x10DD
    FLOAT = 0x10DE


class Buffer(NamedTuple):
    """A device buffer, with its spare bytes. A constant's lie at `start` in the packed weights.

    A constant with a `texel` is an image of `width` by `height`.
    """

    role: BufferRole
    size: int
    start: int = 0
    texel: int = 0
    width: int = 0
    height: int = 0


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
