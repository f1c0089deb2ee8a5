"""The form of a bundle's data files, which `c/library/data.c` reads.

A header gives the version, the length and a checksum. Then come fields of whole 64-bit words.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash

from graph_examples.graph import Array

MAGIC = b"GEBUNDLE"
VERSION = 1
HEADER_BYTES = 256  # Mapped weights keep the alignment that the kernels ask for.
_HEADER = struct.Struct("<8sQQQ")

Content = Sequence[bytes | memoryview]  # A file in pieces, so that weights are never copied.


@dataclass(frozen=True)
class DataFile:
    content: Content
    checksum: int

    @staticmethod
    def of(*pieces: bytes | memoryview) -> "DataFile":
        checked = [bytes(HEADER_BYTES - _HEADER.size), *pieces]
        state = xxhash.xxh64()
        for piece in checked:
            state.update(piece)
        size = _HEADER.size + sum(map(len, checked))
        header = _HEADER.pack(MAGIC, VERSION, size, state.intdigest())
        return DataFile([header, *checked], state.intdigest())


class Fields:
    """Values in the order that the C takes them."""

    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []

    def numbers(self, *numbers: int) -> Self:
        self.pieces += [(number % 2**64).to_bytes(8, "little") for number in map(int, numbers)]
        return self

    def real(self, number: float) -> Self:
        self.pieces.append(struct.pack("<d", number))
        return self

    def array(self, values: Array) -> Self:
        content = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        self.numbers(len(content))
        self.pieces += [content, bytes(-len(content) % 8)]
        return self

    def words(self, numbers: Sequence[object]) -> Self:
        return self.array(np.array(numbers, np.int64))

    def texts(self, *texts: str) -> Self:
        for text in texts:
            content = text.replace("\0", "?").encode(errors="replace") + b"\0"
            self.array(np.frombuffer(content, np.uint8))
        return self
