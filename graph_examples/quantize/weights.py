"""Symmetric int8 weights with a scale for each filter, and the int32 bias that goes with them."""

import math

import numpy as np

from graph_examples.graph import Array, Constant, Node, Quantization, Tensor, ops
from graph_examples.support.digest import source_digest

_TOP_CODE = 127
_MAX_BIAS_CODE = 2**28
_MIN_RESCALE = 2**-24
# How alike neighbouring pixels are taken to be.
_CORRELATION = 0.7


def filter_scales(peaks: Array, biases: Array, input_scale: float, output_scale: float) -> Array:
    """Choose each filter's scale from its largest weight and the size of its bias.

    A filter of almost nothing gets a coarser scale, so that its bias and rescale still fit.
    """
    least = np.maximum(biases / _MAX_BIAS_CODE, output_scale * _MIN_RESCALE) / input_scale
    return np.asarray(np.maximum(peaks / _TOP_CODE, least), np.float32)


def quantize_parameters(
    node: Node, input_scale: float, scales: Array, input_means: Array
) -> tuple[Tensor, Tensor]:
    """Quantise a layer's weights and bias lazily. The bias cancels the weights' mean error."""
    _, weights, bias = node.inputs
    correlation = _CORRELATION
    if isinstance(node.op, ops.ConvTranspose):
        # Neighbouring taps write to different pixels, and each pixel meets only some of the taps.
        correlation, input_means = 0, input_means / math.prod(node.op.stride)
    steps, means = Constant.of(scales), Constant.of(input_means)
    recipe = f"{source_digest()} {correlation}"

    def correct(shifts: Array, real: Array, steps: Array, means: Array) -> Array:
        error = _round(real, steps, correlation) * _by_filter(steps, real) - real
        width = real.shape[-1]
        groups = means.size // width
        per_channel = error.reshape(groups, len(real) // groups, -1, width).sum(2)
        mean_error = (per_channel * means.reshape(groups, 1, width)).sum(2).reshape(-1)
        return np.asarray(np.rint((shifts - mean_error) / (steps.astype(np.float64) * input_scale)))

    codes = Constant.derive(
        recipe, lambda w, s: _round(w, s, correlation), weights.data, steps, dtype=np.int8
    )
    shifts = Constant.derive(
        f"{recipe} {input_scale}", correct, bias.data, weights.data, steps, means, dtype=np.int32
    )
    return (
        Tensor.of(weights.name, codes, Quantization(tuple(scales.tolist()))),
        Tensor.of(bias.name, shifts, Quantization(tuple((scales * input_scale).tolist()))),
    )


def _by_filter(values: Array, weights: Array) -> Array:
    return values.reshape(-1, *[1] * (weights.ndim - 1))


def _round(weights: Array, scales: Array, correlation: float) -> Array:
    """Pass each tap's rounding error on to its neighbours, which meet nearly the same pixels.

    This is the least-squares correction when correlation falls geometrically with distance.
    """
    exact = weights / _by_filter(scales, weights)
    if exact.ndim != 4:
        return np.asarray(np.clip(np.rint(exact), -_TOP_CODE, _TOP_CODE))
    for row, column in np.ndindex(*exact.shape[1:3]):
        tap = exact[:, row, column]
        rounded = np.clip(np.rint(tap), -_TOP_CODE, _TOP_CODE)
        passed = (correlation * (tap - rounded))[:, None, None]
        tap[...] = rounded
        below, right = slice(row + 1, row + 2), slice(column + 1, column + 2)
        exact[:, row : row + 1, right] += passed
        exact[:, below, column : column + 1] += passed
        exact[:, below, right] -= correlation * passed
    return np.asarray(exact)
