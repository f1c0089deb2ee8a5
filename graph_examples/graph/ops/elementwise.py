"""Operators that compute each element from the inputs at the same place."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from graph_examples.graph.constant import Array
from graph_examples.graph.ops.base import (
    Op,
    Operand,
    Operands,
    check_element_type,
    require,
)
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

Function = Literal[
    "identity",
    "relu",
    "clamp",  # to b..a
    "leaky_relu",  # a·x below zero
    "linear",  # a·x + b
    "logistic",
    "tanh",  # a·tanh(b·x)
    "elu",  # a·(eˣ − 1) below zero
    "soft_relu",  # ln(1 + eˣ)
    "swish",  # x·logistic(a·x)
    "hard_swish",  # x·clamp(x/6 + ½, 0..1)
    "gelu",  # x·Φ(x)
    "abs",
    "square",
    "sqrt",
    "exp",
    "log",
    "erf",
    "reciprocal",
    "rsqrt",
    "pow",  # xᵃ, as C's pow
    "sin",
    "cos",
    "floor",
    "ceil",
    "round",  # ties to even
    "sign",
]
Arithmetic = Literal["add", "sub", "mul", "div", "max", "min"]
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Activation(Op):
    """Applies a function to each element. It is also the epilogue of operators that fuse one.

    `points` pins an 8-bit function to a format's own rounding: each is a real input and its result.
    """

    kind: ClassVar[str] = "activation"
    primitive: ClassVar[bool] = True
    function: Function = "identity"
    a: float = 0.0
    b: float = 0.0
    points: tuple[tuple[float, float], ...] = field(default=(), repr=False)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The lowest and highest result, if the function does nothing but clamp."""
        return {
            "identity": (-math.inf, math.inf),
            "relu": (0.0, math.inf),
            "clamp": (self.b, self.a),
        }.get(self.function)

    @property
    def has_integer_form(self) -> bool:
        return True

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        super().check_types(inputs, output)
        require(not (self.points and output.is_float), "only an 8-bit function can be pinned")

    def decompose(self, steps: Steps, node: Node) -> Tensor | None:
        (x,), a, b = node.inputs, self.a, self.b
        if not x.is_float:
            return None

        def times(factor: float, value: Tensor) -> Tensor:
            return value if factor == 1 else steps.combine("mul", value, factor)

        match self.function:
            case "identity":
                return x
            case "linear":
                return steps.combine("add", times(a, x), b)
            case "tanh" if (a, b) != (1, 1):
                return times(a, steps(Activation("tanh", 1, 1), times(b, x)))
            case "swish":
                return steps.combine("mul", x, steps(Activation("logistic"), times(a, x)))
            case "square":
                return steps.combine("mul", x, x)
            case "hard_swish":
                ramp = steps(Activation("linear", 1 / 6, 0.5), x)
                return steps.combine("mul", x, steps(Activation("clamp", 1, 0), ramp))
            case "leaky_relu" | "elu":
                below = steps.combine("min", x, 0)
                if self.function == "elu":
                    below = steps.combine("sub", steps(Activation("exp"), below), 1)
                return steps.combine("add", steps(RELU, x), times(a, below))
        return None


IDENTITY = Activation()
RELU = Activation("relu")
RELU6 = Activation("clamp", 6.0, 0.0)


def check_integer_epilogue(activation: Activation) -> None:
    require(activation.bounds is not None, "an integer layer can only fuse a clamp")


@dataclass(frozen=True)
class Eltwise(Op):
    """Combines two inputs, which broadcast as in NumPy."""

    kind: ClassVar[str] = "eltwise"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("first"), Operand("second"))
    function: Arithmetic
    activation: Activation = IDENTITY

    def shape(self, *inputs: Shape) -> Shape:
        first, second = inputs
        return np.broadcast_shapes(first, second)

    @property
    def has_integer_form(self) -> bool:
        return self.function in ("add", "sub", "mul")

    def check_integer(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        check_integer_epilogue(self.activation)


@dataclass(frozen=True)
class Affine(Op):
    """Computes x·scale + shift, with one of each for every channel, as batch norm does."""

    kind: ClassVar[str] = "affine"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (
        Operand("x"),
        Operand("scale", parameter=True),
        Operand("shift", parameter=True),
    )
    activation: Activation = IDENTITY

    def shape(self, *inputs: Shape) -> Shape:
        x, scale, shift = inputs
        require(scale == shift == x[-1:], "scale and shift need one value for each channel")
        return x

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        x, *parameters = node.inputs
        scale, shift = (Tensor.of(t.name, t.data.astype(x.dtype)) for t in parameters)
        return steps(Eltwise("add", self.activation), steps.combine("mul", x, scale), shift)


@dataclass(frozen=True)
class Yolo(Op):
    """Applies the logistic function to all but each box's width and height."""

    kind: ClassVar[str] = "yolo"
    primitive: ClassVar[bool] = True
    classes: int = 80

    def shape(self, *inputs: Shape) -> Shape:
        require(all(inputs), "the input needs an axis of channels")
        return super().shape(*inputs)

    def is_size(self, channels: int) -> Array:
        """Whether each channel is a width or a height."""
        return np.isin(np.arange(channels) % (self.classes + 5), (2, 3))

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x,) = node.inputs
        is_size = self.is_size(x.shape[-1])
        squashed = steps.combine("mul", steps(Activation("logistic"), x), ~is_size)
        return steps.combine("add", squashed, steps.combine("mul", x, is_size))


@dataclass(frozen=True)
class Convert(Op):
    """Quantises, dequantises, requantises or changes float width, as the tensors' types say."""

    kind: ClassVar[str] = "convert"
    primitive: ClassVar[bool] = True
    ties: Literal["away", "even"] = "away"

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        for tensor in (*inputs, output):
            check_element_type(tensor)


@dataclass(frozen=True)
class PRelu(Op):
    """Multiplies negative elements by their slopes, which broadcast as in NumPy."""

    kind: ClassVar[str] = "prelu"
    operands: ClassVar[Operands] = (Operand("x"), Operand("slopes"))

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        x, slopes = node.inputs
        below = steps.combine("mul", steps(Activation("clamp", 0.0, -_LARGEST), x), slopes)
        return steps.combine("add", steps(RELU, x), below)


@dataclass(frozen=True)
class TanhGelu(Op):
    """Approximates GELU as x/2 · (1 + tanh(√(2/π) · (x + 0.044715·x³)))."""

    kind: ClassVar[str] = "tanh_gelu"

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        # (1 + tanh u) / 2 is logistic(2u), which does not cancel where u is negative.
        (x,), gain = node.inputs, 2 * math.sqrt(2 / math.pi)
        slope = steps(Activation("linear", 0.044715 * gain, gain), steps.combine("mul", x, x))
        gate = steps(Activation("logistic"), steps.combine("mul", x, slope))
        return steps.combine("mul", x, gate)
