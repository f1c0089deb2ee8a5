"""Restates 8-bit element-wise nodes as tables and linear sums that give the very same codes."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from graph_examples.backends.neon.routines.map_codes import LEAST_SHIFT
from graph_examples.graph import Array, Node, Tensor, fixed_point, ops
from graph_examples.graph.functions import activate

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_NUDGES = sorted(product(range(-4, 5), repeat=2), key=lambda pair: abs(pair[0]) + abs(pair[1]))


def all_codes(tensor: Tensor) -> Array:
    """The tensor's possible codes, in the order of their unsigned bytes."""
    return np.arange(256, dtype=np.uint8).view(tensor.dtype)


def is_elementwise(node: Node) -> bool:
    """Whether `results` knows the node."""
    op = node.op
    if isinstance(op, ops.Eltwise):
        return op.function in _ARITHMETIC
    return isinstance(op, ops.Activation | ops.Convert)


def results(node: Node, values: Sequence[Array]) -> Array:
    """What a node makes of some elements of each input. Floats are rounded once, as on `ref`."""
    op, x, out = node.op, node.inputs[0], node.output
    if not x.is_float and not out.is_float:
        return _integer_results(node, values)
    if isinstance(op, ops.Convert) and not out.is_float:
        return fixed_point.to_codes(values[0], out, op.ties)
    with np.errstate(all="ignore"):
        pairs = zip(node.inputs, values, strict=True)
        real, *others = (tensor.real(each).astype(np.float64) for tensor, each in pairs)
        if isinstance(op, ops.Eltwise):
            real = activate(op.activation, _ARITHMETIC[op.function](real, *others))
        elif isinstance(op, ops.Activation):
            real = activate(op, real)
        return np.asarray(real, out.dtype)


def _integer_results(node: Node, codes: Sequence[Array]) -> Array:
    op = node.op
    if isinstance(op, ops.Activation):
        return np.asarray(fixed_point.activation_table(node)[codes[0].view(np.uint8)])
    centred = [c.astype(np.int64) - x.zero_point for c, x in zip(codes, node.inputs, strict=True)]
    if not isinstance(op, ops.Eltwise):
        (combined,) = centred
    elif op.function == "mul":
        combined = centred[0] * centred[1]
    else:
        pairs = zip(fixed_point.operand_rescales(node), centred, strict=True)
        a, b = (rescale.apply(each << fixed_point.ADD_HEADROOM_BITS) for rescale, each in pairs)
        combined = _ARITHMETIC[op.function](a, b)
    steps = fixed_point.output_rescale(node).apply(combined) + node.output.zero_point
    return np.asarray(np.clip(steps, *fixed_point.code_range(node)), node.output.dtype)


def linear_sum(node: Node) -> Array | None:
    """A `LinearSum`'s constants that give an add's or a sub's result for every pair of codes.

    The node rounds three times and the sum once, so they may part on a pair that is all but a tie.
    Multipliers near the true ratios are tried until one agrees on all 65,536. Most nodes have one.
    """
    assert isinstance(node.op, ops.Eltwise)
    (x, y), out, (low, high) = node.inputs, node.output, fixed_point.code_range(node)
    ratios = x.scale / out.scale, y.scale / out.scale * (-1 if node.op.function == "sub" else 1)
    codes = all_codes(x)[:, None], all_codes(y)[None, :]
    a, b = (each.astype(np.int64) for each in codes)
    real = ratios[0] * (a - x.zero_point) + ratios[1] * (b - y.zero_point) + out.zero_point + 0.5
    shift = 31 - int(np.abs(real).max() + 2).bit_length()
    if shift < LEAST_SHIFT:
        return None
    wanted = results(node, codes).astype(np.int64)
    least = np.where(wanted > low, wanted << shift, -(2**31))
    most = np.where(wanted < high, wanted + 1 << shift, 2**31) - 1
    # Only pairs that are near a step of the output can tell the candidates apart.
    is_close = np.abs(real - np.rint(real)) < 2.0 ** (12 - shift)
    everywhere = np.broadcast_arrays(a, b, least, most)
    close = [values[is_close] for values in everywhere]

    def offsets(p: int, q: int, pairs: Sequence[Array]) -> range:
        first, second, floor, ceiling = pairs
        totals = first * p + second * q
        return range(
            (floor - totals).max(initial=-(2**40)), (ceiling - totals).min(initial=2**40) + 1
        )

    for nudges in _NUDGES:
        p, q = (round(r * 2**shift) + nudge for r, nudge in zip(ratios, nudges, strict=True))
        if offsets(p, q, close) and (found := offsets(p, q, everywhere)):
            return np.array([p, q, found[0], shift, low, high]).astype(np.int32)
    return None
