"""Layers that compute without parameters."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal, cast, get_args

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import ops
from graph_examples.graph.layers.window import Padding, Size, Window, pair
from graph_examples.graph.stream import Layer, Stream, Tail
from graph_examples.graph.tensor import Quantization, Tensor
from graph_examples.support.errors import GraphError

_CLAMPS = ("bounded_relu", "lu_bounded_relu")  # Compute Library's names for "clamp".
_DEFAULT_A_AND_B = {
    "clamp": (6.0, 0.0),
    "elu": (1.0, 0.0),
    "leaky_relu": (0.01, 0.0),
    "linear": (1.0, 0.0),
    "swish": (1.0, 0.0),
    "tanh": (1.0, 1.0),
}


def _check_choice(name: str, given: str, choices: tuple[str, ...]) -> None:
    if given not in choices:
        raise GraphError(f"Layer '{name}' has no '{given}'. Choose from {', '.join(choices)}.")


@dataclass(eq=False, repr=False)
class ActivationLayer(Layer):
    """Applies one of `ops.Function`, which gives the meaning of `a` and `b`."""

    kind: ClassVar[str] = "activation"
    function: str = "relu"
    a: float | None = None
    b: float | None = None
    quantization: Quantization | None = field(default=None, kw_only=True)

    def attach(self, stream: Stream, name: str) -> Tensor:
        _check_choice(name, self.function, get_args(ops.Function) + _CLAMPS)
        function = cast(ops.Function, "clamp" if self.function in _CLAMPS else self.function)
        a, b = _DEFAULT_A_AND_B.get(function, (0.0, 0.0))
        op = ops.Activation(
            function, a if self.a is None else float(self.a), b if self.b is None else float(self.b)
        )
        return stream.graph.add(op, stream.tail, name=name, quantization=self.quantization)


@dataclass(eq=False, repr=False)
class PoolingLayer(Layer):
    """Pools each window, or without a kernel the whole image. `ceil` rounds the size up."""

    kind: ClassVar[str] = "pool"
    function: Literal["max", "avg", "l2"]
    kernel: Size | None = None
    _: KW_ONLY
    stride: Size = 1
    pad: Padding = 0
    ceil: bool = False
    exclude_padding: bool = False

    def attach(self, stream: Stream, name: str) -> Tensor:
        _check_choice(name, self.function, ("max", "avg", "l2"))
        x = stream.image(name)
        kernel = cast(ops.Pair, x.shape[1:3]) if self.kernel is None else self.kernel
        window = Window.over(x, name, kernel, self.stride, self.pad)
        op = ops.Pool(
            self.function,
            window.kernel,
            window.stride,
            window.pads,
            self.ceil,
            self.exclude_padding,
        )
        return stream.graph.add(op, x, name=name)


@dataclass(eq=False, repr=False)
class ResizeLayer(Layer):
    """Resizes an image to a height and width. `coordinates` are named as in ONNX."""

    kind: ClassVar[str] = "resize"
    size: Size
    method: Literal["nearest", "linear"] = "linear"
    coordinates: ops.Coordinates = "half_pixel"

    def attach(self, stream: Stream, name: str) -> Tensor:
        _check_choice(name, self.method, ("nearest", "linear"))
        _check_choice(name, self.coordinates, get_args(ops.Coordinates))
        op = ops.Resize(pair(self.size), self.method, self.coordinates)
        return stream.graph.add(op, stream.image(name), name=name)


@dataclass(eq=False, repr=False)
class NormalizationLayer(Layer):
    """Local response normalisation across channels: x / (kappa + alpha/size · Σx²)^beta."""

    kind: ClassVar[str] = "lrn"
    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    kappa: float = 1.0

    def attach(self, stream: Stream, name: str) -> Tensor:
        op = ops.Lrn(self.size, self.alpha, self.beta, self.kappa)
        return stream.graph.add(op, stream.tail, name=name)


@dataclass(eq=False, repr=False)
class SoftmaxLayer(Layer):
    """Takes the softmax over the channels of an image, or the last axis of a plain array."""

    kind: ClassVar[str] = "softmax"
    beta: float = 1.0

    def attach(self, stream: Stream, name: str) -> Tensor:
        return stream.graph.add(ops.Softmax(self.beta), stream.tail, name=name)


@dataclass(eq=False, repr=False)
class EltwiseLayer(Layer):
    """Joins two branches, broadcast as NumPy would."""

    kind: ClassVar[str] = "eltwise"
    first: Stream
    second: Stream
    function: ops.Arithmetic = "add"
    quantization: Quantization | None = field(default=None, kw_only=True)

    def attach(self, stream: Stream, name: str) -> Tail:
        _check_choice(name, self.function, get_args(ops.Arithmetic))
        graph, tails = stream.graph, (self.first.end, self.second.end)
        is_image = any(tail.is_image for tail in tails)
        operands = [
            tail.reshaped(graph, (1, 1, 1, *tail.shape)[-4:], f"{name}/broadcast", is_image=True)
            if is_image and not tail.is_image and tail.tensor.size > 1
            else tail
            for tail in tails
        ]
        op, inputs = ops.Eltwise(self.function), (tail.tensor for tail in operands)
        return Tail(graph.add(op, *inputs, name=name, quantization=self.quantization), is_image)


@dataclass(eq=False, repr=False)
class QuantizationLayer(Layer):
    """Converts to 8-bit codes, from floats or from other codes."""

    kind: ClassVar[str] = "quantize"
    quantization: Quantization
    dtype: DTypeLike = np.uint8

    def attach(self, stream: Stream, name: str) -> Tensor:
        return stream.graph.add(
            ops.Convert(), stream.tail, name=name, dtype=self.dtype, quantization=self.quantization
        )


@dataclass(eq=False, repr=False)
class DequantizationLayer(Layer):
    """Converts to float32."""

    kind: ClassVar[str] = "dequantize"

    def attach(self, stream: Stream, name: str) -> Tensor:
        return stream.graph.add(ops.Convert(), stream.tail, name=name, dtype=np.float32)
