"""Operators that only move elements, of any type."""

from collections.abc import Sequence

import numpy as np

from graph_examples.graph import Array, Node, ops
from graph_examples.graph.fixed_point import to_codes


def move(node: Node, inputs: Sequence[Array]) -> Array:
    op, x = node.op, inputs[0]
    match op:
        case ops.Reshape():
            return x.reshape(op.to)
        case ops.Transpose():
            return x.transpose(op.order)
        case ops.Concat():
            return np.concatenate(inputs, op.axis)
        case ops.Slice():
            axes = zip(op.starts, op.sizes, op.steps, strict=True)
            return x[tuple(slice(start, start + size * step, step) for start, size, step in axes)]
        case ops.Pad():
            filler = op.value if node.output.is_float else to_codes(op.value, node.output)
            return np.pad(x, op.widths, constant_values=filler) if op.widths else x
        case ops.ChannelShuffle():
            return x.reshape(*x.shape[:-1], op.groups, -1).swapaxes(-1, -2).reshape(x.shape)
        case ops.Upsample():
            return x.repeat(op.factors[0], axis=1).repeat(op.factors[1], axis=2)
    raise AssertionError(f"{op.kind} does more than move elements")
