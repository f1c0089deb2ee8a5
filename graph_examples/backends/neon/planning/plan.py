"""A plan under construction: steps of parallel tasks, each task a list of routine calls."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from graph_examples.backends.neon.codegen.vectors import LINE_BYTES
from graph_examples.backends.neon.layout import Region
from graph_examples.backends.neon.routines import Routine
from graph_examples.backends.neon.settings import Settings
from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.views import View, find_views, row_length
from graph_examples.support.rounding import round_up

# A task should outweigh the cost of claiming it, and be short enough to interrupt or to steal.
_LEAST_TASK_CYCLES = 12_000
_MOST_TASK_CYCLES = 20_000_000
_TASKS_PER_THREAD = 8
_CONFLICTING_PITCH = 1024


@dataclass(frozen=True, eq=False)
class Buffer:
    """A part of the arena, alive from the first step that touches it to the last."""

    size: int


@dataclass(frozen=True)
class Address:
    space: Buffer | Region
    offset: int = 0

    def __add__(self, distance: int) -> "Address":
        return Address(self.space, self.offset + distance)


NOWHERE = Address(Region.NUMBER)


@dataclass(frozen=True)
class Call:
    routine: Routine
    arguments: tuple[Address | int, ...]
    node: Node


Task = list[Call]


@dataclass
class Record:
    """How one node is run, and in which steps."""

    kernel: str
    first_step: int
    end_step: int
    in_arena: bool = True


@dataclass
class Scratch:
    """Hands out parts of a thread's private memory, for the tasks of one step."""

    plan: "Plan"
    used: int = 0

    def take(self, size: int) -> Address:
        address = Address(Region.SCRATCH, self.used)
        self.used += round_up(size, 2 * LINE_BYTES)
        self.plan.scratch_bytes = max(self.plan.scratch_bytes, self.used)
        return address


def spread_pitch(size: int) -> int:
    """A pitch for rows of `size` bytes that does not send them all to the same few cache sets."""
    return size + LINE_BYTES if size % _CONFLICTING_PITCH == 0 else size


def split(length: int, parts: int) -> list[range]:
    """At most `parts` ranges, as even as can be."""
    parts = max(1, min(parts, length))
    return [range(a, b) for a, b in pairwise(length * i // parts for i in range(parts + 1))]


class Plan:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.settings, self.machine = graph, settings, settings.machine
        self.views = find_views(graph)
        self.steps: list[list[Task]] = []
        self.records: dict[Node, Record] = {}
        self.weights: dict[str, tuple[int, Constant]] = {}
        self.weights_bytes = 0
        self.scratch_bytes = 0
        self._buffers = self._allocate_storage()

    def _allocate_storage(self) -> dict[Tensor, Buffer]:
        """Also widens the pitch of each storage that is only seen as rows of its own length."""
        tenants: dict[Tensor, list[Tensor]] = {}
        for tensor, view in self.views.items():
            tenants.setdefault(view.storage, []).append(tensor)
        # A reshape needs its output dense, whether it copies or not.
        reshaped = {node.output for node in self.graph.nodes if isinstance(node.op, ops.Reshape)}
        buffers = {}
        for storage, tensors in tenants.items():
            length, size = row_length(storage), storage.dtype.itemsize
            pitch = spread_pitch(length * size) // size
            regular = all(self.views[t].pitch == length and len(t.shape) == 4 for t in tensors)
            if storage.constant or not regular or reshaped.intersection(tensors):
                pitch = length
            else:
                for tensor in tensors:
                    rows, column = divmod(self.views[tensor].offset, length)
                    self.views[tensor] = View(storage, rows * pitch + column, pitch)
            buffers[storage] = Buffer(storage.size // length * pitch * size)
        return buffers

    def address(self, tensor: Tensor) -> Address:
        view = self.views[tensor]
        return self.element_address(view.storage, view.offset)

    def element_address(self, storage: Tensor, offset: int) -> Address:
        constant = storage.constant
        base = self.constant(constant) if constant else Address(self._buffers[storage])
        return base + offset * storage.dtype.itemsize

    def pitch(self, tensor: Tensor) -> int:
        return self.views[tensor].pitch * tensor.dtype.itemsize

    def constant(self, values: Constant) -> Address:
        """A place among the packed weights, which equal constants share."""
        if values.digest not in self.weights:
            self.weights[values.digest] = self.weights_bytes, values
            size = Tensor.of("", values).nbytes
            self.weights_bytes += round_up(size, LINE_BYTES)
        return Address(Region.WEIGHTS, self.weights[values.digest][0])

    def task_count(self, cycles: float, most_per_thread: int = _TASKS_PER_THREAD) -> int:
        """How many tasks to make of work that would take one core this long."""
        threads = self.settings.threads
        worthwhile = int(cycles // _LEAST_TASK_CYCLES)
        if worthwhile < threads:
            return max(worthwhile, 1)
        each = min(worthwhile // threads, most_per_thread if threads > 1 else 1)
        return threads * max(each, int(cycles // (_MOST_TASK_CYCLES * threads)))

    def add(self, node: Node, kernel: str, *steps: Iterable[Task]) -> None:
        first = len(self.steps)
        self.steps += [list(tasks) for tasks in steps]
        self.records[node] = Record(kernel, first, len(self.steps))
