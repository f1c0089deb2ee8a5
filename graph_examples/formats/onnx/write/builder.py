"""An ONNX graph in the making, which knows in what order of axes it holds each of our tensors."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from graph_examples.formats.lowering.retype import recoded
from graph_examples.formats.onnx.axes import Order, natural, permute, significant
from graph_examples.graph import Constant, Graph, Shape, Tensor


@dataclass(frozen=True)
class OnnxValue:
    """An ONNX value of `shape`, with the elements of `tensor.transpose(order)` in their order."""

    name: str
    order: Order
    shape: Shape
    shifted: bool = False  # It holds int8 codes as uint8, 128 higher.


class OnnxBuilder:
    """Collects the nodes of an ONNX graph, and the value that stands for each of our tensors.

    8-bit tensors are held as codes, and each layer stands between a DQ and a Q.

    Codes between layers are always uint8: on x86-64, ONNX Runtime leaves a layer in float if its
    int8 input or output has several readers.
    """

    def __init__(self, graph: Graph, opset: int, unsigned_weights: Container[Tensor]) -> None:
        self.unsigned_weights = unsigned_weights
        self.opsets = {"": opset}
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Constant] = {}
        self.embedded = onnx.ModelProto()  # Initializers and functions of opaque nodes.
        self.forms: dict[Tensor, OnnxValue] = {}
        self.open_shapes: set[Tensor] = set()  # Those that depend on the data.
        self.layer = ""
        self.producers = graph.producers()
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
        """Add an initializer, once however many nodes read it."""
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
        """Return the order of axes in which a tensor can be had for nothing."""
        return natural(len(tensor.shape)) if tensor.constant else self.forms[tensor].order

    def arranged(
        self, tensor: Tensor, order: Order | None = None, shape: Shape | None = None
    ) -> OnnxValue:
        """Give `tensor.transpose(order).reshape(shape)`, in the type that it is held in."""
        order = natural(len(tensor.shape)) if order is None else order
        shape = permute(tensor.shape, order) if shape is None else shape
        if tensor.constant:
            constant = tensor.constant.transpose(*order).reshape(*shape)
            return OnnxValue(self.constant(constant, tensor.name), order, shape)
        form = self.forms[tensor]
        name, held = form.name, form.shape
        if significant(tensor.shape, order) != significant(tensor.shape, form.order):
            if held != permute(tensor.shape, form.order):
                name = self.reshape(name, permute(tensor.shape, form.order))
            name = self._once("Transpose", name, perm=tuple(map(form.order.index, order)))
            held = permute(tensor.shape, order)
        name = name if held == shape else self.reshape(name, shape)
        return OnnxValue(name, order, shape, form.shifted)

    def raw(self, tensor: Tensor) -> str:
        """Give the tensor in its own order and type."""
        form = self.arranged(tensor)
        return self._quantize(self.real(tensor), tensor) if form.shifted else form.name

    def real(self, tensor: Tensor, order: Order | None = None, shape: Shape | None = None) -> str:
        """Give the tensor as `arranged` does, but dequantised."""
        unsigned = recoded(tensor, np.uint8)
        form = self.arranged(unsigned if tensor.constant else tensor, order, shape)
        if tensor.quantization is None:
            return form.name
        codes = form.name
        if unsigned is not tensor and not (form.shifted or tensor.constant):
            signed = self._once("DequantizeLinear", codes, *self._grid(tensor))
            codes = self._quantize(signed, unsigned)
        return self._once("DequantizeLinear", codes, *self._grid(unsigned))

    def define(self, tensor: Tensor, real: str, order: Order, shape: Shape | None = None) -> None:
        """Record a layer's result, quantised if the tensor is."""
        unsigned = recoded(tensor, np.uint8)
        name = self._quantize(real, unsigned) if tensor.quantization else real
        shape = permute(tensor.shape, order) if shape is None else shape
        self.forms[tensor] = OnnxValue(name, order, shape, shifted=unsigned is not tensor)

    def parameter(self, tensor: Tensor, axis: int = 0) -> str:
        """Dequantised weights or bias, with one scale or one for each index along `axis`."""
        assert tensor.quantization is not None
        codes = self.constant(tensor.data, tensor.name)
        scales = np.squeeze(tensor.quantization.scales)
        # ONNX Runtime's remedy for saturation fails on layers that share their zero points.
        zeros = Constant.of(np.full(scales.shape, tensor.zero_point, tensor.dtype))
        own = self.constant(Constant.derive(codes, np.asarray, zeros), f"{codes}/zero_point")
        operands = codes, self.literal(scales, np.float32), own
        return self._once("DequantizeLinear", *operands, **({"axis": axis} if scales.ndim else {}))

    def _quantize(self, real: str, tensor: Tensor) -> str:
        return self._once("QuantizeLinear", real, *self._grid(tensor))

    def _grid(self, tensor: Tensor) -> tuple[str, str]:
        return self.literal(tensor.scale, np.float32), self.literal(tensor.zero_point, tensor.dtype)

    def _once(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        key = (op_type, *inputs, *attributes.values())
        if key not in self._made:
            self._made[key] = self.emit(op_type, *inputs, **attributes)
        return self._made[key]
