"""Layers with parameters. Each takes an array or an accessor, or asks the stream's source."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.layers.window import Padding, Size, Window, pair
from graph_examples.graph.parameters import Parameter, Role, Values
from graph_examples.graph.stream import Layer, Stream
from graph_examples.graph.tensor import TO_NHWC, Quantization, Shape, Tensor
from graph_examples.support.errors import GraphError

FLOAT = np.dtype(np.float32)


def _filled(size: int, value: float, dtype: np.dtype[np.generic] = FLOAT) -> Constant:
    return Constant.of(np.full(size, value, dtype))


@dataclass(eq=False, repr=False, kw_only=True)
class _WeightedLayer(Layer):
    """A layer with weights and a bias. After 8-bit codes, they are such codes and int32."""

    weights: Values | None = None
    bias: Values | bool = True
    weights_quantization: Quantization | None = None
    quantization: Quantization | None = None

    def _weights(self, stream: Stream, name: str, shape: Shape, overlap: int = 1) -> Constant:
        x = stream.tail
        dtype = FLOAT if x.is_float else x.dtype
        fan_in = max(math.prod(shape[1:]) // overlap, 1)
        return stream.parameter(Parameter(name, "weights", shape, dtype, x, fan_in), self.weights)

    def _add(self, stream: Stream, name: str, op: ops.Op, x: Tensor, weights: Constant) -> Tensor:
        dtype = FLOAT if x.is_float else np.dtype(np.int32)
        if self.bias is False:
            bias = _filled(weights.shape[0], 0, dtype)
        else:
            wanted = Parameter(name, "bias", weights.shape[:1], dtype)
            bias = stream.parameter(wanted, None if self.bias is True else self.bias)
        return stream.graph.add(
            op,
            x,
            stream.constant(f"{name}/weights", weights, self.weights_quantization),
            stream.constant(f"{name}/bias", bias),
            name=name,
            quantization=self.quantization,
        )

    def _convolve(
        self, stream: Stream, name: str, filters: int, groups: int, window: Window, dilation: Size
    ) -> Tensor:
        channels = stream.tail.shape[-1]
        if groups < 1 or channels % groups:
            raise GraphError(f"Layer '{name}' cannot cut {channels} channels into {groups} groups.")
        weights = self._weights(stream, name, (filters, channels // groups, *window.kernel))
        op = ops.Conv(window.stride, window.pads, pair(dilation), groups)
        return self._add(stream, name, op, stream.tail, weights.transpose(*TO_NHWC))


@dataclass(eq=False, repr=False)
class ConvolutionLayer(_WeightedLayer):
    """Convolves with OIHW weights.

    A pad is one number, rows and columns, or top, left, bottom, right.
    """

    kind: ClassVar[str] = "conv"
    filters: int
    kernel: Size
    _: KW_ONLY
    stride: Size = 1
    pad: Padding = 0
    dilation: Size = 1
    groups: int = 1

    def attach(self, stream: Stream, name: str) -> Tensor:
        window = Window.over(
            stream.image(name), name, self.kernel, self.stride, self.pad, self.dilation
        )
        return self._convolve(stream, name, self.filters, self.groups, window, self.dilation)


@dataclass(eq=False, repr=False)
class DepthwiseConvolutionLayer(_WeightedLayer):
    """Convolves each channel by itself.

    Weights are (channels · multiplier, height, width), with or without PyTorch's axis of one.
    """

    kind: ClassVar[str] = "depthwise"
    kernel: Size
    _: KW_ONLY
    stride: Size = 1
    pad: Padding = 0
    dilation: Size = 1
    multiplier: int = 1

    def attach(self, stream: Stream, name: str) -> Tensor:
        window = Window.over(
            stream.image(name), name, self.kernel, self.stride, self.pad, self.dilation
        )
        groups = stream.tail.shape[-1]
        return self._convolve(stream, name, groups * self.multiplier, groups, window, self.dilation)


@dataclass(eq=False, repr=False)
class DeconvolutionLayer(_WeightedLayer):
    """Transposed convolution. Weights are OIHW, and `pad` is cut off the result."""

    kind: ClassVar[str] = "deconv"
    filters: int
    kernel: Size
    _: KW_ONLY
    stride: Size = 1
    pad: int | ops.Pair | ops.Pads = 0

    def attach(self, stream: Stream, name: str) -> Tensor:
        x = stream.image(name)
        window = Window.over(x, name, self.kernel, self.stride, self.pad)
        shape = self.filters, x.shape[-1], *window.kernel
        weights = self._weights(stream, name, shape, math.prod(window.stride))
        op = ops.ConvTranspose(window.stride, window.pads)
        return self._add(stream, name, op, x, weights.transpose(*TO_NHWC))


@dataclass(eq=False, repr=False)
class FullyConnectedLayer(_WeightedLayer):
    """Multiplies the last axis by outputs × inputs weights. An image is first flattened as CHW."""

    kind: ClassVar[str] = "dense"
    outputs: int

    def attach(self, stream: Stream, name: str) -> Tensor:
        x = stream.tail
        if stream.is_image:
            x = stream.reshape(x, (x.shape[0], x.size // x.shape[0]), f"{name}/flatten")
        weights = self._weights(stream, name, (self.outputs, x.shape[-1]))
        return self._add(stream, name, ops.Dense(), x, weights)


def per_channel(
    stream: Stream, name: str, role: Role, given: Values | bool, absent: float = 0
) -> Constant:
    """Get a parameter with a value for each channel. False fills it with `absent`."""
    channels = stream.tail.shape[-1]
    if given is False:
        return _filled(channels, absent)
    wanted = Parameter(name, role, (channels,), FLOAT)
    return stream.parameter(wanted, None if given is True else given)


def _affine(stream: Stream, name: str, scale: Constant, shift: Constant) -> Tensor:
    parameters = Tensor.of(f"{name}/scale", scale), Tensor.of(f"{name}/shift", shift)
    return stream.graph.add(ops.Affine(), stream.tail, *parameters, name=name)


@dataclass(eq=False, repr=False)
class BatchNormalizationLayer(Layer):
    """Computes gamma · (x − mean) / √(variance + epsilon) + beta. False leaves a parameter out."""

    kind: ClassVar[str] = "batch_norm"
    epsilon: float = 1e-3
    _: KW_ONLY
    mean: Values | bool = True
    variance: Values | bool = True
    gamma: Values | bool = True
    beta: Values | bool = True

    def attach(self, stream: Stream, name: str) -> Tensor:
        epsilon = self.epsilon
        mean = per_channel(stream, name, "mean", self.mean)
        variance = per_channel(stream, name, "variance", self.variance, absent=1)
        gamma = per_channel(stream, name, "gamma", self.gamma, absent=1)
        beta = per_channel(stream, name, "beta", self.beta)

        def scale_of(variance: Array, gamma: Array) -> Array:
            return np.asarray(gamma / np.sqrt(variance.astype(np.float64) + epsilon))

        def shift_of(mean: Array, beta: Array, scale: Array) -> Array:
            return np.asarray(beta - mean.astype(np.float64) * scale)

        scale = Constant.derive(f"batch norm scale {epsilon!r}", scale_of, variance, gamma)
        shift = Constant.derive("batch norm shift", shift_of, mean, beta, scale)
        return _affine(stream, name, scale, shift)


@dataclass(eq=False, repr=False)
class ScaleLayer(Layer):
    """Computes x · scale + shift, with one value of each for every channel."""

    kind: ClassVar[str] = "scale"
    scale: Values | bool = True
    shift: Values | bool = True

    def attach(self, stream: Stream, name: str) -> Tensor:
        scale = per_channel(stream, name, "scale", self.scale, absent=1)
        return _affine(stream, name, scale, per_channel(stream, name, "shift", self.shift))
