"""Starts OpenCL, lists its devices and chooses one."""

import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from graph_examples.backends.cl.diagnosis import Finding, diagnose, icd_files, unregistered_mali
from graph_examples.support.errors import TargetError

__all__ = ["DeviceInfo", "Finding", "choose_device", "diagnose", "list_devices"]


@dataclass(frozen=True)
class DeviceInfo:
    """One OpenCL device. `index` is what `--device` takes, and `handle` is pyopencl's device."""

    index: int
    name: str
    kind: Literal["gpu", "cpu"]
    platform: str
    driver: str
    compute_units: int
    memory_bytes: int
    extensions: frozenset[str] = field(default=frozenset(), repr=False)
    handle: Any = field(default=None, repr=False, compare=False)
    settings: str = field(default="", repr=False)  # `driver_settings`, as the driver started.
    version: str = field(default="", repr=False)  # CL_DEVICE_VERSION
    image_side: int = field(default=0, repr=False)  # The largest square image's, or 0 for none.

    @property
    def release(self) -> str:
        """The driver, for reports. Arm's has its release only in `version`: v1.g13p0-01eac0."""
        _, mark, release = self.version.partition(" v1.")
        return f"{self.driver}{mark}{release}"


FIRST_DEVICE_VARIABLE = "GRAPH_EXAMPLES_CL_DEVICE"
_THREAD_LIMITS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")  # Old and new name.
# The beginnings of the variables that drivers and their compilers read, and the words in those that
# only choose a device, a folder or a number of threads.
DRIVER_VARIABLES = (
    "POCL_", "PYOPENCL_BUILD_", "RUSTICL_", "CLC_", "MESA_", "NIR_", "PAN_", "BIFROST_", "MIDGARD_",
    "GALLIVM_", "LP_", "MALI_", "AMD_OCL_", "IGC_", "CL_CONFIG_", "OCLGRIND_",
)  # fmt: skip
HARMLESS_WORDS = ("CACHE", "_COUNT", "_THREADS", "RUSTICL_ENABLE")
_starting = threading.Lock()
_devices_by_process: dict[int, list[DeviceInfo]] = {}


def list_devices(threads: int = 0) -> list[DeviceInfo]:
    """Every platform's devices. The first call in a process fixes PoCL's number of threads."""
    if set(_devices_by_process) - {os.getpid()}:
        raise TargetError(
            "OpenCL was started before this process forked, and its drivers do not survive that. "
            "Start workers with multiprocessing's 'spawn' method, or fork first."
        )
    with _starting:
        if not _devices_by_process:
            _configure_drivers()
            limits = dict.fromkeys(_THREAD_LIMITS if threads else (), str(threads))
            with private_vendors(Path("/"), os.environ) as vendors, _environment(vendors | limits):
                _devices_by_process[os.getpid()] = _enumerate()
    return _devices_by_process[os.getpid()]


def driver_settings() -> str:
    """List the variables of the environment that may change what a driver builds."""
    names = (name for name in os.environ if name.startswith(DRIVER_VARIABLES))
    heeded = (name for name in names if not any(word in name for word in HARMLESS_WORDS))
    return repr({name: os.environ[name] for name in sorted(heeded)})


def choose_device(wanted: str | None, threads: int = 0) -> DeviceInfo:
    """The device that `wanted` names, or else the first to try."""
    devices = list_devices(threads)
    if not devices:
        raise TargetError(f"OpenCL has no platform with a device. {explain()}")
    return select(devices, wanted)


def select(devices: Sequence[DeviceInfo], wanted: str | None, no_gpu: str = "") -> DeviceInfo:
    """Choose among devices. `no_gpu` is the advice if a GPU is wanted, where they are a board's."""
    matches = _matching(devices, wanted or "")
    if not matches:
        listed = ", ".join(f"{d.index}: {d.name} ({d.kind.upper()})" for d in devices)
        wants_gpu = (wanted or "").strip().lower() == "gpu"
        advice = no_gpu or explain() if wants_gpu else "Give --device an index or part of a name."
        raise TargetError(f"No OpenCL device matches '{wanted}' among {listed}. {advice}")
    return next(device for device in by_preference(devices) if device in matches)


def by_preference(devices: Sequence[DeviceInfo]) -> list[DeviceInfo]:
    """The order in which devices are tried: any that the environment names, GPUs, the rest."""
    named = _matching(devices, os.environ.get(FIRST_DEVICE_VARIABLE, ""))
    return sorted(devices, key=lambda device: (device not in named, device.kind != "gpu"))


def next_device(failed: DeviceInfo) -> DeviceInfo | None:
    ordered = by_preference(list_devices())
    return next((after for one, after in pairwise(ordered) if one.index == failed.index), None)


def _matching(devices: Sequence[DeviceInfo], wanted: str) -> list[DeviceInfo]:
    text = wanted.strip().lower()
    if text in ("gpu", "cpu"):
        return [device for device in devices if device.kind == text]
    if text.isdigit() and len(text) < 3:  # Longer numbers are parts of names, as in G610.
        return [device for device in devices if str(device.index) == text]
    return [device for device in devices if text in f"{device.name} {device.platform}".lower()]


def explain() -> str:
    """The likeliest reason that there is no GPU, with its cure."""
    for finding in diagnose():
        # We have registered that library ourselves, so the fault lies elsewhere.
        if "unregistered" not in finding.cause:
            return f"{finding.cause} {finding.cure}"
    return "The installed drivers offer no GPU. Check them with clinfo."


@contextmanager
def private_vendors(root: Path, environ: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Yield the variables that show the loader an unregistered libmali beside the other drivers."""
    library = None if environ.get("OCL_ICD_VENDORS") else unregistered_mali(root, environ)
    settings = {}
    with ExitStack() as stack:
        if library:
            with suppress(OSError):
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="opencl-vendors-"))
                for index, driver in enumerate([library, *icd_files(root, environ).values()]):
                    Path(folder, f"{index}.icd").write_text(f"{driver}\n")
                settings["OCL_ICD_VENDORS"] = folder
        yield settings


@contextmanager
def _environment(settings: Mapping[str, str]) -> Iterator[None]:
    added = {name: value for name, value in settings.items() if not os.environ.get(name)}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _configure_drivers() -> None:
    # Our cache replaces pyopencl's. PoCL would compile each kernel twice: once for its
    # work-group size, and once more for the binary.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")


def _enumerate() -> list[DeviceInfo]:
    try:
        import pyopencl as cl
    except ImportError as error:
        raise TargetError(
            f"pyopencl does not load ({error}). Install its wheel, which brings an OpenCL loader."
        ) from error
    found: list[DeviceInfo] = []
    platforms = []
    with suppress(cl.Error):  # Having no platform, or no device on one, is an error to OpenCL.
        platforms = cl.get_platforms()
    for platform in platforms:
        with suppress(cl.Error):
            for device in platform.get_devices():
                found.append(
                    DeviceInfo(
                        index=len(found),
                        name=device.name.strip(),
                        kind="cpu" if device.type & cl.device_type.CPU else "gpu",
                        platform=platform.name.strip(),
                        driver=f"{platform.name.strip()} {device.driver_version.strip()}",
                        compute_units=device.max_compute_units,
                        memory_bytes=device.global_mem_size,
                        extensions=frozenset(device.extensions.split()),
                        handle=device,
                        version=device.version.strip(),
                        settings=driver_settings(),
                        image_side=_image_side(device),
                    )
                )
    return found


def _image_side(device: Any) -> int:
    return min(device.image2d_max_width, device.image2d_max_height) if device.image_support else 0
