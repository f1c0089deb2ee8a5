"""Resizes an image by tables: first across each input row that is needed, and then down."""

from dataclasses import dataclass

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import I32, Type, Value
from graph_examples.codegen.vectors import Element, spans
from graph_examples.graph import ops

TAP_BYTES = 12  # A sample's two pixels, and the second's share as a float or in fixed point.


@dataclass(frozen=True)
class ResizeRows:
    """Makes `rows` of `width` pixels, each row by a tap of `down` and each pixel by `across`.

    An input row is resampled once, into the one of two `lines` that its parity names. They hold
    32-bit values with no gaps, so blending them fills the vectors however few the channels.
    """

    arguments = ("output", "input", "rows", "down", "across", "lines")

    width: int
    channels: int
    element: Element
    blends: bool
    pitch: int
    row_pitch: int
    output_pitch: int
    output_row_pitch: int
    line_bytes: int  # With a vector to spare.

    def emit(self, f: Function) -> None:
        held = f.reserve(8)
        f.store(held, f.constant(Type("i32", 2), -1))
        for row in f.loop(f.integer("rows")):
            tap = f.pointer("down") + row * TAP_BYTES
            for which in f.loop(1 + self.blends):
                y = f.load(tap + which * 4, I32)
                slot = held + (y & 1).to("i64") * 4
                with f.when(f.load(slot, I32).differs(y)):
                    f.store(slot, y)
                    self._across(f.pointer("input") + y.to("i64") * self.row_pitch, self._line(y))
            upper, lower = (self._line(f.load(tap + 4 * which, I32)) for which in (0, 1))
            target, share = f.pointer("output") + row * self.output_row_pitch, self._share(tap)
            for blends in f.either(self.blends and share.differs(0)):
                self._down(upper, lower if blends else upper, share, target)

    @property
    def _wide(self) -> str:
        return "float" if self.element.is_float else "i32"

    def _line(self, y: Value) -> Value:
        return y.function.pointer("lines") + (y & 1).to("i64") * self.line_bytes

    def _share(self, tap: Value) -> Value:
        return tap.function.load(tap + 8, Type(self._wide))

    def _across(self, source: Value, line: Value) -> None:
        """Whole vectors are stored, and the next pixel overwrites what spills into its place."""
        f, element = source.function, self.element
        lanes = min(f.machine.lanes, 1 << (self.channels - 1).bit_length())
        for x in f.loop(self.width):
            tap = f.pointer("across") + x * TAP_BYTES
            pixels = [source + f.load(tap + 4 * i, I32).to("i64") * self.pitch for i in (0, 1)]
            share = self._share(tap).splat(lanes)
            for start, _ in spans(f, self.channels, lanes):
                left, right = (
                    element.read(at + start * element.size, lanes, lanes) for at in pixels
                )
                value = _blend(left, right, share) if self.blends else left
                if self.blends and element.is_float:  # Zero times an infinity would be NaN.
                    value = share.equals(0).choose(left, value)
                f.store(line + (x * self.channels + start) * 4, value)

    def _down(self, upper: Value, lower: Value, share: Value, target: Value) -> None:
        f, element, vector = (
            upper.function,
            self.element,
            Type(self._wide, upper.function.machine.lanes),
        )
        runs = 1 if self.output_pitch == self.channels * element.size else self.width
        length, shares = self.width * self.channels // runs, share.splat(vector.lanes)
        for run in f.loop(runs):
            for start, count in spans(f, length, vector.lanes):
                offset = (run * length + start) * 4
                value = f.load(upper + offset, vector)
                if lower is not upper:
                    value = _blend(value, f.load(lower + offset, vector), shares)
                if self.blends and not element.is_float:
                    bits = ops.SHARE_BITS * (1 if lower is upper else 2)
                    value = (value + (value >> 31) + (1 << bits - 1)) >> bits
                element.write(
                    target + (run * self.output_pitch + start * element.size), value, count
                )


def _blend(first: Value, second: Value, share: Value) -> Value:
    if first.type.is_float:
        return second.multiply_add(share, first * (1 - share))
    return (first << ops.SHARE_BITS) + (second - first) * share
