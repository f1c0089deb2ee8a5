"""Fast content digests, for cache keys and for telling sets of weights apart."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import xxhash

_PACKAGES = [Path(__file__).resolve().parents[2] / name for name in ("graph_examples", "accessors")]
_CACHE_KIND = "source-digest"


def digest(*parts: str | bytes | memoryview) -> str:
    """32 hexadecimal digits that change with any part, and with where the parts are divided."""
    state = xxhash.xxh3_128()
    for part in parts:
        content = memoryview(part.encode(errors="replace") if isinstance(part, str) else part)
        state.update(content.nbytes.to_bytes(8, "little"))
        state.update(content)
    return state.hexdigest()


@cache
def source_digest() -> str:
    """The digest of both packages' code, any of which may have a hand in what is cached.

    The files are read again only when one's size or times have changed.
    """
    from graph_examples.support import cache as disk_cache

    paths = sorted(path for folder in _PACKAGES for path in _sources(str(folder)))
    stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]
    key = digest(repr((paths, stamps)))
    if (known := disk_cache.load(_CACHE_KIND, key)) is not None:
        return bytes(known).decode()
    found = digest(*(Path(path).read_bytes() for path in paths))
    disk_cache.store(_CACHE_KIND, key, found.encode())
    return found


def _sources(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)
