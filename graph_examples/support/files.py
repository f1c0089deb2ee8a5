"""Atomic writes: a reader sees the old file or the whole new one, whenever the writer dies."""

import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from graph_examples.support.errors import InputError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """Yield a seekable file that takes the place of `path` if the block ends well.

    It keeps the old file's mode, and a read-only file is refused.
    `durable=False` skips the flush to disk, for files whose readers verify them.
    """
    final = Path(os.path.realpath(path))
    partial = final.with_name(f".{final.name[:100]}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A rename would replace a device or a pipe instead of writing to it.
            with open(path, "wb") as stream:
                yield stream
            return
        if is_read_only(final):
            raise InputError(f"{path} is read-only. Choose another name, or make it writable.")
        with open(partial, "x+b") as file:
            with suppress(OSError):  # There is no old file, or the file system keeps no modes.
                partial.chmod(final.stat().st_mode)
            yield file
            file.flush()
            if durable:
                os.fsync(file.fileno())
            os.replace(partial, final)  # While it is open, for `remove_open_partials` to find.
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Choose a file in a writable folder with free space."
        ) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


@contextmanager
def mapped(path: str | os.PathLike[str]) -> Iterator[mmap.mmap | bytes]:
    """Yield a file's content, without reading it all into memory."""
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield content


def is_read_only(path: Path) -> bool:
    """Whether a file is locked. Its mode counts too, since root may write anything."""
    return path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222)


def remove_open_partials() -> None:
    """Delete what this process is in the middle of writing, before it ends with no unwinding."""
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            path = descriptor.readlink()
            if path.name.startswith(".") and path.suffix == PARTIAL_SUFFIX:
                path.unlink()
