"""What the convolution kernels share: a layer's geometry, its weights, and the last steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from graph_examples.backends.cl.kernels import arithmetic
from graph_examples.backends.cl.kernels.source import C_TYPES, block, table
from graph_examples.backends.cl.kernels.vectors import Access, DType, Lanes, lanes_of, register_type
from graph_examples.backends.cl.tiles import Precision
from graph_examples.graph import Constant, Node, Shape, Tensor, fixed_point, ops
from graph_examples.graph.sum_bounds import needs_wide_sums
from graph_examples.graph.views import View


@dataclass(frozen=True)
class Layer:
    """A convolution. Shapes are NHWC, and `weights` are OHWI.

    Without a `node` the sums are stored as they are. `group_steps` are the distances between
    groups in `x` and `y`, where groups do not lie side by side in a pixel.
    """

    op: ops.Conv
    x_shape: Shape
    y_shape: Shape
    weights: Tensor
    x: View
    y: View
    node: Node | None = None
    residual: View | None = None
    group_steps: tuple[int, int] | None = None

    @staticmethod
    def of(node: Node, views: dict[Tensor, View]) -> "Layer":
        """A dense layer is a pointwise convolution of one row of pixels."""
        x, weights, _, *residual = node.inputs
        op, shapes = node.op, (x.shape, node.output.shape)
        if isinstance(op, ops.Dense):
            op = ops.Conv(activation=op.activation, rounding=op.rounding)
            filters, channels = weights.shape
            shapes = (1, 1, x.size // channels, channels), (1, 1, x.size // channels, filters)
            kernel = weights.data.reshape(filters, 1, 1, channels)
            weights = Tensor.of(weights.name, kernel, weights.quantization)
        assert isinstance(op, ops.Conv)
        added = views[residual[0]] if residual else None
        return Layer(op, *shapes, weights, views[x], views[node.output], node, added)

    @property
    def dtype(self) -> DType:
        return self.x.storage.dtype

    @property
    def precision(self) -> Precision:
        return "int8" if self.dtype.kind != "f" else "f32" if self.dtype == np.float32 else "f16"

    @property
    def pixels(self) -> int:
        return self.y_shape[0] * self.y_shape[1] * self.y_shape[2]

    @property
    def kernel(self) -> Shape:
        return self.weights.shape[1:3]

    @property
    def group_inputs(self) -> int:
        return self.weights.shape[3]

    @property
    def group_filters(self) -> int:
        return self.weights.shape[0] // self.op.groups

    @property
    def is_pointwise(self) -> bool:
        return self.kernel == self.op.stride == (1, 1) and not any(self.op.pads)

    @cached_property
    def has_wide_sums(self) -> bool:
        return self.node is not None and needs_wide_sums(self.node)

    @property
    def zero_point(self) -> int:
        return self.node.inputs[0].zero_point if self.node else 0

    @property
    def weight_type(self) -> DType:
        return self.dtype if self.dtype.kind == "f" else self.weights.dtype

    def blank(self, length: int) -> View:
        """What a tap reads in place of a pixel of the padding."""
        return table(np.full(length, self.zero_point, self.dtype))


@dataclass(frozen=True)
class Finish:
    """Takes a vector of sums through bias, residual and activation or requantisation to memory.

    A kernel that changed its weights gives the `bias` and the `gains` that make up for it.
    """

    layer: Layer
    lanes: Lanes
    bias: Constant | None = None
    gains: Constant | None = None

    @cached_property
    def _by_channel(self) -> dict[str, View]:
        node = self.layer.node
        if node is None:
            return {}
        bias = self.bias or node.inputs[2].data
        if node.output.is_float:
            gains = {"gain": table(self.gains)} if self.gains else {}
            return {"bias": table(bias.astype(np.float32)), **gains}
        rescale = fixed_point.output_rescale(node, wide=self.layer.has_wide_sums)
        factors = {"multiplier": rescale.multiplier, "exponent": rescale.exponent}
        return {"bias": table(bias)} | {
            name: table(np.broadcast_to(values, bias.shape)) for name, values in factors.items()
        }

    @property
    def arguments(self) -> dict[str, View]:
        residual = {"residual": self.layer.residual} if self.layer.residual else {}
        return {**self._by_channel, **residual, "y": self.layer.y}

    def apply(self, sums: Sequence[str], v: int, by_lane: bool = False) -> list[str]:
        """Declare `r<pixel>_<v>` as each pixel's sums with their bias, and as codes in 8 bits.

        The kernel has declared `pixel` and `c<v>`, the tile's first pixel and the vector's channel.
        `by_lane` requantises one channel of all pixels at a time. A scalar GPU then keeps the parts
        of one multiplier alive, and not those of a whole vector.
        """
        layer, width, node = self.layer, self.lanes.width, self.layer.node
        kind = "long" if layer.has_wide_sums else register_type(layer.dtype, width)
        terms = (f" * gain{v}" if self.gains else "") + (f" + bias{v}" if node else "")
        results = {f"r{p}_{v}": total for p, total in enumerate(sums)}
        lines = self._load(v, "bias", "gain")
        lines += [f"{kind} {name} = ({total}){terms};" for name, total in results.items()]
        if node and layer.precision == "int8":
            lines += self._load(v, "multiplier", "exponent")
            parts = [[lane] for lane in range(width)] if by_lane else [list(range(width))]
            for part, name in product(parts, results):
                value, multiplier, exponent = (
                    lanes_of(n, width, part) for n in (name, f"multiplier{v}", f"exponent{v}")
                )
                codes = arithmetic.requantized(
                    node, value, len(part), (multiplier, exponent), wide=layer.has_wide_sums
                )
                lines.append(f"{value} = {codes};")
        scalar = C_TYPES[layer.dtype.name]
        lines.append(f"__global {scalar}* y{v} = y + (pixel * {layer.y.pitch} + c{v});")
        if layer.residual:
            start = f"residual + (pixel * {layer.residual.pitch} + c{v})"
            lines.append(f"__global const {scalar}* residual{v} = {start};")
        return lines

    def store(self, p: int, v: int, pixels: int, vector: str) -> list[str]:
        """Store result `p` so many `pixels` on. `vector` is the number of `v` among all `lanes`."""
        layer, width = self.layer, self.lanes.width
        lines = [f"{register_type(layer.dtype, width)} v = r{p}_{v};"]
        if layer.residual:
            access = self._access(layer.residual)
            address = access.past(f"residual{v}", pixels * layer.residual.pitch)
            lines.append(f"v += {access.load(address, width)};")
        if layer.precision != "int8":
            lines += arithmetic.activate(layer.op.activation, width)
        access = self._access(layer.y)
        address = access.past(f"y{v}", pixels * layer.y.pitch)
        return block("", lines, self.lanes.store(access, "v", address, vector))

    def _load(self, v: int, *names: str) -> list[str]:
        kind, width = register_type(self.layer.dtype, self.lanes.width), self.lanes.width
        return [
            f"const {kind} {name}{v} = {self._access(view).load_raw(f'{name} + c{v}', width)};"
            for name, view in self._by_channel.items()
            if name in names
        ]

    def _access(self, view: View) -> Access:
        return self.lanes.access(view, *(self.layer.group_steps or ())[1:])
