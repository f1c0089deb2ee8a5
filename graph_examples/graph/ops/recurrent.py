"""Recurrent layers, in one direction. A sequence is (steps, batch, features).

They decompose into one dense layer for the whole input, and a recurrence that is unrolled.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from graph_examples.graph.constant import Constant
from graph_examples.graph.ops.base import Op, Operand, Operands, require
from graph_examples.graph.ops.elementwise import Activation
from graph_examples.graph.ops.movement import Concat
from graph_examples.graph.ops.weighted import Dense
from graph_examples.graph.tensor import Shape, Tensor

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

_LOGISTIC, _TANH = Activation("logistic"), Activation("tanh", 1, 1)
_OPERANDS: Operands = (
    Operand("x"),
    Operand("weights", parameter=True),  # Gates·H × features.
    Operand("bias", parameter=True),
    Operand("recurrent_weights", parameter=True),  # Gates·H × H.
    Operand("recurrent_bias", parameter=True),
    Operand("hidden"),  # Batch × H.
)


@dataclass(frozen=True)
class _Recurrent(Op):
    """A layer that carries a state along a sequence.

    With `reverse` it starts at the last step. Its results are in the input's order even so.
    """

    gates: ClassVar[int]
    reverse: bool = False

    def shape(self, *inputs: Shape) -> Shape:
        (length, batch, features), *parameters = inputs[:5]
        size = inputs[5][-1]
        rows = self.gates * size
        fits = parameters == [(rows, features), (rows,), (rows, size), (rows,)]
        require(fits, f"the weights and biases do not fit {self.gates} gates of {size} units")
        require(set(inputs[5:]) == {(batch, size)}, f"the state must have shape {(batch, size)}")
        return length + len(inputs[6:]), batch, size

    def flops(self, node: Node) -> int:
        weights = node.operand("weights").size + node.operand("recurrent_weights").size
        return 2 * weights * node.inputs[0].shape[0] * node.inputs[0].shape[1]

    def decompose(self, steps: Steps, node: Node) -> Tensor:
        x, weights, bias, recurrent_weights, recurrent_bias, *state = node.inputs
        length, batch, _ = x.shape
        driven = steps(
            Dense(), steps.reshape(x, (length * batch, -1)), weights, bias, label="input"
        )
        results = []
        for time in range(length)[:: -1 if self.reverse else 1]:
            part = steps.within(f"step{time}")
            drive = part.cut(driven, 0, time * batch, batch)
            state = self.step(part, drive, [recurrent_weights, recurrent_bias], state)
            results.append(state[0])
        rows = steps(Concat(0), *results[:: -1 if self.reverse else 1], *state[1:])
        return steps.reshape(rows, node.output.shape)

    def step(
        self, steps: Steps, drive: Tensor, parameters: list[Tensor], state: list[Tensor]
    ) -> list[Tensor]:
        """Return the next state, given the input's share of the gates."""
        raise NotImplementedError


@dataclass(frozen=True)
class Lstm(_Recurrent):
    """Runs a long short-term memory, whose gates are in the order input, output, forget, cell.

    The result has one step more than the input: each step's hidden state, and then the last cell
    state. A `cell_clip` above zero bounds the cell state.
    """

    kind: ClassVar[str] = "lstm"
    gates: ClassVar[int] = 4
    operands: ClassVar[Operands] = (*_OPERANDS, Operand("cell"))
    cell_clip: float = 0.0

    def step(
        self, steps: Steps, drive: Tensor, parameters: list[Tensor], state: list[Tensor]
    ) -> list[Tensor]:
        (hidden, cell), size = state, state[0].shape[1]
        sums = steps.combine("add", steps(Dense(), hidden, *parameters), drive)
        gates = steps(_LOGISTIC, steps.cut(sums, 1, 0, 3 * size))
        admit, emit, keep = (steps.cut(gates, 1, gate * size, size) for gate in range(3))
        news = steps.combine("mul", steps(_TANH, steps.cut(sums, 1, 3 * size, size)), admit)
        cell = steps.combine("add", steps.combine("mul", keep, cell), news)
        if self.cell_clip > 0:
            cell = steps(Activation("clamp", self.cell_clip, -self.cell_clip), cell)
        return [steps.combine("mul", steps(_TANH, cell), emit), cell]


@dataclass(frozen=True)
class Gru(_Recurrent):
    """Runs a gated recurrent unit, whose gates are in the order update, reset, candidate.

    With `reset_after`, as in PyTorch, the reset gate scales the recurrent product and its bias,
    and otherwise the state before that product. The result is each step's hidden state.
    """

    kind: ClassVar[str] = "gru"
    gates: ClassVar[int] = 3
    operands: ClassVar[Operands] = _OPERANDS
    reset_after: bool = True

    def step(
        self, steps: Steps, drive: Tensor, parameters: list[Tensor], state: list[Tensor]
    ) -> list[Tensor]:
        (hidden,), size = state, state[0].shape[1]
        early = parameters if self.reset_after else [_rows(t, 0, 2 * size) for t in parameters]
        product = steps(Dense(), hidden, *early)
        sums = steps.combine("add", *(steps.cut(x, 1, 0, 2 * size) for x in (product, drive)))
        gates = steps(_LOGISTIC, sums)
        update, reset = (steps.cut(gates, 1, gate * size, size) for gate in range(2))
        if self.reset_after:
            recalled = steps.combine("mul", steps.cut(product, 1, 2 * size, size), reset)
        else:
            late = (_rows(tensor, 2 * size, size) for tensor in parameters)
            recalled = steps(Dense(), steps.combine("mul", hidden, reset), *late)
        news = steps(_TANH, steps.combine("add", recalled, steps.cut(drive, 1, 2 * size, size)))
        kept = steps.combine("mul", steps.combine("sub", hidden, news), update)
        return [steps.combine("add", news, kept)]


def _rows(tensor: Tensor, start: int, count: int) -> Tensor:
    rows, shape = np.s_[start : start + count], (count, *tensor.shape[1:])
    part = Constant.derive(str(rows), lambda values: values[rows], tensor.data, shape=shape)
    return Tensor.of(f"{tensor.name}/{start}", part)
