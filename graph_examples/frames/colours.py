"""Emits the conversion of a frame's row to pixels of red, green, blue and a spare byte."""

from collections.abc import Iterator

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import concatenate
from graph_examples.frames.block import LUMA_WEIGHTS, Word, read
from graph_examples.frames.frame import COLOUR_BITS, COLOURS, FORMATS

_CHANNELS_AT = {"rgb": (0, 1, 2, 2), "bgr": (2, 1, 0, 0), "rgba": (0, 1, 2, 3), "grey": (0,) * 4}


class RowConverter:
    """Converts the frame's columns from `start` up to `end`, and reads no byte outside them."""

    def __init__(self, f: Function, block: Value, start: Value, end: Value) -> None:
        self.f, self._block = f, block
        self._format, self._stride = read(block, Word.FORMAT), read(block, Word.STRIDE)
        self._data = f.load(block + 8 * Word.DATA, Type("ptr"))
        pairs = sum(form.shares_columns << index for index, form in enumerate(FORMATS.values()))
        odd = (f.index(pairs) >> self._format) & 1
        self.start, self._end = start & (odd ^ -1), (end + odd) & (odd ^ -1)

    def convert(self, row: Value, pixels: Value) -> None:
        """Write a row's pixels, beginning with that of column `self.start`."""
        f = self.f
        for index, (name, form) in enumerate(FORMATS.items()):
            with f.when(self._format.equals(index)):
                matrix = self._matrix() if form.shares_columns else []
                for x, count in self._stretches(1 + form.shares_columns):
                    if form.shares_columns:
                        converted = _from_yuv(*self._samples(name, row, x, count), matrix)
                    else:
                        converted = self._reordered(name, row, x, count)
                    f.store(pixels + (x - self.start) * 4, converted)
        with f.when(read(self._block, Word.IS_GREY).differs(0)):
            _make_grey(f, pixels, self._end - self.start)

    def _stretches(self, fewest: int) -> Iterator[tuple[Value, int]]:
        """Cover the columns with vectors, of which the last overlaps the one before it."""
        f, count, length = self.f, 4 * self.f.machine.lanes, self._end - self.start
        for is_long in f.either(length >= count):
            step = count if is_long else fewest
            for index in f.loop((length + (step - 1)) // step):
                yield (self.start + index * step).at_most(self._end - step), step

    def _bytes(self, offset: Value, count: int) -> Value:
        return self.f.load(self._data + offset, Type("i8", count))

    def _reordered(self, name: str, row: Value, x: Value, count: int) -> Value:
        size = FORMATS[name].pixel_bytes
        stored = self._bytes(row * self._stride + x * size, count * size)
        return stored.shuffle([size * i + at for i in range(count) for at in _CHANNELS_AT[name]])

    def _samples(self, name: str, row: Value, x: Value, count: int) -> tuple[Value, Value, Value]:
        """Load `count` of luma, and half as many of U and of V."""
        if name == "yuyv":
            stored = self._bytes(row * self._stride + x * 2, 2 * count)
            y, u, v = (range(at, 2 * count, step) for at, step in ((0, 2), (1, 4), (3, 4)))
            return stored.shuffle(y), stored.shuffle(u), stored.shuffle(v)
        luma = self._bytes(row * self._stride + x, count)
        plane = read(self._block, Word.FRAME_HEIGHT) * self._stride
        if name == "i420":
            at = plane + (row >> 1) * (self._stride >> 1) + (x >> 1)
            return luma, self._bytes(at, count // 2), self._bytes(at + (plane >> 2), count // 2)
        chroma = self._bytes(plane + (row >> 1) * self._stride + x, count)
        first, second = (chroma.shuffle(range(at, count, 2)) for at in (0, 1))
        return (luma, first, second) if name == "nv12" else (luma, second, first)

    def _matrix(self) -> list[Value]:
        """Choose the numbers of the frame's `ColourMatrix`."""
        f, wanted = self.f, read(self._block, Word.COLOURS)
        chosen = []
        for numbers in zip(*COLOURS.values(), strict=True):
            value = f.constant(Type("i32"), 0)
            for index, number in enumerate(numbers):
                value = wanted.differs(index).choose(value, number)
            chosen.append(value)
        return chosen


def _from_yuv(y: Value, u: Value, v: Value, matrix: list[Value]) -> Value:
    count = y.type.lanes
    black, luma, *factors = matrix
    red_v, green_u, green_v, blue_u = (factor.splat(count // 2) for factor in factors)
    above_black = y.intrinsic("usub.sat", black.to("i8").splat(count))
    light = above_black.to("i32", unsigned=True) * luma.splat(count) + (1 << COLOUR_BITS - 1)
    u, v = ((chroma ^ 128).to("i32") for chroma in (u, v))
    channels = []
    for tint in (v * red_v, u * green_u + v * green_v, u * blue_u):
        total = light + tint.shuffle([i // 2 for i in range(count)])
        level = (total >> 16).to("i16") >> COLOUR_BITS - 16  # Narrowing first halves the vectors.
        channels.append(level.at_least(0).at_most(255).to("i8"))
    red_green, blue = concatenate(channels[:2]), concatenate([channels[2]] * 2)
    return red_green.shuffle([c * count + i for i in range(count) for c in range(4)], blue)


def _make_grey(f: Function, pixels: Value, count: Value) -> None:
    lanes = f.machine.lanes
    for index in f.loop((count + (lanes - 1)) // lanes):
        words = f.load(pixels + index * (4 * lanes), Type("i32", lanes))
        total = words.like(1 << 15)
        for channel, weight in enumerate(LUMA_WEIGHTS):
            total = total + ((words >> 8 * channel) & 255) * weight
        f.store(pixels + index * (4 * lanes), total >> 16)
