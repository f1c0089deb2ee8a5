"""Operators that make or take plain integers."""

from collections.abc import Callable

import numpy as np

from graph_examples.graph import Array, Node, ops

_ARITHMETIC: dict[ops.IntegerArithmetic, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda a, b: np.sign(a) * np.sign(b) * (np.abs(a) // np.abs(b)),
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "max": np.maximum,
    "min": np.minimum,
}
_COMPARISONS = {"equal": np.equal, "less": np.less, "less_equal": np.less_equal}


def _cast(node: Node, op: ops.Cast, x: Array) -> Array:
    if x.dtype.kind != "f" or op.to == "bool":
        return x.astype(op.to)
    limits, wide = np.iinfo(op.to), np.nan_to_num(x.astype(np.float64))
    inside = np.maximum(wide, limits.min).astype(op.to)
    return np.where(wide >= limits.max, limits.max, inside)


def _arithmetic(node: Node, op: ops.IntegerEltwise, first: Array, second: Array) -> Array:
    exact = _ARITHMETIC[op.function](first.astype(np.int64), second.astype(np.int64))
    return exact.astype(np.int32)


def _arg_max(node: Node, op: ops.ArgMax, x: Array) -> Array:
    find = np.argmin if op.smallest else np.argmax
    if op.last:
        return np.asarray(x.shape[op.axis] - 1 - find(np.flip(x, op.axis), op.axis))
    return np.asarray(find(x, op.axis))


def _top_k(node: Node, op: ops.TopK, x: Array) -> Array:
    """Sort the reversed list, so that equals are in order once the result is reversed."""
    rising = np.argsort(np.flip(x, -1), kind="stable")
    return np.asarray(x.shape[-1] - 1 - np.flip(rising, -1)[..., : op.count])


def _suppression(node: Node, op: ops.Suppression, boxes: Array, scores: Array) -> Array:
    corners, scores = boxes.astype(np.float32).reshape(len(boxes), -1, 2, 2), scores.astype("f4")
    kept = np.full(node.output.shape, -1)
    for image, (low, high) in enumerate(zip(corners.min(2), corners.max(2), strict=True)):
        areas = (high - low).prod(1)
        for places, own in zip(kept[image], scores[image], strict=True):
            left = np.argsort(-own, kind="stable")
            left = left[own[left] > np.float32(op.least)]
            for slot in range(op.most):
                if not left.size:
                    break
                places[slot], best, left = left[0], left[0], left[1:]
                sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                shared = sides.clip(0).prod(1)
                overlap = shared / (areas[left] + areas[best] - shared)
                left = left[~(overlap > np.float32(op.overlap))]
    return kept


# Each takes the node, its operator, and an array for each operand.
KERNELS: dict[type[ops.Op], Callable[..., Array]] = {
    ops.ArgMax: _arg_max,
    ops.Cast: _cast,
    ops.Compare: lambda node, op, first, second: _COMPARISONS[op.function](first, second),
    ops.IntegerEltwise: _arithmetic,
    ops.Suppression: _suppression,
    ops.TopK: _top_k,
}
