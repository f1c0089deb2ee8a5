"""Constant values that are known by a digest and computed only on demand.

A warm start finds its packed weights by digest, so it never reads, seeds or folds the originals.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from graph_examples.support.digest import digest

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class Constant:
    """An array that is known by a digest, and computed on demand.

    `digest` must change whenever what `load` returns does.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    digest: str
    load: Callable[[], Array]

    @staticmethod
    def of(values: Array) -> "Constant":
        """Wrap an array, which nobody may change afterwards."""
        array = np.asarray(values, order="C")
        content = array.reshape(-1).view(np.uint8).data
        key = digest(array.dtype.str, str(array.shape), content)
        return Constant(array.shape, array.dtype, key, lambda: array)

    @staticmethod
    def derive(
        recipe: str,
        compute: Callable[..., Array],
        *sources: "Constant",
        shape: tuple[int, ...] | None = None,
        dtype: DTypeLike | None = None,
    ) -> "Constant":
        """Define a constant as `compute(*sources)`, by default shaped and typed like the first.

        `recipe` names the computation, with every parameter that is not among the sources.
        """
        result_shape = sources[0].shape if shape is None else tuple(shape)
        result_type = sources[0].dtype if dtype is None else np.dtype(dtype)

        def load() -> Array:
            result = compute(*(source.load() for source in sources))
            return np.asarray(result, result_type).reshape(result_shape)

        key = digest(recipe, str(result_shape), result_type.str, *(s.digest for s in sources))
        return Constant(result_shape, result_type, key, load)

    def reshape(self, *shape: int) -> "Constant":
        return Constant.derive("reshape", lambda values: values, self, shape=shape)

    def transpose(self, *order: int) -> "Constant":
        shape = tuple(self.shape[axis] for axis in order)
        return Constant.derive(f"transpose{order}", lambda v: v.transpose(order), self, shape=shape)

    def astype(self, dtype: DTypeLike) -> "Constant":
        if np.dtype(dtype) == self.dtype:
            return self
        return Constant.derive("cast", lambda values: values, self, dtype=dtype)
