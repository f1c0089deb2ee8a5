"""Moves whole and partial vectors between memory and registers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value

LINE_BYTES = 64


class Stored(Protocol):
    """A tensor, as far as its elements go."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def zero_point(self) -> int: ...


@dataclass(frozen=True)
class Element:
    """How a tensor's elements are stored."""

    dtype: str = "float32"
    zero_point: int = 0

    @staticmethod
    def of(tensor: Stored) -> "Element":
        return Element(tensor.dtype.name, tensor.zero_point)

    @property
    def size(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def load(self, address: Value, count: int, lanes: int, *, again: bool = False) -> Value:
        """Load `count` elements as they are stored, then zeros up to `lanes`."""
        return address.function.load(address, Type.of(self.dtype, count), again=again).resize(lanes)

    def load_strided(self, address: Value, stride: int, count: int, lanes: int) -> Value:
        """Load `count` elements that lie `stride` bytes apart. A stride of 0 fills all lanes."""
        f, scalar = address.function, Type.of(self.dtype)
        if stride == self.size:
            return self.load(address, count, lanes)
        if stride == 0:
            return f.load(address, scalar).splat(lanes)
        vector = f.constant(Type.of(self.dtype, count), 0)
        for lane in range(count):
            vector = vector.with_lane(lane, f.load(address + lane * stride, scalar))
        return vector.resize(lanes)

    def widen(self, stored: Value, integer: str = "i32") -> Value:
        """Convert to float32, or to integers that count from the zero point."""
        if self.is_float:
            return stored.to("float")
        return stored.to(integer, unsigned=self.dtype == "uint8") + -self.zero_point

    def read(self, address: Value, count: int, lanes: int) -> Value:
        return self.widen(self.load(address, count, lanes))

    def write(self, address: Value, value: Value, count: int) -> None:
        """Store the first `count` lanes of floats, or of codes that are in range."""
        address.function.store(address, value.to(Type.of(self.dtype).element).resize(count))


FLOAT32 = Element()


def spans(f: Function, length: int, width: int) -> Iterator[tuple[Value, int]]:
    """Cover `length` with a loop of `width` at a time and then the rest, as (start, count)."""
    for index in f.loop(length // width):
        yield index * width, width
    if length % width:
        yield f.index(length - length % width), length % width


def nest(
    shape: Sequence[int], starts: Sequence[Value], strides: Sequence[Sequence[int]]
) -> Iterator[Sequence[Value]]:
    """Loop over all the axes of `shape`, and move each address by its own strides."""
    if not shape:
        yield starts
        return
    for index in starts[0].function.loop(shape[0]):
        moved = [start + index * own[0] for start, own in zip(starts, strides, strict=True)]
        yield from nest(shape[1:], moved, [own[1:] for own in strides])


def pieces(length: int, width: int) -> list[tuple[int, int]]:
    """Cover `length` as `spans` does, but unrolled."""
    return [(start, min(width, length - start)) for start in range(0, length, width)]


def concatenate(vectors: Sequence[Value]) -> Value:
    """Put equal vectors end to end, and fill up to a power of two of them with repeats."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [first.shuffle(range(2 * first.type.lanes), second) for first, second in pairs]
    return vectors[0]


def reduce_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """Leave the combination of all lanes in each of them."""
    lanes = vector.type.lanes
    for bit in range(lanes.bit_length() - 1):
        vector = combine(vector, vector.shuffle([lane ^ 1 << bit for lane in range(lanes)]))
    return vector


def reduce_each(vectors: Sequence[Value], combine: Callable[[Value, Value], Value]) -> Value:
    """Combine the lanes of each of 1, 2 or 4 vectors, into a vector with a lane for each."""
    joined = concatenate(vectors)
    while (lanes := joined.type.lanes) > len(vectors):
        joined = combine(joined.shuffle(range(0, lanes, 2)), joined.shuffle(range(1, lanes, 2)))
    return joined


def spread(vector: Value, lanes: int) -> list[Value]:
    """Make a whole vector of each lane."""
    return [vector.shuffle([lane] * lanes) for lane in range(vector.type.lanes)]


def keep_first(vector: Value, count: int, filler: float) -> Value:
    lanes = vector.type.lanes
    return vector.shuffle([i if i < count else lanes for i in range(lanes)], vector.like(filler))
