"""Packed weights that the programs of one session share, whatever shapes they are compiled for."""

from collections.abc import Callable

import numpy as np

from graph_examples.backends.common.weights import WeightBlob
from graph_examples.backends.neon.layout import LINE_WORDS, SLACK_BYTES
from graph_examples.graph import Array, Constant

WeightPool = dict[str, Array]  # The packed bytes of constants, by their digests.
_ALIGNMENT = 8 * LINE_WORDS


class SharedWeights(WeightBlob):
    """A block that stays empty: each constant's offset is its address in a pool.

    `pieces` keeps them alive. A constant that the pool lacks is packed at once.
    """

    def __init__(self, pool: WeightPool) -> None:
        super().__init__(_ALIGNMENT)
        self._pool = pool
        self.pieces: dict[str, Array] = {}

    def place(self, constant: Constant) -> int:
        if (piece := self._pool.get(constant.digest)) is None:
            values = np.ascontiguousarray(constant.load()).reshape(-1).view(np.uint8)
            room = np.zeros(values.size + _ALIGNMENT + SLACK_BYTES, np.uint8)
            piece = self._pool[constant.digest] = room[-room.ctypes.data % _ALIGNMENT :]
            piece[: values.size] = values
        self.pieces[constant.digest] = piece
        self._placed[constant.digest] = piece.ctypes.data, constant
        return int(piece.ctypes.data)

    def contents(self, allocate: Callable[[int], Array], cache_kind: str | None) -> Array:
        return allocate(0)
