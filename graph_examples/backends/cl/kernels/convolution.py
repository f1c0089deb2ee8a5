"""A convolution or dense layer, as the kernel generators see it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from graph_examples.backends.cl.kernels.source import scratch, table
from graph_examples.backends.cl.kernels.vectors import DType
from graph_examples.backends.cl.tiles import Precision, precision_of
from graph_examples.backends.common.epilogue import Epilogue
from graph_examples.backends.common.window import ConvGeometry, WindowAxis
from graph_examples.graph import Node, Shape, Tensor, ops
from graph_examples.graph.ops.dynamic import span_count
from graph_examples.graph.views import View


@dataclass(frozen=True)
class DynamicInput:
    """The NHWC floats that a dynamic layer's codes are rounded from, as it runs.

    The codes have a border for the padding, after which the floats' own start at `corner`. Each of
    the `spans` has a row of `grids`: its step, its zero point, and the step's reciprocal.
    """

    source: View
    shape: Shape
    corner: tuple[int, int]
    spans: int
    grids: View


@dataclass(frozen=True)
class Convolution(ConvGeometry):
    """A layer's geometry, with its OHWI weights and the places of its NHWC tensors.

    Without a `node` the sums are stored as they are. `group_steps` are the distances between
    groups in `x` and `y`, where groups do not lie side by side in a pixel.
    """

    weights: Tensor
    x: View
    y: View
    epilogue: Epilogue
    node: Node | None = None
    residual: View | None = None
    group_steps: tuple[int, int] | None = None
    dynamic: DynamicInput | None = None

    @staticmethod
    def place(node: Node, views: dict[Tensor, View]) -> "Convolution":
        """Describe a node whose tensors lie in `views`."""
        weights, epilogue = node.operand("weights"), Epilogue.of(node)
        if len(weights.shape) == 2:
            kernel = weights.data.reshape(weights.shape[0], 1, 1, weights.shape[1])
            weights = Tensor.of(weights.name, kernel, weights.quantization)
        layer = Convolution(
            **vars(ConvGeometry.of(node)),
            weights=weights,
            x=views[node.operand("x")],
            y=views[node.output],
            epilogue=epilogue,
            node=node,
            residual=views[epilogue.residual] if epilogue.residual else None,
        )
        span = ops.dynamic_span(node.op)
        return layer._on_codes(span_count(span, node.operand("x").shape)) if span else layer

    def _on_codes(self, spans: int) -> "Convolution":
        """The same layer on the codes of its float input."""
        corner, grids = (self.down.pad, self.across.pad), View(scratch(4 * spans), 0, 4)
        padded = self.with_border()
        codes = View(scratch(math.prod(padded.x_shape), np.int8), 0, padded.x_shape[3])
        given = DynamicInput(self.x, self.x_shape, corner, spans, grids)
        return replace(padded, x=codes, dynamic=given)

    def with_border(self) -> "Convolution":
        """The same layer on an input that holds its padding, for the caller to place."""
        down, across = (
            replace(axis, size=axis.size + sum(borders(axis)), pad=0)
            for axis in (self.down, self.across)
        )
        return replace(self, down=down, across=across)

    @property
    def x_shape(self) -> Shape:
        return self.batch, self.down.size, self.across.size, self.groups * self.group_inputs

    @property
    def y_shape(self) -> Shape:
        return self.batch, self.down.outputs, self.across.outputs, self.groups * self.group_filters

    @property
    def kernel(self) -> Shape:
        return self.down.kernel, self.across.kernel

    @property
    def is_padded(self) -> bool:
        """Whether any window reaches beyond the input."""
        return any((*borders(self.down), *borders(self.across)))

    @property
    def is_evenly_spaced(self) -> bool:
        """Whether each output pixel's window starts one input pixel after the one before."""
        return all(a.stride == 1 and a.outputs == a.size for a in (self.down, self.across))

    @property
    def dtype(self) -> DType:
        return self.x.storage.dtype

    @property
    def precision(self) -> Precision:
        return precision_of(self.dtype)

    @property
    def has_wide_sums(self) -> bool:
        return bool(self.epilogue.requantization and self.epilogue.requantization.wide)

    @property
    def zero_point(self) -> int:
        """The input's."""
        return self.node.operand("x").zero_point if self.node else 0

    @property
    def weight_type(self) -> DType:
        return self.dtype if self.dtype.kind == "f" else self.weights.dtype

    def blank(self, length: int) -> View:
        """Give the constant that a tap reads in place of a pixel of the padding."""
        return table(np.full(length, self.zero_point, self.dtype))


def borders(axis: WindowAxis) -> tuple[int, int]:
    """Give how far the windows reach before the first input, and after the last."""
    return axis.pad, max(axis.position(axis.outputs - 1, axis.kernel - 1) + 1 - axis.size, 0)
