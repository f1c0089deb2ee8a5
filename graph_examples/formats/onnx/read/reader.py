"""What a converter sees: one ONNX node, and the graph of ours that is being built."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from graph_examples.formats.onnx.axes import Order, inverse, natural, permute, regroup
from graph_examples.graph import Array, Constant, Graph, Shape, Tensor, ops


class Declined(Exception):
    """Our operators cannot do exactly what this node asks."""


def need(condition: object) -> None:
    if not condition:
        raise Declined


@dataclass(frozen=True)
class Permuted:
    """An ONNX value, of which `tensor` is the transpose by `order`."""

    tensor: Tensor
    order: Order

    @staticmethod
    def plain(tensor: Tensor) -> "Permuted":
        return Permuted(tensor, natural(len(tensor.shape)))

    @property
    def shape(self) -> Shape:
        return permute(self.tensor.shape, inverse(self.order))


@dataclass(frozen=True)
class Codes:
    """The 8-bit constant behind a dequantised one, and the axis of its scales if it has several."""

    tensor: Tensor
    axis: int | None


@dataclass
class ImportState:
    graph: Graph
    opset: int
    values: dict[str, Permuted] = field(default_factory=dict)
    producers: dict[str, onnx.NodeProto] = field(default_factory=dict)
    codes: dict[Tensor, Codes] = field(default_factory=dict)
    _arranged: dict[tuple[Tensor, Order], Tensor] = field(default_factory=dict)

    def arranged(self, permuted: Permuted, order: Order | None = None) -> Tensor:
        """Return the value transposed by `order`, which by default is the file's own."""
        order = natural(len(permuted.order)) if order is None else order
        x, steps = permuted.tensor, tuple(map(permuted.order.index, order))
        if order == permuted.order:
            return x
        if (x, steps) not in self._arranged:
            self._arranged[x, steps] = self.moved(x, ops.Transpose(steps))
        return self._arranged[x, steps]

    def moved(self, x: Tensor, op: ops.Transpose | ops.Reshape, name: str = "") -> Tensor:
        """Add the node; or, for a constant, move it and its codes when they are loaded."""
        if isinstance(op, ops.Reshape) and op.to == x.shape:
            return x
        if x.constant is None:
            return self.graph.add(op, x, name=name or f"{x.name}/{op.kind}")
        if isinstance(op, ops.Reshape):
            result = Tensor.of(x.name, x.constant.reshape(*op.shape(x.shape)), x.quantization)
        else:
            result = Tensor.of(x.name, x.constant.transpose(*op.order), x.quantization)
        if codes := self.codes.get(x):
            if codes.axis is None:
                self.codes[result] = Codes(self.moved(codes.tensor, op), None)
            elif isinstance(op, ops.Transpose):
                self.codes[result] = Codes(self.moved(codes.tensor, op), op.order.index(codes.axis))
            elif op.to[: codes.axis + 1] == x.shape[: codes.axis + 1]:
                self.codes[result] = Codes(self.moved(codes.tensor, op), codes.axis)
        return result


class NodeReader:
    """Reads one node, and ticks off each attribute so that none is overlooked."""

    def __init__(self, state: ImportState, node: onnx.NodeProto, results: Sequence[Tensor]) -> None:
        self.state = state
        self.node = node
        self.name = node.name or node.output[0]
        self.results = results  # With the types and shapes that the standard gives them.
        self.unread = {attribute.name: attribute for attribute in node.attribute}

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.unread:
            return default
        value = onnx.helper.get_attribute_value(self.unread.pop(name))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def settled(self, *names: str) -> None:
        """Tick off attributes that bear only on the result's shape, or not on inference at all."""
        for name in names:
            self.unread.pop(name, None)

    def has(self, index: int) -> bool:
        return any(self.node.input[index : index + 1])

    def permuted(self, index: int = 0) -> Permuted:
        need(self.has(index) and self.node.input[index] in self.state.values)
        return self.state.values[self.node.input[index]]

    def real(self, index: int = 0) -> Permuted:
        """Return an input for arithmetic. ONNX computes on integers as they are, and we do not."""
        need(self.permuted(index).tensor.is_float)
        return self.permuted(index)

    def operand(self, index: int, order: Order | None = None) -> Tensor:
        return self.state.arranged(self.real(index), order)

    def constant(self, index: int) -> Constant:
        need(self.permuted(index).tensor.constant)
        return self.state.arranged(self.permuted(index)).data

    def values(self, index: int) -> Array:
        return self.constant(index).load()

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """Read what old opsets give as an attribute, and new ones as a constant input."""
        return self.values(index).tolist() if self.has(index) else self.attribute(name, default)

    def add(self, op: ops.Op, *inputs: Tensor, **typed: Any) -> Tensor:
        return self.state.graph.add(op, *inputs, name=self.name, **typed)

    def reshaped(self, permuted: Permuted, to: Shape) -> Permuted:
        need(0 < permuted.tensor.size == math.prod(to))
        plain = natural(len(permuted.order)), natural(len(to))
        before, after = (
            plain if permuted.tensor.constant else regroup(permuted.shape, permuted.order, to)
        )
        x = self.state.arranged(permuted, before)
        return Permuted(self.state.moved(x, ops.Reshape(permute(to, after)), self.name), after)


Converter = Callable[[NodeReader], Permuted | list[Permuted]]
