"""Emits the conversion of a frame's row to pixels of red, green, blue and a spare byte."""

from collections.abc import Callable, Iterator, Sequence

from graph_examples.codegen.function import Function
from graph_examples.codegen.values import Type, Value
from graph_examples.codegen.vectors import concatenate
from graph_examples.frames.block import LUMA_WEIGHTS, Word, read
from graph_examples.frames.frame import COLOUR_BITS, COLOURS, FORMATS

RUN_PIXELS = 4  # Any two neighbours lie within so many, from an even column on.
_CHANNELS_AT = {"rgb": (0, 1, 2, 2), "bgr": (2, 1, 0, 0), "rgba": (0, 1, 2, 3), "grey": (0,) * 4}


class RowConverter:
    """Converts the frame's columns from `start` up to `end`, and reads no byte outside them."""

    def __init__(self, f: Function, block: Value, start: Value, end: Value) -> None:
        self.f, self._block = f, block
        self._format, self._stride = read(block, Word.FORMAT), read(block, Word.STRIDE)
        self._data = f.load(block + 8 * Word.DATA, Type("ptr"))
        self._plane_bytes = read(block, Word.FRAME_HEIGHT) * self._stride
        pairs = sum(form.shares_columns << index for index, form in enumerate(FORMATS.values()))
        odd = (f.index(pairs) >> self._format) & 1
        self._even = odd ^ -1
        self.start, self._end = start & self._even, (end + odd) & self._even

    def convert(self, row: Value, later_row: Value, pixels: Value) -> None:
        """Write a row's pixels, beginning with that of column `self.start`.

        A prefetcher cannot foresee which rows are skipped, so this fetches a `later_row` too.
        """
        for name, matrix in self._each_format():
            for x, count in self._stretches(1 + FORMATS[name].shares_columns):
                self._prefetch(name, later_row, x)
                converted = self._converted(name, row, [x], count, matrix)
                self.f.store(pixels + (x - self.start) * 4, converted)
        self._make_grey(pixels, self._end - self.start)

    def convert_runs(
        self,
        row: Value,
        later_row: Value,
        pixels: Value,
        runs: Value,
        start: Callable[[Value], Value],
    ) -> None:
        """Write only so many `runs` of `RUN_PIXELS`, one after another. `start` places each."""
        f, at_once = self.f, self.f.machine.lanes
        for name, matrix in self._each_format():
            for group in f.loop((runs + (at_once - 1)) // at_once):
                first = (group * at_once).at_most(runs - at_once)
                columns = [start(first + run) for run in range(at_once)]
                self._prefetch(name, later_row, columns[0])
                converted = self._converted(name, row, columns, RUN_PIXELS, matrix)
                f.store(pixels + first * (4 * RUN_PIXELS), converted)
        self._make_grey(pixels, runs * RUN_PIXELS)

    def run_around(self, x: Value) -> Value:
        """Give the start of a run that holds column `x`, and the next if that is converted."""
        return (x & self._even).at_most(self._end - RUN_PIXELS)

    def _each_format(self) -> Iterator[tuple[str, list[Value]]]:
        for index, (name, form) in enumerate(FORMATS.items()):
            with self.f.when(self._format.equals(index)):
                yield name, self._matrix() if form.shares_columns else []

    def _prefetch(self, name: str, row: Value, x: Value) -> None:
        for offset in self._offsets(name, row, x):
            self.f.prefetch(self._data + offset, level=2)

    def _stretches(self, fewest: int) -> Iterator[tuple[Value, int]]:
        """Cover the columns with vectors, of which the last overlaps the one before it."""
        f, count, length = self.f, 4 * self.f.machine.lanes, self._end - self.start
        for is_long in f.either(length >= count):
            step = count if is_long else fewest
            for index in f.loop((length + (step - 1)) // step):
                yield (self.start + index * step).at_most(self._end - step), step

    def _offsets(self, name: str, row: Value, x: Value) -> list[Value]:
        """Find a pixel in each plane."""
        offsets = [row * self._stride + x * FORMATS[name].pixel_bytes]
        if not FORMATS[name].shares_rows:
            return offsets
        plane = self._plane_bytes
        if name != "i420":
            return [*offsets, plane + (row >> 1) * self._stride + x]
        at = plane + (row >> 1) * (self._stride >> 1) + (x >> 1)
        return [*offsets, at, at + (plane >> 2)]

    def _converted(
        self, name: str, row: Value, columns: list[Value], length: int, matrix: list[Value]
    ) -> Value:
        """Convert `length` pixels from each of some columns."""
        size, count = FORMATS[name].pixel_bytes, length * len(columns)
        planes = zip(*(self._offsets(name, row, x) for x in columns), strict=True)
        sizes = length * size, *[length // 2 if name == "i420" else length] * 2
        first, *chroma = map(self._joined, planes, sizes)
        if name in _CHANNELS_AT:
            return first.shuffle([size * i + at for i in range(count) for at in _CHANNELS_AT[name]])
        if name == "yuyv":
            y, u, v = (first.shuffle(range(at, 2 * count, n)) for at, n in ((0, 2), (1, 4), (3, 4)))
            return _from_yuv(y, u, v, matrix)
        if name != "i420":
            chroma = [chroma[0].shuffle(range(at, count, 2)) for at in (0, 1)]
        u, v = chroma[::-1] if name == "nv21" else chroma
        return _from_yuv(first, u, v, matrix)

    def _joined(self, offsets: Sequence[Value], size: int) -> Value:
        """Load `size` bytes from each offset, end to end."""
        f, addresses = self.f, [self._data + offset for offset in offsets]
        if len(addresses) == 1 or size > 8:
            return concatenate([f.load(address, Type("i8", size)) for address in addresses])
        vector = f.constant(Type(f"i{8 * size}", len(addresses)), 0)
        for lane, address in enumerate(addresses):
            vector = vector.with_lane(lane, f.load(address, Type(vector.type.element)))
        return vector.bits_as("i8")

    def _make_grey(self, pixels: Value, count: Value) -> None:
        f, lanes = self.f, self.f.machine.lanes
        with f.when(read(self._block, Word.IS_GREY).differs(0)):
            for index in f.loop((count + (lanes - 1)) // lanes):
                words = f.load(pixels + index * (4 * lanes), Type("i32", lanes))
                total = words.like(1 << 15)
                for channel, weight in enumerate(LUMA_WEIGHTS):
                    total = total + ((words >> 8 * channel) & 255) * weight
                f.store(pixels + index * (4 * lanes), total >> 16)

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
