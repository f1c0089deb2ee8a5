"""Lays out a compiled graph for `c/library/neon.c`."""

import re

from graph_examples.backends.base import Step
from graph_examples.backends.native.data_file import Fields
from graph_examples.backends.native.part import CompiledPart, input_and_output_places, layer_steps
from graph_examples.backends.neon import CompiledNeon
from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.listing import listing
from graph_examples.codegen import jit
from graph_examples.codegen.machine import Machine
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress

POOL_ENTRIES = ("start", "work", "settle", "serve", "wake")
TABLE = "NAME_routines"  # The only symbol that the assembly exports. NAME is the bundle's.
_EXPORTS_AND_NOTES = re.compile(r"^\t\.(globl|file|section\t\"?\.note).*\n", re.MULTILINE)


def neon_part(compiled: CompiledNeon) -> CompiledPart:
    model = compiled.code
    table = model.table
    fields = Fields().texts(model.machine.title)
    fields.numbers(table.most_tasks, table.step_count, len(model.nodes))
    fields.words([(node.first_step, node.end_step) for node in model.nodes])
    fields.numbers(model.arena_bytes, model.scratch_bytes, table.most_arguments)
    fields.array(table.steps).array(table.groups).array(table.tasks).array(table.loops)
    return CompiledPart(
        fields=fields,
        weights=model.weights,
        places=input_and_output_places(compiled),
        steps=[Step(None, "copy in", 0), *layer_steps(compiled), Step(None, "copy out", 0)],
        stops=[node.end_step for node in model.nodes],
        assembly=_assembly(model),
        features=sorted(model.machine.features),
    )


def _assembly(model: CompiledModel) -> str:
    """Join every routine in one file, where their names are private, and add a table of them.

    llvmlite chooses the instructions, so a bundle has the very code that Python runs and lists.
    """
    # The assembler need only accept what LLVM chose for the machine.
    parts = [".arch armv9-a+fp16+fp16fml+bf16+i8mm\n"] if model.machine.is_arm else []
    for number, module in enumerate(progress(model.modules, "Compiling")):
        text = _EXPORTS_AND_NOTES.sub("", _module_assembly(module.decode(), model.machine))
        parts.append(text.replace(".L", f".L{number}_"))
    parts += [
        f'.section .data.rel.ro,"aw"\n.p2align 3\n.globl {TABLE}\n.hidden {TABLE}\n{TABLE}:\n',
        *(f".quad {name}\n" for name in (*POOL_ENTRIES, *model.routines)),
        '.section .note.GNU-stack,"",%progbits\n',
    ]
    return "".join(parts)


def _module_assembly(source: str, machine: Machine) -> str:
    key = digest(source, *jit.llvm_target(machine))
    if (kept := cache.load("neon-assembly", key)) is not None:
        return bytes(kept).decode()
    text = (jit.assembly if machine.is_host_architecture else listing)(source, machine)
    cache.store("neon-assembly", key, text.encode())
    return text
