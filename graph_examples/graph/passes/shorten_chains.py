"""Restates chains of reshapes, transposes and slices with the fewest copies."""

import math
from dataclasses import replace
from itertools import pairwise, takewhile, zip_longest

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.access_pattern import AccessPattern, Strided
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Rewriter, Steps, rewrite
from graph_examples.graph.tensor import Shape, Tensor
from graph_examples.graph.verify import graph_pass

_LONGEST = 12


@graph_pass
def shorten_chains(graph: Graph) -> Graph:
    return rewrite(graph, [_gather_as_slice, _shorten, _rejoin_slices], if_any=ops.Movement)


def chain_before(steps: Rewriter, x: Tensor) -> list[Node]:
    """Return the reshapes, transposes and slices that lead up to `x`, in running order."""
    chain: list[Node] = []
    while len(chain) < _LONGEST and (node := steps.producer(x)) and isinstance(node.op, Strided):
        chain.insert(0, node)
        x = node.inputs[0]
    return chain


def _gather_as_slice(steps: Steps, node: Node) -> Tensor | None:
    """Restate a gather of one known index, which is how exporters write `x[0]`."""
    if not isinstance(node.op, ops.Gather):
        return None
    x, indices = node.inputs
    if indices.constant is None or indices.size > 1:
        return None
    index, length = int(indices.values().item()), x.shape[node.op.axis]
    start = min(max(index, -length), length - 1) % length
    return steps.reshape(steps.cut(x, node.op.axis, start, 1), node.output.shape)


def _shorten(steps: Rewriter, node: Node) -> Tensor | None:
    if not isinstance(node.op, Strided):
        return None
    longest = [*chain_before(steps, node.inputs[0]), node]
    for first in range(len(longest) - 1):
        chain, x = longest[first:], longest[first].inputs[0]
        if not _copies(x.shape, [link.op for link in chain]):
            return None
        pattern = AccessPattern.through(chain)
        plan = pattern and _plan(pattern, x.size, node.output.shape)
        # Formats limit the number of axes.
        rank = max(4, *(len(link.output.shape) for link in chain))
        if not plan or any(isinstance(op, ops.Reshape) and len(op.to) > rank for op in plan):
            continue
        private = [*takewhile(lambda link: steps.readers(link.output) == 1, chain[-2::-1])]
        spared = [*private[::-1], node]
        saving = _copies(spared[0].inputs[0].shape, [link.op for link in spared])
        if _copies(x.shape, plan) < max(saving, 1):
            for link in private:
                steps.absorb(link)
            for op in plan:
                x = steps(op, x)
            return x
    return None


def _copies(shape: Shape, chain: list[ops.Op]) -> int:
    """Count the operators that a view cannot stand in for."""
    count = 0
    for op, following in zip_longest(chain, chain[1:]):
        pattern = AccessPattern.whole(math.prod(shape)).after(op, shape)
        result = op.shape(shape)
        dense = pattern is not None and [loop.stride for loop in pattern.loops] in ([], [1])
        narrows = isinstance(op, ops.Slice) and result[:-1] == shape[:-1] and op.steps[-1:] == (1,)
        count += not (dense or (narrows and not isinstance(following, ops.Reshape)))
        shape = result
    return count


def _plan(pattern: AccessPattern, total: int, shape: Shape) -> list[ops.Op] | None:
    """Find at most one slice and one transpose that take `pattern` from `total` elements."""
    loops = sorted(pattern.loops, key=lambda loop: -loop.stride)
    strides = [loop.stride for loop in loops]
    sizes = [loop.size for loop in loops]
    if strides[-1:] != [1]:
        strides, sizes = [*strides, 1], [*sizes, 1]
    if any(outer % inner for outer, inner in pairwise([total, *strides])):
        return None
    nested = [outer // inner for outer, inner in pairwise([total, *strides])]
    starts = [int(start) for start in np.unravel_index(pattern.offset, nested)]
    if any(start + size > room for start, size, room in zip(starts, sizes, nested, strict=True)):
        return None
    order = (*map(loops.index, pattern.loops), *range(len(loops), len(sizes)))
    in_order = order == tuple(range(len(order)))
    if in_order and len(sizes) == 2 and sizes[0] == nested[0] and shape[-1] == sizes[1]:
        # Part of each row, which is a view only if no reshape comes after it.
        corner = (0,) * (len(shape) - 1) + (starts[1],)
        return [ops.Reshape((*shape[:-1], nested[1])), ops.Slice(corner, shape)]
    plan: list[ops.Op] = []
    if sizes != nested:
        plan.append(ops.Slice(tuple(starts), tuple(sizes)))
    if not in_order:
        plan.append(ops.Transpose(order))
    return [ops.Reshape(tuple(nested)), *plan, ops.Reshape(shape)] if plan else [ops.Reshape(shape)]


def _rejoin_slices(steps: Rewriter, node: Node) -> Node | None:
    """Concatenate a tensor itself in place of all its parts, so that it can lie in the result."""
    if not isinstance(node.op, ops.Concat):
        return None
    axis = node.op.axis
    makers = [steps.producer(part) for part in node.inputs]
    for first, head in enumerate(makers):
        if head is None or not isinstance(head.op, ops.Slice):
            continue
        whole, corner = head.inputs[0], [0] * len(node.output.shape)
        for last, maker in enumerate(makers[first:], first):
            length = node.inputs[last].shape[axis]
            part = ops.Slice(tuple(corner), (*whole.shape[:axis], length, *whole.shape[axis + 1 :]))
            if maker is None or maker.op != part or maker.inputs[0] is not whole:
                break
            corner[axis] += length
            if corner[axis] == whole.shape[axis]:
                return replace(node, inputs=(*node.inputs[:first], whole, *node.inputs[last + 1 :]))
    return None
