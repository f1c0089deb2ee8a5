"""Lists the assembly that a graph's routines become, for any machine and on any host."""

import re

from graph_examples.backends.neon.compiler import routine_name, routine_source
from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.codegen import jit
from graph_examples.codegen.machine import Machine
from graph_examples.graph import Graph
from graph_examples.support.notices import progress

_INLINE_ASSEMBLY = re.compile(r'asm sideeffect "([^"]*)"(.*)')
_EMPTY_BLOCK = re.compile(r"\t(?://|#)APP\n\t(?://|#)NO_APP\n")
_LOCATION = re.compile(r"\t\.loc\t\d+ (\d+)")
# The least debug information that makes LLVM print a `.loc` line before what has a location.
_DEBUG_INFORMATION = """
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!3}
!0 = distinct !DICompileUnit(language: DW_LANG_C, file: !1, emissionKind: DebugDirectivesOnly)
!1 = !DIFile(filename: "inline assembly", directory: "")
!2 = distinct !DISubprogram(file: !1, unit: !0, spFlags: DISPFlagDefinition)
!3 = !{i32 2, !"Debug Info Version", i32 3}
"""


def routine_listings(graph: Graph, settings: CompileSettings) -> dict[str, str]:
    """Return each routine's assembly, by its name, for a graph from `operators.rewrite`."""
    routines = encode(plan_graph(graph, settings)).routines
    return {
        routine_name(routine): listing(routine_source(routine, settings.machine), settings.machine)
        for routine in progress(routines, "Compiling")
    }


def listing(source: str, machine: Machine) -> str:
    """Compile a routine's IR to assembly, with its inline assembly as it was written.

    llvmlite generates code for every architecture, but parses only the host's inline assembly. So
    the blocks are compiled empty, and filled afterwards.
    """
    emptied = jit.assembly(_INLINE_ASSEMBLY.sub(r'asm sideeffect ""\2', source), machine)
    blocks = list(dict.fromkeys(text for text, _ in _INLINE_ASSEMBLY.findall(source)))
    first, *rests = _EMPTY_BLOCK.split(emptied)
    placed = _in_compiled_order(blocks, source, machine) if blocks[1:] else blocks * len(rests)
    return first + "".join(_lines(block) + rest for block, rest in zip(placed, rests, strict=True))


def _in_compiled_order(blocks: list[str], source: str, machine: Machine) -> list[str]:
    """Find which block comes out where, by compiling again with a line number on each.

    That code is not what is listed, since debug information changes a prologue's schedule.
    """

    def numbered(call: re.Match[str]) -> str:
        line = blocks.index(call[1]) + 1
        return f'asm sideeffect ""{call[2]}, !dbg !DILocation(line: {line}, scope: !2)'

    marked = _INLINE_ASSEMBLY.sub(numbered, source).replace("nounwind {", "nounwind !dbg !2 {")
    *befores, _ = _EMPTY_BLOCK.split(jit.assembly(marked + _DEBUG_INFORMATION, machine))
    placed, line = [], 0
    for before in befores:
        line = int([line, *_LOCATION.findall(before)][-1])
        placed.append(blocks[line - 1])
    return placed


def _lines(block: str) -> str:
    lines = filter(None, block.split("\\0A"))
    return "".join(f"{line}\n" if line.endswith(":") else f"\t{line}\n" for line in lines)
