"""Fuses a chain of layers row by row, so that what passes between them never leaves the cache.

Each task makes a band of the last layer's rows. It asks the layer before for just the rows that
the next window needs, and those live in a ring of a few rows in the thread's scratch memory.
Rows are numbered through the whole batch.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from graph_examples.backends.neon.layout import SLACK_BYTES
from graph_examples.backends.neon.planning.plan import Address, Plan, Record, Scratch, Task, split
from graph_examples.backends.neon.routines.window import Axis, axes_of
from graph_examples.graph import Node, Tensor


class RowLayer(Protocol):
    node: Node
    down: Axis
    weights_bytes: int

    @property
    def kernel(self) -> str: ...

    @property
    def cycles(self) -> float: ...

    def row_worker(self, scratch: Scratch) -> Callable[[int, list[Address], Address], Task]:
        """What gives the calls for one output row, from its input rows and its own address."""


def rows_read(down: Axis, row: int) -> list[int]:
    image, y = divmod(row, down.outputs)
    return [image * down.size + down.position(y, tap) for tap in down.taps(y)]


def row_bytes(plan: Plan, tensor: Tensor) -> int:
    return tensor.shape[2] * plan.pitch(tensor)


def row_address(plan: Plan, tensor: Tensor, row: int) -> Address:
    return plan.address(tensor) + row * row_bytes(plan, tensor)


def input_rows(plan: Plan, node: Node, row: int) -> list[Address]:
    return [row_address(plan, node.inputs[0], y) for y in rows_read(axes_of(node)[0], row)]


def _reach(down: Axis) -> int:
    return (down.kernel - 1) * down.dilation + 1


def extends(plan: Plan, chain: Sequence[RowLayer], layer: RowLayer) -> bool:
    """Whether fusing `layer`, the only reader of the chain's output, keeps a large tensor close."""
    passed, machine, threads = chain[-1].node.output, plan.machine, plan.settings.threads
    if layer.node.inputs[0] is not passed or plan.views[passed].storage is not passed:
        return False
    layers = [*chain, layer]
    held = sum(each.weights_bytes for each in layers)
    held += sum(_reach(each.down) * row_bytes(plan, each.node.inputs[0]) for each in layers[1:])
    windows = sum(_reach(each.down) > each.down.stride for each in layers[1:])
    rows = layer.node.output.shape[0] * layer.down.outputs
    return (
        passed.nbytes > machine.l2_bytes // 2 * threads
        and held <= machine.l2_bytes * 3 // 4
        and windows <= 1  # Each makes neighbouring bands repeat more of one another's rows.
        and rows >= 6 * threads
    )


def schedule_chain(plan: Plan, chain: Sequence[RowLayer]) -> None:
    scratch, last = Scratch(plan), chain[-1]
    workers = [layer.row_worker(scratch) for layer in chain]
    rings = {
        index: scratch.take(
            _reach(reader.down) * row_bytes(plan, reader.node.inputs[0]) + SLACK_BYTES
        )
        for index, reader in enumerate(chain[1:])
        if not plan.settings.keeps_rows
    }

    def place(index: int, row: int) -> Address:
        """Where a row of layer `index` lies; layer −1 is the chain's input."""
        tensor = chain[index].node.output if index >= 0 else chain[0].node.inputs[0]
        if index in rings:
            return rings[index] + row % _reach(chain[index + 1].down) * row_bytes(plan, tensor)
        return row_address(plan, tensor, row)

    def make(index: int, row: int, task: Task, held: dict[Address, int]) -> None:
        if index < 0 or held.get(place(index, row)) == row:
            return
        needed = rows_read(chain[index].down, row)
        for source in needed:
            make(index - 1, source, task, held)
        task += workers[index](row, [place(index - 1, y) for y in needed], place(index, row))
        held[place(index, row)] = row

    rows = last.node.output.shape[0] * last.down.outputs
    each = max(1, min(rows // (14 * plan.settings.threads), 4))
    tasks: list[Task] = []
    for band in split(rows, plan.task_count(sum(layer.cycles for layer in chain), each)):
        tasks.append([])
        held: dict[Address, int] = {}
        for row in band:
            make(len(chain) - 1, row, tasks[-1], held)
    plan.steps.append(tasks)
    for index, layer in enumerate(chain):
        step = len(plan.steps)
        plan.records[layer.node] = Record(
            f"{layer.kernel}, fused", step - 1, step, index not in rings
        )
