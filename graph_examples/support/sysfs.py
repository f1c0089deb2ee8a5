"""Reads the kernel's small files, and from them this process's limits under cgroup v1 or v2.

Any of the files may be absent or refuse to be read.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

# By version: the files of the limit and of the usage, and the prefix of memory.stat's totals.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def read_text(path: Path) -> str:
    """The file's text without its padding, or nothing."""
    with suppress(OSError):
        # A read that meets EAGAIN gives None, as from an idle thermal zone on a Jetson Orin.
        return (path.read_bytes() or b"").decode(errors="replace").strip("\0\n ")
    return ""


def read_number(path: Path) -> int | None:
    with suppress(ValueError):
        return int(read_text(path))
    return None


def cpu_limit(root: Path = Path("/")) -> int | None:
    """How many cores' worth of time this process may take, rounded up."""
    limits = []
    for folder in _folders("cpu", root):
        version_1 = (read_text(folder / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        with suppress(ValueError):  # No limit is "max" in version 2, and -1 in version 1.
            quota, period = map(int, read_text(folder / "cpu.max").split() or version_1)
            if quota > 0 and period > 0:
                limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def memory_left(root: Path = Path("/")) -> int | None:
    """Bytes under the tightest limit. Cached files count as free: the kernel drops them."""
    left = []
    for folder in _folders("memory", root):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if (limit := read_number(folder / limit_file)) is None:
                continue
            rows = (line.partition(" ") for line in read_text(folder / "memory.stat").splitlines())
            of_files = (f"{prefix}active_file", f"{prefix}inactive_file")
            cached = sum(int(size) for name, _, size in rows if name in of_files)
            used = max((read_number(folder / usage_file) or 0) - cached, 0)
            left.append(max(limit - used, 0))
    return min(left, default=None)


def _folders(controller: str, root: Path) -> Iterator[Path]:
    """The process's own group and its ancestors, whose limits all bind it.

    A container may mount its own group as the top, and still show the host's path to it. So every
    tail of the path is tried, longest first.
    """
    paths = {"": "/", controller: "/"}  # Version 2 names no controller.
    for line in read_text(root / "proc/self/cgroup").splitlines():
        names, _, path = line.partition(":")[2].partition(":")
        paths.update((name, path) for name in names.split(",") if name in paths)
    for name, path in paths.items():
        top, parts = root / "sys/fs/cgroup" / name, PurePosixPath(path).parts[1:]
        tails = (parts[start:] for start in range(len(parts)) if ".." not in parts)
        own = next((tail for tail in tails if top.joinpath(*tail).is_dir()), ())
        yield from (top.joinpath(*own[:depth]) for depth in range(len(own) + 1))
