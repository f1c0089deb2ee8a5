"""An ONNX graph in the making, which knows in what order of axes it holds each of our tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from graph_examples.formats.onnx.axes import Order, natural, permute, significant
from graph_examples.graph import Constant, Graph, Quantization, Shape, Tensor


@dataclass(frozen=True)
class Form:
    """An ONNX value of `shape`, with the elements of `tensor.transpose(order)` in their order."""

    name: str
    order: Order
    shape: Shape


class Draft:
    """8-bit tensors are held as codes, and each layer stands between a DQ and a Q."""

    def __init__(self, graph: Graph, opset: int) -> None:
        self.opsets = {"": opset}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Constant] = {}
        self.embedded = onnx.ModelProto()  # Initializers and functions of opaque nodes.
        self.forms: dict[Tensor, Form] = {}
        self.open_shapes: set[Tensor] = set()  # Those that depend on the data.
        self.layer = ""
        self.consumers = graph.consumers()
        self.outputs = set(graph.outputs)
        # For flattened images that dense layers read: the image's shape and the order it lies in.
        self.flattened: dict[Tensor, tuple[Shape, Order]] = {}
        self._names: set[str] = set()
        self._constant_names: dict[str, str] = {}
        self._made: dict[tuple[object, ...], str] = {}

    def unique(self, wanted: str) -> str:
        name, count = wanted or "value", 1
        while name in self._names:
            count += 1
            name = f"{wanted}_{count}"
        self._names.add(name)
        return name

    def emit(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self.unique(f"{self.layer}/{op_type}")
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, constant: Constant, name: str) -> str:
        """An initializer, written once however many nodes read it."""
        if constant.digest not in self._constant_names:
            self._constant_names[constant.digest] = self.unique(name)
            self.constants[self._constant_names[constant.digest]] = constant
        return self._constant_names[constant.digest]

    def literal(self, values: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        with np.errstate(over="ignore"):
            return self.constant(Constant.of(np.asarray(values, dtype)), "literal")

    def reshape(self, name: str, shape: Sequence[int]) -> str:
        return self._once("Reshape", name, self.literal(shape))

    def order(self, tensor: Tensor) -> Order:
        """The order of axes in which a tensor can be had for nothing."""
        return natural(len(tensor.shape)) if tensor.constant else self.forms[tensor].order

    def raw(self, tensor: Tensor, order: Order | None = None, shape: Shape | None = None) -> str:
        """`tensor.transpose(order).reshape(shape)`, in the tensor's own type."""
        order = natural(len(tensor.shape)) if order is None else order
        shape = permute(tensor.shape, order) if shape is None else shape
        if tensor.constant:
            return self.constant(tensor.constant.transpose(*order).reshape(*shape), tensor.name)
        form = self.forms[tensor]
        name, held = form.name, form.shape
        if significant(tensor.shape, order) != significant(tensor.shape, form.order):
            if held != permute(tensor.shape, form.order):
                name = self.reshape(name, permute(tensor.shape, form.order))
            name = self._once("Transpose", name, perm=tuple(map(form.order.index, order)))
            held = permute(tensor.shape, order)
        return name if held == shape else self.reshape(name, shape)

    def real(self, tensor: Tensor, order: Order | None = None, shape: Shape | None = None) -> str:
        """As `raw`, but dequantised."""
        name = self.raw(tensor, order, shape)
        if tensor.quantization is None:
            return name
        return self.dequantize(name, tensor.quantization, tensor.dtype)

    def define(self, tensor: Tensor, real: str, order: Order, shape: Shape | None = None) -> None:
        """Record a layer's result, quantised if the tensor is."""
        if tensor.quantization:
            real = self.emit("QuantizeLinear", real, *self._grid(tensor.quantization, tensor.dtype))
        shape = permute(tensor.shape, order) if shape is None else shape
        self.forms[tensor] = Form(real, order, shape)

    def dequantize(
        self, codes: str, quantization: Quantization, dtype: DTypeLike, axis: int = 0
    ) -> str:
        per_axis = {"axis": axis} if len(quantization.scales) > 1 else {}
        return self._once("DequantizeLinear", codes, *self._grid(quantization, dtype), **per_axis)

    def _grid(self, quantization: Quantization, dtype: DTypeLike) -> tuple[str, str]:
        scales = np.squeeze(quantization.scales)
        zero_points = np.full(scales.shape, quantization.zero_point)
        return self.literal(scales, np.float32), self.literal(zero_points, dtype)

    def _once(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        key = (op_type, *inputs, *attributes.values())
        if key not in self._made:
            self._made[key] = self.emit(op_type, *inputs, **attributes)
        return self._made[key]
