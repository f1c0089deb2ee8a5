"""What Samsung's onert needs beyond a valid TFLite file."""

import math

import numpy as np

from graph_examples.formats.lowering import rules
from graph_examples.formats.lowering.retype import recoded
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.rewrite import Rule, Steps

_MAX_SLICE_RANK = 4


def _repeat_by_joining(steps: Steps, node: Node) -> Tensor | None:
    """Upsample by concatenating, since onert has no nearest-neighbour resize."""
    if not isinstance(node.op, ops.Upsample):
        return None
    x, (down, across) = node.inputs[0], node.op.factors
    rows = steps(ops.Reshape((x.shape[0] * x.shape[1], 1, *x.shape[2:])), x)
    wide = steps(ops.Concat(3), *[rows] * across)
    return steps(ops.Reshape(node.output.shape), steps(ops.Concat(1), *[wide] * down))


def _slice_by_axis(steps: Steps, node: Node) -> Tensor | None:
    """Slice one axis at a time, since onert gets a slice of five axes wrong."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Slice) or len(x.shape) <= _MAX_SLICE_RANK:
        return None
    for axis, (length, size) in enumerate(zip(x.shape, op.sizes, strict=True)):
        if size < length:
            before, after = math.prod(op.sizes[:axis]), math.prod(node.inputs[0].shape[axis + 1 :])
            cut = ops.Slice((0, op.starts[axis], 0), (before, size, after), (1, op.steps[axis], 1))
            x = steps(cut, steps(ops.Reshape((before, length, after)), x))
    return steps(ops.Reshape(op.sizes), x)


def _quantize_through_uint8(steps: Steps, node: Node) -> Tensor | None:
    """Quantise to uint8 and then recode, since onert turns negative int8 codes into 0."""
    x, out = node.inputs[0], node.output
    if not (isinstance(node.op, ops.Convert) and x.is_float and out.dtype == np.int8):
        return None
    return steps.like(out, ops.Convert(), steps.like(recoded(out, np.uint8), node.op, x))


RULES: tuple[Rule, ...] = (
    rules.split_groups,
    rules.spell_activations(["leaky_relu"]),  # It has no hard swish.
    _repeat_by_joining,
    _slice_by_axis,
    _quantize_through_uint8,
)
