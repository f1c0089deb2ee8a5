"""Layers that only move elements. An image's axes count as in NCHW."""

import math
from dataclasses import dataclass
from typing import ClassVar, TypeVar

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Constant
from graph_examples.graph.layers.window import Size, pair
from graph_examples.graph.stream import Layer, ShapingLayer, Stream, SubStream, Tail
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC, Shape, Tensor
from graph_examples.support.errors import GraphError

Item = TypeVar("Item")


def _in_graph_order(x: Tail, per_axis: tuple[Item, ...]) -> tuple[Item, ...]:
    fits = x.is_image and len(per_axis) == len(TO_NHWC)
    return tuple(per_axis[axis] for axis in TO_NHWC) if fits else tuple(per_axis)


def _graph_axis(x: Tail, axis: int, name: str) -> int:
    rank = len(x.shape)
    if not -rank <= axis < rank:
        raise GraphError(f"Layer '{name}' names axis {axis}, but its input has {rank} axes.")
    return TO_NCHW[axis] if x.is_image else axis % rank


@dataclass(eq=False, repr=False)
class FlattenLayer(Layer):
    """Flattens to (batch, everything else), in CHW order."""

    kind: ClassVar[str] = "flatten"

    def attach(self, stream: Stream, name: str) -> Tensor:
        x = stream.tail
        return stream.reshape(x, (x.shape[0], x.size // x.shape[0]), name)


@dataclass(eq=False, repr=False)
class ReshapeLayer(ShapingLayer):
    """Reshapes to `shape`, which includes the batch. One size may be -1, for whatever remains."""

    kind: ClassVar[str] = "reshape"
    shape: Shape

    def attach(self, stream: Stream, name: str) -> Tail:
        rest = stream.tail.size // max(-math.prod(self.shape), 1)
        shape = tuple(rest if size == -1 else size for size in self.shape)
        return stream.end.reshaped(stream.graph, shape, name, is_image=self.makes_image(shape))


@dataclass(eq=False, repr=False)
class PermuteLayer(Layer):
    """Reorders the axes, as `numpy.transpose` does."""

    kind: ClassVar[str] = "permute"
    order: tuple[int, ...]

    def attach(self, stream: Stream, name: str) -> Tensor:
        order = tuple(_graph_axis(stream.end, axis, name) for axis in self.order)
        return stream.graph.add(
            ops.Transpose(_in_graph_order(stream.end, order)), stream.tail, name=name
        )


class ConcatLayer(Layer):
    """Joins branches, by default along their channels. Constants are joined at once."""

    kind: ClassVar[str] = "concat"

    def __init__(self, *branches: Stream, axis: int = 1, name: str | None = None) -> None:
        super().__init__(name=name)
        self.branches, self.axis = branches, axis

    def attach(self, stream: Stream, name: str) -> Tail:
        if not self.branches:
            raise GraphError(f"Layer '{name}' needs at least one branch.")
        is_image = any(branch.is_image for branch in self.branches)
        tails = [
            b.end.reshaped(stream.graph, b.shape, f"{name}/image", is_image=True)
            if is_image and not b.is_image and len(b.shape) == len(TO_NHWC)
            else b.end
            for b in self.branches
        ]
        parts = [tail.tensor for tail in tails]
        op = ops.Concat(_graph_axis(tails[0], self.axis, name))
        if not all(part.constant and part.is_float for part in parts):
            return Tail(stream.graph.add(op, *parts, name=name), is_image)
        joined = Constant.derive(
            repr(op),
            lambda *values: np.concatenate(values, op.axis),
            *(part.data for part in parts),
            shape=op.shape(*(part.shape for part in parts)),
        )
        return Tail(stream.constant(name, joined), is_image)


@dataclass(eq=False, repr=False)
class SliceLayer(Layer):
    """Takes elements `start` to `stop` of one axis, counted as Python does."""

    kind: ClassVar[str] = "slice"
    start: int
    stop: int | None
    axis: int = 1

    def attach(self, stream: Stream, name: str) -> Tensor:
        x = stream.tail
        axis = _graph_axis(stream.end, self.axis, name)
        kept = range(x.shape[axis])[self.start : self.stop]
        starts, sizes = [0] * len(x.shape), list(x.shape)
        starts[axis], sizes[axis] = kept.start, len(kept)
        return stream.graph.add(ops.Slice(tuple(starts), tuple(sizes)), x, name=name)


def split(stream: Stream, parts: int, *, axis: int = 1, name: str | None = None) -> list[SubStream]:
    """Make one branch for each of `parts` equal slices of the stream's tail."""
    length = stream.tail.shape[_graph_axis(stream.end, axis, name or "split")]
    if parts < 1 or length % parts:
        raise GraphError(f"An axis of {length} cannot be split into {parts} equal parts.")
    size = length // parts
    return [
        SubStream(stream) << SliceLayer(i * size, (i + 1) * size, axis, name=name and f"{name}/{i}")
        for i in range(parts)
    ]


@dataclass(eq=False, repr=False)
class PadLayer(Layer):
    """Pads with `value`. `widths` holds the number of elements before and after each axis."""

    kind: ClassVar[str] = "pad"
    widths: tuple[ops.Pair, ...]
    value: float = 0.0

    def attach(self, stream: Stream, name: str) -> Tensor:
        op = ops.Pad(_in_graph_order(stream.end, tuple(map(pair, self.widths))), self.value)
        return stream.graph.add(op, stream.tail, name=name)


@dataclass(eq=False, repr=False)
class ChannelShuffleLayer(Layer):
    """Interleaves `groups` groups of channels."""

    kind: ClassVar[str] = "channel_shuffle"
    groups: int

    def attach(self, stream: Stream, name: str) -> Tensor:
        return stream.graph.add(ops.ChannelShuffle(self.groups), stream.tail, name=name)


@dataclass(eq=False, repr=False)
class UpsampleLayer(Layer):
    """Enlarges an image by whole factors, repeating each pixel."""

    kind: ClassVar[str] = "upsample"
    factor: Size = 2

    def attach(self, stream: Stream, name: str) -> Tensor:
        return stream.graph.add(ops.Upsample(pair(self.factor)), stream.image(name), name=name)
