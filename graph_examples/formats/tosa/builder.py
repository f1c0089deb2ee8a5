"""Short forms of the TOSA operators that float and integer layers both use."""

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.formats.tosa.serializer import PROPAGATE_NAN, TYPES, Block, TosaValue, pack
from graph_examples.graph import Shape, Tensor

_TYPE_NAMES = {
    "float32": "FP32",
    "float16": "FP16",
    "int8": "INT8",
    "uint8": "INT8",
    "int32": "INT32",
}


def type_of(tensor: Tensor) -> str:
    """Name a tensor's type.

    TOSA's integers have no sign: only RESCALE is told that a tensor is unsigned.
    """
    return _TYPE_NAMES[tensor.dtype.name]


def accumulator(x: TosaValue) -> int:
    return TYPES["INT32" if x.dtype == "INT8" else "FP32"]


class TosaBuilder(Block):
    def with_shapes(self, operator: str, x: TosaValue, *operands: Shape, shape: Shape) -> TosaValue:
        shapes = [self.constant(operand, "SHAPE") for operand in operands]
        return self.add(operator, [x, *shapes], shape=shape)

    def reshape(self, x: TosaValue, shape: Shape) -> TosaValue:
        return x if x.shape == shape else self.with_shapes("RESHAPE", x, shape, shape=shape)

    def spread(self, x: TosaValue, shape: Shape) -> TosaValue:
        """Repeat `x` to fill a shape that it broadcasts to."""
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        times = tuple(size // own for size, own in zip(shape, x.shape, strict=True))
        return x if x.shape == shape else self.with_shapes("TILE", x, times, shape=shape)

    def binary(
        self, operator: str, x: TosaValue, y: TosaValue | ArrayLike, *attributes: bool
    ) -> TosaValue:
        """Add an operator of two inputs, which it first gives the equal ranks that TOSA needs."""
        operands, shape = self._broadcast(x, y)
        nan_mode = [PROPAGATE_NAN] if operator in ("MAXIMUM", "MINIMUM") else []
        return self.add(operator, operands, *attributes, *nan_mode, shape=shape)

    def multiply(self, x: TosaValue, y: TosaValue | ArrayLike, shift: int = 0) -> TosaValue:
        """Multiply. Integer products are shifted right, with ties rounded up."""
        operands, shape = self._broadcast(x, y)
        return self.add("MUL", [*operands, self.constant([shift], "INT8")], shape=shape)

    def reduce(self, operator: str, x: TosaValue, axis: int) -> TosaValue:
        nan_mode = [PROPAGATE_NAN] if operator == "REDUCE_MAX" else []
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return self.add(operator, [x], axis, *nan_mode, shape=shape)

    def clamp(self, x: TosaValue, low: float, high: float) -> TosaValue:
        return self.add("CLAMP", [x], pack(low, x.dtype), pack(high, x.dtype), PROPAGATE_NAN)

    def cast(self, x: TosaValue, dtype: str) -> TosaValue:
        return x if x.dtype == dtype else self.add("CAST", [x], dtype=dtype)

    def convolve(
        self,
        x: TosaValue,
        weights: TosaValue,
        bias: TosaValue,
        *,
        operator: str = "CONV2D",
        shape: Shape | None = None,
        pads: Shape = (0, 0, 0, 0),
        stride: Shape = (1, 1),
        dilation: Shape = (1, 1),
        zero_points: Shape = (0, 0),
    ) -> TosaValue:
        """Convolve into the bias's type. `pads` are top, bottom, left, right."""
        operands = [x, weights, bias, *(self.constant([zero], x.dtype) for zero in zero_points)]
        attributes = (pads, stride, dilation, False, accumulator(x))
        return self.add(operator, operands, *attributes, shape=shape, dtype=bias.dtype)

    def _broadcast(self, x: TosaValue, y: TosaValue | ArrayLike) -> tuple[list[TosaValue], Shape]:
        if not isinstance(y, TosaValue):
            y = self.constant(np.full((1,) * len(x.shape), y), x.dtype)
        shape = np.broadcast_shapes(x.shape, y.shape)
        return [
            self.reshape(v, (1,) * (len(shape) - len(v.shape)) + v.shape) for v in (x, y)
        ], shape
