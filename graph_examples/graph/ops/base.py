"""The contract that every operator fulfils."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from graph_examples.graph.tensor import CODE_TYPES, FLOAT_TYPES, Quantization, Shape, Tensor
from graph_examples.support.errors import GraphError

if TYPE_CHECKING:
    from graph_examples.graph.graph import Node
    from graph_examples.graph.rewrite import Steps

Pair = tuple[int, int]
Pads = tuple[int, int, int, int]  # Top, left, bottom, right.
KINDS: set[str] = set()  # The `kind` of every operator that has been defined.


def require(condition: bool, complaint: str) -> None:
    """Refuse an operator's inputs. The caller adds the layer's name and shapes."""
    if not condition:
        raise GraphError(complaint)


@dataclass(frozen=True)
class Operand:
    """One input of an operator. Only the last may be optional or repeated."""

    name: str
    parameter: bool = False  # A constant with a type of its own, such as weights.
    optional: bool = False
    repeated: bool = False
    index: bool = False  # Plain int32, whatever the type of the others.


Operands = tuple[Operand, ...]


@dataclass(frozen=True)
class Op:
    """An operator: its attributes as fields, and all that is true of it on every target.

    The defaults describe a float function of one input that keeps its shape. An operator that is
    not `primitive` needs only `decompose` to run on every target and export to every format.
    """

    kind: ClassVar[str]
    operands: ClassVar[Operands] = (Operand("x"),)
    primitive: ClassVar[bool] = False  # `ref` computes it directly, and `optimize` leaves it whole.
    stays_whole: ClassVar[bool] = False  # Only a target or a format decomposes it, not `--type`.
    needs_float32: ClassVar[bool] = False  # `--type` leaves it so.
    moves: ClassVar[bool] = False  # It does no arithmetic, so it takes int32 as well.

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS.add(cls.kind)

    def operands_of(self, count: int) -> Operands:
        """Return the operand that each of `count` inputs stands for."""
        operands, last = self.operands, self.operands[-1]
        if count == len(operands) or (last.optional and count == len(operands) - 1):
            return operands[:count]
        names = ", ".join(operand.name for operand in operands)
        require(last.repeated and count > len(operands), f"its operands are {names}")
        return operands + (last,) * (count - len(operands))

    def shape(self, *inputs: Shape) -> Shape:
        """Return the output's shape, or raise GraphError if the inputs do not fit."""
        return inputs[0]

    def check_types(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        """Raise GraphError unless the element types fit. Kernels do not check them again.

        All but parameters share one type. A float layer's parameters may be of either width.
        """
        roles = self.operands_of(len(inputs))
        for operand, tensor in zip(roles, inputs, strict=True):
            if operand.parameter:
                require(tensor.constant is not None, "its weights must be constants")
                fits = not output.is_float or tensor.dtype in FLOAT_TYPES
                require(fits, "a float layer needs float weights")
            elif operand.index:
                require(tensor.is_index, f"its {operand.name} must be int32")
            else:
                check_element_type(tensor, indices=self.moves)
                require(tensor.dtype == output.dtype, "its inputs and output must have one type")
        check_element_type(output, indices=self.moves)
        if output.quantization:
            require(self.has_integer_form, "it has no integer form")
            self.check_integer(inputs, output)

    def plain_output(self) -> np.dtype[Any] | None:
        """Return the output's type, if it is unscaled and does not follow the first input's."""
        return None

    @property
    def has_integer_form(self) -> bool:
        """Whether it can compute on 8-bit codes. `fixed_point` defines that arithmetic."""
        return False

    @property
    def selects(self) -> bool:
        """Whether it only picks elements, so that quantising may come before or after it."""
        return False

    def fixed_quantization(self, dtype: np.dtype[Any]) -> Quantization | None:
        """Return the quantisation that an 8-bit output must have, if it has no choice."""
        return None

    def check_integer(self, inputs: Sequence[Tensor], output: Tensor) -> None:
        """Raise GraphError unless the quantisations fit the integer form."""
        if self.selects:
            shared = all(t.quantization == output.quantization or t.is_index for t in inputs)
            require(shared, "its inputs and output must share one quantisation")
        if fixed := self.fixed_quantization(output.dtype):
            require(
                output.quantization == fixed,
                f"its output must have scale 1/{1 / fixed.scale:g} and zero point "
                f"{fixed.zero_point}",
            )

    def flops(self, node: Node) -> int:
        """Count two for each multiply-add of the direct algorithm. Only products count."""
        return 0

    def decompose(self, steps: Steps, node: Node) -> Tensor | None:
        """Add simpler operators that do the node's work, and return their result.

        Return None if there is no simpler form for these attributes and types.
        """
        return None


def check_element_type(tensor: Tensor, *, indices: bool = False) -> None:
    """Raise GraphError unless a tensor's type is one that may flow between layers."""
    if tensor.quantization:
        fits = tensor.dtype in CODE_TYPES and len(tensor.quantization.scales) == 1
    else:
        fits = tensor.dtype in FLOAT_TYPES or (indices and tensor.is_index)
    require(fits, "tensors must be float32, float16, or 8-bit with one scale")
