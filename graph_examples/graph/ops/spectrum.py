"""The Fourier transform of real signals, and the magnitude of its results."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.ops.base import Op, Operand, Operands, require
from graph_examples.graph.ops.elementwise import Activation, Eltwise
from graph_examples.graph.ops.weighted import Dense
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

MAX_FOURIER_LENGTH = 2048  # It is a product with a matrix, which then takes 17 MB.


@dataclass(frozen=True)
class Fourier(Op):
    """Transforms the last axis, cut or padded with zeros to `length`, as `numpy.fft.rfft` does.

    That axis becomes two: the real and the imaginary parts, by `length` // 2 + 1 frequencies.
    """

    kind: ClassVar[str] = "fourier"
    stays_whole: ClassVar[bool] = True
    needs_float32: ClassVar[bool] = True
    length: int

    def shape(self, *inputs: Shape) -> Shape:
        ((*signals, _),) = inputs
        require(0 < self.length <= MAX_FOURIER_LENGTH, f"its length may be {MAX_FOURIER_LENGTH}")
        return *signals, 2, self.length // 2 + 1

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x,), bins = node.inputs, node.output.shape[-1]
        samples = min(x.shape[-1], self.length)

        def waves() -> Array:
            angles = np.outer(range(bins), range(samples)) % self.length * (2 * np.pi / self.length)
            return np.concatenate([np.cos(angles), -np.sin(angles)])

        matrix = Constant.derive(
            f"fourier {self.length}", waves, shape=(2 * bins, samples), dtype=x.dtype
        )
        weights = Tensor.of(f"{steps.name}/waves", matrix)
        bias = Tensor.of(f"{steps.name}/bias", np.zeros(2 * bins, x.dtype))
        rows = steps.cut(steps.reshape(x, (-1, x.shape[-1])), 1, 0, samples)
        return steps.reshape(steps(Dense(), rows, weights, bias), node.output.shape)


@dataclass(frozen=True)
class Magnitude(Op):
    """Computes √(real² + imaginary²)."""

    kind: ClassVar[str] = "magnitude"
    stays_whole: ClassVar[bool] = True
    needs_float32: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("real"), Operand("imaginary"))

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        squares = (steps(Activation("square"), x) for x in node.inputs)
        return steps(Activation("sqrt"), steps(Eltwise("add"), *squares))
