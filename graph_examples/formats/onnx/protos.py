"""Small questions about ONNX's messages."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from graph_examples.graph import Shape, Tensor

DEFAULT_DOMAINS = ("", "ai.onnx")
_PLAIN_TYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "e", "f", "d"))
}


def default_opset(model: onnx.ModelProto) -> int | None:
    return next((e.version for e in model.opset_import if e.domain in DEFAULT_DOMAINS), None)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def value_info(name: str, tensor: Tensor, *, open_shape: bool = False) -> onnx.ValueInfoProto:
    """Describe a tensor to ONNX.

    An open shape keeps its rank, unless it has no axes, which means that none is known.
    """
    shape = ([None] * len(tensor.shape) or None) if open_shape else tensor.shape
    element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return onnx.helper.make_tensor_value_info(name, element, shape)


def numpy_type(element: int) -> np.dtype[Any] | None:
    """Return an element's NumPy type, or None for strings, bfloat16, 4-bit codes and so on."""
    return _PLAIN_TYPES.get(element)


def declared_shape(value: onnx.TypeProto) -> list[int | str] | None:
    """Return a value's shape as the file gives it.

    Each open axis is its name, which may be empty. None if even the rank is open.
    """
    if not value.tensor_type.HasField("shape"):
        return None
    return [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param
        for axis in value.tensor_type.shape.dim
    ]


def fixed_shape(value: onnx.TypeProto) -> Shape | None:
    shape = declared_shape(value)
    if shape is None or any(not isinstance(size, int) for size in shape):
        return None
    return tuple(map(int, shape))
