"""Operators that scale each element by a sum along the last axis."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from graph_examples.graph.ops.base import Op, Operands, require
from graph_examples.graph.ops.elementwise import Activation, Affine
from graph_examples.graph.ops.pooling import Reduce
from graph_examples.graph.tensor import Quantization, Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps


@dataclass(frozen=True)
class Lrn(Op):
    """Computes x / (kappa + alpha/size · Σx²)^beta, over `size` centred channels."""

    kind: ClassVar[str] = "lrn"
    primitive: ClassVar[bool] = True
    size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    kappa: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        require(self.size > 0 and self.size % 2 == 1, "the size must be odd")
        require(all(inputs), "the input needs an axis of channels")
        return super().shape(*inputs)


@dataclass(frozen=True)
class Softmax(Op):
    """Computes the softmax of beta·x over the last axis."""

    kind: ClassVar[str] = "softmax"
    primitive: ClassVar[bool] = True
    beta: float = 1.0

    def shape(self, *inputs: Shape) -> Shape:
        require(0 < self.beta < math.inf, "beta must be positive")
        return super().shape(*inputs)

    @property
    def has_integer_form(self) -> bool:
        return True

    def fixed_quantization(self, dtype: np.dtype[Any]) -> Quantization:
        return Quantization.per_tensor(1 / 256, np.iinfo(dtype).min)


@dataclass(frozen=True)
class LayerNorm(Op):
    """Computes (x − mean) / √(variance + epsilon) · scale + shift, over the last axis.

    The variance is the mean square of x − mean. Both are float32 in every type.
    """

    kind: ClassVar[str] = "layer_norm"
    stays_whole: ClassVar[bool] = True
    operands: ClassVar[Operands] = Affine.operands
    epsilon: float = 1e-5

    def shape(self, *inputs: Shape) -> Shape:
        require(all(inputs), "the input needs an axis of channels")
        require(0 <= self.epsilon < math.inf, "epsilon cannot be negative")
        return Affine().shape(*inputs)

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        x = steps.as_float(node.inputs[0], np.float32)
        mean = Reduce("avg", (len(x.shape) - 1,))
        centred = steps.combine("sub", x, steps(mean, x, label="mean"))
        variance = steps(mean, steps.combine("mul", centred, centred), label="variance")
        deviation = steps(Activation("sqrt"), steps.combine("add", variance, self.epsilon))
        y = steps(Affine(), steps.combine("div", centred, deviation), *node.inputs[1:])
        return steps.as_float(y, node.output.dtype)
