"""Variables, whose values carry over from one run to the next. `graph.state` lifts them out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from graph_examples.graph.ops.base import Op, Operand, Operands, check_element_type, require
from graph_examples.graph.tensor import Tensor


@dataclass(frozen=True)
class _Variable(Op):
    stays_whole: ClassVar[bool] = True
    variable: str

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        check_element_type(output, indices=True)
        (x,) = inputs
        is_alike = (x.dtype, x.quantization) == (output.dtype, output.quantization)
        require(is_alike, "its input and output must have one type")


@dataclass(frozen=True)
class ReadState(_Variable):
    """Gives what the last run left in a variable, or `initial` after a reset."""

    kind: ClassVar[str] = "read_state"
    operands: ClassVar[Operands] = (Operand("initial", parameter=True),)


@dataclass(frozen=True)
class WriteState(_Variable):
    """Keeps its input for the next run. Each variable has one of these, and one `ReadState`."""

    kind: ClassVar[str] = "write_state"
