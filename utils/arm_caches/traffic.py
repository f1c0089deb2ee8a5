"""Runs one warm inference on four threads under qemu, and reads what `caches.c` counted."""

import json
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from graph_examples.backends.base import Options
from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.layout import Region, ThreadWord
from graph_examples.graph import Graph
from graph_examples.graph.passes import optimize
from graph_examples.support.digest import digest
from graph_examples.support.files import write_bytes
from utils.arm_cycles import tools
from utils.arm_cycles.executable import link
from utils.arm_cycles.memory_image import MemoryImage
from utils.arm_cycles.ours import compile_for
from utils.arm_cycles.peers import EMULATION, peer_command, peer_file
from utils.arm_cycles.rows import Row
from utils.arm_cycles.tracing import plugin
from utils.peer_models import file_digest, kept_folder, load_seeded

THREADS = 4
CORE = tools.CORES["cortex-a76"]
_SIZES = {"L1_KB": "64", "L2_KB": "512", "L3_KB": "2048"}
_PLUGIN_SOURCE = Path(__file__).with_name("caches.c")
_STACK_BYTES = 2**20
# Each run first copies its inputs into the arena, as a session does.
_START = """
function _start
    map_memory
    mov x21, #1
1:  mov x0, #0x0f00
    movk x0, #5, lsl #16    // A thread: CLONE_VM, _FS, _FILES, _SIGHAND, _THREAD and _SYSVSEM.
    adrp x1, stacks
    add x1, x1, :lo12:stacks
    mov x2, #{stack_bytes}
    madd x1, x21, x2, x1
    kernel 220              // clone
    cbnz x0, 2f
    mov x2, #{thread_bytes}
    madd x0, x21, x2, x19
    b serve
2:  add x21, x21, #1
    cmp x21, #{threads}
    b.lo 1b
    kernel 173              // getppid, the marker
    .rept 2
    kernel 173
    adrp x3, originals
    add x3, x3, :lo12:originals
    {copies}
    mov x0, x19
    bl settle
    mov x0, x19
    bl start
3:  mov x0, x19
    bl work
    cbz x0, 3b
    .endr
    kernel 173
    mov x0, #0
    kernel 94               // exit_group
_start_end:
.ltorg
.bss
.p2align 6
stacks: .skip {stack_bytes} * {threads}
originals: .skip {input_bytes}
"""
_COPY = """
    ldr x0, [x19, #{arena}]
    ldr x1, ={offset}
    add x0, x0, x1
    ldr x2, ={size}
4:  ldr q0, [x3], #16
    str q0, [x0], #16
    subs x2, x2, #16
    b.gt 4b
"""


@dataclass(frozen=True)
class Traffic:
    """The counts of one inference."""

    dram_bytes: int  # Read and written.
    l2_miss_bytes: int
    span: int  # The calling thread's instructions, with those that it spends waiting.


def our_traffic(graph: Graph, *, fast_math: bool = False) -> Traffic:
    """Simulate `neon` on zeros. Its multiply-adds touch no memory, so they are skipped."""
    model = compile_for(optimize(graph), CORE, Options(threads=THREADS, fast_math=fast_math))
    with tempfile.TemporaryDirectory() as name:
        program_file, memory_file = Path(name, "program"), Path(name, "memory")
        program = link(model, Path(name), _start(model))
        program_file.write_bytes(program.without_multiply_adds())
        program_file.chmod(0o700)
        zeros = [np.zeros(place.shape, place.dtype) for place in model.inputs]
        MemoryImage(memory_file, model, program, zeros, THREADS)
        return _simulate(["qemu-aarch64", "-cpu", CORE.qemu_cpu, program_file, memory_file], {})


def peer_traffic(peer: str, source: str, row: Row) -> Traffic:
    """Simulate a peer on zeros, unless this version of it has been simulated on this very file."""
    file, *versions = peer_file(peer, source, row)
    key = digest(file_digest(file), file_digest(_PLUGIN_SOURCE), *versions, row.data_type)
    kept = kept_folder() / f"{peer}-traffic-{key}.json"
    if not kept.exists():
        print(f"Simulating {peer} on {source}, which takes minutes.", file=sys.stderr, flush=True)
        inputs = load_seeded(str(file), None).graph.inputs
        with tempfile.TemporaryDirectory() as folder:
            np.savez(f"{folder}/inputs.npz", *(np.zeros(x.shape, x.dtype) for x in inputs))
            module = "utils.arm_caches.emulated_peer"
            command = peer_command(module, peer, file, row.data_type, folder)
            traffic = _simulate(command, {"CPU": CORE.name, **EMULATION})
        write_bytes(kept, json.dumps(asdict(traffic)).encode())
    return Traffic(**json.loads(kept.read_text()))


def _start(model: CompiledModel) -> str:
    arena = 8 * (ThreadWord.REGIONS + Region.ARENA)
    copies = (
        _COPY.format(arena=arena, offset=place.offset, size=place.span) for place in model.inputs
    )
    return _START.format(
        threads=THREADS,
        stack_bytes=_STACK_BYTES,
        thread_bytes=8 * ThreadWord.WORDS,
        input_bytes=sum(place.span + 16 for place in model.inputs),
        copies="".join(copies),
    )


def _simulate(command: Sequence[str | Path], environment: Mapping[str, str]) -> Traffic:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "totals")
        settings = {"QEMU_PLUGIN": str(plugin(_PLUGIN_SOURCE)), "CACHES": str(file), **_SIZES}
        tools.run(*command, environment={**settings, **environment})
        return Traffic(**json.loads(file.read_text()))
