"""Emits a convolution's epilogue: bias, residual, activation or requantisation, and the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

from graph_examples.backends.cl.kernels import arithmetic
from graph_examples.backends.cl.kernels.convolution import Convolution, DynamicInput
from graph_examples.backends.cl.kernels.source import C_TYPES, block, table
from graph_examples.backends.cl.kernels.vectors import (
    Access,
    Lanes,
    lanes_of,
    literal,
    register_type,
    suffix,
)
from graph_examples.graph import Constant, ops
from graph_examples.graph.views import View


@dataclass(frozen=True)
class TileWriter:
    """Takes vectors of sums to memory.

    A kernel that changed its weights gives the `bias` and the `gains` that make up for it.
    """

    layer: Convolution
    lanes: Lanes
    bias: Constant | None = None
    gains: Constant | None = None

    @cached_property
    def _by_channel(self) -> dict[str, View]:
        given = {"bias": self.bias, "gain": self.gains}
        parameters = self.layer.epilogue.parameters | {n: c for n, c in given.items() if c}
        return {name: table(values) for name, values in parameters.items()}

    @property
    def arguments(self) -> dict[str, View]:
        residual = {"residual": self.layer.residual} if self.layer.residual else {}
        grids = {"grids": self.layer.dynamic.grids} if self.layer.dynamic else {}
        return {**self._by_channel, **grids, **residual, "y": self.layer.y}

    def apply(self, sums: Sequence[str], v: int, by_lane: bool = False) -> list[str]:
        """Declare `r<pixel>_<v>` as each pixel's sums with their bias, and as codes in 8 bits.

        The kernel has declared `pixel` and `c<v>`, the tile's first pixel and the vector's channel.
        `by_lane` requantises one channel of all pixels at a time. A scalar GPU then keeps the parts
        of one multiplier alive, and not those of a whole vector.
        """
        layer, width, node = self.layer, self.lanes.width, self.layer.node
        if layer.dynamic:
            return self._rescaled(sums, v, layer.dynamic) + self._pointers(v)
        kind = "long" if layer.has_wide_sums else register_type(layer.dtype, width)
        terms = (f" * gain{v}" if self.gains else "") + (f" + bias{v}" if node else "")
        results = {f"r{p}_{v}": total for p, total in enumerate(sums)}
        lines = self._load(v, "bias", "gain")
        lines += [f"{kind} {name} = ({total}){terms};" for name, total in results.items()]
        if node and layer.precision == "int8":
            lines += self._load(v, "multiplier", "exponent")
            size = 1 if by_lane else width
            codes = arithmetic.requantized(node, "{0}", size, ("{1}", "{2}"))
            for first, name in product(range(0, width, size), results):
                own = range(first, first + size)
                parts = [lanes_of(n, width, own) for n in (name, f"multiplier{v}", f"exponent{v}")]
                lines.append(f"{parts[0]} = {codes.format(*parts)};")
        return lines + self._pointers(v)

    def _rescaled(self, sums: Sequence[str], v: int, given: DynamicInput) -> list[str]:
        """Declare a dynamic layer's results as floats, each by the grid of its pixel."""
        n, lines = suffix(self.lanes.width), self._load(v, "weight_sum", "scale", "shift")
        sharing = self.layer.pixels // given.spans
        for p, total in enumerate(sums):
            grid = f"grids + (uint)(pixel + {p}) / {sharing} * {given.grids.pitch}"
            centred = f"convert_float{n}(({total}) - (int)g{p}_{v}.y * weight_sum{v})"
            factor = f"g{p}_{v}.x * as_float{n}(scale{v})"
            lines += [
                f"const float2 g{p}_{v} = *(__global const float2*)({grid});",
                f"float{n} r{p}_{v} = fma({centred}, {factor}, as_float{n}(shift{v}));",
            ]
        return lines

    def _pointers(self, v: int) -> list[str]:
        layer = self.layer
        scalar = C_TYPES[layer.y.storage.dtype.name]
        lines = [f"__global {scalar}* y{v} = y + (pixel * {layer.y.pitch} + c{v});"]
        if layer.residual:
            start = f"residual + (pixel * {layer.residual.pitch} + c{v})"
            lines.append(f"__global const {scalar}* residual{v} = {start};")
        return lines

    def store(self, p: int, v: int, pixels: int, vector: str, packed: bool = False) -> list[str]:
        """Store result `p` so many `pixels` on. `vector` is the number of `v` among all `lanes`.

        `packed` clamps halves after they are rounded, which a scalar GPU does in pairs.
        """
        layer, width = self.layer, self.lanes.width
        lines = [f"{register_type(layer.y.storage.dtype, width)} v = r{p}_{v};"]
        if layer.residual:
            access = self._access(layer.residual)
            address = access.past(f"residual{v}", pixels * layer.residual.pitch)
            lines.append(f"v += {access.load(address, width)};")
        activation, value = layer.epilogue.activation, "v"
        packed &= layer.precision == "f16" and width > 1 and self.lanes.length % width == 0
        if packed and activation.bounds and activation != ops.IDENTITY:
            value = f"clamp_halves{width}(v, {', '.join(map(literal, activation.bounds))})"
        elif layer.y.storage.is_float:
            lines += arithmetic.activate(activation, width)
        access = self._access(layer.y)
        address = access.past(f"y{v}", pixels * layer.y.pitch)
        return block("", lines, self.lanes.store(access, value, address, vector))

    def _load(self, v: int, *names: str) -> list[str]:
        kind, width = register_type(self.layer.dtype, self.lanes.width), self.lanes.width
        channel, layer = f"c{v}", self.layer
        if layer.group_steps:  # These groups lie further apart in `y` than in a table.
            channel = f"(c{v} - group * {layer.group_steps[1] - layer.group_filters})"
        return [
            f"const {kind} {name}{v} = {self._access(view).load_raw(f'{name} + {channel}', width)};"
            for name, view in self._by_channel.items()
            if name in names
        ]

    def _access(self, view: View) -> Access:
        return self.lanes.access(view, *(self.layer.group_steps or ())[1:])
