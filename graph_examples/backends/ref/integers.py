"""Operators that read or write 8-bit codes."""

from collections.abc import Callable

import numpy as np

from graph_examples.backends.ref import floats, windows
from graph_examples.graph import Array, Node, Tensor, fixed_point, fixed_softmax, ops


def _centred(codes: Array, tensor: Tensor) -> Array:
    return codes.astype(np.float64) - tensor.zero_point


def _convert(node: Node, op: ops.Convert, x: Array) -> Array:
    source, out = node.operand("x"), node.output
    if source.is_float:
        return fixed_point.to_codes(x, out, op.ties)
    return source.real(x) if out.is_float else _requantize(node, _centred(x, source))


def _weighted(node: Node, op: ops.Weighted, x: Array, weights: Array, bias: Array) -> Array:
    x, weights = _centred(x, node.operand("x")), _centred(weights, node.operand("weights"))
    return _requantize(node, windows.weighted_sums(node, x, weights) + bias)


def _eltwise(node: Node, op: ops.Eltwise, *inputs: Array) -> Array:
    centred = list(map(_centred, inputs, node.inputs))
    if op.function == "mul":
        return _requantize(node, centred[0] * centred[1])
    first, second = (
        rescale.apply(values * 2**fixed_point.ADD_HEADROOM_BITS)
        for values, rescale in zip(centred, fixed_point.operand_rescales(node), strict=True)
    )
    return _requantize(node, first + second if op.function == "add" else first - second)


def _matmul(node: Node, op: ops.MatMul, *inputs: Array) -> Array:
    return _requantize(node, floats.matmul(node, op, *map(_centred, inputs, node.inputs)))


def _resize(node: Node, op: ops.Resize, x: Array) -> Array:
    blended = windows.resample(op, x.astype(np.float64), fixed=True)
    return np.asarray(np.trunc(blended + np.copysign(0.5, blended)))


def _pool(node: Node, op: ops.Pool, x: Array) -> Array:
    shape = node.output.shape
    if op.function == "max":
        return windows.window_maxima(op, x.astype(np.float64), shape)
    return _average(node, op, windows.window_sums(op, _centred(x, node.operand("x")), shape))


def _softmax(node: Node, op: ops.Softmax, x: Array) -> Array:
    distances = x.max(-1, keepdims=True).astype(np.int64) - x
    steps = fixed_softmax.normalise(fixed_softmax.exponentials(node)[distances])
    return steps + node.output.zero_point


def _requantize(node: Node, sums: Array) -> Array:
    steps = fixed_point.output_rescale(node, wide=True).apply(sums)
    return np.asarray(np.clip(steps + node.output.zero_point, *fixed_point.code_range(node)))


def _average(node: Node, op: ops.Pool, centred_sums: Array) -> Array:
    """Average each window. With one quantisation, ties go away from zero and padding is real 0."""
    x, out = node.inputs[0], node.output
    if x.quantization != out.quantization:
        return _requantize(node, centred_sums)
    counts = windows.window_counts(op, x.shape, out.shape)
    sums = centred_sums + counts * x.zero_point
    return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))


# Each takes the node, its operator, and an array for each operand.
KERNELS: dict[type[ops.Op], Callable[..., Array]] = {
    ops.Activation: lambda node, op, x: fixed_point.activation_table(node)[x.view(np.uint8)],
    ops.Conv: _weighted,
    ops.ConvTranspose: _weighted,
    ops.Convert: _convert,
    ops.Dense: _weighted,
    ops.Eltwise: _eltwise,
    ops.MatMul: _matmul,
    ops.Pool: _pool,
    ops.Resize: _resize,
    ops.Softmax: _softmax,
}
