"""Reads the file tree for reasons why OpenCL finds no GPU. It loads no driver."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from graph_examples.support.sysfs import read_text

VENDORS = "etc/OpenCL/vendors"
# Where the dynamic linker looks untold, and where else images keep libmali.
_LINKER_FOLDERS = ("usr/lib", "usr/lib/*-linux-gnu", "usr/lib64", "lib", "lib/*-linux-gnu", "lib64")
_OTHER_FOLDERS = (
    "usr/lib/*mali*", "usr/lib/*-linux-gnu/*mali*", "usr/local/lib", "opt/*mali*", "opt/*mali*/lib",
    "vendor/lib64", "vendor/lib64/egl",
)  # fmt: skip
_MALI_NAMES = ("libmali*.so*", "libMali*.so*", "libGLES_mali.so")
_MESA_DRIVERS = ("panfrost", "panthor")
_PLATFORM_DEVICE = re.compile(r"[0-9a-f]+\.")  # Its address, then any name: 13000000.mali.
_GPU_NODES = ("dev/mali[0-9]*", "dev/nvidia[0-9]*", "dev/kfd", "dev/dri/renderD*")


@dataclass(frozen=True)
class Finding:
    cause: str
    cure: str


def diagnose(root: Path = Path("/"), environ: Mapping[str, str] = os.environ) -> list[Finding]:
    """What stands between this machine and its GPU, the most specific cause first."""
    checks = (_raspberry_pi, _mali_library, _mali_node, _rusticl, _icd_files, _loader)
    return [finding for check in checks for finding in check(root, environ)]


def icd_files(root: Path, environ: Mapping[str, str]) -> dict[Path, str]:
    """The system's ICD files that the loader reads, with the library that each names."""
    place = _under(root, environ.get("OCL_ICD_VENDORS") or VENDORS)
    files = [place] if place.suffix == ".icd" else sorted(place.glob("*.icd"))
    return {file: library for file in files if (library := read_text(file).strip())}


def unregistered_mali(root: Path, environ: Mapping[str, str]) -> Path | None:
    """A libmali that the loader could use, if an ICD file named it."""
    if not _wants_libmali(root, environ):
        return None
    found = _libraries(root, environ, *_MALI_NAMES)
    return next((path for path in found if _exports(path, b"clIcdGetPlatformIDsKHR")), None)


def has_gpu(root: Path = Path("/")) -> bool:
    """Whether the kernel drives a GPU, whatever becomes of its OpenCL."""
    return _mesa_drives_mali(root) or any(any(root.glob(node)) for node in _GPU_NODES)


def _raspberry_pi(root: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    if "Raspberry Pi" in read_text(root / "proc/device-tree/model"):
        yield Finding(
            "A Raspberry Pi has no Mali GPU and no vendor OpenCL driver.",
            "Use --target=neon: its CPU is much faster than its GPU.",
        )


def _mali_library(root: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    if not _wants_libmali(root, environ):
        return
    found = _libraries(root, environ, *_MALI_NAMES)
    if library := unregistered_mali(root, environ):
        yield Finding(
            f"{library} is present but unregistered: no ICD file names it.",
            "graph_examples registers it for itself. For other programs, run: "
            f"sudo mkdir -p /{VENDORS} && echo {library} | sudo tee /{VENDORS}/mali.icd",
        )
    elif direct := [path for path in found if _exports(path, b"clGetPlatformIDs")]:
        yield Finding(
            f"{direct[0]} is no ICD, so it works only in place of libOpenCL.so.",
            "Build pyopencl from source against it: "
            "pip install --force-reinstall --no-deps --no-binary pyopencl pyopencl.",
        )
    elif found or (root / "dev/mali0").exists():
        yield Finding(
            f"{found[0]} was built without OpenCL." if found else "There is a Mali but no libmali.",
            "Install your board vendor's libmali package, in a variant with OpenCL.",
        )


def _mali_node(root: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    node = root / "dev/mali0"
    if node.exists():
        if not os.access(node, os.R_OK | os.W_OK):
            yield Finding(
                "This user has no permission to open /dev/mali0.",
                "Join the group that owns it (usually: sudo usermod -aG video $USER), "
                "and log in again.",
            )
    elif _libraries(root, environ, *_MALI_NAMES) and not _mesa_drives_mali(root):
        yield Finding(
            "libmali is installed, but there is no /dev/mali0.",
            "Boot the vendor's kernel, or start the container with --device /dev/mali0.",
        )


def _rusticl(root: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    if not _mesa_drives_mali(root):
        return
    if not _registered("rusticl", root, environ):
        yield Finding(
            "The Mali runs on Mesa's kernel driver, and Rusticl is not installed.",
            "Install mesa-opencl-icd, and set RUSTICL_ENABLE=panfrost.",
        )
    elif "panfrost" not in environ.get("RUSTICL_ENABLE", ""):
        yield Finding("Rusticl is not enabled for the Mali.", "Set RUSTICL_ENABLE=panfrost.")


def _icd_files(root: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    files = icd_files(root, environ)
    for file, library in files.items():
        if not _loadable(library, root, environ):
            yield Finding(
                f"{file} names {library}, which does not exist"
                + ("." if "/" in library else " on the library path."),
                "Correct the path in that file, or install the driver again.",
            )
    if not files:
        chosen = environ.get("OCL_ICD_VENDORS")
        yield Finding(
            f"There is no ICD file in {chosen or '/' + VENDORS}, so no GPU driver is registered.",
            ("Unset OCL_ICD_VENDORS, or install" if chosen else "Install")
            + " your GPU's OpenCL driver. To run OpenCL on the CPU instead, install the `pocl` "
            "extra (x86-64) or pocl-opencl-icd.",
        )


def _loader(root: Path, environ: Mapping[str, str]) -> Iterator[Finding]:
    if not _libraries(root, environ, "libOpenCL.so*") and not _wheel_has_loader(root):
        yield Finding(
            "There is no OpenCL loader (libOpenCL.so).",
            "Install pyopencl's wheel, which brings one, or ocl-icd-libopencl1.",
        )


def _wheel_has_loader(root: Path) -> bool:
    spec = find_spec("pyopencl")
    if spec is None or spec.origin is None:
        return False
    package = _under(root, spec.origin).parent
    return any(package.glob(".libs/libOpenCL*")) or any(package.parent.glob("*.libs/libOpenCL*"))


def _mesa_drives_mali(root: Path) -> bool:
    bound = (
        path for name in _MESA_DRIVERS for path in root.glob(f"sys/bus/platform/drivers/{name}/*")
    )
    return any(_PLATFORM_DEVICE.match(path.name) for path in bound)


def _wants_libmali(root: Path, environ: Mapping[str, str]) -> bool:
    """Whether libmali is not registered, and Mesa's kernel driver has not taken the GPU."""
    is_mesas = _mesa_drives_mali(root) and not (root / "dev/mali0").exists()
    return not is_mesas and not _registered("mali", root, environ)


def _registered(driver: str, root: Path, environ: Mapping[str, str]) -> bool:
    return any(
        driver in f"{file.name} {Path(library).name}".lower() and _loadable(library, root, environ)
        for file, library in icd_files(root, environ).items()
    )


def _loadable(library: str, root: Path, environ: Mapping[str, str]) -> bool:
    """Whether the loader would find what an ICD file names, with a path or without."""
    folders = [root] if library.startswith("/") else _linker_folders(root, environ)
    return any(os.path.exists(_under(folder, library)) for folder in folders)


def _linker_folders(root: Path, environ: Mapping[str, str]) -> list[Path]:
    named = environ.get("LD_LIBRARY_PATH", "").split(":")
    for file in (root / "etc/ld.so.conf", *sorted(root.glob("etc/ld.so.conf.d/*.conf"))):
        named += (line.partition("#")[0].strip() for line in read_text(file).splitlines())
    folders = [_under(root, folder) for folder in named if folder.startswith("/")]
    return folders + _glob(root, _LINKER_FOLDERS)


def _libraries(root: Path, environ: Mapping[str, str], *names: str) -> list[Path]:
    folders = _linker_folders(root, environ) + _glob(root, _OTHER_FOLDERS)
    found = []
    # Every start comes here, and the large folders go by several names, so each is listed once.
    for folder in dict.fromkeys(map(os.path.realpath, folders)):
        with suppress(OSError):
            entries = os.listdir(folder)
            found += [Path(folder, e) for n in names for e in sorted(fnmatch.filter(entries, n))]
    return [path for path in found if os.path.isfile(path)]


def _glob(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _exports(library: Path, symbol: bytes) -> bool:
    try:
        return symbol in library.read_bytes()
    except OSError:
        return False


def _under(root: Path, path: str) -> Path:
    return root / path.lstrip("/")
