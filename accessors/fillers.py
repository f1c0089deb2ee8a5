"""Accessors that fill a tensor with a constant, with seeded noise or from a .npy file."""

from typing import Literal

import numpy as np

from accessors.arrays import fit_array, read_array, without_leading_ones
from accessors.base import AccessorError, Array, FilePath


class _Filler:
    """Fills `maximum` tensors (0 is no limit), ends the run, and is then ready for another."""

    def __init__(self, maximum: int) -> None:
        self._maximum = maximum
        self._filled = 0

    def access_tensor(self, tensor: Array) -> bool:
        if self._filled == self._maximum != 0:
            self._filled = 0
            return False
        self._filled += 1
        self._fill(tensor)
        return True

    def _fill(self, tensor: Array) -> None:
        raise NotImplementedError


class DummyAccessor(_Filler):
    """Sets every element to `value`."""

    def __init__(self, maximum: int = 1, value: float = 0) -> None:
        super().__init__(maximum)
        self._value = value

    def _fill(self, tensor: Array) -> None:
        tensor[...] = self._value


class RandomAccessor(_Filler):
    """Uniform values, the same on every machine: floats in [low, high), integers in [low, high]."""

    def __init__(self, low: float = 0, high: float = 1, seed: int = 0, maximum: int = 1) -> None:
        super().__init__(maximum)
        self._low, self._high = low, high
        self._generator = np.random.RandomState(seed)  # NumPy has frozen this stream.

    def _fill(self, tensor: Array) -> None:
        if tensor.dtype.kind == "f":
            tensor[...] = self._generator.uniform(self._low, self._high, tensor.shape)
        else:
            tensor[...] = self._generator.randint(int(self._low), int(self._high) + 1, tensor.shape)


class NumPyBinLoader(_Filler):
    """Loads a .npy file. `layout` is the file's order; an NHWC file is turned to NCHW."""

    def __init__(self, path: FilePath, layout: Literal["NCHW", "NHWC"] = "NCHW") -> None:
        super().__init__(1)
        if layout not in ("NCHW", "NHWC"):
            raise AccessorError(f"There is no layout '{layout}'. Choose NCHW or NHWC.")
        self._path, self._layout = path, layout
        self._values = read_array(path)

    def _fill(self, tensor: Array) -> None:
        if self._layout == "NHWC" and tensor.ndim in (3, 4):
            tensor = np.moveaxis(tensor, -3, -1)
        given = without_leading_ones(self._values.shape)
        one_row = tensor.ndim == 4 and given == without_leading_ones(tensor.shape[1:])
        shape = tensor.shape[1:] if one_row else tensor.shape
        tensor[...] = fit_array(self._values, shape, tensor.dtype, self._path)
