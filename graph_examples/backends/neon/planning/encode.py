"""Places a plan's buffers in the arena, and writes its tasks as the thread pool's table."""

from dataclasses import dataclass

import numpy as np

from graph_examples.backends.compiler import TensorPlace
from graph_examples.backends.neon.compiled import CallTable, CompiledNode
from graph_examples.backends.neon.layout import REGION_SHIFT, Region
from graph_examples.backends.neon.planning.loops import EncodedCall, InputWord, encode_loops
from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.planning.tasks import (
    Address,
    ArenaBuffer,
    Argument,
    RoutineCall,
    TaskGroup,
)
from graph_examples.backends.neon.routines import Routine
from graph_examples.graph import Tensor
from graph_examples.graph.arena import Arena, plan_arena
from graph_examples.graph.views import row_length

_LEAST_MOVABLE_BYTES = 64 * 1024  # Less is as quickly copied.


@dataclass(frozen=True)
class EncodedPlan:
    """A plan whose addresses are all settled. The table numbers `routines` and `nodes` in order."""

    table: CallTable
    routines: list[Routine]
    nodes: list[CompiledNode]
    inputs: list[TensorPlace]
    outputs: list[TensorPlace]
    arena_bytes: int


def encode(plan: GraphPlan) -> EncodedPlan:
    arena = _place_buffers(plan)

    def place(tensor: Tensor) -> TensorPlace:
        address = plan.address(tensor)
        assert isinstance(address.space, ArenaBuffer)
        strides = list(plan.strides(tensor))
        offset = arena.offsets[address.space] + address.offset
        return TensorPlace(offset, list(tensor.shape), strides, tensor.dtype.name)

    table, routines = _table(plan, arena)
    nodes = [
        CompiledNode(
            kernel=record.kernel,
            first_step=record.first_step,
            end_step=record.end_step,
            output=place(node.output) if record.in_arena else None,
        )
        for node, record in plan.records.items()
    ]
    inputs, outputs = [*map(place, plan.graph.inputs)], [*map(place, plan.graph.outputs)]
    return EncodedPlan(table, routines, nodes, inputs, outputs, arena.size)


def _table(plan: GraphPlan, arena: Arena[ArenaBuffer]) -> tuple[CallTable, list[Routine]]:
    node_numbers = {node: index for index, node in enumerate(plan.records)}
    routines: dict[Routine, int] = {}
    movable = _movable_inputs(plan)

    def encoded(first: RoutineCall, second: RoutineCall) -> EncodedCall:
        assert first.routine is second.routine or first.routine == second.routine
        words, later = ([_word(each, arena) for each in c.arguments] for c in (first, second))
        moves = [b - a for a, b in zip(words, later, strict=True)]
        number = routines.setdefault(first.routine, len(routines))
        inputs = [movable.get(a.space) if isinstance(a, Address) else None for a in first.arguments]
        return EncodedCall(number, node_numbers[first.node], moves, inputs, words)

    steps: list[int] = []
    groups: list[int] = []
    loops: list[int] = []
    tasks, most_arguments = [0], 0
    for step in plan.steps:
        steps += [len(groups), sum(len(group.tasks) * group.repeats for group in step)]
        for group in step:
            groups += [len(tasks) - 1, len(group.tasks), len(group.tasks) * group.repeats]
            for first, second in zip(group.tasks, group.second or group.tasks, strict=True):
                calls = [encoded(*pair) for pair in zip(first, second, strict=True)]
                most_arguments = max(most_arguments, *(len(each.words) for each in calls))
                loops += encode_loops(calls)
                tasks.append(len(loops))
    moves = [
        n for at, word in enumerate(loops) if isinstance(word, InputWord) for n in (word.input, at)
    ]
    words = (np.array(table, np.int64) for table in (steps, groups, tasks, loops, moves))
    return CallTable(most_arguments, *words), list(routines)


def _movable_inputs(plan: GraphPlan) -> dict[ArenaBuffer | Region, int]:
    """Number the large inputs that can be read where the caller has them, with no slack after."""
    movable = {
        plan.address(x).space: number
        for number, x in enumerate(plan.graph.inputs)
        if x.nbytes >= _LEAST_MOVABLE_BYTES and plan.pitch(x) == row_length(x) * x.dtype.itemsize
    }
    for output in plan.graph.outputs:
        movable.pop(plan.address(output).space, None)
    calls = (each for step in plan.steps for group in step for task in group.tasks for each in task)
    for each in calls if movable else ():
        if not getattr(each.routine, "reads_exactly", False):
            for argument in each.arguments:
                if isinstance(argument, Address):
                    movable.pop(argument.space, None)
    return movable


def _place_buffers(plan: GraphPlan) -> Arena[ArenaBuffer]:
    def buffers(arguments: list[Argument]) -> list[ArenaBuffer]:
        spaces = dict.fromkeys(a.space for a in arguments if isinstance(a, Address))
        return [space for space in spaces if isinstance(space, ArenaBuffer)]

    def touched(step: list[TaskGroup]) -> list[ArenaBuffer]:
        calls = (each for group in step for task in group.tasks for each in task)
        return buffers([argument for each in calls for argument in each.arguments])

    before = buffers([*map(plan.address, plan.graph.inputs)])
    after = buffers([*map(plan.address, plan.graph.outputs)])
    uses = [before, *map(touched, plan.steps), after]
    for node, record in plan.records.items():
        if record.in_arena:  # A trace reads it then, even if nothing else does.
            uses[record.end_step] += buffers([plan.address(node.output)])
    return plan_arena(uses, {buffer: buffer.size for used in uses for buffer in used})


def _word(argument: Argument, arena: Arena[ArenaBuffer]) -> int:
    if not isinstance(argument, Address):
        return argument
    if isinstance(argument.space, ArenaBuffer):
        return Region.ARENA << REGION_SHIFT | arena.offsets[argument.space] + argument.offset
    return argument.space << REGION_SHIFT | argument.offset
