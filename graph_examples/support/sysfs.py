"""Reads the kernel's small files, any of which may be absent or refuse to be read."""

from contextlib import suppress
from pathlib import Path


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
