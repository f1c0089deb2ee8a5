"""Quantises and dequantises arrays, in TFLite's convention and in Paddle's."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graph_examples.graph import Array, Quantization, Tensor
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.tensor import CODE_TYPES
from graph_examples.support.errors import InputError


def quantize(
    values: ArrayLike, scale: float, zero_point: int = 0, dtype: DTypeLike = np.int8
) -> Array:
    """Quantise to round(values / scale) + zero_point, saturating. Ties go away from zero."""
    return to_codes(values, _coded(dtype, scale, zero_point))


def dequantize(codes: ArrayLike, scale: float, zero_point: int = 0) -> Array:
    """Turn int8 or uint8 codes into float32: scale · (codes − zero_point)."""
    array = np.asarray(codes)
    return _coded(array.dtype, scale, zero_point).real(array)


def paddle_quantize(
    values: ArrayLike, scale: float, shift: float = 0, dtype: DTypeLike = np.int8
) -> Array:
    """Quantise as Paddle does: round(values · scale) + shift."""
    unit = _coded(dtype, 1, 0)
    with np.errstate(all="ignore"):
        steps = np.asarray(values, np.float32) * np.float32(_checked_scale(scale))
        whole = np.trunc(steps.astype(np.float64) + np.copysign(0.5, steps))
        return to_codes(whole + _paddle_shift(shift), unit)


def paddle_dequantize(codes: ArrayLike, scale: float, shift: float = 0) -> Array:
    """Dequantise as Paddle does: (codes − shift) / scale. Its `Scale` is the reciprocal of ours.

    `shift` is truncated, and lies in 0..255 even for int8.
    """
    centred = dequantize(codes, 1) - _paddle_shift(shift)
    return np.asarray(centred / np.float32(_checked_scale(scale)))


def _coded(dtype: DTypeLike, scale: float, zero_point: int) -> Tensor:
    code_type: np.dtype[Any] = np.dtype(dtype)
    if code_type not in CODE_TYPES:
        raise InputError(f"Codes must be int8 or uint8, not {code_type}.")
    codes = np.iinfo(code_type)
    if zero_point not in range(codes.min, codes.max + 1):
        raise InputError(
            f"The zero point of {code_type} codes must be a whole number "
            f"from {codes.min} to {codes.max}, not {zero_point}."
        )
    return Tensor("codes", (), code_type, Quantization.per_tensor(scale, zero_point))


def _checked_scale(scale: float) -> float:
    return Quantization.per_tensor(scale).scale


def _paddle_shift(shift: float) -> int:
    if not 0 <= shift < 256:
        raise InputError(f"Paddle's Shift must be from 0 to 255, not {shift}.")
    return math.trunc(shift)
