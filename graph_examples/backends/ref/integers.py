"""Operators that read or write 8-bit codes."""

from collections.abc import Sequence

import numpy as np

from graph_examples.backends.ref import windows
from graph_examples.graph import Array, Node, fixed_point, fixed_softmax, ops


def compute(node: Node, inputs: Sequence[Array]) -> Array:
    op, x, out = node.op, inputs[0], node.output

    def centred(index: int) -> Array:
        return inputs[index].astype(np.float64) - node.inputs[index].zero_point

    match op:
        case ops.Convert() if node.inputs[0].is_float:
            return fixed_point.to_codes(x, out, op.ties)
        case ops.Convert() if out.is_float:
            return node.inputs[0].real(x)
        case ops.Convert():
            return _requantize(node, centred(0))
        case ops.Conv() | ops.ConvTranspose() | ops.Dense():
            return _requantize(
                node, windows.weighted_sums(node, centred(0), centred(1)) + inputs[2]
            )
        case ops.Eltwise(function="mul"):
            return _requantize(node, centred(0) * centred(1))
        case ops.Eltwise():
            first, second = (
                rescale.apply(centred(index) * 2**fixed_point.ADD_HEADROOM_BITS)
                for index, rescale in enumerate(fixed_point.operand_rescales(node))
            )
            return _requantize(node, first + second if op.function == "add" else first - second)
        case ops.Activation():
            return np.asarray(fixed_point.activation_table(node)[x.view(np.uint8)])
        case ops.Pool(function="max"):
            return windows.window_maxima(op, x.astype(np.float64), out.shape)
        case ops.Pool():
            return _average(node, op, windows.window_sums(op, centred(0), out.shape))
        case ops.Softmax():
            distances = x.max(-1, keepdims=True).astype(np.int64) - x
            steps = fixed_softmax.normalise(fixed_softmax.exponentials(node)[distances])
            return steps + out.zero_point
    raise AssertionError(f"{op.kind} has no integer form")


def _requantize(node: Node, sums: Array) -> Array:
    steps = fixed_point.output_rescale(node, wide=True).apply(sums)
    return np.asarray(np.clip(steps + node.output.zero_point, *fixed_point.code_range(node)))


def _average(node: Node, op: ops.Pool, centred_sums: Array) -> Array:
    """With one quantisation, the mean of the codes with ties away from zero; padding is real 0."""
    x, out = node.inputs[0], node.output
    if x.quantization != out.quantization:
        return _requantize(node, centred_sums)
    counts = windows.window_counts(op, x.shape, out.shape)
    sums = centred_sums + counts * x.zero_point
    return np.asarray(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts))
