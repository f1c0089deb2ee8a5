"""Links a compiled model into a bare aarch64 program, so that qemu need emulate no Python.

The program maps the file named by its argument, which `memory_image` writes, and runs the model's
steps through the real driver, with a marker before and after each.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.layout import JobWord, ThreadWord
from graph_examples.backends.neon.listing import listing
from graph_examples.codegen import jit
from graph_examples.codegen.machine import Machine
from graph_examples.support import cache
from graph_examples.support.digest import digest
from graph_examples.support.notices import progress
from utils.arm_cycles import tools

MEMORY_ADDRESS = 1 << 32  # Where the program maps its memory. The thread's own words come first.
CODE_ADDRESS = 1 << 22
_CONSTANTS_SECTION = re.compile(r"^\s*\.section\s+\.rodata.*$", re.MULTILINE)
_NOP = 0xD503201F
# The mask and the value that pick out each instruction that multiplies into a vector of sums.
_MULTIPLY_ADDS = {
    "fmla, fmls": (0xBF20FC00, 0x0E20CC00),
    "fmla, fmls in half precision": (0xBF60FC00, 0x0E400C00),
    "fmla, fmls by element": (0xBF00B400, 0x0F001000),
    "smull, smlal": (0xBF20BC00, 0x0E208000),
    "smull, smlal by element": (0xBF007400, 0x0F002000),
    "sadalp": (0xBF3FFC00, 0x0E206800),
    "sdot, udot": (0x9FE0FC00, 0x0E809400),
    "sdot, udot by element": (0x9FC0F400, 0x0F80E000),
    "smmla, ummla, usmmla": (0xDFE0F400, 0x4E80A400),
}
_SUPPORT = """
.macro kernel number
    mov x8, #\\number
    svc #0
.endm
.macro function name
    .size \\name, \\name\\()_end - \\name
    .globl \\name
\\name:
.endm

function clock_gettime
    kernel 113
    ret
clock_gettime_end:

function syscall
    mov x8, x0
    mov x0, x1
    mov x1, x2
    mov x2, x3
    mov x3, x4
    svc #0
    ret
syscall_end:

// Maps the file, and leaves the first thread's words in x19 and the job's in x20.
.macro map_memory
    ldr x1, [sp, #16]
    mov x2, #2
    kernel 56               // openat(argv[1], O_RDWR)
    mov x4, x0
    mov x1, #0
    mov x2, #2
    kernel 62               // lseek to its end
    mov x1, x0
    mov x19, #{memory}
    mov x0, x19
    mov x2, #3
    mov x3, #0x11
    mov x5, #0
    kernel 222              // mmap, shared and fixed, to read and write
    ldr x20, [x19, #{job}]
.endm
"""
STEP_BY_STEP = """
function _start
    map_memory
    ldr x22, [x20, #{end_step}]
    mov x21, #0
    b 3f
1:  str x21, [x20, #{first_step}]
    add x21, x21, #1
    str x21, [x20, #{end_step}]
    kernel 173              // getppid, the marker
    mov x0, x19
    bl start
2:  mov x0, x19
    bl work
    cbz x0, 2b
    kernel 173
3:  cmp x21, x22
    b.lo 1b
    mov x0, #0
    kernel 93               // exit
_start_end:
"""


@dataclass(frozen=True)
class Executable:
    content: bytes
    functions: dict[str, range]  # The addresses that each takes up.

    def code_at(self, address: int, size: int) -> bytes:
        offset = address - CODE_ADDRESS
        return self.content[offset : offset + size]

    def without_multiply_adds(self) -> bytes:
        """The program with a `nop` for each, as if it multiplied by zero.

        qemu spends most of its time on them, and the path through a routine rests on its shape.
        """
        content = bytearray(self.content)
        for addresses in self.functions.values():
            offset = addresses.start - CODE_ADDRESS
            words = np.frombuffer(content, "<u4", len(addresses) // 4, offset)
            for mask, value in _MULTIPLY_ADDS.values():
                words[words & mask == value] = _NOP
        return bytes(content)


def link(model: CompiledModel, folder: Path, start: str = STEP_BY_STEP) -> Executable:
    """Link a model whose modules are IR. `folder` takes the temporary files."""
    entry = (_SUPPORT + start).format(
        memory=MEMORY_ADDRESS,
        job=8 * ThreadWord.JOB,
        first_step=8 * JobWord.FIRST_STEP,
        end_step=8 * JobWord.END_STEP,
    )
    objects = [assemble(entry, folder)]
    for module in progress(model.modules, "Compiling"):
        objects.append(object_code(module.decode(), model.machine, folder))
    files = [folder / f"{number}.o" for number in range(len(objects))]
    for file, code in zip(files, objects, strict=True):
        file.write_bytes(code)
    program = folder / "linked"
    # In one segment, an address less the base is an offset in the file.
    layout = f"--image-base={CODE_ADDRESS:#x}", "--no-rosegment", "--no-relax", "--threads=1"
    tools.run("ld.lld-22", *layout, "-o", program, *files)
    symbols = tools.run("llvm-nm-22", "--portability", "--extern-only", program)
    functions = {
        name: range(int(address, 16), int(address, 16) + int(size, 16))
        for name, kind, address, size in map(str.split, symbols.splitlines())
        if kind == "T"
    }
    return Executable(program.read_bytes(), functions)


def object_code(source: str, machine: Machine, folder: Path) -> bytes:
    """Compile with the llvmlite that a board has. llvm-mc only encodes what that chose."""
    key = digest(source, *jit.llvm_target(machine), Path(jit.__file__).read_bytes())
    if (kept := cache.load("arm-cycles-code", key)) is not None:
        return bytes(kept)
    # qemu ends a block at the end of a page. With its own pages, which hold its constants too, a
    # routine has the same blocks and so the same price in every network.
    text = ".text\n.p2align 12\n" + _CONSTANTS_SECTION.sub(".text", listing(source, machine))
    code = assemble(text, folder)
    cache.store("arm-cycles-code", key, code)
    return code


def assemble(text: str, folder: Path) -> bytes:
    file = folder / "assembled.o"
    flags = "-triple=aarch64", tools.LLVM_FEATURES, "-filetype=obj"
    tools.run("llvm-mc-22", *flags, "-o", file, text=text)
    return file.read_bytes()
