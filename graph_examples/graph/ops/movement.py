"""Operators that only move elements."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from graph_examples.graph.ops.base import Op, Operand, Operands, Pair, require
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps


@dataclass(frozen=True)
class Movement(Op):
    """An operator that only moves elements: its inputs and output share one quantisation."""

    moves: ClassVar[bool] = True

    @property
    def has_integer_form(self) -> bool:
        return True

    @property
    def selects(self) -> bool:
        return True


@dataclass(frozen=True)
class Reshape(Movement):
    """Gives the same elements, in the same order, another shape."""

    kind: ClassVar[str] = "reshape"
    primitive: ClassVar[bool] = True
    to: Shape

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(math.prod(x) == math.prod(self.to), f"it cannot become {self.to}")
        return self.to


@dataclass(frozen=True)
class Transpose(Movement):
    """Reorders the axes, as `numpy.transpose` does."""

    kind: ClassVar[str] = "transpose"
    primitive: ClassVar[bool] = True
    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(sorted(self.order) == list(range(len(x))), f"{self.order} is no order of its axes")
        return tuple(x[axis] for axis in self.order)


@dataclass(frozen=True)
class Concat(Movement):
    """Joins its inputs along one axis."""

    kind: ClassVar[str] = "concat"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("parts", repeated=True),)
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        axis, first = self.axis, inputs[0]
        require(all(0 <= axis < len(x) for x in inputs), f"there is no axis {axis}")
        others = {x[:axis] + x[axis + 1 :] for x in inputs}
        require(len(others) == 1, f"the inputs may differ only along axis {axis}")
        return *first[:axis], sum(x[axis] for x in inputs), *first[axis + 1 :]


@dataclass(frozen=True)
class Slice(Movement):
    """Takes `sizes` elements along each axis from `starts`, `steps` apart."""

    kind: ClassVar[str] = "slice"
    primitive: ClassVar[bool] = True
    starts: tuple[int, ...]
    sizes: Shape
    steps: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", self.steps or (1,) * len(self.sizes))

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        for length, start, size, step in zip(x, self.starts, self.sizes, self.steps, strict=True):
            inside = start >= 0 and step > 0 and start + (size - 1) * step < length
            require(inside, "the slice leaves the input")
        return self.sizes


@dataclass(frozen=True)
class Pad(Movement):
    """Adds elements of the real number `value`, before and after each axis."""

    kind: ClassVar[str] = "pad"
    primitive: ClassVar[bool] = True
    widths: tuple[Pair, ...]
    value: float = 0.0

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(all(min(pair) >= 0 for pair in self.widths), "pads cannot be negative")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))

    def rounded(self, dtype: np.dtype[Any]) -> float:
        """Return `value` as a float type holds it. Beyond the type's range, that is infinite."""
        with np.errstate(over="ignore"):
            return float(np.array(self.value, dtype))


@dataclass(frozen=True)
class ChannelShuffle(Movement):
    """Interleaves groups of K channels: channel g·K + k moves to k·groups + g."""

    kind: ClassVar[str] = "channel_shuffle"
    primitive: ClassVar[bool] = True
    groups: int

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(self.groups > 0 and x[-1] % self.groups == 0, "the groups must divide the channels")
        return x

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x,) = node.inputs
        rows = steps.reshape(x, (x.size // x.shape[-1], self.groups, -1))
        return steps.reshape(steps(Transpose((0, 2, 1)), rows), x.shape)


@dataclass(frozen=True)
class Upsample(Movement):
    """Repeats each pixel: nearest-neighbour enlargement by whole factors."""

    kind: ClassVar[str] = "upsample"
    primitive: ClassVar[bool] = True
    factors: Pair = (2, 2)

    def shape(self, *inputs: Shape) -> Shape:
        ((batch, height, width, channels),) = inputs
        return batch, height * self.factors[0], width * self.factors[1], channels


@dataclass(frozen=True)
class DepthToSpace(Movement):
    """Spreads each pixel's channels over a square of `block` × `block` pixels.

    The channels count as row, column, channel; or, with `channel_major`, as channel, row, column.
    """

    kind: ClassVar[str] = "depth_to_space"
    block: int
    channel_major: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        ((batch, height, width, channels),), block = inputs, self.block
        require(block > 0 and channels % block**2 == 0, "the square must divide the channels")
        return batch, height * block, width * block, channels // block**2

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x,), block = node.inputs, self.block
        rows = x.shape[0] * x.shape[1], x.shape[2]
        if self.channel_major:
            y = steps(Transpose((0, 3, 1, 4, 2)), steps.reshape(x, (*rows, -1, block, block)))
        else:
            y = steps(Transpose((0, 2, 1, 3)), steps.reshape(x, (*rows, block, -1)))
        return steps.reshape(y, node.output.shape)


@dataclass(frozen=True)
class SpaceToDepth(Movement):
    """Gathers each square of `block` × `block` pixels into one, as row, column, channel."""

    kind: ClassVar[str] = "space_to_depth"
    block: int

    def shape(self, *inputs: Shape) -> Shape:
        ((batch, height, width, channels),), block = inputs, self.block
        require(block > 0 and height % block == width % block == 0, "squares must fill the image")
        return batch, height // block, width // block, channels * block**2

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x,), block = node.inputs, self.block
        rows = steps.reshape(x, (-1, block, x.shape[2] // block, block * x.shape[3]))
        return steps.reshape(steps(Transpose((0, 2, 1, 3)), rows), node.output.shape)
