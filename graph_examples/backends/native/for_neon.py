"""Lays out a compiled graph for `c/library/neon.c`."""

from graph_examples.backends.base import Step
from graph_examples.backends.native.assembly import KERNEL_TABLE, joined_assembly
from graph_examples.backends.native.data_file import Fields
from graph_examples.backends.native.part import CompiledPart, input_and_output_places, layer_steps
from graph_examples.backends.neon import CompiledNeon

POOL_ENTRIES = ("start", "work", "settle", "serve", "wake")


def neon_part(compiled: CompiledNeon) -> CompiledPart:
    model = compiled.code
    table = model.table
    fields = Fields().texts(model.machine.title)
    fields.numbers(table.most_tasks, table.step_count, len(model.nodes))
    fields.words([(node.first_step, node.end_step) for node in model.nodes])
    fields.numbers(model.arena_bytes, model.scratch_bytes, table.most_arguments)
    fields.array(table.steps).array(table.groups).array(table.tasks).array(table.loops)
    modules = [module.decode() for module in model.modules]
    routines = *POOL_ENTRIES, *model.routines
    return CompiledPart(
        fields=fields,
        weights=model.weights,
        places=input_and_output_places(compiled),
        steps=[Step(None, "copy in", 0), *layer_steps(compiled), Step(None, "copy out", 0)],
        stops=[node.end_step for node in model.nodes],
        assembly=joined_assembly(modules, model.machine, KERNEL_TABLE, routines),
        features=sorted(model.machine.features),
    )
