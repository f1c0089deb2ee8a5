"""Vectors of channels. Whatever a tensor's type, its values are floats or ints in registers.

Memory is read and written through vector pointers whose alignment is stated. Mesa splits a
`vloadN`, and any vector that it does not know to be aligned, into scalar loads.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graph_examples.backends.cl.kernels.source import C_TYPES, block
from graph_examples.graph.views import View
from graph_examples.support.rounding import ceil_div

DType = np.dtype[Any]
LOAD_BYTES = 16  # The widest load of a GPU, and the most alignment that is ever promised.


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def register_type(dtype: DType, width: int = 1) -> str:
    scalar = "float" if dtype.kind == "f" else "long" if dtype == np.int64 else "int"
    return scalar + suffix(width)


def literal(value: float) -> str:
    """A float32, to the last bit."""
    with np.errstate(over="ignore"):
        single = float(np.float32(value))
    if math.isfinite(single):
        return f"({single!r}f)"
    return "NAN" if math.isnan(single) else "INFINITY" if single > 0 else "(-INFINITY)"


def lanes_of(vector: str, width: int, lanes: Iterable[int]) -> str:
    return f"{vector}.s{''.join(f'{lane:x}' for lane in lanes)}" if width > 1 else vector


def sum_of_lanes(vector: str, width: int) -> str:
    """Add a vector's lanes in pairs, so that the result waits for few additions."""
    terms = [lanes_of(vector, width, [lane]) for lane in range(width)]
    while len(terms) > 1:
        terms = [f"({a} + {b})" for a, b in zip(terms[::2], terms[1::2], strict=True)]
    return terms[0]


@dataclass(frozen=True)
class Access:
    """Loads and stores of `dtype`, at addresses that are multiples of `multiple` elements."""

    dtype: DType
    multiple: int = 1

    @staticmethod
    def of(view: View, *steps: int) -> "Access":
        """For addresses that add multiples of `steps` to the start of any of the view's rows."""
        return Access(view.storage.dtype, math.gcd(view.offset, view.pitch, *steps))

    def pointer(self, name: str, address: str) -> str:
        """Declare a pointer to read through."""
        return f"__global const {C_TYPES[self.dtype.name]}* {name} = {address};"

    def past(self, pointer: str, elements: int | str) -> str:
        """`pointer + elements`, in bytes: Mesa would work out the whole address again."""
        if not elements:
            return pointer
        moved = f"(__global char*){pointer} + ({elements}) * {self.dtype.itemsize}L"
        return f"(__global {C_TYPES[self.dtype.name]}*)({moved})"

    def load(self, address: str, width: int = 1, zero_point: int = 0) -> str:
        """An expression for floats, or for centred codes as ints."""
        return self.widen(self.load_raw(address, width), width, zero_point)

    def load_raw(self, address: str, width: int = 1) -> str:
        """As stored, except that halves become floats."""
        if self.dtype != np.float16:
            return f"(*(__global const {self.vector_type(width)}*)({address}))"
        if width == 1:
            return f"vload_half(0, {address})"
        return f"load_as_floats({width}, {self.vector_type(width)}, {address})"

    def load_halves(self, address: str, width: int) -> str:
        return f"load_halves({width}, {self.vector_type(width)}, {address})"

    def load_quads(self, address: str, count: int) -> str:
        """Runs of four codes, as one uint each."""
        kind = _aligned_type("uint", count, 4, self._alignment)
        return f"(*(__global const {kind}*)({address}))"

    def widen(self, raw: str, width: int, zero_point: int = 0) -> str:
        """From what `load_raw` gives to what `load` gives."""
        if self.dtype.itemsize > 1:
            return raw
        codes = f"convert_int{suffix(width)}({raw})"
        return f"({codes} - ({zero_point}))" if zero_point else codes

    def store(self, value: str, address: str, width: int = 1) -> str:
        kind = self.vector_type(width)
        if self.dtype == np.float16 and width == 1:
            return f"vstore_half({value}, 0, {address});"
        if self.dtype == np.float16:
            return f"store_as_halves({width}, {kind}, {value}, {address});"
        if self.dtype.itemsize == 1:
            value = f"convert_{C_TYPES[self.dtype.name]}{suffix(width)}({value})"
        return f"*(__global {kind}*)({address}) = {value};"

    def vector_type(self, width: int) -> str:
        return _aligned_type(C_TYPES[self.dtype.name], width, self.dtype.itemsize, self._alignment)

    @property
    def _alignment(self) -> int:
        return math.gcd(self.multiple * self.dtype.itemsize, LOAD_BYTES)


def _aligned_type(scalar: str, width: int, itemsize: int, alignment: int) -> str:
    """OpenCL's own type, or one such as `float4_align8`, which the prelude defines."""
    name = f"{scalar}{suffix(width)}"
    return name if alignment >= width * itemsize else f"{name}_align{alignment}"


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

    @property
    def multiple(self) -> int:
        """What the first channel of every vector is a multiple of."""
        return math.gcd(self.length, self.width)

    def access(self, view: View, *steps: int) -> Access:
        """For these vectors in the view's rows, at any multiples of `steps` further on."""
        return Access.of(view, self.multiple, *steps)

    def start(self, vector: str) -> str:
        """The first channel of the vector with that number."""
        first = f"({vector}) * {self.width}"
        overhangs = self.length % (self.width * self.together)
        return f"min({first}, {self.length - self.width})" if overhangs else first

    def channels(self, tiles: int) -> np.ndarray[Any, Any]:
        """The channel of each lane of so many tiles, as (tiles, lanes of a tile)."""
        starts = np.arange(tiles * self.together) * self.width
        moved = np.minimum(starts, self.length - self.width)
        return (moved[:, None] + np.arange(self.width)).reshape(tiles, -1)

    def store(self, access: Access, value: str, address: str, vector: str) -> list[str]:
        """Write the variable `value` as the vector with that number, which starts at `address`."""
        complete, spare = divmod(self.length, self.width)
        plain = [access.store(value, address, self.width)]
        if complete == self.tiles * self.together:
            return plain
        lines = block(f"if ({vector} < {complete})", plain)
        pieces, lane = [], self.width - spare
        for size in (size for size in (8, 4, 2, 1) if spare & size):
            piece = lanes_of(value, self.width, range(lane, lane + size))
            pieces.append(access.store(piece, f"{address} + {lane}", size))
            lane += size
        return lines + (block(f"else if ({vector} == {complete})", pieces) if pieces else [])
