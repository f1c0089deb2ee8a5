"""What the processor is: its features, and which of its cores are the big ones."""

import ctypes
import os
import platform
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_FEATURE_BITS = {
    "asimd": (_AT_HWCAP, 1),
    "asimdhp": (_AT_HWCAP, 10),
    "asimddp": (_AT_HWCAP, 20),
    "i8mm": (_AT_HWCAP2, 13),
}
_ARM_PARTS = {
    0xD03: "cortex-a53", 0xD04: "cortex-a35", 0xD05: "cortex-a55", 0xD07: "cortex-a57",
    0xD08: "cortex-a72", 0xD09: "cortex-a73", 0xD0A: "cortex-a75", 0xD0B: "cortex-a76",
    0xD0C: "neoverse-n1", 0xD0D: "cortex-a77", 0xD40: "neoverse-v1", 0xD41: "cortex-a78",
    0xD44: "cortex-x1", 0xD46: "cortex-a510", 0xD47: "cortex-a710", 0xD48: "cortex-x2",
    0xD49: "neoverse-n2", 0xD4D: "cortex-a715", 0xD4F: "neoverse-v2", 0xD80: "cortex-a520",
    0xD81: "cortex-a720",
}  # fmt: skip
_IN_ORDER_MODELS = {"cortex-a35", "cortex-a53", "cortex-a55", "cortex-a510", "cortex-a520"}


@dataclass(frozen=True)
class Core:
    index: int
    model: str
    max_khz: int | None

    @property
    def in_order(self) -> bool:
        return self.model in _IN_ORDER_MODELS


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
        name for name, (word, bit) in _ARM_FEATURE_BITS.items() if getauxval(word) >> bit & 1
    )


def cores(root: Path = Path("/"), allowed: set[int] | None = None) -> list[Core]:
    """The cores that this process may use, fastest first."""
    described = _cpuinfo(root)
    found = []
    for index in sorted(allowed or os.sched_getaffinity(0)):
        fields = described.get(index, {})
        model = _ARM_PARTS.get(int(fields.get("CPU part", "0"), 16)) or fields.get("model name")
        max_khz = None
        with suppress(OSError, ValueError):
            clock = root / f"sys/devices/system/cpu/cpu{index}/cpufreq/cpuinfo_max_freq"
            max_khz = int(clock.read_text())
        found.append(Core(index, model or platform.machine(), max_khz))
    return sorted(found, key=lambda core: -(core.max_khz or 0))


def big_cores(among: list[Core] | None = None) -> list[Core]:
    """The out-of-order cores beside in-order ones; else those in the upper half of the clocks."""
    among = among or cores()
    # Little cores may have the higher clock, as on the ODROID-N2, or the kernel may report none.
    if len({core.in_order for core in among}) > 1:
        return [core for core in among if not core.in_order]
    clocks = [core.max_khz or 0 for core in among]
    # Favoured cores of one design differ by a few percent, and are no separate cluster.
    if len({core.model for core in among}) == 1 and min(clocks) >= 0.9 * max(clocks):
        return among
    midpoint = (min(clocks) + max(clocks)) / 2
    return [core for core in among if (core.max_khz or 0) >= midpoint]


def cache_bytes(level: int, core: int) -> int | None:
    """The size of a core's data cache, where the kernel knows it."""
    for entry in Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*"):
        with suppress(OSError, ValueError):
            holds_data = (entry / "type").read_text().strip() != "Instruction"
            if holds_data and int((entry / "level").read_text()) == level:
                return 1024 * int((entry / "size").read_text().strip().removesuffix("K"))
    return None


def _cpuinfo(root: Path) -> dict[int, dict[str, str]]:
    described = {}
    with suppress(OSError):
        for block in (root / "proc/cpuinfo").read_text().split("\n\n"):
            pairs = (line.partition(":") for line in block.splitlines())
            fields = {key.strip(): value.strip() for key, _, value in pairs}
            if fields.get("processor", "").isdigit():
                described[int(fields["processor"])] = fields
    return described
