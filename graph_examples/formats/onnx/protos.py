"""Small questions about ONNX's messages."""

from collections.abc import Iterator

import onnx

from graph_examples.graph import Tensor

DEFAULT_DOMAINS = ("", "ai.onnx")


def default_opset(model: onnx.ModelProto) -> int | None:
    return next((e.version for e in model.opset_import if e.domain in DEFAULT_DOMAINS), None)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def is_fixed(value: onnx.ValueInfoProto) -> bool:
    declared = value.type.tensor_type
    return declared.HasField("shape") and all(d.HasField("dim_value") for d in declared.shape.dim)


def value_info(name: str, tensor: Tensor, *, open_shape: bool = False) -> onnx.ValueInfoProto:
    """An open shape keeps its rank, unless it has no axes, which means that none is known."""
    shape = ([None] * len(tensor.shape) or None) if open_shape else tensor.shape
    element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return onnx.helper.make_tensor_value_info(name, element, shape)
