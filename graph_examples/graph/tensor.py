"""Tensors: a static shape, an element type and, for integer codes, what they stand for."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graph_examples.graph.constant import Array, Constant
from graph_examples.support.errors import GraphError
from graph_examples.support.limits import MAX_TENSOR_ELEMENTS

Shape = tuple[int, ...]
Layout = Literal["NCHW", "NHWC"]
TO_NHWC = (0, 2, 3, 1)
TO_NCHW = (0, 3, 1, 2)
FLOAT_TYPES = (np.dtype(np.float32), np.dtype(np.float16))
CODE_TYPES = (np.dtype(np.int8), np.dtype(np.uint8))
INDEX_TYPE = np.dtype(np.int32)


@dataclass(frozen=True)
class Quantization:
    """What integer codes stand for: real = scale · (code − zero_point).

    Only weights have several scales, one for each output channel.
    """

    scales: tuple[float, ...]
    zero_point: int = 0

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            # Model files hold float32, and the fixed-point multipliers must come out the same.
            scales = np.asarray(self.scales, np.float32)
        bad = scales[~(np.isfinite(scales) & (scales > 0))]
        if bad.size or not scales.size:
            raise GraphError(f"A quantisation scale must be positive and finite, not {bad[:1]}.")
        object.__setattr__(self, "scales", tuple(scales.tolist()))
        object.__setattr__(self, "zero_point", int(self.zero_point))

    @staticmethod
    def per_tensor(scale: float, zero_point: int = 0) -> "Quantization":
        return Quantization((scale,), zero_point)

    @property
    def scale(self) -> float:
        if len(self.scales) != 1:
            raise GraphError("Only weights can have a quantisation scale for each channel.")
        return self.scales[0]


@dataclass(frozen=True, eq=False)
class Tensor:
    """An edge of a graph, compared by identity. Elements lie in row-major order of `shape`.

    `layout` marks a graph input or output as an image. Between nodes, images are NHWC.
    `alias` is a second name of an input or output: the one in a TFLite signature.
    `open_axes` are those of an output whose sizes only another runtime's run can tell.
    """

    name: str
    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None = None
    constant: Constant | None = None
    layout: Layout | None = None
    alias: str | None = None
    open_axes: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        if min(self.shape, default=0) < 0 or self.size > MAX_TENSOR_ELEMENTS:
            raise GraphError(
                f"Tensor '{self.name}' has shape {self.shape}; "
                f"a tensor holds from 0 to {MAX_TENSOR_ELEMENTS:,} elements."
            )
        if self.quantization and self.dtype.itemsize == 1:
            codes = np.iinfo(self.dtype)
            if not codes.min <= self.zero_point <= codes.max:
                raise GraphError(
                    f"Tensor '{self.name}' has zero point {self.zero_point}, outside {self.dtype}."
                )

    @staticmethod
    def of(
        name: str, values: Constant | Array, quantization: Quantization | None = None
    ) -> "Tensor":
        """Make a constant tensor."""
        constant = values if isinstance(values, Constant) else Constant.of(values)
        return Tensor(name, constant.shape, constant.dtype, quantization, constant)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_index(self) -> bool:
        """Whether it holds plain integers, of the one type that layers compute with."""
        return self.dtype == INDEX_TYPE and self.quantization is None

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_point if self.quantization else 0

    @property
    def scale(self) -> float:
        return self.quantization.scale if self.quantization else 1.0

    @property
    def data(self) -> Constant:
        """The constant behind a tensor that must have one."""
        if self.constant is None:
            raise GraphError(f"Tensor '{self.name}' must be a constant.")
        return self.constant

    def values(self) -> Array:
        """Load a constant tensor. The result is not kept, so call this once."""
        return self.data.load()

    def real(self, codes: Array) -> Array:
        """Return what an array of this tensor's elements stands for."""
        if self.quantization is None:
            return codes
        return (codes.astype(np.float32) - self.zero_point) * np.float32(self.scale)
