"""Maps 8-bit codes through a table, or adds two tensors of them, in place if need be.

Sizes and numbers are all arguments, so one routine of each kind serves a whole network.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from graph_examples.backends.neon.codegen.codes import saturate
from graph_examples.backends.neon.codegen.function import Function
from graph_examples.backends.neon.codegen.values import I32, Type, Value
from graph_examples.backends.neon.codegen.vectors import Element

# Gives a vector of results, from the addresses of its two operands.
Mapper = Callable[[Value, Value], Value]
_TABLE_BYTES, _PIECE_BYTES = 256, 16
LEAST_SHIFT = 16  # Of a `LinearSum`, which on Arm takes its totals' upper halves first.


@dataclass(frozen=True)
class Lookup:
    """Replaces each code by the constant that its unsigned byte numbers."""

    def lanes(self, f: Function) -> int:
        return f.machine.vector_bytes

    def prepare(self, constants: Value) -> Mapper:
        f = constants.function
        starts = range(0, _TABLE_BYTES, _PIECE_BYTES)
        pieces = [f.load(constants + start, Type("i8", _PIECE_BYTES)) for start in starts]
        look_up = _by_tbl(pieces) if f.machine.is_arm else _by_pshufb(pieces, self.lanes(f))
        return lambda source, _: look_up(f.load(source, Type("i8", self.lanes(f))))


def _by_tbl(pieces: list[Value]) -> Callable[[Value], Value]:
    """`tbl` reads a quarter of the table, and gives zero for a code beyond it."""

    def quarter(codes: Value, first: int) -> Value:
        operands = *pieces[first : first + 4], codes ^ first * _PIECE_BYTES
        return codes.function.call(codes.type, "llvm.aarch64.neon.tbl4.v16i8", *operands)

    return lambda codes: reduce(operator.or_, (quarter(codes, first) for first in (0, 4, 8, 12)))


def _by_pshufb(pieces: list[Value], lanes: int) -> Callable[[Value], Value]:
    """`pshufb` reads one piece by a code's low four bits, and gives zero for a negative code.

    So a code that counts down by 16 meets each piece of its half of the table up to its own. Those
    hold their differences from the piece before, which add up to the entry.
    """
    name = "llvm.x86.avx2.pshuf.b" if lanes == 32 else "llvm.x86.avx512.pshuf.b.512"
    wide = [piece.shuffle([lane % _PIECE_BYTES for lane in range(lanes)]) for piece in pieces]
    halves = [[half[0], *(a ^ b for a, b in pairwise(half))] for half in (wide[:8], wide[8:])]

    def look_up(codes: Value) -> Value:
        found = []
        for index, half in zip((codes, codes ^ 0x80), halves, strict=True):
            for difference in half:
                found.append(codes.function.call(codes.type, name, difference, index))
                index = index.intrinsic("ssub.sat", _PIECE_BYTES)
        return reduce(operator.xor, found)

    return look_up


@dataclass(frozen=True)
class LinearSum:
    """Gives (first · p + second · q + offset) >> shift, clamped to low..high.

    Those six are its int32 constants. `dtypes` are the operands' and then the result's.
    """

    dtypes: tuple[str, ...]

    def lanes(self, f: Function) -> int:
        return 16

    def prepare(self, constants: Value) -> Mapper:
        f, lanes, (*operands, result) = constants.function, 16, self.dtypes
        p, q, offset, shift, low, high = (f.load(constants + 4 * i, I32) for i in range(6))
        p, q, offset = (number.splat(lanes) for number in (p, q, offset))
        low, high = (bound.to("i8").splat(lanes) for bound in (low, high))
        bits = ((shift - LEAST_SHIFT).to("i16") if f.machine.is_arm else shift).splat(lanes)
        sign = "u" if result == "uint8" else "s"

        def add(*places: Value) -> Value:
            first, second = (
                Element(dtype).read(place, lanes, lanes)
                for dtype, place in zip(operands, places, strict=True)
            )
            total = offset + first * p + second * q
            if f.machine.is_arm:
                total = total.bits_as("i16").shuffle(range(1, 2 * lanes, 2))
            codes = saturate(total >> bits, result)
            return codes.intrinsic(f"{sign}max", low).intrinsic(f"{sign}min", high)

        return add


@dataclass(frozen=True)
class MapCodes:
    """Applies a function to `rows` of `width` codes. `pitches` are those of the three addresses."""

    arguments = ("target", "first", "second", "constants", "rows", "width", "pitches")

    function: Lookup | LinearSum

    def emit(self, f: Function) -> None:
        lanes, mapper = self.function.lanes(f), self.function.prepare(f.pointer("constants"))
        whole, rest = f.integer("width") // lanes, f.integer("width") % lanes
        starts = [f.pointer(name) for name in ("target", "first", "second")]
        pitches = [f.integer("pitches", index) for index in range(len(starts))]
        for row in f.loop(f.integer("rows")):
            lines = [start + row * pitch for start, pitch in zip(starts, pitches, strict=True)]
            for index in f.loop(whole):
                target, *sources = (line + index * lanes for line in lines)
                f.store(target, mapper(*sources))
            with f.when(rest > 0):
                target, *sources = (line + whole * lanes for line in lines)
                _store_first(target, mapper(*sources), rest)


def _store_first(address: Value, codes: Value, count: Value) -> None:
    """Store fewer codes than the vector holds, in a piece for each bit of their number."""
    f, size = address.function, codes.type.lanes
    while size := size // 2:
        taken, low = (count & size) > 0, codes.resize(size)
        with f.when(taken):
            f.store(address, low)
        address, codes = (
            address + (count & size),
            taken.choose(codes.shuffle(range(size, 2 * size)), low),
        )
