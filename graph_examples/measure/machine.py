"""The machine that a time was taken on, and reasons to doubt the time."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from graph_examples.backends.base import Device, Options
from graph_examples.measure.phases import summarize
from graph_examples.support import cpu, sysfs
from graph_examples.support.options import option_name
from graph_examples.support.sysfs import read_number, read_text

Record = dict[str, Any]

WIDE_SPREAD = 0.25
SLOWING = 0.10
_LIBRARIES = (
    "graph_examples",
    "numpy",
    "llvmlite",
    "pyopencl",
    "onnxruntime",
    "pyarmnn",
    "ai_edge_litert",
)
_PI_FLAGS = "sys/devices/platform/soc*/soc*:firmware/get_throttled"  # A Pi 5's has an address.
_MALI_SIGNS = (
    "dev/mali[0-9]*",
    "sys/bus/platform/drivers/panfrost/[0-9a-f]*.*",
    "sys/bus/platform/drivers/panthor/[0-9a-f]*.*",
)
_GPU_ALIASES = [f"sys/bus/platform/devices/*{name}*/modalias" for name in ("gpu", "mali")]
_FIXED_ZONES = {"PMIC-Die"}  # On a Jetson Nano it always reads 100 C.
_COLDEST_CELSIUS = -100  # A sensor that is off reads far below this.
_PI_CAUSES = {1: "under-voltage", 2: "a capped clock", 4: "throttling", 8: "its heat limit"}


class Sensors:
    """The clocks and thermometers of a board. They are found once, so that reading is quick."""

    def __init__(self, root: Path = Path("/"), allowed: set[int] | None = None) -> None:
        biggest = cpu.cores(root, allowed)[0]
        self.policy = root / f"sys/devices/system/cpu/cpu{biggest.index}/cpufreq"
        self.gpu = next(filter(_is_gpu, root.glob("sys/class/devfreq/*")), None)
        zones = root.glob("sys/class/thermal/thermal_zone*")
        self._zones = [zone for zone in zones if _text(zone / "type") not in _FIXED_ZONES]

    def read(self) -> dict[str, float | None]:
        """Read the two clocks and the hottest sensor. What the kernel does not tell is None."""
        heats = (_number(zone / "temp", 1e3) for zone in self._zones)
        working = (heat for heat in heats if heat is not None and heat > _COLDEST_CELSIUS)
        return {
            "clock_mhz": _number(self.policy / "scaling_cur_freq", 1e3),
            "gpu_clock_mhz": _number(self.gpu / "cur_freq", 1e6) if self.gpu else None,
            "temperature_c": max(working, default=None),
        }


def record(
    device: Device | None = None, root: Path = Path("/"), allowed: set[int] | None = None
) -> Record:
    """Describe the machine: its cores, clocks, temperature, device and versions.

    Call it straight after the timed runs, as clocks and temperatures soon fall back.
    What the kernel does not tell is None. Versions are those of the libraries in use.
    """
    cores = cpu.cores(root, allowed)
    sensors = Sensors(root, allowed)
    policy, gpu = sensors.policy, sensors.gpu
    system = os.uname()
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {
        "board": _text(root / "proc/device-tree/model"),
        "cpu": describe_cores(cores),
        "architecture": system.machine,
        "cores_available": min(len(cores), sysfs.cpu_limit(root) or len(cores)),
        "governor": _text(policy / "scaling_governor"),
        **sensors.read(),
        "max_clock_mhz": _number(policy / "cpuinfo_max_freq", 1e3),
        "throttling": list(_throttling(root, policy)),
        **_device_record(device),
        "mali": _has_mali(root),
        "gpu_governor": _text(gpu / "governor") if gpu else None,
        "versions": {
            "linux": system.release,
            "python": sys.version.split()[0],
            **{name: str(version) for name, version in versions.items() if version},
        },
    }


def record_for(options: Options, device: Device | None = None) -> Record:
    """Describe the machine on which sessions with these options run."""
    if not options.remote:
        return record(device, allowed=set(options.chosen_cores or ()))
    from graph_examples.backends.board.machine import reach

    return reach(options.remote).record() | _device_record(device)


def default_threads(options: Options) -> int:
    """Count the threads that a session with these options gets if it asks for no number."""
    return replace(options, threads=0).thread_count


def _device_record(device: Device | None) -> Record:
    return {
        "threads": device.threads if device else None,
        "device": device.name if device else None,
        "device_type": device.kind if device else None,
        "driver": (device.driver or None) if device else None,
    }


def describe_cores(cores: Sequence[cpu.Core]) -> str:
    """Count the cores by model, as in "4 x cortex-a76 + 4 x cortex-a55"."""
    counts = Counter(core.model for core in cores)
    return " + ".join(f"{count} x {model}" for model, count in counts.items())


def format_record(machine: Record) -> str:
    """Describe the machine in one line, with only what is known."""
    parts = {
        "board": "{}",
        "cpu": "{}",
        "governor": "governor {}",
        "clock_mhz": "{:.0f} MHz",
        "temperature_c": "{:.0f} C",
        "gpu_clock_mhz": "GPU at {:.0f} MHz",
        "driver": "driver {}",
    }
    known = (form.format(machine[key]) for key, form in parts.items() if machine[key] is not None)
    return "Machine: " + ", ".join(known)


def doubts(machine: Record, samples: Sequence[float]) -> list[str]:
    """Make a warning for each thing that makes timed runs on this machine hard to repeat."""
    found = [
        f"The board is throttled ({cause}), so these times are longer than it can do. "
        "Check its cooling and its power supply."
        for cause in machine["throttling"]
    ]
    if (machine["temperature_c"] or 0) >= cpu.HOT_CELSIUS:
        found.append(
            f"The board is at {machine['temperature_c']:.0f} C, where many throttle. "
            "Let it cool and measure again."
        )
    on_gpu = machine["device_type"] == "gpu"
    unit, governor = ("GPU", machine["gpu_governor"]) if on_gpu else ("CPU", machine["governor"])
    if governor not in (None, "performance"):
        found.append(
            f"The {unit} governor is '{governor}', so the clock may vary between runs. "
            "Set it to 'performance'."
        )
    if not on_gpu and (machine["threads"] or 0) > machine["cores_available"]:
        found.append(
            f"{machine['threads']} threads share {machine['cores_available']} core(s). "
            "Use no more threads than cores."
        )
    return found + _unsteady(samples)


def _unsteady(samples: Sequence[float]) -> list[str]:
    if len(samples) < 5:
        return []
    third = len(samples) // 3
    early, late = samples[:third], samples[-third:]
    slowing = summarize(late)["median"] / summarize(early)["median"] - 1
    if third >= 3 and slowing > SLOWING and min(late) > summarize(early)["p90"]:
        return [
            f"The last runs took {slowing:.0%} longer than the first, as happens when a board "
            "heats up. Let it cool and measure again."
        ]
    steady = summarize(samples)
    spread = (steady["p90"] - steady["min"]) / steady["median"]
    if spread > WIDE_SPREAD:
        return [
            f"The times vary widely: from min to p90 is {spread:.0%} of the median. "
            f"Stop other programs, or raise {option_name('warmup')} and "
            f"{option_name('iterations')}."
        ]
    return []


def _throttling(root: Path, policy: Path) -> Iterable[str]:
    limit, top = (_number(policy / name, 1e3) for name in ("scaling_max_freq", "cpuinfo_max_freq"))
    if limit and top and limit < 0.95 * top:
        yield f"the CPU is held to {limit:.0f} of {top:.0f} MHz"
    for cooler in sorted(root.glob("sys/class/thermal/cooling_device*")):
        kind = _text(cooler / "type") or ""
        if "freq" in kind and _number(cooler / "cur_state", 1):
            yield f"{kind} has lowered a clock"
    with suppress(ValueError):
        flags = int(next(map(read_text, root.glob(_PI_FLAGS)), "0"), 16)
        yield from (f"the firmware reports {why}" for bit, why in _PI_CAUSES.items() if flags & bit)


def _has_mali(root: Path) -> bool:
    """Whether the kernel shows a Mali, whatever becomes of its OpenCL."""
    aliases = (path for pattern in _GPU_ALIASES for path in root.glob(pattern))
    is_driven = any(any(root.glob(pattern)) for pattern in _MALI_SIGNS)
    return is_driven or any("arm,mali" in read_text(path) for path in aliases)


def _is_gpu(devfreq: Path) -> bool:
    return "gpu" in devfreq.name or "mali" in devfreq.name


def _text(path: Path) -> str | None:
    return read_text(path) or None


def _number(path: Path, unit: float) -> float | None:
    number = read_number(path)
    return None if number is None else number / unit
