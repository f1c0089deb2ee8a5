"""What the generators need to know of a processor: widths, registers, caches and extensions."""

import platform
import sys
from dataclasses import dataclass, replace

from graph_examples.support import cpu
from graph_examples.support.errors import InputError, TargetError

_AVX2_FLAGS = {"avx2", "fma", "f16c", "bmi2"}
_AVX512_FLAGS = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"}


@dataclass(frozen=True)
class Machine:
    isa: str
    lanes: int  # float32 values in a vector
    registers: int
    fma_per_cycle: float = 2
    memory_bytes_per_cycle: float = 4  # What one core can stream from DRAM.
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024
    dot: bool = False  # Four 8-bit products into each 32-bit lane.
    half: bool = False  # Half-precision arithmetic.
    in_order: bool = False

    @property
    def is_arm(self) -> bool:
        return self.isa == "neon"

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def title(self) -> str:
        name = {"neon": "NEON", "avx2": "AVX2", "avx512": "AVX-512"}[self.isa]
        dot = " + dot product" if self.is_arm else " + VNNI"
        return name + dot * self.dot + " + fp16" * self.half


AVX2 = Machine("avx2", lanes=8, registers=16)
AVX512 = Machine("avx512", lanes=16, registers=32, l2_bytes=1024 * 1024)
NEON = Machine("neon", lanes=4, registers=32, memory_bytes_per_cycle=2, l2_bytes=256 * 1024)
NEON_IN_ORDER = replace(
    NEON, in_order=True, fma_per_cycle=1, memory_bytes_per_cycle=0.7, l2_bytes=128 * 1024
)


def detect(isa: str | None = None) -> Machine:
    """This processor. Naming an `isa` holds it to that base set, with no extensions."""
    if sys.platform != "linux" or not (cpu.is_arm() or platform.machine() == "x86_64"):
        raise TargetError("Its kernels need 64-bit Linux on Arm or x86. Use target cpu here.")
    core = cpu.big_cores()[0]
    bases = _bases(core)
    if isa is not None and isa not in bases:
        raise InputError(f"This processor cannot run '{isa}' code. Choose {' or '.join(bases)}.")
    machine = bases[isa] if isa else _with_extensions(next(iter(bases.values())))
    # Arm's kernels report a whole cluster's L2, or none, so the table's share of it stays.
    l2_bytes = None if machine.is_arm else cpu.cache_bytes(2, core.index)
    return replace(
        machine,
        l1_bytes=cpu.cache_bytes(1, core.index) or machine.l1_bytes,
        l2_bytes=l2_bytes or machine.l2_bytes,
    )


def _bases(core: cpu.Core) -> dict[str, Machine]:
    """The instruction sets that the processor has, best first."""
    if cpu.is_arm():
        return {"neon": NEON_IN_ORDER if core.in_order else NEON}
    if not cpu.features() >= _AVX2_FLAGS:
        raise TargetError("This x86 processor lacks AVX2 or FMA. Use target cpu here.")
    return {"avx512": AVX512, "avx2": AVX2} if cpu.features() >= _AVX512_FLAGS else {"avx2": AVX2}


def _with_extensions(machine: Machine) -> Machine:
    dot = {"neon": "asimddp", "avx2": "avx_vnni", "avx512": "avx512_vnni"}[machine.isa]
    return replace(machine, dot=dot in cpu.features(), half="asimdhp" in cpu.features())
