"""What the convolution kernels share: a layer's geometry, its weights, and the last steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graph_examples.backends.cl.kernels import arithmetic
from graph_examples.backends.cl.kernels.source import block, table
from graph_examples.backends.cl.kernels.vectors import DType, Lanes, load, load_raw, register_type
from graph_examples.backends.cl.tiles import Precision
from graph_examples.graph import Array, Constant, Node, Shape, Tensor, fixed_point, ops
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
    def zero_point(self) -> int:
        return self.node.inputs[0].zero_point if self.node else 0

    @property
    def weight_type(self) -> DType:
        return self.dtype if self.dtype.kind == "f" else self.weights.dtype

    def blank(self, length: int) -> View:
        """What a tap reads in place of a pixel of the padding."""
        return table(np.full(length, self.zero_point, self.dtype))

    def load_input(self, address: str, width: int = 1) -> str:
        return load(self.dtype, address, width, self.zero_point)

    def load_weights(self, address: str, width: int) -> str:
        return load(self.weight_type, address, width, self.weights.zero_point)


def pack(weights: Constant, lanes: Lanes, groups: int, dtype: DType, run: int = 1) -> Constant:
    """Lay weights out as a tile reads them: group, tile, tap and channel, then filter.

    `run` input channels stay together, for a dot product.
    """
    channels = lanes.channels()

    def arrange(values: Array) -> Array:
        filters = values.reshape(groups, lanes.length, -1, run)
        return np.ascontiguousarray(filters[:, channels].swapaxes(2, 3), dtype)

    size = groups * channels.size * int(np.prod(weights.shape[1:]))
    return Constant.derive(f"{lanes}{groups},{run}", arrange, weights, shape=(size,), dtype=dtype)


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
        rescale = fixed_point.output_rescale(node)
        factors = {"multiplier": rescale.multiplier, "exponent": rescale.exponent}
        return {"bias": table(bias)} | {
            name: table(np.broadcast_to(values, bias.shape)) for name, values in factors.items()
        }

    @property
    def arguments(self) -> dict[str, View]:
        residual = {"residual": self.layer.residual} if self.layer.residual else {}
        return {**self._by_channel, **residual, "y": self.layer.y}

    def prepare(self, v: int, channel: str) -> list[str]:
        """Load what vector `v` of the tile needs, given its first channel."""
        kind, width = register_type(self.layer.dtype, self.lanes.width), self.lanes.width
        return [
            f"const int c{v} = {channel};",
            *(
                f"const {kind} {name}{v} = {load_raw(f'{name} + c{v}', width)};"
                for name in self._by_channel
            ),
        ]

    def store(self, sums: str, v: int, pixel: str, vector: str) -> list[str]:
        """`vector` is the number of vector `v` among all of `lanes`."""
        layer, width = self.layer, self.lanes.width
        lines = [f"{register_type(layer.dtype, width)} v = {sums};"]
        if layer.node:
            lines.append(f"v = v{f' * gain{v}' if self.gains else ''} + bias{v};")
        if layer.residual:
            address = f"residual + ({pixel}) * {layer.residual.pitch} + c{v}"
            lines.append(f"v += {load(layer.dtype, address, width)};")
        if layer.node and layer.precision == "int8":
            lines += arithmetic.requantize(layer.node, width, f"multiplier{v}, exponent{v}")
        else:
            lines += arithmetic.activate(layer.op.activation, width)
        address = f"y + ({pixel}) * {layer.y.pitch} + c{v}"
        return block("", lines, self.lanes.store(layer.dtype, "v", address, vector))
