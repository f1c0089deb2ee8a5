"""What the generators need to know of a processor: widths, registers, caches and extensions."""

import platform
import sys
from collections.abc import Set
from dataclasses import dataclass, replace

from graph_examples.support import cpu
from graph_examples.support.errors import InputError, TargetError

HOST = "host"
# Linux's names for the features that each instruction set needs, and for each of its extensions.
_BASE_FLAGS = {
    "neon": {"asimd"},
    "sse4": {"sse4_2", "popcnt"},
    "avx2": {"avx2", "fma", "f16c", "bmi2"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"},
}
_EXTENSION_FLAGS = {
    "neon": {"dot": "asimddp", "half": "asimdhp", "i8mm": "i8mm"},
    "sse4": {},
    "avx2": {"dot": "avx_vnni"},
    "avx512": {"dot": "avx512_vnni"},
}


@dataclass(frozen=True)
class Machine:
    isa: str
    lanes: int  # float32 values in a vector
    registers: int
    fma_per_cycle: float = 2
    memory_bytes_per_cycle: float = 4  # What one core can stream from DRAM.
    memory_cores: int = 8  # So many cores, streaming at once, take all that DRAM can give.
    l1_bytes: int = 32 * 1024
    l2_bytes: int = 512 * 1024  # One core's share.
    l3_bytes: int = 32 * 2**20  # What is usual for the kind of processor. All cores share it.
    dot: bool = False  # Four 8-bit products into each 32-bit lane.
    half: bool = False  # Half-precision arithmetic.
    i8mm: bool = False  # 8-bit matrix multiplies: two rows of eight by two columns.
    in_order: bool = False

    @property
    def is_arm(self) -> bool:
        return self.isa == "neon"

    @property
    def is_host_architecture(self) -> bool:
        return self.is_arm == cpu.is_arm()

    @property
    def extensions(self) -> set[str]:
        """The names of the fields above that are true and stand for instructions."""
        return {name for name in _EXTENSION_FLAGS[self.isa] if getattr(self, name)}

    @property
    def features(self) -> set[str]:
        """Linux's names for all the instructions that the machine's code may use."""
        extensions = {_EXTENSION_FLAGS[self.isa][name] for name in self.extensions}
        return _BASE_FLAGS[self.isa] | extensions

    def runs_here(self) -> bool:
        return cpu.features() >= self.features

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def title(self) -> str:
        name = {"neon": "NEON", "sse4": "SSE4", "avx2": "AVX2", "avx512": "AVX-512"}[self.isa]
        titles = {"dot": "dot product" if self.is_arm else "VNNI", "half": "fp16", "i8mm": "i8mm"}
        return " + ".join([name, *(title for key, title in titles.items() if getattr(self, key))])


SSE4 = Machine("sse4", lanes=4, registers=16)  # For host code alone: it has no kernels.
AVX2 = Machine("avx2", lanes=8, registers=16)
AVX512 = Machine("avx512", lanes=16, registers=32, l2_bytes=1024 * 1024)
NEON = Machine(
    "neon",
    lanes=4,
    registers=32,
    memory_bytes_per_cycle=2,
    memory_cores=2,
    l2_bytes=256 * 1024,
    l3_bytes=2 * 2**20,
)
NEON_IN_ORDER = replace(
    NEON, in_order=True, fma_per_cycle=1, memory_bytes_per_cycle=0.7, l2_bytes=128 * 1024
)
_LITTLE_V82 = replace(NEON_IN_ORDER, dot=True, half=True)
_BIG_V82 = replace(NEON, dot=True, half=True)
# A core has the larger L1 here only if it is never built with the smaller.
_BIG_V82_64K = replace(_BIG_V82, l1_bytes=64 * 1024)
# The L2 of a Raspberry Pi 5 and of an RK3588. X and Neoverse cores seldom have less.
_BIG_V82_512K = replace(_BIG_V82_64K, l2_bytes=512 * 1024)
_NAMED = {
    **dict.fromkeys(["cortex-a35", "cortex-a53"], NEON_IN_ORDER),
    "cortex-a55": _LITTLE_V82,
    **dict.fromkeys(["cortex-a510", "cortex-a520"], replace(_LITTLE_V82, i8mm=True)),
    **dict.fromkeys(["cortex-a57", "cortex-a72", "cortex-a73"], NEON),
    **dict.fromkeys(["cortex-a75", "cortex-a77"], _BIG_V82_64K),
    "cortex-a78": _BIG_V82,
    **dict.fromkeys(["cortex-a710", "cortex-a715", "cortex-a720"], replace(_BIG_V82, i8mm=True)),
    **dict.fromkeys(["cortex-a76", "cortex-x1", "neoverse-n1"], _BIG_V82_512K),
    **dict.fromkeys(
        ["cortex-x2", "neoverse-n2", "neoverse-v1", "neoverse-v2"],
        replace(_BIG_V82_512K, i8mm=True),
    ),
    "avx2": AVX2,
    "avx2-vnni": replace(AVX2, dot=True),
    "avx512": AVX512,
    "avx512-vnni": replace(AVX512, dot=True),
}
MACHINE_NAMES = (HOST, *_NAMED)


def named_machine(name: str) -> Machine:
    """The machine that one of `MACHINE_NAMES` stands for."""
    if name not in MACHINE_NAMES:
        raise InputError(f"There is no machine '{name}'. Choose from {', '.join(MACHINE_NAMES)}.")
    return detect() if name == HOST else _NAMED[name]


def detect(isa: str | None = None) -> Machine:
    """Describe this processor. Naming an `isa` holds it to that base set, with no extensions."""
    if sys.platform != "linux" or not (cpu.is_arm() or platform.machine() == "x86_64"):
        raise TargetError("Its kernels need 64-bit Linux on Arm or x86. Use target cpu here.")
    core = cpu.big_cores()[0]
    return machine_of(core, cpu.features(), cpu.caches(core.index), isa)


def machine_of(core: cpu.Core, features: Set[str], caches: cpu.Caches, isa: str | None) -> Machine:
    """Describe a processor by one of its big cores, here or on a board."""
    bases = _bases(core, features)
    if isa is not None and isa not in bases:
        raise InputError(f"This processor cannot run '{isa}' code. Choose {' or '.join(bases)}.")
    machine = bases[isa] if isa else _with_extensions(next(iter(bases.values())), features)
    l2_bytes = caches.l2_bytes
    if machine.is_arm:  # Before the A55 and A75, a cluster has one L2. On x86, hyperthreads share.
        l2_bytes = l2_bytes // caches.l2_cores if caches.l2_cores else 0
    usual = _NAMED.get(core.model, machine)  # Many boards' device trees give no sizes.
    return replace(
        machine, l1_bytes=caches.l1_bytes or usual.l1_bytes, l2_bytes=l2_bytes or usual.l2_bytes
    )


def _bases(core: cpu.Core, features: Set[str]) -> dict[str, Machine]:
    """The instruction sets that the processor has, best first."""
    if features >= NEON.features:
        return {"neon": NEON_IN_ORDER if core.in_order else NEON}
    if not features >= AVX2.features:
        raise TargetError("This x86 processor lacks AVX2 or FMA. Use target cpu here.")
    return {"avx512": AVX512, "avx2": AVX2} if features >= AVX512.features else {"avx2": AVX2}


def _with_extensions(machine: Machine, features: Set[str]) -> Machine:
    found = {name for name, flag in _EXTENSION_FLAGS[machine.isa].items() if flag in features}
    return replace(machine, dot="dot" in found, half="half" in found, i8mm="i8mm" in found)
