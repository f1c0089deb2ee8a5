"""Inputs that the user makes constants, and the hint that one should be."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.graph import Array
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name

FixedInputs = Mapping[str, ArrayLike]
MOST_SETTING_VALUES = 8  # A larger input is data, and no rate, scale or size.


def fixed_values(
    name: str, given: ArrayLike, axes: Sequence[int | None] | None, dtype: np.dtype[Any]
) -> Array:
    """Give the values of an input its type and shape. None stands for an open axis, or shape.

    The first open axis takes the size that the values leave it. One number fills a closed shape.
    """
    subject = f"{option_name('fixed_inputs')} gives '{name}'"
    try:
        values = np.asarray(given)
    except ValueError:
        values = np.asarray(None)
    if values.dtype.kind not in "biuf":
        raise InputError(f"{subject} {given!r:.60}. Give it numbers.")
    with np.errstate(all="ignore"):
        typed = values.astype(dtype)
    lost = np.isinf(typed) != np.isinf(values) if dtype.kind == "f" else typed != values
    if lost.any():
        raise InputError(f"{subject} {values[lost].flat[0]}, which its type {dtype} cannot hold.")
    if axes is None:
        return typed
    if len(axes) == typed.ndim and all(
        a in (None, n) for a, n in zip(axes, typed.shape, strict=True)
    ):
        return typed
    shape = [1 if size is None else size for size in axes]
    if None in axes:
        shape[axes.index(None)] = max(typed.size // max(math.prod(shape), 1), 1)
    if typed.size == 1:
        return np.full(shape, typed.flat[0], dtype)
    if typed.size != math.prod(shape) or typed.ndim > 1:
        raise InputError(
            f"{subject} {typed.size} values of shape {typed.shape}, and its shape is "
            f"{tuple(shape)}. Give one value, or {math.prod(shape)}."
        )
    return typed.reshape(shape)


def require_inputs_left(fixed: FixedInputs, unknown: Sequence[str], names: Sequence[str]) -> None:
    """Refuse `unknown` names, and the fixing of all the inputs, which are called `names`."""
    if unknown:
        raise InputError(
            f"{option_name('fixed_inputs')} names '{unknown[0]}', and the model's inputs are: "
            f"{', '.join(names)}."
        )
    if fixed and len(fixed) >= len(names):
        raise InputError(f"{option_name('fixed_inputs')} leaves the model no input. Keep one.")


def fixing_hint(names: Sequence[str]) -> str:
    """Advise the fixing of these inputs, on which a layer's form depends."""
    flags = " ".join(f"--fix-input={name}:VALUE" for name in names)
    return (
        f"Our kernels need to know {', '.join(map(repr, names))} in advance. If that stays the "
        f"same from run to run, give {flags}."
    )
