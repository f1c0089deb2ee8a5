"""Restates a graph within TOSA's rules: signed codes, no groups, exact strides, plain slices."""

from dataclasses import replace

import numpy as np

from graph_examples.formats.lowering import rules, windows
from graph_examples.formats.lowering.retype import with_codes
from graph_examples.formats.tosa.emit import has_writer
from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.passes.decompose import (
    decomposing,
    unfuse,
)
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass

MAX_TENSOR_LIST = 64  # The most inputs of a CONCAT at level 8K.


@graph_pass
def lower_for_tosa(graph: Graph) -> Graph:
    lowered = rewrite(
        with_codes(graph, np.int8),
        [
            unfuse(lambda activation: activation.bounds is not None),
            decomposing(has_writer),
            rules.spell_activations(()),
            windows.rescale_in_floats,
            _pad_averages,
            _cut_unread_edges,
            rules.split_groups,
            _unstep_slices,
            _shorten_concats,
        ],
    )
    return rules.require_writable(lowered, has_writer, "TOSA")


def _pad_averages(steps: Steps, node: Node) -> Tensor | None:
    return windows.pad_apart(steps, node) if windows.averages_padding(node) else None


def _cut_unread_edges(steps: Steps, node: Node) -> Tensor | None:
    """Trim the input or its padding, since the last window must end exactly where they do."""
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return None
    x, *parameters = node.inputs
    (top, bottom), (left, right) = windows.margins(node)
    if min(bottom, right) >= 0:
        return None
    sizes = (x.shape[0], x.shape[1] + min(bottom, 0), x.shape[2] + min(right, 0), x.shape[3])
    if min(sizes) < 1:  # The windows meet nothing but padding.
        return windows.pad_apart(steps, node)
    op = replace(node.op, pads=(top, left, max(bottom, 0), max(right, 0)))
    return steps.like(node.output, op, steps(ops.Slice((0, 0, 0, 0), sizes), x), *parameters)


def _unstep_slices(steps: Steps, node: Node) -> Tensor | None:
    """Restate a strided slice: fold each step's elements into a row, and keep the first."""
    op, x = node.op, node.inputs[0]
    if not isinstance(op, ops.Slice) or max(op.steps, default=1) == 1:
        return None
    for axis, (start, size, step) in enumerate(zip(op.starts, op.sizes, op.steps, strict=True)):
        x = steps.cut(x, axis, start, (size - 1) * step + 1)
        if step > 1:
            before, after = x.shape[:axis], x.shape[axis + 1 :]
            widths = tuple((0, step - 1 if other == axis else 0) for other in range(len(x.shape)))
            rows = steps(ops.Reshape((*before, size, step, *after)), steps(ops.Pad(widths), x))
            x = steps(ops.Reshape((*before, size, *after)), steps.cut(rows, axis + 1, 0, 1))
    return x


def _shorten_concats(steps: Steps, node: Node) -> Tensor | None:
    if not isinstance(node.op, ops.Concat) or len(node.inputs) <= MAX_TENSOR_LIST:
        return None
    front = steps(node.op, *node.inputs[:MAX_TENSOR_LIST])
    return steps(node.op, front, *node.inputs[MAX_TENSOR_LIST:])
