"""Convolutions with few inputs to a filter: depthwise, narrow groups, and a network's first layer.

A tile is one vector of filters on a run of pixels in a row, so each input that it loads serves
every tap that meets it. Narrow groups lie side by side in the vector, and a swizzle hands each
lane its own group's input.
"""

import math
from collections.abc import Sequence

from graph_examples.backends.cl.kernels.convolution import Convolution, borders
from graph_examples.backends.cl.kernels.epilogue import TileWriter
from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.microkernels import (
    MultiplyAdd,
    choose_microkernel,
)
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    block,
    kernel_over,
    loop,
    table,
)
from graph_examples.backends.cl.kernels.vectors import Access, Lanes, lanes_of, suffix
from graph_examples.backends.cl.kernels.weight_layout import WeightLayout
from graph_examples.backends.cl.tiles import Family, Features, Tile
from graph_examples.graph import Constant
from graph_examples.graph.sum_bounds import MAX_FLOAT_PRODUCTS
from graph_examples.support.rounding import ceil_div

_MAX_TAPS = 16  # A row of taps is unrolled.
_EXACT_FLOAT_PRODUCTS = 2**24 // 255**2  # So many products of codes add up exactly in a float.


def _groups_in_vector(layer: Convolution, lanes: Lanes) -> int:
    return max(lanes.width // layer.group_filters, 1)


def can_slide(layer: Convolution, width: int) -> bool:
    """Each vector must lie in one group, or hold whole groups whose inputs fit one load."""
    lanes = Lanes.fit(layer.y_shape[3], width)
    if layer.kernel[1] > _MAX_TAPS or layer.group_steps or layer.has_wide_sums:
        return False
    if layer.groups == 1 or layer.group_filters % lanes.width == 0:
        return True
    inputs = _groups_in_vector(layer, lanes) * layer.group_inputs
    return lanes.width % layer.group_filters == 0 and inputs in (2, 4, 8, 16)


def vectors_alive(layer: Convolution, pixels: int, width: int) -> float:
    """How many vectors of `width` registers a GPU's tile keeps, for sums and operands."""
    if _groups_in_vector(layer, Lanes.fit(layer.y_shape[3], width)) > 1:
        return pixels + min(layer.kernel[1], _columns_at_a_tap(layer, pixels)) + 1
    depth = math.gcd(layer.group_inputs, width)
    registers = max(depth * layer.dtype.itemsize / 4, 1)
    return pixels + len(_uses(layer, pixels)) * registers / width


def sliding(
    layer: Convolution, tile: Tile, group: int, family: Family, features: Features
) -> Kernel:
    batch, rows, columns, filters = layer.y_shape
    lanes, pixels = Lanes.fit(filters, tile.width), min(tile.pixels, columns)
    taps: _LanewiseRow | _VectorRow
    if family.serial or _groups_in_vector(layer, lanes) > 1:
        taps = _LanewiseRow(layer, lanes, pixels, family)
    else:
        taps = _VectorRow(layer, lanes, pixels, family, features)
    layout, epilogue, weights = taps.layout, taps.epilogue, taps.weights
    start = layout.stream_start(
        f"(uint)vector / {layout.panel_tiles}", f"(uint)vector % {layout.panel_tiles}"
    )
    row = [
        f"const int iy = oy * {layer.down.stride} - {layer.down.pad} + ky * {layer.down.dilation};",
        f"if ((uint)iy >= {layer.x_shape[1]}) continue;" if taps.skips_padding else "",
        f"__global const {C_TYPES[layer.dtype.name]}* a = x + (channel + "
        f"((image * {layer.x_shape[1]} + iy) * {layer.x_shape[2]} + left) * {layer.x.pitch});",
        f"__global const {C_TYPES[weights.dtype.name]}* b = "
        f"w + (stream + ky * {layout.distance(layout.stream_length // layer.kernel[0])});",
        *(_column(layer, pixels, c, taps.skips_padding) for c in _uses(layer, pixels)),
        *taps.row(),
    ]
    body = [
        "// The last run of a row is moved back, and stores only the pixels that are its own.",
        f"const int ox = min(run * {pixels}, {columns - pixels});",
        f"const int left = ox * {layer.across.stride} - {layer.across.pad};",
        f"const int channel = (uint)({lanes.start('vector')}) / {layer.group_filters} "
        f"* {layer.group_inputs};",
        f"const int stream = {start};",
        *taps.begin(),
        *taps.carry.begin(),
        *loop("ky", 0, layer.kernel[0], filter(None, row)),
        *taps.carry.finish(),
        f"const int pixel = (image * {rows} + oy) * {columns} + ox;",
        f"const int c0 = {lanes.start('vector')};",
        *epilogue.apply([taps.result(p) for p in range(pixels)], 0, family.scalar),
    ]
    for p in range(pixels):
        store = epilogue.store(p, 0, p, "vector", family.scalar)
        body += block(f"if (ox == run * {pixels})", store) if p < -columns % pixels else store
    return kernel_over(
        f"sliding {pixels}×{lanes.width}{taps.label}",
        {"image": batch, "oy": rows, "run": ceil_div(columns, pixels), "vector": lanes.tiles},
        body,
        {
            "x": layer.x,
            "w": table(weights),
            "blank": layer.blank(max(layer.group_inputs, 16)),
            **epilogue.arguments,
        },
        family,
        work=2 * pixels * layout.stream_length,
        group=group,
    )


def _columns_at_a_tap(layer: Convolution, pixels: int) -> int:
    """From the first pixel's column to the last one's, all of which later taps may read again."""
    return (pixels - 1) * layer.across.stride + 1


def _uses(layer: Convolution, pixels: int) -> dict[int, list[tuple[int, int]]]:
    """For each column of the input that a run reads, the pixels and taps that meet it."""
    uses: dict[int, list[tuple[int, int]]] = {}
    for p in range(pixels):
        for kx in range(layer.kernel[1]):
            uses.setdefault(p * layer.across.stride + kx * layer.across.dilation, []).append(
                (p, kx)
            )
    return dict(sorted(uses.items()))


def _column(layer: Convolution, pixels: int, column: int, row_is_inside: bool) -> str:
    """Only a column that lies in the padding for the first or the last run needs a test."""
    (_, height, width, _) = layer.x_shape
    last_left = (layer.y_shape[2] - pixels) * layer.across.stride - layer.across.pad
    tests = [] if row_is_inside else [f"((uint)iy < {height})"]
    if column < layer.across.pad or last_left + column >= width:
        tests.append(f"((uint)(left + {column}) < {width})")
    address = Access(layer.dtype).past("a", column * layer.x.pitch)
    chosen = f"{' & '.join(tests)} ? {address} : blank" if tests else address
    return f"__global const {C_TYPES[layer.dtype.name]}* a{column} = {chosen};"


class _LanewiseRow:
    """Multiplies lane by lane, one input channel at a time."""

    label, skips_padding = "", True

    def __init__(self, layer: Convolution, lanes: Lanes, pixels: int, family: Family) -> None:
        self._layer, self._lanes, self._pixels = layer, lanes, pixels
        neighbours = 1 if family.serial else lanes.tiles
        shape = layer.weights.shape
        self.layout = WeightLayout(shape, 1, lanes, layer.weight_type, lanes.width, neighbours)
        self.weights = self.layout.pack(layer.weights.data)
        self.epilogue = TileWriter(layer, lanes)
        # Whichever of a row's weights and a tap's columns are fewer stay in registers.
        self._tap_by_tap = not family.serial and _columns_at_a_tap(layer, pixels) < shape[2]
        # A Mali multiplies and adds floats in one instruction, and integers in two slower ones.
        exact = not family.serial and math.prod(shape[1:]) <= _EXACT_FLOAT_PRODUCTS
        self._codes_in_floats = layer.precision == "int8" and exact
        self._scalar = "int" if layer.precision == "int8" and not exact else "float"
        sums, kind = [f"s{p}" for p in range(pixels)], f"{self._scalar}{suffix(lanes.width)}"
        self.carry = Carry(sums, kind, math.prod(shape[1:]), MAX_FLOAT_PRODUCTS)

    def begin(self) -> list[str]:
        return [f"{self._scalar}{suffix(self._lanes.width)} s{p} = 0;" for p in range(self._pixels)]

    def row(self) -> list[str]:
        layer, width = self._layer, self._lanes.width
        columns, groups = _uses(layer, self._pixels), _groups_in_vector(layer, self._lanes)
        if groups == 1:
            single = Access(layer.dtype)
            inputs = [self._load(single, f"a{c} + k", 1, layer.zero_point) for c in columns]
            return loop("k", 0, layer.group_inputs, self._multiply(inputs, 1))
        span, lines = groups * layer.group_inputs, []
        access = Access.of(layer.x, span, layer.x_shape[3])
        loaded = [self._load(access, f"a{c}", span, layer.zero_point) for c in columns]
        for k in range(layer.group_inputs):
            own = [lane // layer.group_filters * layer.group_inputs + k for lane in range(width)]
            step = self._multiply([lanes_of(value, span, own) for value in loaded], width)
            lines += block("", [f"const int k = {k};"], step)
        return lines

    def result(self, p: int) -> str:
        return f"convert_int{suffix(self._lanes.width)}(s{p})" if self._codes_in_floats else f"s{p}"

    def _load(self, access: Access, address: str, width: int, zero_point: int) -> str:
        if not self._codes_in_floats:
            return access.load(address, width, zero_point)
        codes = f"convert_float{suffix(width)}({access.load_raw(address, width)})"
        return f"({codes} - ({zero_point}.0f))" if zero_point else codes

    def _multiply(self, inputs: Sequence[str], input_width: int) -> list[str]:
        """Add input channel `k` of each column to the pixels that use it, through their taps."""
        layer, width, uses = self._layer, self._lanes.width, _uses(self._layer, self._pixels)
        unloaded = {
            f"x{column}": f"const {self._scalar}{suffix(input_width)} x{column} = {value};"
            for column, value in zip(uses, inputs, strict=True)
        }
        for kx in range(layer.kernel[1]):
            offset = f"({kx * layer.group_inputs} + k) * {self.layout.distance(width)}"
            address = self.layout.access.past("b", offset)
            tap = self._load(self.layout.access, address, width, layer.weights.zero_point)
            unloaded[f"w{kx}"] = f"const {self._scalar}{suffix(width)} w{kx} = {tap};"
        terms = [(kx, column, p) for column, pairs in uses.items() for p, kx in pairs]
        lines = []
        for kx, column, p in sorted(terms) if self._tap_by_tap else terms:
            lines += [unloaded.pop(name) for name in (f"w{kx}", f"x{column}") if name in unloaded]
            lines.append(f"s{p} += x{column} * w{kx};")
        return lines + self.carry.step()


class _VectorRow:
    """Holds a vector of channels from each column, and steps through the row as `gemm` does."""

    def __init__(
        self, layer: Convolution, lanes: Lanes, pixels: int, family: Family, features: Features
    ) -> None:
        depth = math.gcd(layer.group_inputs, family.width)
        arithmetic = choose_microkernel(layer, lanes, depth, features)
        self._microkernel: MultiplyAdd = arithmetic(
            layer, lanes, 1, pixels, depth, layer.kernel[1], family
        )
        self.layout, self.label = self._microkernel.layout, self._microkernel.label
        self.weights: Constant = self._microkernel.weights()
        self.epilogue, self.carry = self._microkernel.epilogue(), self._microkernel.carry
        # Dot products take raw codes, so the padding's count too.
        self.skips_padding = self._microkernel.run == 1 or not any(borders(layer.down))

    def begin(self) -> list[str]:
        return self._microkernel.begin()

    def row(self) -> list[str]:
        microkernel, layer = self._microkernel, self._microkernel.layer
        stride, dilation = layer.across.stride, layer.across.dilation
        loads = [
            microkernel.load(f"x{c}", f"a{c} + k * {microkernel.depth}")
            for c in _uses(layer, microkernel.pixels)
        ]
        inputs = [
            [f"x{p * stride + kx * dilation}" for p in microkernel.rows]
            for kx in range(microkernel.taps)
        ]
        steps = layer.group_inputs // microkernel.depth
        return loop("k", 0, steps, loads, microkernel.step(inputs), self.carry.step())

    def result(self, p: int) -> str:
        return self._microkernel.result(p, 0)
