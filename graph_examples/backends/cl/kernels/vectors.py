"""Vectors of channels. Whatever a tensor's type, its values are floats or ints in registers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graph_examples.backends.cl.kernels.source import C_TYPES, block
from graph_examples.support.rounding import ceil_div

DType = np.dtype[Any]


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def register_type(dtype: DType, width: int = 1) -> str:
    return ("float" if dtype.kind == "f" else "int") + suffix(width)


def literal(value: float) -> str:
    """A float32, to the last bit."""
    with np.errstate(over="ignore"):
        single = float(np.float32(value))
    if math.isfinite(single):
        return f"({single!r}f)"
    return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "(-INFINITY)"


def lanes_of(vector: str, width: int, lanes: Iterable[int]) -> str:
    return f"{vector}.s{''.join(f'{lane:x}' for lane in lanes)}" if width > 1 else vector


def load_raw(address: str, width: int) -> str:
    return f"vload{width}(0, {address})" if width > 1 else f"*({address})"


def load(dtype: DType, address: str, width: int = 1, zero_point: int = 0) -> str:
    if dtype == np.float16:
        return f"vload_half{suffix(width)}(0, {address})"
    if dtype.itemsize == 4:
        return load_raw(address, width)
    codes = f"convert_int{suffix(width)}({load_raw(address, width)})"
    return f"({codes} - ({zero_point}))" if zero_point else codes


def store(dtype: DType, value: str, address: str, width: int = 1) -> str:
    if dtype == np.float16:
        return f"vstore_half{suffix(width)}({value}, 0, {address});"
    if dtype.itemsize == 1:
        value = f"convert_{C_TYPES[dtype.name]}{suffix(width)}({value})"
    return f"vstore{width}({value}, 0, {address});" if width > 1 else f"*({address}) = {value};"


@dataclass(frozen=True)
class Lanes:
    """Covers `length` channels with vectors.

    A vector that would overhang is moved back to end at the last channel. So no load needs a mask
    or leaves its tensor, and a store skips the lanes that the vector before it has written.
    """

    length: int
    width: int
    together: int = 1  # Vectors in each work-item's tile.

    @staticmethod
    def fit(length: int, width: int, together: int = 1) -> "Lanes":
        width = min(width, 1 << length.bit_length() - 1)
        return Lanes(length, width, min(together, ceil_div(length, width)))

    @property
    def tiles(self) -> int:
        return ceil_div(self.length, self.width * self.together)

    def start(self, vector: str) -> str:
        """The first channel of the vector with that number."""
        first = f"({vector}) * {self.width}"
        overhangs = self.length % (self.width * self.together)
        return f"min({first}, {self.length - self.width})" if overhangs else first

    def channels(self) -> np.ndarray[Any, Any]:
        """The channel of each lane, as (tiles, lanes of a tile)."""
        starts = np.arange(self.tiles * self.together) * self.width
        moved = np.minimum(starts, self.length - self.width)
        return (moved[:, None] + np.arange(self.width)).reshape(self.tiles, -1)

    def store(self, dtype: DType, value: str, address: str, vector: str) -> list[str]:
        """Write the variable `value` as the vector with that number, which starts at `address`."""
        complete, spare = divmod(self.length, self.width)
        plain = [store(dtype, value, address, self.width)]
        if complete == self.tiles * self.together:
            return plain
        lines = block(f"if ({vector} < {complete})", plain)
        pieces, lane = [], self.width - spare
        for size in (size for size in (8, 4, 2, 1) if spare & size):
            piece = lanes_of(value, self.width, range(lane, lane + size))
            pieces.append(store(dtype, piece, f"{address} + {lane}", size))
            lane += size
        return lines + (block(f"else if ({vector} == {complete})", pieces) if pieces else [])
