"""A plan under construction: its steps, and the memory that their tasks work in."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from graph_examples.backends.common.weights import WeightBlob
from graph_examples.backends.copies import broadcast
from graph_examples.backends.neon.layout import Region
from graph_examples.backends.neon.planning.tasks import Address, ArenaBuffer, Chunks, TaskGroup
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.codegen.vectors import LINE_BYTES
from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.views import View, find_views, row_length
from graph_examples.support.rounding import ceil_div, round_up

# A task should outweigh the cost of claiming it, and be short enough to interrupt or to steal.
_LEAST_TASK_CYCLES = 12_000
_MOST_TASK_CYCLES = 20_000_000
_TASKS_PER_THREAD = 8
_MOST_CHUNK_IMAGES = 64
_CONFLICTING_PITCH = 1024
_MOST_OVERSIZE = 4  # All of a buffer is kept alive by what takes it.


@dataclass
class NodeRecord:
    """How one node is run, and in which steps."""

    kernel: str
    first_step: int
    end_step: int
    in_arena: bool = True


@dataclass
class Scratch:
    """Hands out parts of a thread's private memory, for the tasks of one step."""

    plan: "GraphPlan"
    used: int = 0

    def take(self, size: int) -> Address:
        address = Address(Region.SCRATCH, self.used)
        self.used += round_up(size, 2 * LINE_BYTES)
        self.plan.scratch_bytes = max(self.plan.scratch_bytes, self.used)
        return address


def spread_pitch(size: int) -> int:
    """A pitch for rows of `size` bytes that does not send them all to the same few cache sets."""
    return size + LINE_BYTES if size % _CONFLICTING_PITCH == 0 else size


class LayerPlan(ABC):
    """One way to run a node. It adds nothing to the plan until it is chosen and scheduled."""

    kernel: str
    cycles: float = 0  # On one core, by a model.
    weights_bytes = 0
    # Whether it reads each element of its residual once, before it writes that of its output.
    can_overwrite_residual = False

    def __init__(self, plan: "GraphPlan", node: Node) -> None:
        self.plan, self.node = plan, node

    @abstractmethod
    def schedule(self) -> None:
        """Add the layer's steps to the plan."""


class GraphPlan:
    """Steps that run one after another. All the tasks of a step may run at once."""

    def __init__(
        self, graph: Graph, settings: CompileSettings, weights: WeightBlob | None = None
    ) -> None:
        self.graph, self.settings, self.machine = graph, settings, settings.machine
        self.views = find_views(graph)
        self.steps: list[list[TaskGroup]] = []
        self.records: dict[Node, NodeRecord] = {}
        self.weights = weights or WeightBlob(LINE_BYTES)
        self.scratch_bytes = 0
        self.overwritten: dict[Tensor, Node] = {}  # Each with the node that takes its place.
        self.just_dead: dict[Node, Tensor] = {}  # What the layer before was the last to read.
        self._buffers = self._allocate_storage()

    def _allocate_storage(self) -> dict[Tensor, ArenaBuffer]:
        """Make each storage a buffer. One only seen as its own rows may get a wider pitch."""
        tenants: dict[Tensor, list[Tensor]] = {}
        for tensor, view in self.views.items():
            tenants.setdefault(view.storage, []).append(tensor)
        # A reshape needs its output dense, whether it copies or not.
        reshaped = {node.output for node in self.graph.nodes if isinstance(node.op, ops.Reshape)}
        dense = (node.output for node in self.graph.nodes if isinstance(node.op, ops.Dense))
        tokens = {x for x in dense if x.size > row_length(x)}
        buffers = {}
        for storage, tensors in tenants.items():
            length, size = row_length(storage), storage.dtype.itemsize
            pitch = spread_pitch(length * size) // size
            regular = all(self.views[t].pitch == length for t in tensors) and (
                storage in tokens or all(len(t.shape) == 4 for t in tensors)
            )
            if storage.constant or not regular or reshaped.intersection(tensors):
                pitch = length
            else:
                for tensor in tensors:
                    rows, column = divmod(self.views[tensor].offset, length)
                    self.views[tensor] = View(storage, rows * pitch + column, pitch)
            buffers[storage] = ArenaBuffer(storage.size // length * pitch * size)
        return buffers

    @property
    def cache_bytes(self) -> int:
        """What the caches of all the threads hold together. More than this goes through DRAM."""
        return self.settings.threads * self.machine.l2_bytes + self.machine.l3_bytes

    def dram_cycles(self, size: int) -> float:
        """The cycles that the threads lose in all, by queueing for so many bytes of DRAM."""
        machine = self.machine
        waiting = max(self.settings.threads / machine.memory_cores - 1, 0)
        return waiting * size / machine.memory_bytes_per_cycle

    def spills(self, size: int, share: float = 1) -> bool:
        """Whether so many bytes overflow a share of the caches, where the threads then wait."""
        return size > share * self.cache_bytes and self.dram_cycles(size) > 0

    def buffer_bytes(self, storage: Tensor) -> int:
        return self._buffers[storage].size

    def overwrite(self, old: Tensor, node: Node) -> None:
        """Put a node's output where another tensor lies. Do so before any step touches it."""
        self._buffers[node.output] = self._buffers[old]
        self.overwritten[old] = node

    def take_just_dead(self, node: Node, size: int) -> Tensor | None:
        """Claim for a node the tensor that died before it, if its buffer suits so many bytes."""
        old = self.just_dead.get(node)
        if not (old and size <= self._buffers[old].size <= _MOST_OVERSIZE * size):
            return None
        self.overwritten[self.just_dead.pop(node)] = node
        return old

    def temporary(self, node: Node, size: int) -> Address:
        """Memory that a node's steps share."""
        old = self.take_just_dead(node, size)
        return self.address(old) if old else Address(ArenaBuffer(size))

    def address(self, tensor: Tensor) -> Address:
        view = self.views[tensor]
        return self.element_address(view.storage, view.offset)

    def element_address(self, storage: Tensor, offset: int) -> Address:
        constant = storage.constant
        base = self.constant(constant) if constant else Address(self._buffers[storage])
        return base + offset * storage.dtype.itemsize

    def pitch(self, tensor: Tensor) -> int:
        return self.views[tensor].pitch * tensor.dtype.itemsize

    def strides(self, tensor: Tensor) -> tuple[int, ...]:
        """The bytes between neighbours along each axis."""
        return tuple(n * tensor.dtype.itemsize for n in self.views[tensor].strides(tensor.shape))

    def broadcast_strides(self, tensor: Tensor, rank: int) -> tuple[int, ...]:
        """The strides that repeat a tensor to fill a shape of so many axes."""
        walk = broadcast(tensor, self.views[tensor], (1,) * rank)
        return tuple(n * tensor.dtype.itemsize for n in walk.strides)

    def constant(self, values: Constant) -> Address:
        """A place among the packed weights, which equal constants share."""
        return Address(Region.WEIGHTS, self.weights.place(values))

    def task_count(self, cycles: float, most_per_thread: int = _TASKS_PER_THREAD) -> int:
        """How many tasks to make of work that would take one core this long."""
        threads = self.settings.threads
        worthwhile = int(cycles // _LEAST_TASK_CYCLES)
        if worthwhile < threads:
            return max(worthwhile, 1)
        each = min(worthwhile // threads, most_per_thread if threads > 1 else 1)
        return threads * max(each, int(cycles // (_MOST_TASK_CYCLES * threads)))

    def chunks(self, images: int, cycles: float) -> Chunks:
        """Cut a batch into single images, or into runs of those too small to be worth a task."""
        least = math.ceil(_LEAST_TASK_CYCLES * images / cycles)
        return Chunks.of_at_least(images, min(least, _MOST_CHUNK_IMAGES))

    def chunk_task_count(
        self, chunks: Chunks, cycles: float, most_per_thread: int = _TASKS_PER_THREAD
    ) -> int:
        """How many tasks to make of each chunk, where all of them would take one core `cycles`."""
        threads, wanted = self.settings.threads, self.task_count(cycles, most_per_thread)
        each = ceil_div(wanted, chunks.count)
        if wanted >= threads and each * chunks.count < _TASKS_PER_THREAD * threads:
            # With so few tasks, threads end together only if each gets as many.
            return round_up(each, threads // math.gcd(threads, chunks.count))
        return each

    def add(self, node: Node, kernel: str, *steps: list[TaskGroup]) -> None:
        first = len(self.steps)
        self.steps += steps
        self.records[node] = NodeRecord(kernel, first, len(self.steps))
