"""Operators that only move elements, of any type."""

from collections.abc import Callable

import numpy as np

from graph_examples.graph import Array, Node, ops
from graph_examples.graph.fixed_point import to_codes


def _slice(node: Node, op: ops.Slice, x: Array) -> Array:
    axes = zip(op.starts, op.sizes, op.steps, strict=True)
    return x[tuple(slice(start, start + size * step, step) for start, size, step in axes)]


def _pad(node: Node, op: ops.Pad, x: Array) -> Array:
    filler = to_codes(op.value, node.output) if node.output.quantization else op.rounded(x.dtype)
    return np.pad(x, op.widths, constant_values=filler) if op.widths else x


def _channel_shuffle(node: Node, op: ops.ChannelShuffle, x: Array) -> Array:
    return x.reshape(*x.shape[:-1], op.groups, -1).swapaxes(-1, -2).reshape(x.shape)


def _concat(node: Node, op: ops.Concat, *parts: Array) -> Array:
    return np.concatenate(parts, op.axis)


def _gather(node: Node, op: ops.Gather, x: Array, indices: Array) -> Array:
    places = np.where(indices < 0, indices + x.shape[op.axis], indices)
    return np.take(x, places, op.axis, mode="clip")


def _reshape(node: Node, op: ops.Reshape, x: Array) -> Array:
    return x.reshape(op.to)


def _transpose(node: Node, op: ops.Transpose, x: Array) -> Array:
    return x.transpose(op.order)


def _upsample(node: Node, op: ops.Upsample, x: Array) -> Array:
    return x.repeat(op.factors[0], axis=1).repeat(op.factors[1], axis=2)


# Each takes the node, its operator, and an array for each operand.
KERNELS: dict[type[ops.Op], Callable[..., Array]] = {
    ops.ChannelShuffle: _channel_shuffle,
    ops.Concat: _concat,
    ops.Gather: _gather,
    ops.Pad: _pad,
    ops.Prefix: lambda node, op, x, count: x,
    ops.Reshape: _reshape,
    ops.Slice: _slice,
    ops.Transpose: _transpose,
    ops.Upsample: _upsample,
}
