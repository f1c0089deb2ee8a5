"""Float operators, on float64 arrays."""

from collections.abc import Sequence

import numpy as np

from graph_examples.backends.ref import windows
from graph_examples.graph import Array, Node, Shape, ops
from graph_examples.graph.functions import activate, logistic

_ELTWISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


@np.errstate(all="ignore")
def compute(node: Node, inputs: Sequence[Array]) -> Array:
    op, x = node.op, inputs[0]
    match op:
        case ops.Conv() | ops.ConvTranspose() | ops.Dense():
            return activate(
                op.activation, sum(inputs[2:], windows.weighted_sums(node, x, inputs[1]))
            )
        case ops.Eltwise():
            return activate(op.activation, _ELTWISE[op.function](x, inputs[1]))
        case ops.Affine():
            return activate(op.activation, x * inputs[1] + inputs[2])
        case ops.Activation():
            return activate(op, x)
        case ops.Pool():
            return _pool(op, x, node.output.shape)
        case ops.Lrn():
            return _lrn(op, x)
        case ops.Softmax():
            terms = np.exp(op.beta * (x - x.max(-1, keepdims=True)))
            return np.asarray(terms / terms.sum(-1, keepdims=True))
        case ops.Yolo():
            return np.where(op.is_size(x.shape[-1]), x, logistic(x))
        case ops.Convert():
            return x
    raise AssertionError(f"{op.kind} has no float form")


def _pool(op: ops.Pool, x: Array, out: Shape) -> Array:
    if op.function == "max":
        return windows.window_maxima(op, x, out)
    counts = windows.window_counts(op, x.shape, out)
    if op.function == "l2":
        return np.asarray(np.sqrt(windows.window_sums(op, x * x, out) / counts))
    return np.asarray(windows.window_sums(op, x, out) / counts)


def _lrn(op: ops.Lrn, x: Array) -> Array:
    squares = np.pad(x * x, [(0, 0)] * (x.ndim - 1) + [(op.size // 2, op.size // 2)])
    sums = sum(squares[..., start : start + x.shape[-1]] for start in range(op.size))
    return np.asarray(x / (op.kappa + op.alpha / op.size * sums) ** op.beta)
