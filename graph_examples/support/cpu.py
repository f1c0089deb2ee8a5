"""What the processor is: its features, and which of its cores are the big ones."""

import ctypes
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from graph_examples.support import sysfs
from graph_examples.support.sysfs import read_number

HOT_CELSIUS = 80  # Many boards throttle from here.
_AT_HWCAP, _AT_HWCAP2 = 16, 26
ARM_FEATURE_BITS = {
    "asimd": (_AT_HWCAP, 1),
    "asimdhp": (_AT_HWCAP, 10),
    "asimddp": (_AT_HWCAP, 20),
    "i8mm": (_AT_HWCAP2, 13),
}
_ARM = 0x41
# By implementer, and then by part number. A licensed design goes by Arm's name for it.
ARM_PARTS = {
    _ARM: {
        0xD02: "cortex-a34", 0xD03: "cortex-a53", 0xD04: "cortex-a35", 0xD05: "cortex-a55",
        0xD06: "cortex-a65", 0xD07: "cortex-a57", 0xD08: "cortex-a72", 0xD09: "cortex-a73",
        0xD0A: "cortex-a75", 0xD0B: "cortex-a76", 0xD0C: "neoverse-n1", 0xD0D: "cortex-a77",
        0xD0E: "cortex-a76ae", 0xD40: "neoverse-v1", 0xD41: "cortex-a78", 0xD42: "cortex-a78ae",
        0xD43: "cortex-a65ae", 0xD44: "cortex-x1", 0xD46: "cortex-a510", 0xD47: "cortex-a710",
        0xD48: "cortex-x2", 0xD49: "neoverse-n2", 0xD4A: "neoverse-e1", 0xD4B: "cortex-a78c",
        0xD4C: "cortex-x1c", 0xD4D: "cortex-a715", 0xD4E: "cortex-x3", 0xD4F: "neoverse-v2",
        0xD80: "cortex-a520", 0xD81: "cortex-a720", 0xD82: "cortex-x4", 0xD83: "neoverse-v3ae",
        0xD84: "neoverse-v3", 0xD85: "cortex-x925", 0xD87: "cortex-a725", 0xD88: "cortex-a520ae",
        0xD89: "cortex-a720ae", 0xD8E: "neoverse-n3", 0xD8F: "cortex-a320",
    },
    0x42: {0x100: "cortex-a53"},  # Broadcom
    0x48: {0xD01: "tsv110", 0xD40: "cortex-a76", 0xD41: "cortex-a77"},  # HiSilicon
    0x4E: {0x003: "denver2", 0x004: "carmel"},  # NVIDIA
    0x51: {  # Qualcomm
        0x001: "oryon", 0x800: "cortex-a73", 0x801: "cortex-a53", 0x802: "cortex-a75",
        0x803: "cortex-a55", 0x804: "cortex-a76", 0x805: "cortex-a55",
    },
    0x6D: {0xD49: "neoverse-n2"},  # Microsoft
    0xC0: {0xAC3: "ampere1", 0xAC4: "ampere1a"},
}  # fmt: skip
_IN_ORDER_MODELS = {
    "cortex-a34", "cortex-a35", "cortex-a53", "cortex-a55", "cortex-a320", "cortex-a510",
    "cortex-a520", "cortex-a520ae",
}  # fmt: skip


@dataclass(frozen=True)
class Core:
    index: int
    model: str
    max_khz: int | None

    @property
    def in_order(self) -> bool:
        return self.model in _IN_ORDER_MODELS


class Caches(NamedTuple):
    """A core's data caches, and how many cores share its L2. Zero stands for unknown."""

    l1_bytes: int = 0
    l2_bytes: int = 0
    l2_cores: int = 0


def is_arm() -> bool:
    return platform.machine() in ("aarch64", "arm64")


@cache
def features() -> frozenset[str]:
    """The kernel's names for the instructions that every core can execute."""
    if not is_arm():
        return frozenset(next(iter(_cpuinfo(Path("/")).values()), {}).get("flags", "").split())
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype, getauxval.argtypes = ctypes.c_ulong, [ctypes.c_ulong]
    return frozenset(
        name for name, (word, bit) in ARM_FEATURE_BITS.items() if getauxval(word) >> bit & 1
    )


def cores(root: Path = Path("/"), allowed: set[int] | None = None) -> list[Core]:
    """The cores that this process may use, fastest first."""
    described = _cpuinfo(root)
    found = []
    for index in sorted(allowed or os.sched_getaffinity(0)):
        clock = root / f"sys/devices/system/cpu/cpu{index}/cpufreq/cpuinfo_max_freq"
        found.append(Core(index, _model(described.get(index, {})), read_number(clock)))
    return sorted(found, key=lambda core: -(core.max_khz or 0))


def big_cores(among: list[Core] | None = None) -> list[Core]:
    """The out-of-order cores beside in-order ones; else those in the upper half of the clocks."""
    among = among or cores()
    # Little cores may have the higher clock, as on the ODROID-N2, or the kernel may report none.
    if len({core.in_order for core in among}) > 1:
        return [core for core in among if not core.in_order]
    clocks = [core.max_khz or 0 for core in among]
    # Clusters of one in-order design are all the machine has, as the eight A55s of an A527 are.
    # Favoured cores of any other differ by a few percent; Intel gives two designs one name.
    if len({core.model for core in among}) == 1 and (
        among[0].in_order or min(clocks) >= 0.9 * max(clocks)
    ):
        return among
    midpoint = (min(clocks) + max(clocks)) / 2
    return [core for core in among if (core.max_khz or 0) >= midpoint]


def default_threads(root: Path = Path("/"), allowed: set[int] | None = None) -> int:
    """One for each big core, but no more than the cgroups' quota of time keeps running."""
    big = len(big_cores(cores(root, allowed)))
    return min(big, sysfs.cpu_limit(root) or big)


def caches(core: int, root: Path = Path("/")) -> Caches:
    """Read what the kernel knows of a core's data caches."""
    found = {}
    for entry in (root / f"sys/devices/system/cpu/cpu{core}/cache").glob("index*"):
        if sysfs.read_text(entry / "type") != "Instruction":
            with suppress(ValueError):
                size = 1024 * int(sysfs.read_text(entry / "size").removesuffix("K"))
                sharers = int(sysfs.read_text(entry / "shared_cpu_map").replace(",", "") or "0", 16)
                found[read_number(entry / "level")] = size, sharers.bit_count()
    return Caches(found.get(1, (0, 0))[0], *found.get(2, (0, 0)))


def _model(fields: dict[str, str]) -> str:
    if "CPU part" not in fields:
        return fields.get("model name") or platform.machine()
    implementer, part = (
        int(fields.get("CPU implementer", hex(_ARM)), 16),
        int(fields["CPU part"], 16),
    )
    return ARM_PARTS.get(implementer, {}).get(part, f"part {part:#05x} of maker {implementer:#x}")


def _cpuinfo(root: Path) -> dict[int, dict[str, str]]:
    described = {}
    with suppress(OSError):
        for block in (root / "proc/cpuinfo").read_text().split("\n\n"):
            pairs = (line.partition(":") for line in block.splitlines())
            fields = {key.strip(): value.strip() for key, _, value in pairs}
            if fields.get("processor", "").isdigit():
                described[int(fields["processor"])] = fields
    return described
