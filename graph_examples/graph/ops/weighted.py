"""Convolutions and dense layers. Images are NHWC, and filters OHWI."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.ops.base import Op, Operand, Operands, Pads, Pair, require
from graph_examples.graph.ops.dynamic import Span, real_weights, rounded
from graph_examples.graph.ops.elementwise import IDENTITY, Activation, check_integer_epilogue
from graph_examples.graph.ops.movement import Reshape, Slice, Transpose
from graph_examples.graph.tensor import CODE_TYPES, Shape, Tensor
from graph_examples.support.rounding import ceil_div

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

Rounding = Literal["double", "single"]


@dataclass(frozen=True)
class _WeightedOp(Op):
    """Sums products with constant weights, adds a bias, and applies an activation.

    The integer form takes 8-bit weights of either sign, and an int32 bias whose scale is the
    input's times the weights'.

    A `dynamic` layer takes and gives float32, and has 8-bit weights. It rounds its input to codes
    as it runs, with a grid for each such span: see `dynamic.py`.
    """

    operands: ClassVar[Operands] = (
        Operand("x"),
        Operand("weights", parameter=True),
        Operand("bias", parameter=True),
    )
    dynamic: Span | None = field(default=None, kw_only=True)

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        if self.dynamic:
            x, weights, *others = inputs
            require(output.dtype == np.float32, "a dynamic layer must be float32")
            is_pointwise_conv = isinstance(self, Conv) and is_pointwise(self, weights.shape)
            has_rows = isinstance(self, Dense) or is_pointwise_conv
            require(has_rows or self.dynamic != "row", "a window cannot have several grids")
            if not weights.is_float:
                _check_codes(weights)
                inputs = [x, replace(weights, dtype=x.dtype, quantization=None), *others]
        super().check_types(inputs, output)

    @property
    def has_integer_form(self) -> bool:
        return True

    def check_integer(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        assert isinstance(self, Weighted)
        check_integer_epilogue(self.activation)
        _, weights, bias, *residual = inputs
        _check_codes(weights)
        require(bias.dtype == np.int32, "it needs an int32 bias")
        require(not residual, "an integer layer cannot fuse a residual")

    def flops(self, node: Node) -> int:
        return 2 * math.prod(node.output.shape[:-1]) * node.operand("weights").size

    def decompose(self, steps: Steps, node: Node) -> Tensor | None:
        """Round a dynamic layer's input in floats, and multiply that by float weights."""
        if not self.dynamic:
            return None
        x, weights, *others = node.inputs
        operands = rounded(steps, x, self.dynamic), real_weights(weights), *others
        return steps(replace(self, dynamic=None), *operands)


@dataclass(frozen=True)
class Conv(_WeightedOp):
    """Computes activation(x ∗ weights + bias + residual).

    A depthwise convolution has one group for each input channel.
    """

    kind: ClassVar[str] = "conv"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (*_WeightedOp.operands, Operand("residual", optional=True))
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    activation: Activation = IDENTITY
    rounding: Rounding = "double"

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias, *residual = inputs
        _check_filter(x, weights, bias, self.groups)
        require(min(*self.stride, *self.dilation) > 0, "stride and dilation must be positive")
        require(min(self.pads) >= 0, "pads cannot be negative")
        reach = _reach(weights, self.dilation)
        room = [x[1 + i] + self.pads[i] + self.pads[2 + i] - reach[i] for i in (0, 1)]
        require(min(room) >= 0, "the kernel is larger than the padded input")
        result = (x[0], room[0] // self.stride[0] + 1, room[1] // self.stride[1] + 1, weights[0])
        require(residual in ([], [result]), f"the residual must have shape {result}")
        return result


@dataclass(frozen=True)
class ConvTranspose(_WeightedOp):
    """Adds each pixel's multiple of the kernel to the output, and cuts `pads` off the result.

    A negative trailing pad extends the output. The weights are as a convolution's: each filter
    makes one output channel, from the input channels of its group.
    """

    kind: ClassVar[str] = "conv_transpose"
    primitive: ClassVar[bool] = True
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    activation: Activation = IDENTITY
    rounding: Rounding = "double"
    dilation: Pair = (1, 1)
    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias = inputs
        _check_filter(x, weights, bias, self.groups)
        require(min(*self.stride, *self.dilation) > 0, "stride and dilation must be positive")
        reach = _reach(weights, self.dilation)
        require(min(self.pads[:2]) >= 0, "leading pads cannot be negative")
        height, width = (
            (x[1 + i] - 1) * self.stride[i] + reach[i] - self.pads[i] - self.pads[2 + i]
            for i in (0, 1)
        )
        return x[0], height, width, weights[0]

    def flops(self, node: Node) -> int:
        return 2 * math.prod(node.operand("x").shape[:-1]) * node.operand("weights").size

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        """Convolve with a set of filters for each phase of the stride, and shuffle the pixels.

        No multiply is spent on inserted zeros, and integer results stay exact.
        """
        x, weights, bias = node.inputs
        batch, height, width, filters = node.output.shape
        (down, across), (top, left) = self.stride, self.pads[:2]
        rows, columns = ceil_div(top + height, down), ceil_div(left + width, across)
        phased = _phase_filters(weights, self)
        pads = (
            phased.shape[1] - 1,
            phased.shape[2] - 1,
            max(rows - x.shape[1], 0),
            max(columns - x.shape[2], 0),
        )
        biases = Constant.derive(
            f"tile{self.groups}", partial(_for_each_phase, self), bias.data, shape=phased.shape[:1]
        )
        conv = Conv(
            pads=pads,
            groups=self.groups,
            activation=self.activation,
            rounding=self.rounding,
            dynamic=self.dynamic,
        )
        operands = x, phased, Tensor.of(bias.name, biases)
        y = steps(conv, *operands, label="phases", quantization=node.output.quantization)
        rows, columns = y.shape[1:3]
        if self.groups == 1:
            y = steps(Reshape((batch * rows, columns, down, across * filters)), y)
            y = steps(Transpose((0, 2, 1, 3)), y)
        else:
            y = steps.reshape(y, (batch * rows, columns, self.groups, down, across, -1))
            y = steps(Transpose((0, 3, 1, 4, 2, 5)), y)
        y = steps(Reshape((batch, rows * down, columns * across, filters)), y)
        return steps(Slice((0, top, left, 0), node.output.shape), y)


@dataclass(frozen=True)
class Dense(_WeightedOp):
    """Multiplies the last axis by a matrix of outputs × inputs, and adds a bias and a residual."""

    kind: ClassVar[str] = "dense"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = Conv.operands
    activation: Activation = IDENTITY
    rounding: Rounding = "single"

    def shape(self, *inputs: Shape) -> Shape:
        x, weights, bias, *residual = inputs
        require(len(weights) == 2 and x[-1:] == weights[1:], "the weights do not fit the input")
        require(bias == weights[:1], "the bias needs one value for each output")
        result = *x[:-1], weights[0]
        require(residual in ([], [result]), f"the residual must have shape {result}")
        return result


Weighted = Conv | ConvTranspose | Dense


def dynamic_span(op: Op) -> Span | None:
    """Return what shares a grid, if the operator is a dynamically quantised layer."""
    return op.dynamic if isinstance(op, _WeightedOp) else None


def is_pointwise(op: Conv, weights: Shape) -> bool:
    """Whether a convolution is a dense layer of each pixel."""
    return (*weights[1:3], *op.stride, op.groups) == (1,) * 5 and not any(op.pads)


def _check_codes(weights: Tensor) -> None:
    scales = len(weights.quantization.scales) if weights.quantization else 0
    require(
        weights.dtype in CODE_TYPES and scales in (1, weights.shape[0]),
        "it needs 8-bit weights with one scale, or one for each filter",
    )


def _check_filter(x: Shape, weights: Shape, bias: Shape, groups: int) -> None:
    require(len(x) == len(weights) == 4, "input and weights must have four axes")
    require(groups > 0 and weights[0] % groups == 0, f"filters must divide into {groups} groups")
    require(x[3] == weights[3] * groups, f"the weights expect {weights[3] * groups} channels")
    require(bias == weights[:1], "the bias needs one value for each filter")


def _reach(weights: Shape, dilation: Pair) -> list[int]:
    return [(weights[1 + i] - 1) * dilation[i] + 1 for i in (0, 1)]


def _for_each_phase(op: ConvTranspose, values: Array) -> Array:
    """Repeat one value for each filter, in the order of `_phase_filters`."""
    return np.tile(values.reshape(op.groups, -1), math.prod(op.stride)).reshape(-1)


def _phase_filters(weights: Tensor, op: ConvTranspose) -> Tensor:
    """Split the filters by the phase of the stride, in the order group, row, column, filter."""
    (filters, _, _, channels), (down, across) = weights.shape, op.stride
    height, width = _reach(weights.shape, op.dilation)
    rows, columns = ceil_div(height, down), ceil_div(width, across)

    def split(values: Array) -> Array:
        size = filters, rows * down, columns * across, channels
        whole = np.full(size, weights.zero_point, values.dtype)
        whole[:, : height : op.dilation[0], : width : op.dilation[1]] = values
        taps = whole.reshape(op.groups, -1, rows, down, columns, across, channels)
        return taps[:, :, ::-1, :, ::-1].transpose(0, 3, 5, 1, 2, 4, 6)

    shape = (down * across * filters, rows, columns, channels)
    recipe = f"phases{op.stride}{op.dilation}{op.groups},{weights.zero_point}"
    quantization = weights.quantization
    if quantization and len(quantization.scales) > 1:
        scales = _for_each_phase(op, np.array(quantization.scales))
        quantization = replace(quantization, scales=tuple(scales))
    phased = Constant.derive(recipe, split, weights.data, shape=shape)
    return Tensor.of(weights.name, phased, quantization)
