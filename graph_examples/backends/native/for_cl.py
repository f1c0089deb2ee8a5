"""Lays out a compiled graph for `c/library/opencl.c`: its buffers, programs and launches."""

from graph_examples.backends.base import Step
from graph_examples.backends.cl.compiler import CompiledCl
from graph_examples.backends.cl.schedule import (
    BATCH_LAUNCHES,
    BATCH_WORK,
    BUILD_OPTIONS,
    CORE_WORK,
    JOB_WORK,
    MOST_CORES,
    BufferRole,
)
from graph_examples.backends.cl.tiles import family_name
from graph_examples.backends.native.data_file import Fields
from graph_examples.backends.native.part import CompiledPart, input_and_output_places, layer_steps
from graph_examples.support.limits import require_memory


def cl_part(compiled: CompiledCl) -> CompiledPart:
    schedule = compiled.schedule
    constants = (each.size for each in schedule.buffers if each.role == BufferRole.CONSTANT)
    require_memory("This network", weights=sum(constants))
    fields = Fields().texts(" ".join(BUILD_OPTIONS)).numbers(JOB_WORK["gpu"], JOB_WORK["cpu"])
    fields.numbers(MOST_CORES, len(CORE_WORK))
    for part_of_name, work in CORE_WORK.items():
        fields.texts(part_of_name).numbers(work)
    fields.numbers(BATCH_LAUNCHES, BATCH_WORK, len(schedule.layers))
    # A profiling queue can hang Midgard's driver.
    fields.numbers(family_name(compiled.compiler.name, is_gpu=True) != "midgard")
    fields.numbers(len(schedule.buffers), *(number for row in schedule.buffers for number in row))
    fields.numbers(len(schedule.programs)).texts(*schedule.programs)
    fields.numbers(len(schedule.launches))
    for launch in schedule.launches:
        fields.numbers(launch.program).texts(launch.kernel)
        fields.numbers(launch.items, launch.group, launch.work, launch.layer, len(launch.arguments))
        fields.numbers(*(number for argument in launch.arguments for number in argument))
    return CompiledPart(
        fields=fields,
        weights=compiled.packed_weights(),
        places=input_and_output_places(compiled),
        stops=list(range(1, len(schedule.layers) + 1)),
        steps=[
            Step(None, "upload", 0),
            *layer_steps(compiled),
            Step(None, "queue", 0),
            Step(None, "download", 0),
        ],
    )
