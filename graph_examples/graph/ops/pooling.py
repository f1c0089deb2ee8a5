"""Operators that combine the elements of a window, or of whole axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from graph_examples.graph.ops.base import Op, Pads, Pair, require
from graph_examples.graph.ops.elementwise import Activation
from graph_examples.graph.ops.movement import Transpose
from graph_examples.graph.tensor import Shape, Tensor
from graph_examples.support.rounding import ceil_div

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps


def same_padding(size: int, reach: int, stride: int) -> Pair:
    """Return what SAME padding adds before and after an axis, for windows that span `reach`."""
    total = max((ceil_div(size, stride) - 1) * stride + reach - size, 0)
    return total // 2, total - total // 2


@dataclass(frozen=True)
class Pool(Op):
    """Takes the maximum, the average or the root mean square (`l2`) of each window.

    An average divides by the part of its window inside the padded input, or inside the real one
    with `exclude_padding`. With `ceil`, the last window may overhang the padding.
    """

    kind: ClassVar[str] = "pool"
    primitive: ClassVar[bool] = True
    function: Literal["max", "avg", "l2"]
    kernel: Pair
    stride: Pair = (1, 1)
    pads: Pads = (0, 0, 0, 0)
    ceil: bool = False
    exclude_padding: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(len(x) == 4, "the input must have four axes")
        require(min(*self.kernel, *self.stride) > 0, "kernel and stride must be positive")
        require(min(self.pads) >= 0, "pads cannot be negative")
        sizes = []
        for i in (0, 1):
            room = x[1 + i] + self.pads[i] + self.pads[2 + i] - self.kernel[i]
            steps = ceil_div(room, self.stride[i]) if self.ceil else room // self.stride[i]
            require(steps >= 0, "the window is larger than the padded input")
            inside = steps * self.stride[i] - self.pads[i] < x[1 + i]
            require(inside and self.pads[i] < self.kernel[i], "a window holds only padding")
            sizes.append(steps + 1)
        return x[0], *sizes, x[3]

    def counts(self, axis: int, size: int, outputs: int) -> list[int]:
        """Return each window's share of the divisor, along a height (0) or width (1) of `size`."""
        before, after = self.pads[axis], self.pads[2 + axis]
        low, high = (0, size) if self.exclude_padding else (-before, size + after)
        starts = (index * self.stride[axis] - before for index in range(outputs))
        return [min(start + self.kernel[axis], high) - max(start, low) for start in starts]

    @property
    def has_integer_form(self) -> bool:
        return self.function != "l2"

    @property
    def selects(self) -> bool:
        return self.function == "max"

    def check_integer(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        require(
            inputs[0].quantization == output.quantization
            or (self.function == "avg" and not any(self.pads) and not self.ceil),
            "only an average of whole windows can change the quantisation",
        )

    def decompose(self, steps: Steps, node: Node) -> Tensor | None:
        if self.function != "l2":
            return None
        (x,) = node.inputs
        squares = steps(replace(self, function="avg"), steps.combine("mul", x, x))
        return steps(Activation("sqrt"), squares)


@dataclass(frozen=True)
class Reduce(Op):
    """Takes an extreme, average or sum along `axes`, which are in order and keep length 1."""

    kind: ClassVar[str] = "reduce"
    function: Literal["max", "min", "avg", "sum"]
    axes: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        in_order = tuple(axis for axis in range(len(x)) if axis in self.axes)
        require(self.axes == in_order, f"it cannot reduce the axes {self.axes}")
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(x))

    @property
    def has_integer_form(self) -> bool:
        return self.function != "sum"

    @property
    def selects(self) -> bool:
        return self.function in ("max", "min")

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        """Pool over the reduced axes, once they are next to each other."""
        (x,), axes = node.inputs, self.axes
        if self.function == "min":
            return _negated(steps, steps(replace(self, function="max"), _negated(steps, x)))
        count = x.size // node.output.size
        if (len(x.shape), axes) != (4, (1, 2)):
            first = min(axes, default=0)
            rest = (axis for axis in range(first, len(x.shape)) if axis not in axes)
            x = steps(Transpose((*range(first), *axes, *rest)), x)
            x = steps.reshape(x, (math.prod(x.shape[:first]), count, 1, -1))
        pool = Pool("max" if self.function == "max" else "avg", (x.shape[1], x.shape[2]))
        y = steps.like(node.output, pool, x)
        if self.function == "sum":
            y = steps(Activation("linear", count), y)
        return steps.reshape(y, node.output.shape)


def _negated(steps: Steps, x: Tensor) -> Tensor:
    """Negate exactly: codes get the mirror image of their zero point."""
    mirrored = None
    if x.quantization:
        codes = np.iinfo(x.dtype)
        mirrored = replace(x.quantization, zero_point=codes.min + codes.max - x.zero_point)
    return steps(Activation("linear", -1), x, quantization=mirrored)
