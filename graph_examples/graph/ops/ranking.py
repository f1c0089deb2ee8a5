"""Operators that rank elements or boxes, and lists whose length depends on the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from graph_examples.graph.ops.base import Op, Operand, Operands, check_element_type, require
from graph_examples.graph.ops.movement import Movement
from graph_examples.graph.tensor import INDEX_TYPE, Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps


@dataclass(frozen=True)
class TopK(Op):
    """Finds the places of the `count` largest elements along the last axis, the largest first.

    Equal elements keep their order, and NaN is larger than any number.
    """

    kind: ClassVar[str] = "top_k"
    primitive: ClassVar[bool] = True
    count: int

    def shape(self, *inputs: Shape) -> Shape:
        ((*lists, length),) = inputs
        require(0 < self.count <= length, f"it cannot take {self.count} of {length} elements")
        return *lists, self.count

    def plain_output(self) -> np.dtype[Any]:
        return INDEX_TYPE

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        check_element_type(inputs[0], indices=True)
        require(output.is_index, "its output must be int32")


@dataclass(frozen=True)
class Suppression(Op):
    """Finds the boxes that overlap no better one, for each image and class, in float32.

    Boxes are (images, N, 4), as two opposite corners, and scores are (images, classes, N). Those
    that score above `least` take turns, the best first and equals in order. One is kept unless its
    intersection over union with a kept one exceeds `overlap`. The result is (images, classes,
    `most`): the places of the kept boxes, and then −1.
    """

    kind: ClassVar[str] = "suppression"
    primitive: ClassVar[bool] = True
    needs_float32: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("boxes"), Operand("scores"))
    most: int
    overlap: float
    least: float = -math.inf

    def shape(self, *inputs: Shape) -> Shape:
        boxes, (images, classes, count) = inputs
        require(boxes == (images, count, 4), "boxes and scores disagree on the number of boxes")
        require(0 < self.most <= count, f"it cannot keep {self.most} of {count} boxes")
        require(0 <= self.overlap <= 1, "the overlap must lie within 0 to 1")
        return images, classes, self.most

    def plain_output(self) -> np.dtype[Any]:
        return INDEX_TYPE

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        fits = all(tensor.dtype == np.float32 for tensor in inputs)
        require(fits and output.is_index, "it takes float32, and gives int32")


@dataclass(frozen=True)
class Prefix(Movement):
    """Passes on a list of `count` rows along an axis, each of `unit` entries, and zeros after it.

    Its length depends on the data, and the tensor has room for the longest.
    If it `trims`, it is an output of the graph, and a session returns only those rows.
    """

    kind: ClassVar[str] = "prefix"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("x"), Operand("count", index=True))
    axis: int
    unit: int = 1
    trims: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        x, count = inputs
        require(0 <= self.axis < len(x), f"there is no axis {self.axis}")
        require(count == (1,) and x[self.axis] % self.unit == 0, "it needs one count of whole rows")
        require(self.unit == 1 or not self.trims, "it trims only single entries")
        return x

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        return node.inputs[0]
