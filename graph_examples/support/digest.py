"""Fast content digests, for cache keys and for telling sets of weights apart."""

from functools import cache
from pathlib import Path

import xxhash

_PACKAGE = Path(__file__).resolve().parent.parent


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
    """The digest of all this package's code, any of which may have a hand in what is cached."""
    return digest(*(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py"))))
