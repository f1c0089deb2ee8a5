"""Operators that pick elements by their indices. All of them come down to `Gather`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from graph_examples.graph.constant import Array
from graph_examples.graph.ops.base import Operand, Operands, Pair, require
from graph_examples.graph.ops.integer import IntegerArithmetic, IntegerEltwise
from graph_examples.graph.ops.movement import Concat, Movement
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

Border = Literal["reflect", "symmetric", "edge", "wrap"]
_INDEXED: Operands = (Operand("x"), Operand("indices", index=True))


@dataclass(frozen=True)
class Gather(Movement):
    """Takes the slices along `axis` that the indices name, as `numpy.take` does.

    A negative index counts from the end. One that is still outside takes the nearest slice, which
    keeps kernels inside their memory. A reader makes it an error, with a `Guard`.
    """

    kind: ClassVar[str] = "gather"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = _INDEXED
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        require(0 <= self.axis < len(x), f"there is no axis {self.axis}")
        return *x[: self.axis], *indices, *x[self.axis + 1 :]


@dataclass(frozen=True)
class GatherNd(Movement):
    """Takes the slice that each row of indices names. The first `batch_axes` of both go together.

    Each index of a row is brought into its axis as `Gather` does.
    """

    kind: ClassVar[str] = "gather_nd"
    operands: ClassVar[Operands] = _INDEXED
    batch_axes: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        (x, indices), batch = inputs, self.batch_axes
        fits = 0 <= batch < len(indices) and batch + indices[-1] <= len(x)
        require(fits and x[:batch] == indices[:batch], "the indices do not fit the input")
        return *indices[:-1], *x[batch + indices[-1] :]

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x, indices), batch = node.inputs, self.batch_axes
        depth, last = indices.shape[-1], len(indices.shape) - 1
        sizes = x.shape[batch : batch + depth]
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(depth)]
        offsets = _combine(steps, "mul", _inside(steps, indices, sizes), strides)
        terms = [steps.cut(offsets, last, axis, 1) for axis in range(depth)]
        places = reduce(lambda total, term: _combine(steps, "add", total, term), terms)
        if (count := math.prod(x.shape[:batch])) > 1:
            starts = np.arange(count).reshape(x.shape[:batch] + (1,) * (last + 1 - batch))
            places = _combine(steps, "add", places, starts * math.prod(sizes))
        rows = steps.reshape(x, (count * math.prod(sizes), -1))
        return steps.reshape(steps(Gather(), rows, places), node.output.shape)


@dataclass(frozen=True)
class GatherElements(Movement):
    """Takes one element for each index: the one at the index's own place, but for `axis`."""

    kind: ClassVar[str] = "gather_elements"
    operands: ClassVar[Operands] = _INDEXED
    axis: int = 0

    def shape(self, *inputs: Shape) -> Shape:
        x, indices = inputs
        require(0 <= self.axis < len(x), f"there is no axis {self.axis}")
        pairs = enumerate(zip(indices, x, strict=True))
        require(all(a <= b or i == self.axis for i, (a, b) in pairs), "there are too many indices")
        return indices

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        x, indices = node.inputs
        strides = [math.prod(x.shape[axis + 1 :]) for axis in range(len(x.shape))]
        grid = np.indices(indices.shape, sparse=True)
        starts = sum(grid[axis] * step for axis, step in enumerate(strides) if axis != self.axis)
        inside = _inside(steps, indices, x.shape[self.axis])
        places = _combine(steps, "add", _combine(steps, "mul", inside, strides[self.axis]), starts)
        return steps(Gather(), steps.reshape(x, (-1,)), places)


@dataclass(frozen=True)
class Select(Movement):
    """Takes `chosen` where the condition is 1, and `other` where it is 0. All three broadcast."""

    kind: ClassVar[str] = "select"
    operands: ClassVar[Operands] = (
        Operand("chosen"),
        Operand("other"),
        Operand("condition", index=True),
    )

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        """Gather from both. Multiplying by the condition would turn an infinity into NaN."""
        chosen, other, condition = node.inputs
        both = steps(Concat(0), *(steps.reshape(x, (-1,)) for x in (chosen, other)))
        if_true = np.arange(chosen.size).reshape(chosen.shape)
        if_false = np.arange(other.size).reshape(other.shape) + chosen.size
        moves = _combine(steps, "mul", condition, if_true - if_false)
        return steps(Gather(), both, _combine(steps, "add", moves, if_false))


@dataclass(frozen=True)
class BorderPad(Movement):
    """Pads each axis with its own elements, as `numpy.pad` does in the same `mode`."""

    kind: ClassVar[str] = "border_pad"
    widths: tuple[Pair, ...]
    mode: Border

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(all(min(pair) >= 0 for pair in self.widths), "pads cannot be negative")
        return tuple(size + sum(pair) for size, pair in zip(x, self.widths, strict=True))

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        (x,) = node.inputs
        for axis, pair in reversed(list(enumerate(self.widths))):
            if any(pair):
                x = take(steps, x, axis, np.pad(np.arange(x.shape[axis]), pair, self.mode))
        return x


def take(steps: Steps, x: Tensor, axis: int, places: Array) -> Tensor:
    """Gather by indices that are known."""
    if np.array_equal(places, np.arange(x.shape[axis])):
        return x
    return steps(Gather(axis), x, Tensor.of(f"{steps.name}/indices", places.astype(np.int32)))


def _combine(
    steps: Steps,
    function: IntegerArithmetic,
    x: Tensor,
    other: Tensor | Array | Sequence[int] | int,
) -> Tensor:
    if not isinstance(other, Tensor):
        other = Tensor.of(f"{steps.name}/constant", np.asarray(other, np.int32))
    return steps(IntegerEltwise(function), x, other)


def _inside(steps: Steps, indices: Tensor, sizes: Shape | int) -> Tensor:
    """Bring indices into axes of these sizes."""
    raised = _combine(steps, "max", indices, np.negative(sizes))
    return _combine(steps, "mod", _combine(steps, "min", raised, np.subtract(sizes, 1)), sizes)
