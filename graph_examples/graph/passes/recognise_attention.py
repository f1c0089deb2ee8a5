"""Finds attention: a product of two activations, a softmax, and another product.

The heads are put back side by side with plain transposes, which `shorten_chains` then cancels
against those that the model took them apart with.
"""

import math
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.access_pattern import AccessPattern, Strided
from graph_examples.graph.constant import Constant
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.passes.matching import as_line, either_way, function_of
from graph_examples.graph.passes.shorten_chains import chain_before
from graph_examples.graph.rewrite import Rewriter, Steps, rewrite
from graph_examples.graph.tensor import Shape, Tensor
from graph_examples.graph.verify import graph_pass

_SWAP_HEADS = ops.Transpose((0, 2, 1, 3))


@graph_pass
def recognise_attention(graph: Graph) -> Graph:
    return rewrite(graph, [_recognise], if_any=ops.MatMul)


@dataclass
class _Scores:
    """The way back from a softmax to the product of query and key."""

    product: Node
    scale: float
    flipped: bool  # The product is key · queryᵀ.
    parts: list[Node]
    masks: list[tuple[Tensor, Shape]] = field(default_factory=list)  # Each with its sum's shape.


def _recognise(steps: Rewriter, node: Node) -> Node | None:
    if not isinstance(node.op, ops.MatMul) or not node.output.is_float:
        return None
    # As the second operand, the shares make the transpose of the result.
    for place, (shares, value) in enumerate(either_way(node)):
        wants_flip = bool(place) and not node.op.transposed
        chain = chain_before(steps, shares)
        softmax = steps.producer(chain[0].inputs[0] if chain else shares)
        if softmax is None or not isinstance(softmax.op, ops.Softmax):
            continue
        if len(softmax.output.shape) < 2 or not _keeps_matrices(chain, wants_flip):
            continue
        scores = _scores(steps, softmax.inputs[0], softmax.op.beta, [*chain, softmax])
        if scores and steps.are_private(scores.parts, node):
            return _fuse(steps, node, scores, value, bool(place))
    return None


def _keeps_matrices(chain: list[Node], flipped: bool) -> bool:
    """Whether the chain leaves each matrix in its place: as it was, or else `flipped`."""
    if not chain:
        return not flipped
    x, y = chain[0].inputs[0], chain[-1].output
    if min(len(x.shape), len(y.shape)) < 2:
        return False
    wanted, matrix = AccessPattern.whole(x.size), x.shape[-2:]
    if flipped:
        return y.shape[-2:] == matrix[::-1] and AccessPattern.through(chain) == wanted.after(
            _flip(len(x.shape)), x.shape
        )
    return y.shape[-2:] == matrix and AccessPattern.through(chain) == wanted


def _scores(steps: Rewriter, y: Tensor, scale: float, parts: list[Node]) -> _Scores | None:
    if chain := chain_before(steps, y):
        flipped = not _keeps_matrices(chain, False)
        if flipped and not _keeps_matrices(chain, True):
            return None
        found = _scores(steps, chain[0].inputs[0], scale, [*parts, *chain])
        if found is None or (flipped and found.masks):
            return None
        found.flipped ^= flipped
        return found
    if (node := steps.producer(y)) is None:
        return None
    parts = [*parts, node]
    if isinstance(node.op, ops.MatMul):
        return _Scores(node, scale, False, parts)
    if (line := as_line(node)) and not line.offset:
        return _scores(steps, line.x, scale * line.slope, parts)
    if function_of(node) == "add" and scale == 1:
        for x, mask in either_way(node):
            if x.shape == y.shape and (found := _scores(steps, x, scale, parts)):
                found.masks.append((mask, y.shape))
                return found
    return None


def _fuse(steps: Rewriter, node: Node, scores: _Scores, value: Tensor, second: bool) -> Node | None:
    assert isinstance(node.op, ops.MatMul) and isinstance(scores.product.op, ops.MatMul)
    *leading, _, _ = scores.product.output.shape
    count, scale, operands = math.prod(leading), scores.scale, []
    if any(math.prod(x.shape[:-2]) != count for x in (*scores.product.inputs, value, node.output)):
        return None
    for x, is_flipped in zip(
        scores.product.inputs, (False, not scores.product.op.transposed), strict=True
    ):
        x, factor = _unscaled(steps, x)
        operands.append(steps(_flip(len(x.shape)), x) if is_flipped else x)
        scale *= factor
    query, key = operands[::-1] if scores.flipped else operands
    if second or node.op.transposed:
        value = steps(_flip(len(value.shape)), value)
    heads = _heads(steps, scores.product.inputs[0])
    # A cache of keys and values is far larger than its queries, so it is they that move.
    is_cached = query.shape[-2] < key.shape[-2] and all(_lies_whole(steps, x) for x in (key, value))
    if is_cached and all(math.prod(mask.shape[:-2]) in (1, count) for mask, _ in scores.masks):
        heads = 1
    shape = count // heads, heads, query.shape[-2], key.shape[-2]
    masks = [found for mask, at in scores.masks if (found := _as_mask(steps, mask, at, shape))]
    if len(masks) < len(scores.masks) or not 0 < scale < math.inf:
        return None
    split = (steps.reshape(x, (*shape[:2], *x.shape[-2:])) for x in (query, key, value))
    inputs = [steps.reshape(steps(_SWAP_HEADS, x), (shape[0], x.shape[2], -1)) for x in split]
    if masks:
        inputs.append(reduce(lambda total, mask: _sum(steps, total, mask), masks))
    y = Tensor(f"{node.name}/attention", (*inputs[0].shape[:2], inputs[2].shape[2]), value.dtype)
    fused = steps.fuse(scores.parts, node, ops.Attention(heads, scale), *inputs)
    name = steps.graph.unique_name(y.name)
    steps.insert(replace(fused, name=name, outputs=(y,), fused=(*fused.fused, node.name)))
    y = steps(_SWAP_HEADS, steps.reshape(y, (shape[0], shape[2], heads, -1)))
    y = steps(_flip(4), y) if second else y
    return replace(node, op=ops.Reshape(node.output.shape), inputs=(y,))


def _flip(rank: int) -> ops.Transpose:
    return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))


def _unscaled(steps: Rewriter, y: Tensor) -> tuple[Tensor, float]:
    """Return `y` as it would be if no number had scaled it on its way, and that number."""
    node = steps.producer(y)
    if (line := as_line(node)) and not line.offset:
        x, factor = _unscaled(steps, line.x)
        return x, factor * line.slope
    if node and isinstance(node.op, Strided):
        x, factor = _unscaled(steps, node.inputs[0])
        return (y if x is node.inputs[0] else steps(node.op, x)), factor
    return y, 1.0


def _heads(steps: Rewriter, x: Tensor) -> int:
    """Choose how many of the matrices count as heads: those that lay side by side before."""
    if len(x.shape) != 3:
        return x.shape[-3] if len(x.shape) > 3 else 1
    while line := as_line(steps.producer(x)):
        x = line.x
    chain = chain_before(steps, x)
    pattern = AccessPattern.through(chain) if chain else None
    matrices, rows, _ = (pattern and pattern.by_axis(x.shape)) or ([], [], [])
    return matrices[-1].size if matrices and rows and matrices[-1].stride < rows[0].stride else 1


def _lies_whole(steps: Rewriter, x: Tensor) -> bool:
    """Whether each matrix of `x` lay in one piece, before the movements that lead to it."""
    if not (chain := chain_before(steps, x)):
        return True
    pattern = AccessPattern.through(chain)
    if not (loops := pattern and pattern.by_axis(x.shape)):
        return False
    longest = max((loop.stride for axis in loops[-2:] for loop in axis), default=0)
    return all(loop.stride > longest for axis in loops[:-2] for loop in axis)


def _as_mask(steps: Steps, mask: Tensor, at: Shape, scores: Shape) -> Tensor | None:
    """Give four axes to a mask that was added to the scores while they had the shape `at`."""
    own = (1,) * (len(at) - len(mask.shape)) + mask.shape
    if at == scores:
        shape = own
    elif own[:-2] == at[:-2] or math.prod(own[:-2]) == 1:
        shape = (*(scores[:2] if own[:-2] == at[:-2] else (1, 1)), *own[-2:])
    elif mask.constant:
        spread = Constant.derive(
            f"spread{at}", lambda values: np.broadcast_to(values, at), mask.constant, shape=scores
        )
        return Tensor.of(mask.name, spread)
    else:
        return None
    if mask.constant:
        return Tensor.of(mask.name, mask.constant.reshape(*shape))
    return steps.reshape(mask, shape)


def _sum(steps: Steps, first: Tensor, second: Tensor) -> Tensor:
    if not (first.constant and second.constant):
        return steps.combine("add", first, second)
    shape = np.broadcast_shapes(first.shape, second.shape)
    return Tensor.of(
        first.name, Constant.derive("add", np.add, first.data, second.data, shape=shape)
    )
