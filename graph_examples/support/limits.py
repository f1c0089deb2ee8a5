"""Stated limits, checked before anything is allocated."""

from contextlib import suppress
from pathlib import Path

from graph_examples.support import sysfs
from graph_examples.support.errors import InputError

MAX_TENSOR_ELEMENTS = 2**31 - 1
MAX_MODEL_BYTES = 8 * 2**30
MAX_ARCHIVE_BYTES = 8 * 2**30
MAX_BATCH = 1024
MAX_THREADS = 256


def megabytes(size: int) -> str:
    return f"{size / 1e6:,.0f} MB"


def available_memory(root: Path = Path("/")) -> int | None:
    """Bytes this process may still take, by the kernel's estimate and its cgroups' limits."""
    found = []
    with suppress(OSError, ValueError, KeyError):
        lines = (root / "proc/meminfo").read_text().splitlines()
        kilobytes = {line.split(":")[0]: int(line.split()[1]) for line in lines}
        found.append(1024 * (kilobytes["MemAvailable"] + kilobytes.get("SwapFree", 0)))
    if (left := sysfs.memory_left(root)) is not None:
        found.append(left)
    return min(found, default=None)


def require_memory(what: str, **sizes: int) -> None:
    """Refuse work whose named parts, in bytes, would get the process killed."""
    available = available_memory()
    if available is not None and sum(sizes.values()) > available:
        parts = " and ".join(f"{megabytes(size)} for {name}" for name, size in sizes.items())
        raise InputError(
            f"{what} needs {parts}, but {megabytes(available)} of memory is available. "
            "Use a smaller batch, image or data type."
        )
