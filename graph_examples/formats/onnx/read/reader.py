"""What a converter sees: one ONNX node, and the graph of ours that is being built."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

import numpy as np
import onnx

from graph_examples.formats.onnx.axes import Order, inverse, natural, permute, regroup
from graph_examples.graph import Array, Constant, Graph, Shape, Tensor, ops
from graph_examples.graph.ops.integer import PlainType
from graph_examples.graph.rewrite import Steps
from graph_examples.graph.tensor import CODE_TYPES, FLOAT_TYPES

BEYOND_32_BITS = "integers beyond 32 bits"


class Declined(Exception):
    """Our operators cannot do exactly what this node asks. A message names what they lack."""


def need(condition: object, what: str = "") -> None:
    """Decline the node unless the condition holds. `what` follows the words "OPERATOR with"."""
    if not condition:
        raise Declined(what)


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

    def transposed(self, order: Order) -> "Permuted":
        need(sorted(order) == sorted(self.order))
        return Permuted(self.tensor, tuple(map(order.index, self.order)))


@dataclass(frozen=True)
class Codes:
    """The 8-bit constant behind a dequantised one, and the axis of its scales if it has several."""

    tensor: Tensor
    axis: int | None


@dataclass
class ImportState:
    """The graph so far. `types` are the file's: an int32 value may stand for int64 or bool."""

    graph: Graph
    opsets: dict[str, int]
    exotic: dict[str, onnx.TensorProto]  # The constants that NumPy cannot hold.
    values: dict[str, Permuted] = field(default_factory=dict)
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)
    producers: dict[str, onnx.NodeProto] = field(default_factory=dict)
    codes: dict[Tensor, Codes] = field(default_factory=dict)
    _arranged: dict[tuple[Tensor, Order], Tensor] = field(default_factory=dict)
    _casts: dict[tuple[Tensor, str], Tensor] = field(default_factory=dict)

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def cast(self, x: Tensor, to: Any) -> Tensor:
        """Give plain integers the type of the name `to`."""
        if x.dtype != to and (x, to) not in self._casts:
            self._casts[x, to] = (
                Tensor.of(x.name, x.constant.astype(to))
                if x.constant
                else self.graph.add(ops.Cast(to), x, name=f"{x.name}/{to}")
            )
        return self._casts.get((x, to), x)

    def narrowed(self, permuted: Permuted) -> Permuted:
        """Hold plain integers and truth values as int32. Floats and codes stay as they are."""
        x = permuted.tensor
        if x.is_float or x.quantization:
            return permuted
        need(x.dtype.name in get_args(PlainType), f"{x.dtype} input")
        if x.constant and x.dtype == np.int64:
            values = x.values()
            need(np.array_equal(values, values.astype(np.int32)), BEYOND_32_BITS)
        return Permuted(self.cast(x, "int32"), permuted.order)

    def as_declared(self, name: str) -> Tensor:
        """Return a value in the file's own type and order of axes."""
        return self.cast(self.arranged(self.values[name]), self.types[name].name)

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


class _NamedSteps(Steps):
    """Steps that take the name of their node in the file, with a number if there are several."""

    def __call__(self, op: ops.Op, *inputs: Tensor, label: str = "", **typed: Any) -> Tensor:
        if isinstance(op, ops.Reshape):  # So that what a node computes is the first of its name.
            return super().__call__(op, *inputs, label=label, **typed)
        return self.graph.add(op, *inputs, name=self.name, **typed)


class NodeReader:
    """Reads one node, and ticks off each attribute so that none is overlooked."""

    def __init__(self, state: ImportState, node: onnx.NodeProto, results: Sequence[Tensor]) -> None:
        self.state = state
        self.node = node
        self.name = node.name or node.output[0]
        self.results = results  # With the types and shapes that the standard gives them.
        self.steps = _NamedSteps(state.graph, self.name)
        self.unread = {attribute.name: attribute for attribute in node.attribute}

    def attribute(self, name: str, default: Any = None) -> Any:
        if name not in self.unread:
            return default
        value = onnx.helper.get_attribute_value(self.unread.pop(name))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def choice(self, name: str, default: Any, *others: Any) -> Any:
        """Read an attribute, and decline the node if it has none of these values."""
        value = self.attribute(name, default)
        shown = b",".join(value).decode(errors="replace") if name == "activations" else value
        need(value in (default, *others), f"{name}={shown}")
        return value

    def axis(self, default: int) -> int:
        """Read the attribute `axis`, as an axis of the first input."""
        axis, rank = int(self.attribute("axis", default)), len(self.permuted().order)
        need(-rank <= axis < rank)
        return axis % rank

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
        """Return an input that must be float."""
        permuted = self.permuted(index)
        need(
            permuted.tensor.dtype in FLOAT_TYPES,
            f"{self.state.types[self.node.input[index]]} input",
        )
        return permuted

    def movable(self, index: int = 0) -> Permuted:
        """Return an input as floats, codes or int32, all of which layers can move."""
        permuted = self.permuted(index)
        return self.real(index) if permuted.tensor.is_float else self.state.narrowed(permuted)

    def number(self, index: int = 0) -> Permuted:
        """Return an input as floats or int32. ONNX computes on codes as plain integers."""
        need(not self.permuted(index).tensor.quantization, "8-bit codes as input")
        return self.movable(index)

    def typed(self, permuted: Permuted, result: Tensor) -> Permuted:
        """Check a result against the standard's. Arithmetic on 8-bit integers wraps here."""
        x = permuted.tensor
        need(permuted.shape == result.shape)
        if x.is_index and result.dtype in CODE_TYPES:
            wrapped = self.state.cast(self.state.arranged(permuted), result.dtype.name)
            return Permuted.plain(wrapped)
        need(x.dtype == result.dtype or (x.is_index and result.dtype in (np.int64, np.bool_)))
        return permuted

    def operand(self, index: int, order: Order | None = None) -> Tensor:
        return self.state.arranged(self.real(index), order)

    def constant(self, index: int) -> Constant:
        need(self.permuted(index).tensor.constant, f"no constant as input {index}")
        return self.state.arranged(self.permuted(index)).data

    def values(self, index: int) -> Array:
        return self.constant(index).load()

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """Read what old opsets give as an attribute, and new ones as a constant input."""
        return self.values(index).tolist() if self.has(index) else self.attribute(name, default)

    def add(self, op: ops.Op, *inputs: Tensor, **typed: Any) -> Tensor:
        return self.steps(op, *inputs, **typed)

    def reshaped(self, permuted: Permuted, to: Shape) -> Permuted:
        need(0 < permuted.tensor.size == math.prod(to))
        plain = natural(len(permuted.order)), natural(len(to))
        before, after = (
            plain if permuted.tensor.constant else regroup(permuted.shape, permuted.order, to)
        )
        x = self.state.arranged(permuted, before)
        return Permuted(self.state.moved(x, ops.Reshape(permute(to, after)), self.name), after)


Converter = Callable[[NodeReader], Permuted | list[Permuted]]
