"""The microkernels: the innermost step of a convolution, in each kind of arithmetic.

A step adds `depth` input channels, at each of `taps` taps, to the sums `s<pixel>_<vector>`. The
kernel loads the inputs with `load`. The step reads the packed weights at `b`, and moves `b` on.
If they are an `image`, it reads `w` at the column `u` and the row `b`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import ClassVar

import numpy as np

from graph_examples.backends.cl.kernels.convolution import Convolution
from graph_examples.backends.cl.kernels.epilogue import TileWriter
from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.source import C_TYPES
from graph_examples.backends.cl.kernels.vectors import (
    LOAD_BYTES,
    Access,
    DType,
    Lanes,
    lanes_of,
    register_type,
    suffix,
)
from graph_examples.backends.cl.kernels.weight_layout import WeightLayout
from graph_examples.backends.cl.tiles import Family, Features
from graph_examples.backends.common.zero_points import ZeroPoints, centred_weights
from graph_examples.graph import Array, Constant
from graph_examples.graph.sum_bounds import MAX_FLOAT_PRODUCTS

Inputs = Sequence[Sequence[str]]  # The variable that each pixel reads, for each tap.
# Any load that a vector of weights needs, its inputs, its channel d and vector v, and itself.
_WeightVector = tuple[list[str], Sequence[str], int, int, str]


@dataclass(frozen=True)
class MultiplyAdd:
    """Multiplies floats, or centred codes as ints. The other kinds of arithmetic derive from it."""

    layer: Convolution
    lanes: Lanes
    groups: int  # How many times `lanes` repeats among the layer's filters.
    pixels: int
    depth: int
    taps: int
    family: Family
    image: bool = False
    label: ClassVar[str] = ""
    run: ClassVar[int] = 1
    texel: ClassVar[tuple[str, str]] = "float4", "read_imagef"

    @property
    def rows(self) -> range:
        return range(self.pixels)

    @cached_property
    def layout(self) -> WeightLayout:
        vector = self.lanes.width * self.run
        widest = min(LOAD_BYTES // self._weight_type.itemsize, self.family.widest_vector)
        piece = vector if self.family.serial else max(vector, math.gcd(widest, self._tap_length))
        return WeightLayout(
            self.layer.weights.shape,
            self.groups,
            self.lanes,
            self._weight_type,
            piece,
            self.family.neighbours,
            self.run,
        )

    def fits_image(self, side: int) -> bool:
        """Whether a vector of weights is a texel, and all fit an image with such sides."""
        is_texel = self.lanes.width == 4 and (self._weight_type.kind == "f" or self.run == 4)
        return is_texel and max(self.layout.image_shape[:2]) <= side

    def weights(self) -> Constant:
        """Packed. The taps of a step are neighbours in a row, and come before the next channels."""
        filters, rows, _, channels = self.layer.weights.shape
        weights = self._weight_values()
        if self.taps > 1:
            split = weights.reshape(filters, rows, self.taps, channels // self.depth, self.depth)
            weights = split.transpose(0, 1, 3, 2, 4)
        return self.layout.pack_image(weights) if self.image else self.layout.pack(weights)

    def epilogue(self) -> TileWriter:
        return TileWriter(self.layer, self.lanes)

    @property
    def carry(self) -> Carry:
        """The kernel puts this round its loops, and its `step` after each of ours."""
        sums, terms = [f"s{p}_{v}" for p, v in self._cells()], self.layer.weights.shape[1:]
        return Carry(sums, self._sum_type, math.prod(terms), MAX_FLOAT_PRODUCTS)

    def begin(self) -> list[str]:
        return [f"{self._sum_type} s{p}_{v} = 0;" for p, v in self._cells()]

    def load(self, name: str, address: str) -> str:
        """Declare `name` as `depth` input channels."""
        value = self._input.load(address, self.depth, self.layer.zero_point)
        return f"const {register_type(self.layer.dtype, self.depth)} {name} = {value};"

    def step(self, inputs: Inputs) -> list[str]:
        # A CPU spreads each input over a register, and has room for one such. So it holds a
        # channel's weights while the pixels pass. A GPU holds the inputs while the weights pass.
        held = self.lanes.together if self.family.serial else 1
        vectors, lines = (self._texels if self.image else self._weight_vectors)(inputs), []
        while some := list(islice(vectors, held)):
            lines += [load for loads, *_ in some for load in loads]
            for p, (_, xs, d, v, weights) in product(self.rows, some):
                lines.append(self._multiply(p, v, xs[p], d, weights))
        elements = self.layout.distance(len(inputs) * self._tap_length)
        return [*lines, f"b += {self.depth // self.run if self.image else elements};"]

    def result(self, p: int, v: int) -> str:
        return f"s{p}_{v}"

    @property
    def _input(self) -> Access:
        layer = self.layer
        group_step = layer.group_steps[0] if layer.group_steps else layer.group_inputs
        return Access.of(layer.x, self.depth, group_step)

    @property
    def _sum_type(self) -> str:
        return register_type(self.layer.dtype, self.lanes.width)

    @property
    def _weight_type(self) -> DType:
        return self.layer.weight_type

    @property
    def _tap_length(self) -> int:
        return self.depth * self.lanes.together * self.lanes.width

    def _weight_values(self) -> Constant:
        return self.layer.weights.data

    def _cells(self) -> list[tuple[int, int]]:
        return list(product(self.rows, range(self.lanes.together)))

    def _texels(self, inputs: Inputs) -> Iterator[_WeightVector]:
        (xs,), columns = inputs, self.groups * self.lanes.tiles
        for d, v in product(range(self.depth // self.run), range(self.lanes.together)):
            kind, read = self.texel
            load = f"const {kind} w{d}_{v} = {read}(w, (int2)(u + {v * columns}, b + {d}));"
            yield [load], xs, d, v, f"w{d}_{v}"

    def _weight_vectors(self, inputs: Inputs) -> Iterator[_WeightVector]:
        width, piece = self.lanes.width, self.layout.piece // self.run
        order = product(inputs, range(self.depth // self.run), range(self.lanes.together))
        for index, (xs, d, v) in enumerate(order):
            number, lane = divmod(index * width, piece)
            address = self.layout.access.past("b", self.layout.distance(number * self.layout.piece))
            loads = [] if lane else [self._load_weights(f"w{number}", address, piece)]
            own = range(lane, lane + width)
            yield loads, xs, d, v, lanes_of(f"w{number}", piece if piece > width else 1, own)

    def _load_weights(self, name: str, address: str, count: int) -> str:
        dtype = self._weight_type
        kind = ("float" if dtype.kind == "f" else C_TYPES[dtype.name]) + suffix(count)
        return f"const {kind} {name} = {self.layout.access.load_raw(address, count)};"

    def _multiply(self, p: int, v: int, x: str, d: int, weights: str) -> str:
        zero_point = self.layer.weights.zero_point
        centred = self.layout.access.widen(weights, self.lanes.width, zero_point)
        return f"s{p}_{v} += {lanes_of(x, self.depth, [d])} * {centred};"


class WideMultiplyAdd(MultiplyAdd):
    """Sums in 64 bits, one filter to a variable, since no GPU is good at vectors of those."""

    label = " wide"

    @property
    def _sum_type(self) -> str:
        return "long"


class HalfMultiplyAdd(MultiplyAdd):
    """Multiplies and adds one step's products in half precision, and the steps in float.

    Each filter is scaled by a power of two until a step's weights total at most ½ in magnitude.
    So no sum in half precision can exceed the largest input.
    """

    label = " half"
    texel = "halves4", "read_halves"

    def epilogue(self) -> TileWriter:
        return TileWriter(self.layer, self.lanes, gains=self._gains())

    def load(self, name: str, address: str) -> str:
        return f"const halves{self.depth} {name} = {self._input.load_halves(address, self.depth)};"

    def step(self, inputs: Inputs) -> list[str]:
        width = self.lanes.width
        return [
            *(f"halves{width} h{p}_{v} = 0;" for p, v in self._cells()),
            *super().step(inputs),
            *(f"s{p}_{v} += convert_float{width}(h{p}_{v});" for p, v in self._cells()),
        ]

    def _gains(self) -> Constant:
        terms = 1 << (self.depth * self.taps - 1).bit_length()

        def gains(values: Array) -> Array:
            largest = np.abs(values).reshape(len(values), -1).max(1).astype(np.float32)
            return np.asarray(np.ldexp(2.0 * terms, np.frexp(largest)[1]))

        weights = self.layer.weights.data
        return Constant.derive(
            f"gains{terms}", gains, weights, shape=weights.shape[:1], dtype=np.float32
        )

    def _weight_values(self) -> Constant:
        return Constant.derive(
            "divide",
            lambda weights, gains: weights / gains[:, None, None, None],
            self.layer.weights.data,
            self._gains(),
        )

    def _load_weights(self, name: str, address: str, count: int) -> str:
        return f"const halves{count} {name} = {self.layout.access.load_halves(address, count)};"

    def _multiply(self, p: int, v: int, x: str, d: int, weights: str) -> str:
        operands = f"{self.lanes.width}, {x}.s{d:x}, {weights}, h{p}_{v}"
        return f"h{p}_{v} = multiply_add_halves({operands});"


class DotMultiplyAdd(MultiplyAdd):
    """Takes four-way dot products of raw codes, and makes up for the zero points outside.

    The weights move to the input's signedness, as the instruction requires.
    """

    label = " dot"
    run = 4
    texel = "uint4", "read_imageui"

    def epilogue(self) -> TileWriter:
        layer, zeros = self.layer, self._zero_points
        parts = layer.epilogue.parameters["bias"], centred_weights(layer.weights)
        bias = Constant.derive(f"fold {zeros}", zeros.folded_bias, *parts)
        return TileWriter(layer, self.lanes, bias=bias)

    def begin(self) -> list[str]:
        totals = [f"int total{p} = 0;" for p in self.rows]
        return super().begin() + (totals if self._weight_zero else [])

    def load(self, name: str, address: str) -> str:
        quads = self.depth // 4
        return f"const uint{suffix(quads)} {name} = {self._input.load_quads(address, quads)};"

    def step(self, inputs: Inputs) -> list[str]:
        totals = [
            self._accumulate(f"total{p}", lanes_of(x, self.depth // 4, [d]), "0x01010101u")
            for xs, d in product(inputs, range(self.depth // 4))
            for p, x in enumerate(xs)
        ]
        return (totals if self._weight_zero else []) + super().step(inputs)

    def result(self, p: int, v: int) -> str:
        return f"s{p}_{v}" + (f" - ({self._weight_zero}) * total{p}" if self._weight_zero else "")

    @property
    def _weight_type(self) -> DType:
        return self.layer.dtype

    @property
    def _zero_points(self) -> ZeroPoints:
        layer = self.layer
        return ZeroPoints.of(layer, layer.weights, layer.dtype, layer.dtype)

    @property
    def _weight_zero(self) -> int:
        return self._zero_points.weights

    def _weight_values(self) -> Constant:
        zeros, centred = self._zero_points, centred_weights(self.layer.weights)
        return Constant.derive(f"codes {zeros}", zeros.weight_codes, centred)

    def _load_weights(self, name: str, address: str, count: int) -> str:
        quads = self.layout.access.load_quads(address, count)
        return f"const uint{suffix(count)} {name} = {quads};"

    def _multiply(self, p: int, v: int, x: str, d: int, weights: str) -> str:
        width, quad = self.lanes.width, lanes_of(x, self.depth // 4, [d])
        return " ".join(
            self._accumulate(lanes_of(f"s{p}_{v}", width, [i]), quad, lanes_of(weights, width, [i]))
            for i in range(width)
        )

    def _accumulate(self, total: str, first: str, second: str) -> str:
        return f"{total} = add_dot_{C_TYPES[self.layer.dtype.name]}({total}, {first}, {second});"


def choose_microkernel(
    layer: Convolution, lanes: Lanes, depth: int, features: Features
) -> type[MultiplyAdd]:
    """The quickest arithmetic that is right for this layer on this device."""
    if layer.has_wide_sums:
        return WideMultiplyAdd
    if layer.precision == "f16" and features.half and depth >= 4 and lanes.width > 1:
        return HalfMultiplyAdd
    if layer.precision == "int8" and features.dot and depth >= 4:
        return DotMultiplyAdd
    return MultiplyAdd
