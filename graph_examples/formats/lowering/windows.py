"""The padding of convolutions and pools, which each format states in its own way."""

from dataclasses import replace

import numpy as np

from graph_examples.graph import Array, Node, Tensor, ops
from graph_examples.graph.passes.decompose import through_floats
from graph_examples.graph.rewrite import Steps


def margins(node: Node) -> list[ops.Pair]:
    """How far the windows reach before and after the input, for height and for width.

    The second number is negative where the last window stops short of the edge.
    """
    op, x, out = node.op, node.inputs[0].shape, node.output.shape
    assert isinstance(op, ops.Conv | ops.Pool)
    if isinstance(op, ops.Conv):
        reach = [(node.inputs[1].shape[1 + i] - 1) * op.dilation[i] + 1 for i in (0, 1)]
    else:
        reach = list(op.kernel)
    spans = [(out[1 + i] - 1) * op.stride[i] + reach[i] for i in (0, 1)]
    return [(op.pads[i], spans[i] - op.pads[i] - x[1 + i]) for i in (0, 1)]


def is_padded(node: Node) -> bool:
    return any(max(pair) > 0 for pair in margins(node))


def rescales(node: Node) -> bool:
    """Whether a node is an average pool that changes the quantisation."""
    return isinstance(node.op, ops.Pool) and node.inputs[0].quantization != node.output.quantization


def rescale_in_floats(steps: Steps, node: Node) -> Tensor | None:
    """Take an average through floats if it changes the quantisation.

    Only the mean of a whole image can change the quantisation in integers.
    """
    if isinstance(node.op, ops.Pool) and node.op.kernel != node.inputs[0].shape[1:3]:
        return through_floats(steps, node) if rescales(node) else None
    return None


def averages_padding(node: Node) -> bool:
    """Whether padding is in a divisor. Neither format's average pool counts it."""
    op = node.op
    if not isinstance(op, ops.Pool) or op.function != "avg":
        return False
    return bool((_divisors(node, op) != _divisors(node, replace(op, exclude_padding=True))).any())


def pad_apart(steps: Steps, node: Node, never_negative: bool = False) -> Tensor:
    """Pad in a step of its own, and then slide the windows over the real input alone."""
    op, x = node.op, node.inputs[0]
    assert isinstance(op, ops.Conv | ops.Pool)
    rows, columns = ((before, max(after, 0)) for before, after in margins(node))
    zeros = ops.Pad(((0, 0), rows, columns, (0, 0)))
    if isinstance(op, ops.Conv):
        bare = replace(op, pads=(0, 0, 0, 0))
        return steps.like(node.output, bare, steps(zeros, x), *node.inputs[1:])
    pool = ops.Pool(op.function, op.kernel, op.stride)
    if op.function == "max" and not never_negative:
        return steps(pool, _repeat_edges(steps, _repeat_edges(steps, x, 1, rows), 2, columns))
    shares = np.prod(op.kernel) / _divisors(node, op)
    if op.function == "max" or (shares == 1).all():
        return steps(pool, steps(zeros, x))
    if not x.is_float:
        return through_floats(steps, node)
    return steps.combine("mul", steps(pool, steps(zeros, x)), shares[None, :, :, None])


def _divisors(node: Node, op: ops.Pool) -> Array:
    x, out = node.inputs[0].shape, node.output.shape
    return np.outer(op.counts(0, x[1], out[1]), op.counts(1, x[2], out[2]))


def _repeat_edges(steps: Steps, x: Tensor, axis: int, widths: ops.Pair) -> Tensor:
    """Pad an axis with copies of its edges.

    A window that meets the padding also meets the edge, so its copies change no maximum.
    """
    first, last = (
        [steps.cut(x, axis, edge, 1) for _ in range(width)]
        for edge, width in zip((0, x.shape[axis] - 1), widths, strict=True)
    )
    return steps(ops.Concat(axis), *first, x, *last) if any(widths) else x
