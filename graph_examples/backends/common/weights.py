"""Packs a model's constants into one block of bytes, which a warm start maps from the cache."""

import math
from collections.abc import Callable

import numpy as np

from graph_examples.graph import Array, Constant
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.notices import progress
from graph_examples.support.rounding import round_up


class WeightBlob:
    """Gives each constant an aligned offset, with `spare` bytes after it. Equal ones share one."""

    def __init__(self, alignment: int, spare: int = 0) -> None:
        self.size = 0
        self._alignment, self._spare = alignment, spare
        self._placed: dict[str, tuple[int, Constant]] = {}

    def place(self, constant: Constant) -> int:
        """Return the constant's offset. Its values are not loaded."""
        if constant.digest not in self._placed:
            self._placed[constant.digest] = self.size, constant
            size = math.prod(constant.shape) * constant.dtype.itemsize
            self.size += round_up(size + self._spare, self._alignment)
        return self._placed[constant.digest][0]

    @property
    def offsets(self) -> dict[str, int]:
        """Each constant's offset, by its digest."""
        return {key: offset for key, (offset, _) in self._placed.items()}

    @property
    def key(self) -> str:
        """A digest of the contents. Any of the package's code may have had a hand in them."""
        return digest(source_digest(), f"{self._alignment} {self._spare}", *self._placed)

    def contents(self, allocate: Callable[[int], Array], cache_kind: str | None) -> Array:
        """Map the bytes from the cache, or else compute them and store them there.

        `allocate` gives at least so many aligned zero bytes. With no `cache_kind`, none is used.
        """
        if cache_kind and (entry := cache.load(cache_kind, self.key)) is not None:
            return np.frombuffer(entry, np.uint8)
        block = allocate(self.size)
        for offset, constant in progress(self._placed.values(), "Packing weights"):
            values = np.ascontiguousarray(constant.load()).reshape(-1).view(np.uint8)
            block[offset : offset + values.size] = values
        if cache_kind:
            cache.store(cache_kind, self.key, block.data)
        return block
