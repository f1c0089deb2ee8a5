"""Layers that work row by row, and chains of them whose rows never leave the cache.

Each task of a chain makes a band of the last layer's rows. It asks the layer before for just the
rows that the next window needs, and those live in a ring of a few rows in the thread's scratch
memory. The rows that two bands need, the seams, may be made first in a step of their own. Rows are
numbered through the whole batch.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from graph_examples.backends.common.fusion import Group
from graph_examples.backends.common.window import WindowAxis
from graph_examples.backends.neon.layout import SLACK_BYTES
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan, NodeRecord, Scratch
from graph_examples.backends.neon.planning.tasks import Address, Task, split
from graph_examples.graph import Node, Tensor

# Gives the calls for one output row, from its number, its input rows and its own address.
RowWorker = Callable[[int, list[Address], Address], Task]
Seams = Container[tuple[int, int]]  # Rows, each after its layer's place in the chain.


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
    is_large = passed.nbytes > machine.l2_bytes // 2 * threads
    # A layer that expands does better to start a chain, unless it ends a residual block.
    if reader.output.nbytes <= passed.nbytes or reader.first.residual:
        is_large |= plan.spills(passed.nbytes, 3 / 16)
    room = machine.l2_bytes * 3 // 4
    if plan.spills(passed.nbytes + chain[0].first.inputs[0].nbytes):
        # Some weights from L3 for every row cost less than the tensor's trip through DRAM.
        is_large, room = True, machine.l2_bytes * 3 // 2
    return (
        is_large
        and held <= room
        and windows <= 1  # Each makes neighbouring bands repeat more of one another's rows.
        and rows >= 6 * threads
    )


def can_overwrite_input(chain: Sequence[RowPlan]) -> bool:
    """Whether a chain with seams has done with each input row by the time it makes that row."""
    windows = [layer.down for layer in chain if not layer.down.is_identity]
    return (
        chain[0].down.is_identity
        and len(windows) <= 1
        and all(
            (down.stride, down.size) == (1, down.outputs)
            and any(down.position(0, tap) == 0 for tap in range(down.kernel))
            for down in windows
        )
    )


def _seams(chain: Sequence[RowPlan], bands: Sequence[range]) -> list[tuple[int, int]]:
    """The rows that several bands need, each with its layer, in the last layer that has any."""
    needs = [set(band) for band in bands]
    for index in reversed(range(len(chain) - 1)):
        needs = [{y for row in rows for y in chain[index + 1].rows_read(row)} for rows in needs]
        counts = Counter(row for rows in needs for row in rows)
        if shared := [(index, row) for row in sorted(counts) if counts[row] > 1]:
            return shared
    return []


def schedule_chain(plan: GraphPlan, chain: Sequence[RowPlan], *, backwards: bool) -> None:
    """Add one step that runs all the layers, after one for the seams if it works in place."""
    scratch, last = Scratch(plan), chain[-1]
    workers = [layer.row_worker(scratch) for layer in chain]
    rings = {
        index: scratch.take(_ring_bytes(reader) + SLACK_BYTES)
        for index, reader in enumerate(chain[1:])
        if not plan.settings.traceable
    }

    batch, cycles = last.node.output.shape[0], sum(layer.cycles for layer in chain)
    most_per_thread = max(1, min(batch * last.down.outputs // (14 * plan.settings.threads), 4))
    chunks = plan.chunks(batch, cycles)
    band_count = plan.chunk_task_count(chunks, cycles, most_per_thread)

    def seams_of(images: range) -> list[tuple[int, int]]:
        return _seams(chain, last.bands(images, band_count))

    # Another band may have written over the input rows that a seam is made from.
    has_seams = plan.overwritten.get(chain[0].node.inputs[0]) is last.node

    def place(index: int, row: int, seams: Seams) -> Address:
        """Where a row of layer `index` lies; layer −1 is the chain's input."""
        tensor = chain[index].node.output if index >= 0 else chain[0].node.inputs[0]
        if index in rings and (index, row) not in seams:
            down = chain[index + 1].down
            return rings[index] + row % down.size % down.reach * _row_bytes(plan, tensor)
        return _row_address(plan, tensor, row)

    def make(index: int, row: int, task: Task, held: dict[Address, int], seams: Seams) -> None:
        target = place(index, row, seams)
        if index < 0 or held.get(target) == row:
            return
        needed = chain[index].rows_read(row)
        for source in needed:
            make(index - 1, source, task, held, seams)
        task += workers[index](row, [place(index - 1, y, seams) for y in needed], target)
        held[target] = row

    def seam_tasks(images: range) -> Iterator[Task]:
        for index, row in seams_of(images):
            task: Task = []
            make(index, row, task, {}, [(index, row)])
            yield task

    def band_tasks(images: range) -> Iterator[Task]:
        seams = set(seams_of(images) if has_seams else ())
        for band in last.bands(images, band_count):
            task: Task = []
            held = {place(index, row, seams): row for index, row in seams}
            for row in reversed(band) if backwards else band:
                make(len(chain) - 1, row, task, held, seams)
            yield task

    first = len(plan.steps)
    if has_seams and (groups := [group for group in chunks.repeat(seam_tasks) if group.tasks]):
        plan.steps.append(groups)
    plan.steps.append(chunks.repeat(band_tasks))
    for index, layer in enumerate(chain):
        kernel = f"{layer.kernel}, fused"
        plan.records[layer.node] = NodeRecord(kernel, first, len(plan.steps), index not in rings)
