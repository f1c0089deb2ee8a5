"""Makes one assembly file of generated routines."""

import re
from collections.abc import Iterable, Sequence

from graph_examples.backends.neon.listing import listing
from graph_examples.codegen import jit
from graph_examples.codegen.machine import Machine
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress

# The only symbols that the assembly exports. NAME is the bundle's.
KERNEL_TABLE, HOST_TABLE = "NAME_routines", "NAME_host_routines"
_EXPORTS_AND_NOTES = re.compile(r"^\t\.(globl|file|section\t\"?\.note).*\n", re.MULTILINE)


def joined_assembly(
    modules: Sequence[str], machine: Machine, table: str, routines: Iterable[str]
) -> str:
    """Join modules of IR so that their names are private, and add a table of their routines.

    llvmlite chooses the instructions, so a bundle has the very code that Python runs and lists.
    """
    # The assembler need only accept what LLVM chose for the machine.
    parts = [".arch armv9-a+fp16+fp16fml+bf16+i8mm\n"] if machine.is_arm else []
    for number, module in enumerate(progress(modules, "Compiling")):
        text = _EXPORTS_AND_NOTES.sub("", _module_assembly(module, machine))
        parts.append(text.replace(".L", f".L{table}{number}_"))
    parts += [
        f'.section .data.rel.ro,"aw"\n.p2align 3\n.globl {table}\n.hidden {table}\n{table}:\n',
        *(f".quad {name}\n" for name in routines),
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
