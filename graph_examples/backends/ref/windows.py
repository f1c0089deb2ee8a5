"""Sums and maxima over sliding windows, in float64, which holds any sum of codes exactly."""

import math
from collections.abc import Iterator

import numpy as np

from graph_examples.graph import Array, Node, Shape, ops


def _taps(
    x: Array, op: ops.Conv | ops.Pool, kernel: Shape, out: Shape, filler: float
) -> Iterator[tuple[int, int, Array]]:
    """For each position in the window, the input pixel that it meets for every output pixel."""
    dilation = op.dilation if isinstance(op, ops.Conv) else (1, 1)
    margins = [(0, 0)] * 4
    for i in (0, 1):  # As far as the last window goes, which in a pool may be past the padding.
        end = (out[1 + i] - 1) * op.stride[i] + (kernel[i] - 1) * dilation[i] + 1 - op.pads[i]
        margins[1 + i] = op.pads[i], max(end - x.shape[1 + i], 0)
    padded = np.pad(x, margins, constant_values=filler)
    for row, column in np.ndindex(*kernel):
        met = padded[:, row * dilation[0] :: op.stride[0], column * dilation[1] :: op.stride[1]]
        yield row, column, met[:, : out[1], : out[2]]


def weighted_sums(node: Node, x: Array, weights: Array) -> Array:
    """Compute a convolution, transposed convolution or dense layer, before its bias."""
    if isinstance(node.op, ops.Conv):
        return _convolve(node.op, x, weights, node.output.shape)
    if isinstance(node.op, ops.ConvTranspose):
        return _scatter(node.op, x, weights, node.output.shape)
    return np.asarray(x @ weights.T)


def _convolve(op: ops.Conv, x: Array, weights: Array, out: Shape) -> Array:
    filters = weights.reshape(op.groups, -1, *weights.shape[1:])
    sums = np.zeros((out[0] * out[1] * out[2], op.groups, filters.shape[1]))
    for row, column, met in _taps(x, op, weights.shape[1:3], out, 0):
        pixels = met.reshape(len(sums), op.groups, -1)
        tap = np.ascontiguousarray(filters[:, :, row, column])
        if tap.shape[2] == 1:
            sums += pixels * tap[..., 0]
        else:
            sums += (pixels.swapaxes(0, 1) @ tap.swapaxes(1, 2)).swapaxes(0, 1)
    return sums.reshape(out)


def _scatter(op: ops.ConvTranspose, x: Array, weights: Array, out: Shape) -> Array:
    (down, across), (top, left) = op.stride, op.pads[:2]
    height = max(x.shape[1] * down + weights.shape[1] * op.dilation[0], top + out[1])
    width = max(x.shape[2] * across + weights.shape[2] * op.dilation[1], left + out[2])
    sums = np.zeros((out[0], height, width, out[3]))
    pixels = x.reshape(-1, op.groups, weights.shape[3]).swapaxes(0, 1)
    for row, column in np.ndindex(*weights.shape[1:3]):
        reached = sums[:, row * op.dilation[0] :: down, column * op.dilation[1] :: across]
        tap = weights[:, row, column].reshape(op.groups, -1, weights.shape[3])
        products = (pixels @ tap.swapaxes(1, 2)).swapaxes(0, 1)
        reached[:, : x.shape[1], : x.shape[2]] += products.reshape(*x.shape[:3], -1)
    return sums[:, top : top + out[1], left : left + out[2]]


def resample(op: ops.Resize, x: Array, fixed: bool = False) -> Array:
    """Blend along the height and then the width, with `fixed` shares for the integer form."""
    for axis in (1, 2):
        taps = op.taps(axis - 1, x.shape[axis])
        share = taps.fixed_share / 2**ops.SHARE_BITS if fixed else taps.share.astype(np.float64)
        share = share.reshape(-1, *[1] * (3 - axis))
        first, second = x.take(taps.first, axis), x.take(taps.second, axis)
        x = np.where(share == 0, first, first * (1 - share) + second * share)
    return x


def window_maxima(op: ops.Pool, x: Array, out: Shape) -> Array:
    return _reduce_windows(op, x, out, np.maximum, -np.inf)


def window_sums(op: ops.Pool, x: Array, out: Shape) -> Array:
    return _reduce_windows(op, x, out, np.add, 0)


def _reduce_windows(op: ops.Pool, x: Array, out: Shape, combine: np.ufunc, start: float) -> Array:
    """Combine each window's pixels, in a loop over its taps or over the windows, if fewer."""
    result = np.full(out, start, np.float64)
    if math.prod(op.kernel) <= out[1] * out[2]:
        for _, _, met in _taps(x, op, op.kernel, out, start):
            result = combine(result, met)
        return result
    for row, column in np.ndindex(out[1], out[2]):
        top, left = row * op.stride[0] - op.pads[0], column * op.stride[1] - op.pads[1]
        window = x[:, max(top, 0) : top + op.kernel[0], max(left, 0) : left + op.kernel[1]]
        result[:, row, column] = combine.reduce(window, axis=(1, 2), initial=start)
    return result


def window_counts(op: ops.Pool, x: Shape, out: Shape) -> Array:
    return np.outer(op.counts(0, x[1], out[1]), op.counts(1, x[2], out[2]))[..., None]
