"""The disk cache of compiled code, packed weights and calibrations.

It only ever saves time: an entry that is absent, damaged or someone else's reads as a miss, and a
folder that cannot be written costs one warning. An entry is its content followed by a trailer that
holds the format's version and a checksum of the content and the key.
"""

import mmap
import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from graph_examples.support.digest import digest
from graph_examples.support.errors import InputError
from graph_examples.support.files import PARTIAL_SUFFIX, atomic_write
from graph_examples.support.notices import warn

MAX_CACHE_BYTES = 4 * 2**30
_MAGIC = b"GXCACHE1"
_TRAILER_BYTES = len(_MAGIC) + 32
_ABANDONED_AFTER_SECONDS = 3600
_HEADROOM_SHARE = 64  # A full cache is trimmed by this share more, so that it is seldom scanned.
_held: dict[Path, int] = {}  # The cache's bytes, as this process has counted and added to them.
_left_at: dict[Path, int] = {}  # Each kind's modification time after this process's last store.
_stored: list[str] = []  # The kind of each entry that this process has had to make.


def folder() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(base) / "graph_examples"


def load(kind: str, key: str) -> memoryview | None:
    """Map an entry read-only, page-aligned. `key` is a digest of all that its content rests on."""
    path = folder() / kind / key
    try:
        with open(path, "rb") as file:
            # Entries hold machine code, so only this user's are trusted.
            if os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            flags = mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)
            entry = memoryview(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ))
    except (OSError, ValueError):
        return None
    content = entry[:-_TRAILER_BYTES]
    if entry[-_TRAILER_BYTES:] != _trailer(kind, key, content):
        return None
    with suppress(OSError):
        os.utime(path)
    return content


def store(kind: str, key: str, content: bytes | memoryview) -> None:
    """Keep `content` if the disk allows, and drop the least recently used entries to make room."""
    _stored.append(kind)
    size = memoryview(content).nbytes
    if size > MAX_CACHE_BYTES:
        return
    try:
        entries = private_folder(kind)
        _make_room(entries, size)
        with atomic_write(entries / key, durable=False) as file:
            file.write(content)
            file.write(_trailer(kind, key, content))
        _left_at[entries] = entries.stat().st_mtime_ns
    except (OSError, InputError):
        _warn_unwritable(folder())


def stores() -> int:
    """Count the entries that this process has had to make. A warm start makes none."""
    return len(_stored)


def private_folder(kind: str) -> Path:
    """Create a folder in the cache that only this user can enter. Raises OSError."""
    root = folder()
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = root.stat()
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{root} belongs to another user")
    if status.st_mode & 0o077:
        root.chmod(status.st_mode & 0o700)
    (root / kind).mkdir(mode=0o700, exist_ok=True)
    return root / kind


def usage() -> dict[str, int]:
    """Bytes held, by kind of entry."""
    sizes: dict[str, int] = {}
    for path, status in _entries():
        sizes[path.parent.name] = sizes.get(path.parent.name, 0) + status.st_size
    return sizes


def clear() -> None:
    shutil.rmtree(folder(), ignore_errors=True)


def _trailer(kind: str, key: str, content: bytes | memoryview) -> bytes:
    return _MAGIC + digest(kind, key, content).encode()


def _entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    for path in folder().glob("*/*"):
        with suppress(OSError):  # Another run may be trimming too.
            found.append((path, path.stat()))
    return found


def _make_room(entries: Path, size: int) -> None:
    """Scan the cache only if it may be full, or if the last change to `entries` was not ours."""
    root = entries.parent
    if _left_at.get(entries) != entries.stat().st_mtime_ns or _held[root] + size > MAX_CACHE_BYTES:
        _held[root] = _trim(MAX_CACHE_BYTES - MAX_CACHE_BYTES // _HEADROOM_SHARE - size)
    _held[root] += size


def _trim(budget: int) -> int:
    """Drop the least recently used entries beyond `budget`, and return the bytes that are left."""
    used = kept = 0
    for path, status in sorted(_entries(), key=lambda entry: -entry[1].st_mtime):
        if path.name.endswith(PARTIAL_SUFFIX):
            expired = time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS
        else:
            used += status.st_size
            expired = used > budget
            kept = kept if expired else used
        if expired:
            with suppress(OSError):
                path.unlink()
    return kept


@cache
def _warn_unwritable(root: Path) -> None:
    warn(
        f"Cannot write the cache in {root}, so the next run will be as slow to start. "
        "Free some space, or point XDG_CACHE_HOME at a writable folder."
    )
