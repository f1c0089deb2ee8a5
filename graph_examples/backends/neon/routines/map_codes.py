"""Maps 8-bit codes through a table, or adds two tensors of them, in place if need be.

Sizes and numbers are all arguments, so one routine of each kind serves a whole network.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

from graph_examples.backends.neon.arithmetic.codes import pack, pair_products, saturate, unpack
from graph_examples.codegen.function import Function
from graph_examples.codegen.values import I32, Type, Value
from graph_examples.codegen.vectors import Element

# Gives a vector of results, from the addresses of its two operands.
Mapper = Callable[[Value, Value], Value]
_TABLE_BYTES, _PIECE_BYTES = 256, 16
LEAST_SHIFT = 16  # Of a `LinearSum`, which on Arm takes its totals' upper halves first.


@dataclass(frozen=True)
class Lookup:
    """Replaces each code by the constant that its unsigned byte numbers."""

    def prepare(self, constants: Value) -> Mapper:
        f, lanes = constants.function, constants.function.machine.vector_bytes
        starts = range(0, _TABLE_BYTES, _PIECE_BYTES)
        pieces = [f.load(constants + start, Type("i8", _PIECE_BYTES)) for start in starts]
        look_up = _by_tbl(pieces) if f.machine.is_arm else _by_pshufb(pieces, lanes)
        return lambda source, _: look_up(f.load(source, Type("i8", lanes)))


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

    def prepare(self, constants: Value) -> Mapper:
        f = constants.function
        *numbers, low, high = (f.load(constants + 4 * i, I32) for i in range(6))
        codes = Type("i8", f.machine.vector_bytes)
        low, high = (bound.to("i8").splat(codes.lanes) for bound in (low, high))
        total = (_by_widening if f.machine.is_arm else _by_pairs)(self.dtypes, *numbers)
        sign = "u" if self.dtypes[-1] == "uint8" else "s"

        def add(*places: Value) -> Value:
            unclamped = total(*(f.load(place, codes) for place in places))
            return unclamped.intrinsic(f"{sign}max", low).intrinsic(f"{sign}min", high)

        return add


def _by_widening(
    dtypes: tuple[str, ...], p: Value, q: Value, offset: Value, shift: Value
) -> Callable[[Value, Value], Value]:
    lanes = p.function.machine.vector_bytes
    p, q, offset = (number.splat(lanes) for number in (p, q, offset))
    bits = (shift - LEAST_SHIFT).to("i16").splat(lanes)

    def add(*codes: Value) -> Value:
        first, second = map(Element.widen, map(Element, dtypes), codes)
        upper = (offset + first * p + second * q).bits_as("i16").shuffle(range(1, 2 * lanes, 2))
        return saturate(upper >> bits, dtypes[-1])

    return add


def _by_pairs(
    dtypes: tuple[str, ...], p: Value, q: Value, offset: Value, shift: Value
) -> Callable[[Value, Value], Value]:
    """x86 is slow to multiply 32 bits. So each lane takes both codes, and the factors in halves."""
    lanes, flips = p.function.machine.lanes, [0x80 * (dtype == "int8") for dtype in dtypes[:2]]
    offset = (offset - p * flips[0] - q * flips[1]).splat(lanes)
    # A lower half is signed, which the upper one makes up for.
    halves = (p, q), ((p + 2**15) >> 16, (q + 2**15) >> 16)
    lower, upper = ((a & 0xFFFF | b << 16).splat(lanes) for a, b in halves)
    bits = shift.splat(lanes)

    def steps(pairs: Value) -> Value:
        return (offset + (pair_products(pairs, upper) << 16) + pair_products(pairs, lower)) >> bits

    def add(first: Value, second: Value) -> Value:
        words = (unpack(half, half.like(0)) for half in unpack(first ^ flips[0], second ^ flips[1]))
        low, high = (pack(steps(a), steps(b), "int16") for a, b in words)
        return pack(low, high, dtypes[-1])

    return add


@dataclass(frozen=True)
class MapCodes:
    """Applies a function to `rows` of `width` codes. `pitches` are those of the three addresses."""

    arguments = ("target", "first", "second", "constants", "rows", "width", "pitches")

    function: Lookup | LinearSum

    def emit(self, f: Function) -> None:
        lanes, mapper = f.machine.vector_bytes, self.function.prepare(f.pointer("constants"))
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
