"""Layers that work row by row, and chains of them whose rows never leave the cache.

Each task of a chain makes a band of the last layer's rows. It asks the layer before for just the
rows that the next window needs, and those live in a ring of a few rows in the thread's scratch
memory. Rows are numbered through the whole batch.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence

from graph_examples.backends.common.fusion import Group
from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.layout import SLACK_BYTES
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan, NodeRecord, Scratch
from graph_examples.backends.neon.planning.tasks import Address, Task, split
from graph_examples.graph import Node, Tensor

# Gives the calls for one output row, from its number, its input rows and its own address.
RowWorker = Callable[[int, list[Address], Address], Task]


class RowPlan(LayerPlan):
    """A layer that can make one row of its output at a time."""

    down: WindowAxis
    can_chain = True

    @abstractmethod
    def row_worker(self, scratch: Scratch) -> RowWorker:
        """Prepare to run in a chain, with any scratch memory that the layer needs."""

    def rows_read(self, row: int) -> list[int]:
        """The input rows that an output row's windows meet."""
        image, y = divmod(row, self.down.outputs)
        return [image * self.down.size + self.down.position(y, tap) for tap in self.down.taps(y)]

    def bands(self, images: range, count: int) -> list[range]:
        """Cut some images' output rows into at most `count` bands."""
        rows = range(images.start * self.down.outputs, images.stop * self.down.outputs)
        return [rows[part.start : part.stop] for part in split(len(rows), count)]

    def band_task(self, work: RowWorker, band: range) -> Task:
        """Make a band's rows from the arena and into it."""
        plan, x, task = self.plan, self.node.inputs[0], []
        for row in band:
            sources = [_row_address(plan, x, y) for y in self.rows_read(row)]
            task += work(row, sources, _row_address(plan, self.node.output, row))
        return task


def _row_bytes(plan: GraphPlan, tensor: Tensor) -> int:
    return tensor.shape[2] * plan.pitch(tensor)


def _row_address(plan: GraphPlan, tensor: Tensor, row: int) -> Address:
    return plan.address(tensor) + row * _row_bytes(plan, tensor)


def _ring_bytes(reader: RowPlan) -> int:
    return reader.down.reach * _row_bytes(reader.plan, reader.node.inputs[0])


def row_plans(layers: Mapping[Node, LayerPlan], groups: Sequence[Group]) -> list[RowPlan]:
    """Return the plans of those groups that can be part of a chain."""
    plans = (layers[group.first] for group in groups)
    return [each for each in plans if isinstance(each, RowPlan) and each.can_chain]


def extends(
    plan: GraphPlan, planned: Mapping[Node, LayerPlan], chain: Sequence[Group], reader: Group
) -> bool:
    """Whether adding `reader` to a chain keeps a large tensor in the cache."""
    layers = row_plans(planned, [*chain, reader])
    passed, machine, threads = chain[-1].output, plan.machine, plan.settings.threads
    if len(layers) <= len(chain) or reader.first.inputs[0] is not passed:
        return False
    if plan.views[passed].storage is not passed:
        return False
    held = sum(each.weights_bytes for each in layers) + sum(map(_ring_bytes, layers[1:]))
    windows = sum(each.down.reach > each.down.stride for each in layers[1:])
    rows = reader.output.shape[0] * layers[-1].down.outputs
    return (
        passed.nbytes > machine.l2_bytes // 2 * threads
        and held <= machine.l2_bytes * 3 // 4
        and windows <= 1  # Each makes neighbouring bands repeat more of one another's rows.
        and rows >= 6 * threads
    )


def schedule_chain(plan: GraphPlan, chain: Sequence[RowPlan]) -> None:
    """Add one step that runs all the layers."""
    scratch, last = Scratch(plan), chain[-1]
    workers = [layer.row_worker(scratch) for layer in chain]
    rings = {
        index: scratch.take(_ring_bytes(reader) + SLACK_BYTES)
        for index, reader in enumerate(chain[1:])
        if not plan.settings.traceable
    }

    def place(index: int, row: int) -> Address:
        """Where a row of layer `index` lies; layer −1 is the chain's input."""
        tensor = chain[index].node.output if index >= 0 else chain[0].node.inputs[0]
        if index in rings:
            down = chain[index + 1].down
            return rings[index] + row % down.size % down.reach * _row_bytes(plan, tensor)
        return _row_address(plan, tensor, row)

    def make(index: int, row: int, task: Task, held: dict[Address, int]) -> None:
        if index < 0 or held.get(place(index, row)) == row:
            return
        needed = chain[index].rows_read(row)
        for source in needed:
            make(index - 1, source, task, held)
        task += workers[index](row, [place(index - 1, y) for y in needed], place(index, row))
        held[place(index, row)] = row

    batch, cycles = last.node.output.shape[0], sum(layer.cycles for layer in chain)
    most_per_thread = max(1, min(batch * last.down.outputs // (14 * plan.settings.threads), 4))
    chunks = plan.chunks(batch, cycles)

    def tasks(images: range) -> Iterator[Task]:
        for band in last.bands(images, plan.chunk_task_count(chunks, cycles, most_per_thread)):
            task: Task = []
            held: dict[Address, int] = {}
            for row in band:
                make(len(chain) - 1, row, task, held)
            yield task

    plan.steps.append(chunks.repeat(tasks))
    end = len(plan.steps)
    for index, layer in enumerate(chain):
        kernel = f"{layer.kernel}, fused"
        plan.records[layer.node] = NodeRecord(kernel, end - 1, end, index not in rings)
