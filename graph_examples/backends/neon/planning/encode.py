"""Places a plan's buffers in the arena, and writes its calls as the driver's tables."""

import numpy as np

from graph_examples.backends.neon.executable import Executable, Layer, Place
from graph_examples.backends.neon.layout import REGION_SHIFT, Region
from graph_examples.backends.neon.planning.plan import Address, Buffer, Plan, Task
from graph_examples.backends.neon.routines import Routine
from graph_examples.graph import Tensor
from graph_examples.graph.arena import Arena, plan_arena


def encode(plan: Plan) -> tuple[Executable, list[Routine]]:
    """The executable, still without its code and weights, and the routines that it calls."""
    arena = _place_buffers(plan)
    layer_numbers = {node: index for index, node in enumerate(plan.records)}
    routines: dict[Routine, int] = {}
    steps, tasks, calls, most_arguments = [0], [0], [], 0
    for step in plan.steps:
        for task in step:
            for call in task:
                number = routines.setdefault(call.routine, len(routines))
                calls += [number, layer_numbers[call.node], len(call.arguments)]
                calls += [_word(argument, arena) for argument in call.arguments]
                most_arguments = max(most_arguments, len(call.arguments))
            tasks.append(len(calls))
        steps.append(len(tasks) - 1)
    executable = Executable(
        steps=np.array(steps, np.int64),
        tasks=np.array(tasks, np.int64),
        calls=np.array(calls, np.int64),
        objects=[],
        routines=[],
        layers=_layers(plan, arena),
        inputs=[_place(plan, arena, tensor) for tensor in plan.graph.inputs],
        outputs=[_place(plan, arena, tensor) for tensor in plan.graph.outputs],
        arena_bytes=arena.size,
        scratch_bytes=plan.scratch_bytes,
        most_arguments=most_arguments,
        weights_key="",
    )
    return executable, list(routines)


def _place_buffers(plan: Plan) -> Arena[Buffer]:
    def buffers(addresses: list[Address | int]) -> list[Buffer]:
        spaces = dict.fromkeys(a.space for a in addresses if isinstance(a, Address))
        return [space for space in spaces if isinstance(space, Buffer)]

    def touched(step: list[Task]) -> list[Buffer]:
        return buffers([argument for task in step for call in task for argument in call.arguments])

    ends = (plan.graph.inputs, plan.graph.outputs)
    before, after = (buffers([plan.address(tensor) for tensor in end]) for end in ends)
    uses = [before, *map(touched, plan.steps), after]
    for node, record in plan.records.items():
        if record.in_arena:  # A trace reads it then, even if nothing else does.
            uses[record.end_step] += buffers([plan.address(node.output)])
    return plan_arena(uses, {buffer: buffer.size for used in uses for buffer in used})


def _word(argument: Address | int, arena: Arena[Buffer]) -> int:
    if not isinstance(argument, Address):
        return argument
    if isinstance(argument.space, Buffer):
        return Region.ARENA << REGION_SHIFT | arena.offsets[argument.space] + argument.offset
    return argument.space << REGION_SHIFT | argument.offset


def _place(plan: Plan, arena: Arena[Buffer], tensor: Tensor) -> Place:
    address = plan.address(tensor)
    assert isinstance(address.space, Buffer)
    strides = [n * tensor.dtype.itemsize for n in plan.views[tensor].strides(tensor.shape)]
    offset = arena.offsets[address.space] + address.offset
    return Place(offset, list(tensor.shape), strides, tensor.dtype.name)


def _layers(plan: Plan, arena: Arena[Buffer]) -> list[Layer]:
    return [
        Layer(
            kernel=record.kernel,
            first_step=record.first_step,
            end_step=record.end_step,
            output=_place(plan, arena, node.output) if record.in_arena else None,
        )
        for node, record in plan.records.items()
    ]
