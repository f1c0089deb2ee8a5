"""Checks the arrays that a caller gives a session, and puts them in order."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.graph import Array, Tensor
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn

Feed = ArrayLike | Mapping[str, ArrayLike]


def in_order(tensors: Sequence[Tensor], feeds: Sequence[Feed]) -> list[Array]:
    """Return an array for each input, from as many arrays or from one dict of them by name."""
    names = [tensor.name for tensor in tensors]
    if len(feeds) == 1 and isinstance(named := feeds[0], Mapping):
        aliases = [tensor.alias or tensor.name for tensor in tensors]
        names = aliases if set(named) == set(aliases) else names
        if set(named) != set(names):
            given = ", ".join(map(repr, named)) or "none"
            raise InputError(f"The model takes {', '.join(map(repr, names))}, but got {given}.")
        feeds = [named[name] for name in names]
    if len(feeds) != len(tensors):
        raise InputError(f"The model takes {len(tensors)} input(s), but got {len(feeds)}.")
    return [np.asarray(feed) for feed in feeds]


def require_shape(tensor: Tensor, array: Array, open_axes: Sequence[int] | None = ()) -> None:
    """Refuse an array that differs from an input on any but its `open_axes`. None allows all."""
    if open_axes is None:
        return
    wanted = [None if axis in open_axes else size for axis, size in enumerate(tensor.shape)]
    pairs = zip(wanted, array.shape, strict=False)
    if array.ndim != len(wanted) or any(size not in (None, given) for size, given in pairs):
        shape = str(tuple(wanted)).replace("None", "any")
        order = f" ({tensor.layout})" if tensor.layout else ""
        raise InputError(
            f"Input '{tensor.name}' must have shape {shape}{order}, not {array.shape}."
        )


def typed(tensor: Tensor, array: Array, warned: set[Tensor]) -> Array:
    """Give an array its input's type and a dense layout, or refuse it."""
    if not np.can_cast(array.dtype, tensor.dtype, "same_kind" if tensor.is_float else "safe"):
        raise InputError(f"Input '{tensor.name}' must be {tensor.dtype}, not {array.dtype}.")
    if array.dtype == np.uint8 and tensor.is_float and array.ndim == 4 and tensor not in warned:
        warned.add(tensor)
        warn(
            f"Input '{tensor.name}' takes floats, and got uint8 pixels. They are used as they are, "
            "with no mean or deviation. Make the input with preprocess."
        )
    return np.asarray(array, tensor.dtype, order="C")
