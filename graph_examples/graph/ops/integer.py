"""Operators that make or take plain integers, such as indices.

Between layers these are int32, and a truth value is 0 or 1. Only `Cast` knows other widths.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

import numpy as np

from graph_examples.graph.ops.base import Op, Operand, Operands, Pair, check_element_type, require
from graph_examples.graph.tensor import INDEX_TYPE, Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

PlainType = Literal["float32", "float16", "int32", "int64", "int8", "uint8", "bool"]
IntegerArithmetic = Literal["add", "sub", "mul", "div", "floor_div", "mod", "max", "min"]
Comparison = Literal["equal", "less", "less_equal"]


@dataclass(frozen=True)
class Cast(Op):
    """Changes the type of plain numbers. `Convert` is for codes, and from float to float.

    A float is cut towards zero and saturates, and NaN gives 0. An integer keeps its low bits.
    Whatever is not zero is true.
    """

    kind: ClassVar[str] = "cast"
    primitive: ClassVar[bool] = True
    to: PlainType

    def plain_output(self) -> np.dtype[Any]:
        return np.dtype(self.to)

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        (x,) = inputs
        for tensor in x, output:
            plain = tensor.dtype.name in get_args(PlainType) and not tensor.quantization
            require(plain, f"it takes and gives only {', '.join(get_args(PlainType))}, unscaled")
        require(output.dtype == self.to, f"its output must be {self.to}")
        require(not (x.is_float and output.is_float), "it cannot change a float's width")


@dataclass(frozen=True)
class Guard(Op):
    """Passes integers on, and makes it an error with `complaint` if one is out of range.

    Element i, in row-major order, must lie within `bounds[i % len(bounds)]`, both included. The
    host makes the check (see `graph.guards`), so to a target or a format this does nothing.
    """

    kind: ClassVar[str] = "guard"
    stays_whole: ClassVar[bool] = True
    bounds: tuple[Pair, ...]
    complaint: str
    of_indices: bool = False  # The range is the model's own, and not a limit of our 32 bits.

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        fits = inputs[0].dtype == output.dtype and output.dtype in (np.int32, np.int64)
        require(fits, "it takes and gives int32 or int64")

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        return node.inputs[0]


@dataclass(frozen=True)
class IntegerEltwise(Op):
    """Combines two int32 inputs, which broadcast as in NumPy. Results wrap.

    `div` cuts towards zero, `mod` has the divisor's sign, and any division by zero gives 0.
    """

    kind: ClassVar[str] = "integer_eltwise"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("first"), Operand("second"))
    function: IntegerArithmetic

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        require(all(t.is_index for t in (*inputs, output)), "its tensors must be int32")


@dataclass(frozen=True)
class Compare(Op):
    """Gives 1 where the relation holds, and 0 elsewhere. The inputs broadcast as in NumPy."""

    kind: ClassVar[str] = "compare"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("first"), Operand("second"))
    function: Comparison

    def shape(self, *inputs: Shape) -> Shape:
        return np.broadcast_shapes(*inputs)

    def plain_output(self) -> np.dtype[Any]:
        return INDEX_TYPE

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        first, second = inputs
        fits = first.dtype == second.dtype and (first.is_float or first.is_index)
        require(fits and output.is_index, "it compares floats or int32 of one type, into int32")


@dataclass(frozen=True)
class ArgMax(Op):
    """Finds the place of the largest element along an axis, which keeps length 1.

    Of equal elements it takes the first, or the `last`. With NaN among them, any place may result.
    """

    kind: ClassVar[str] = "arg_max"
    primitive: ClassVar[bool] = True
    axis: int
    smallest: bool = False
    last: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        require(0 <= self.axis < len(x), f"there is no axis {self.axis}")
        return *x[: self.axis], 1, *x[self.axis + 1 :]

    def plain_output(self) -> np.dtype[Any]:
        return INDEX_TYPE

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        check_element_type(inputs[0], indices=True)
        require(output.is_index, "its output must be int32")
