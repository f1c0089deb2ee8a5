"""The innermost step of a matrix product, in each kind of arithmetic.

A step adds `depth` input channels to the sums `s<pixel>_<vector>`. It reads the inputs at
`a<pixel> + k`, and the packed weights at `b`.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from graph_examples.backends.cl.kernels.filters import Finish, Layer, pack
from graph_examples.backends.cl.kernels.source import C_TYPES
from graph_examples.backends.cl.kernels.vectors import Lanes, lanes_of, load_raw, register_type
from graph_examples.graph import Array, Constant
from graph_examples.graph.fixed_point import recentring


@dataclass(frozen=True)
class Features:
    """The optional arithmetic that a device has."""

    half: bool = False
    dot: bool = False
    arm_dot: bool = False  # Some compilers define its macro for devices that lack it.


@dataclass(frozen=True)
class Plain:
    """Floats, or centred codes in ints."""

    layer: Layer
    lanes: Lanes
    pixels: int
    depth: int
    label = ""

    def weights(self) -> Constant:
        layer = self.layer
        return pack(layer.weights.data, self.lanes, layer.op.groups, layer.weight_type)

    def finish(self) -> Finish:
        return Finish(self.layer, self.lanes)

    def begin(self) -> list[str]:
        kind = register_type(self.layer.dtype, self.lanes.width)
        return [f"{kind} s{p}_{v} = 0;" for p, v in self.cells()]

    def step(self) -> list[str]:
        layer, width, depth = self.layer, self.lanes.width, self.depth
        lines = [
            f"const {register_type(layer.dtype, depth)} x{p} = "
            f"{layer.load_input(f'a{p} + k', depth)};"
            for p in range(self.pixels)
        ]
        for d in range(depth):
            lines += [
                f"const {register_type(layer.dtype, width)} w{d}_{v} = "
                f"{layer.load_weights(self.weights_at(d, v), width)};"
                for v in range(self.lanes.together)
            ]
            lines += [
                f"s{p}_{v} += {lanes_of(f'x{p}', depth, [d])} * w{d}_{v};" for p, v in self.cells()
            ]
        return lines

    def result(self, p: int, v: int) -> str:
        return f"s{p}_{v}"

    def cells(self) -> list[tuple[int, int]]:
        return list(product(range(self.pixels), range(self.lanes.together)))

    def weights_at(self, d: int, v: int) -> str:
        return f"b + {(d * self.lanes.together + v) * self.lanes.width}"


class Halves(Plain):
    """Multiplies and adds one step's products in half precision, and the steps in float.

    Each filter is scaled by a power of two until a step's weights total at most ½ in magnitude.
    So no sum in half precision can exceed the largest input.
    """

    label = " half"

    def _gains(self) -> Constant:
        def gains(values: Array) -> Array:
            largest = np.abs(values).reshape(len(values), -1).max(1).astype(np.float32)
            return np.asarray(np.ldexp(2.0 * self.depth, np.frexp(largest)[1]))

        weights = self.layer.weights.data
        return Constant.derive(
            f"gains{self.depth}", gains, weights, shape=weights.shape[:1], dtype=np.float32
        )

    def weights(self) -> Constant:
        layer = self.layer
        scaled = Constant.derive(
            "divide", lambda w, g: w / g[:, None, None, None], layer.weights.data, self._gains()
        )
        return pack(scaled, self.lanes, layer.op.groups, layer.dtype)

    def finish(self) -> Finish:
        return Finish(self.layer, self.lanes, gains=self._gains())

    def step(self) -> list[str]:
        width, depth = self.lanes.width, self.depth
        lines = [
            f"const half{depth} x{p} = load_halves({depth}, a{p} + k);" for p in range(self.pixels)
        ]
        lines += [f"half{width} h{p}_{v} = 0;" for p, v in self.cells()]
        for d in range(depth):
            lines += [
                f"const half{width} w{d}_{v} = load_halves({width}, {self.weights_at(d, v)});"
                for v in range(self.lanes.together)
            ]
            lines += [
                f"h{p}_{v} = multiply_add_halves({width}, x{p}.s{d:x}, w{d}_{v}, h{p}_{v});"
                for p, v in self.cells()
            ]
        return lines + [f"s{p}_{v} += convert_float{width}(h{p}_{v});" for p, v in self.cells()]


class Dots(Plain):
    """Four-way dot products of raw codes: Σ(x − zx)(w − zw) = Σxw − zw·Σx − zx·Σ(w − zw).

    The last term joins the bias. The weights move to the input's signedness, as `dot` requires.
    """

    label = " dot"

    @property
    def _shift(self) -> int:
        return recentring(self.layer.weights.dtype, self.layer.dtype)

    @property
    def _weight_zero(self) -> int:
        return self.layer.weights.zero_point + self._shift

    def weights(self) -> Constant:
        layer, shift = self.layer, self._shift
        moved = Constant.derive(
            f"add{shift}", lambda w: w.astype(np.int16) + shift, layer.weights.data, dtype=np.int16
        )
        return pack(moved, self.lanes, layer.op.groups, layer.dtype, run=4)

    def finish(self) -> Finish:
        layer = self.layer
        assert layer.node is not None

        def correct(bias: Array, weights: Array) -> Array:
            rows = weights.reshape(len(weights), -1)
            centred = rows.sum(1, dtype=np.int64) - rows.shape[1] * layer.weights.zero_point
            return np.asarray(bias - layer.zero_point * centred).astype(np.int32)

        recipe = f"correct{layer.zero_point},{layer.weights.zero_point}"
        bias = Constant.derive(recipe, correct, layer.node.inputs[2].data, layer.weights.data)
        return Finish(layer, self.lanes, bias=bias)

    def begin(self) -> list[str]:
        totals = [f"int total{p} = 0;" for p in range(self.pixels)]
        return super().begin() + (totals if self._weight_zero else [])

    def step(self) -> list[str]:
        code, width, depth = C_TYPES[self.layer.dtype.name], self.lanes.width, self.depth
        lines = [
            f"const {code}{depth} x{p} = {load_raw(f'a{p} + k', depth)};"
            for p in range(self.pixels)
        ]
        for d in range(depth // 4):
            quads = [lanes_of(f"x{p}", depth, range(4 * d, 4 * d + 4)) for p in range(self.pixels)]
            filters = []
            for v in range(self.lanes.together):
                loads, names = self._load_filters(d, v)
                lines += loads
                filters.append(names)
            for p, v in self.cells():
                dots = ", ".join(f"dot_{code}({quads[p]}, {name})" for name in filters[v])
                lines.append(f"s{p}_{v} += ({register_type(self.layer.dtype, width)})({dots});")
            if self._weight_zero:
                lines += [f"total{p} += dot_{code}({x}, ({code}4)1);" for p, x in enumerate(quads)]
        return lines

    def _load_filters(self, d: int, v: int) -> tuple[list[str], list[str]]:
        """Loads of up to 16 bytes, and the four weights of each of the vector's filters."""
        code, size = C_TYPES[self.layer.dtype.name], 4 * self.lanes.width
        piece, start = min(size, 16), (d * self.lanes.together + v) * size
        loads, names = [], []
        for at in range(start, start + size, piece):
            loads.append(f"const {code}{piece} w{at} = {load_raw(f'b + {at}', piece)};")
            names += [lanes_of(f"w{at}", piece, range(i, i + 4)) for i in range(0, piece, 4)]
        return loads, names

    def result(self, p: int, v: int) -> str:
        return f"s{p}_{v}" + (f" - ({self._weight_zero}) * total{p}" if self._weight_zero else "")


def choose_products(
    layer: Layer, lanes: Lanes, pixels: int, depth: int, features: Features
) -> Plain:
    depth = math.gcd(depth, layer.group_inputs)
    if layer.precision == "f16" and features.half and depth >= 4 and lanes.width > 1:
        return Halves(layer, lanes, pixels, depth)
    if layer.precision == "int8" and features.dot and depth >= 4:
        return Dots(layer, lanes, pixels, depth)
    return Plain(layer, lanes, pixels, depth)
