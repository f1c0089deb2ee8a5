"""Products of two activations, and the attention that is made of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from graph_examples.graph.ops.base import Op, Operand, Operands, require
from graph_examples.graph.ops.movement import Transpose
from graph_examples.graph.ops.normalization import Softmax
from graph_examples.graph.ops.weighted import Rounding
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

MAX_INTEGER_DEPTH = 2**15  # Up to here, a sum of products of centred codes fits 32 bits.


@dataclass(frozen=True)
class MatMul(Op):
    """Multiplies matrices (…, M, K) by (…, K, N), or by (…, N, K) if the second is `transposed`.

    The axes before the last two broadcast as in NumPy.
    """

    kind: ClassVar[str] = "matmul"
    primitive: ClassVar[bool] = True
    operands: ClassVar[Operands] = (Operand("first"), Operand("second"))
    transposed: bool = False
    rounding: Rounding = "double"

    def shape(self, *inputs: Shape) -> Shape:
        (*left, rows, depth), (*right, inner, columns) = inputs
        if self.transposed:
            inner, columns = columns, inner
        require(inner == depth, "the matrices do not fit each other")
        return *np.broadcast_shapes(left, right), rows, columns

    @property
    def has_integer_form(self) -> bool:
        return True

    def check_integer(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        fits = inputs[0].shape[-1] <= MAX_INTEGER_DEPTH
        require(fits, f"an 8-bit product sums at most {MAX_INTEGER_DEPTH} terms")

    def flops(self, node: Node) -> int:
        return 2 * node.output.size * node.inputs[0].shape[-1]


@dataclass(frozen=True)
class Attention(Op):
    """Computes softmax(scale · query · keyᵀ + mask) · value for each head.

    The query is (B, M, heads·D), the key (B, N, heads·D), the value (B, N, heads·E) and the
    result (B, M, heads·E), so all three can be views of one dense layer's output. The mask has
    four axes, and broadcasts to (B, heads, M, N). Scores are float32 in every type.
    """

    kind: ClassVar[str] = "attention"
    stays_whole: ClassVar[bool] = True
    operands: ClassVar[Operands] = (
        Operand("query"),
        Operand("key"),
        Operand("value"),
        Operand("mask", optional=True),
    )
    heads: int
    scale: float

    def shape(self, *inputs: Shape) -> Shape:
        (batch, queries, width), key, (_, keys, result), *masks = inputs
        fits = key == (batch, keys, width) and inputs[2][0] == batch
        require(fits, "query, key and value do not fit each other")
        divides = self.heads > 0 and width % self.heads == result % self.heads == 0
        require(divides, f"the channels must divide into {self.heads} heads")
        require(0 < self.scale < np.inf, "the scale must be positive")
        scores = batch, self.heads, queries, keys
        for mask in masks:
            fits = len(mask) == 4 and np.broadcast_shapes(mask, scores) == scores
            require(fits, f"the mask needs four axes that broadcast to {scores}")
        return batch, queries, result

    def flops(self, node: Node) -> int:
        query, key = node.inputs[:2]
        return 2 * key.shape[1] * (query.size + node.output.size)

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        swap = Transpose((0, 2, 1, 3))
        wide = [steps.as_float(x, np.float32) for x in node.inputs]
        query, key, value = (
            steps(swap, steps.reshape(x, (*x.shape[:2], self.heads, -1))) for x in wide[:3]
        )
        scores = steps(MatMul(transposed=True), query, key, label="scores")
        if masks := wide[3:]:
            scores = steps.combine("add", steps.combine("mul", scores, self.scale), masks[0])
        shares = steps(Softmax(1.0 if masks else self.scale), scores)
        y = steps.reshape(steps(swap, steps(MatMul(), shares, value)), node.output.shape)
        return steps.as_float(y, node.output.dtype)
