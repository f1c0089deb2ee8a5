"""Float operators, on float64 arrays."""

from collections.abc import Callable

import numpy as np

from graph_examples.backends.ref import windows
from graph_examples.backends.ref.detection import detect
from graph_examples.backends.ref.dynamic import real_operands
from graph_examples.graph import Array, Node, ops
from graph_examples.graph.functions import activate, logistic

_ELTWISE = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "max": np.max,
    "min": np.min,
    "avg": np.mean,
    "sum": np.sum,
}


def _weighted(node: Node, op: ops.Weighted, x: Array, weights: Array, *addends: Array) -> Array:
    if op.dynamic:
        x, weights = real_operands(node, x, weights)
    return activate(op.activation, sum(addends, windows.weighted_sums(node, x, weights)))


def _eltwise(node: Node, op: ops.Eltwise, first: Array, second: Array) -> Array:
    return activate(op.activation, _ELTWISE[op.function](first, second))


def _softmax(node: Node, op: ops.Softmax, x: Array) -> Array:
    terms = np.exp(op.beta * (x - x.max(-1, keepdims=True)))
    return np.asarray(terms / terms.sum(-1, keepdims=True))


def matmul(node: Node, op: ops.MatMul, first: Array, second: Array) -> Array:
    return np.asarray(first @ (second.swapaxes(-1, -2) if op.transposed else second))


def _attention(node: Node, op: ops.Attention, *inputs: Array) -> Array:
    query, key, value = (x.reshape(*x.shape[:2], op.heads, -1).swapaxes(1, 2) for x in inputs[:3])
    scores = sum(inputs[3:], op.scale * query @ key.swapaxes(2, 3))
    return np.asarray((_softmax(node, ops.Softmax(), scores) @ value).swapaxes(1, 2))


def _layer_norm(node: Node, op: ops.LayerNorm, x: Array, scale: Array, shift: Array) -> Array:
    deviation = np.sqrt(x.var(-1, keepdims=True) + op.epsilon)
    return np.asarray((x - x.mean(-1, keepdims=True)) / deviation * scale + shift)


def _pool(node: Node, op: ops.Pool, x: Array) -> Array:
    out = node.output.shape
    if op.function == "max":
        return windows.window_maxima(op, x, out)
    counts = windows.window_counts(op, x.shape, out)
    if op.function == "l2":
        return np.asarray(np.sqrt(windows.window_sums(op, x * x, out) / counts))
    return np.asarray(windows.window_sums(op, x, out) / counts)


def _lrn(node: Node, op: ops.Lrn, x: Array) -> Array:
    squares = np.pad(x * x, [(0, 0)] * (x.ndim - 1) + [(op.size // 2, op.size // 2)])
    sums = sum(squares[..., start : start + x.shape[-1]] for start in range(op.size))
    return np.asarray(x / (op.kappa + op.alpha / op.size * sums) ** op.beta)


# Each takes the node, its operator, and an array for each operand.
KERNELS: dict[type[ops.Op], Callable[..., Array]] = {
    ops.Activation: lambda node, op, x: activate(op, x),
    ops.Affine: lambda node, op, x, scale, shift: activate(op.activation, x * scale + shift),
    ops.Attention: _attention,
    ops.Conv: _weighted,
    ops.ConvTranspose: _weighted,
    ops.Convert: lambda node, op, x: x,
    ops.Dense: _weighted,
    ops.DetectionOutput: lambda node, op, *inputs: detect(op, *inputs),
    ops.Eltwise: _eltwise,
    ops.LayerNorm: _layer_norm,
    ops.Lrn: _lrn,
    ops.MatMul: matmul,
    ops.Pool: _pool,
    ops.Reduce: lambda node, op, x: _REDUCTIONS[op.function](x, op.axes),
    ops.Resize: lambda node, op, x: windows.resample(op, x),
    ops.Softmax: _softmax,
    ops.Yolo: lambda node, op, x: np.where(op.is_size(x.shape[-1]), x, logistic(x)),
}
