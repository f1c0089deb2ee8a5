"""Splices the ONNX nodes that an opaque node carries into the graph around it."""

from collections.abc import Callable

import onnx
import onnx.version_converter

from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.protos import default_opset, fixed_shape, subgraphs
from graph_examples.formats.onnx.write.builder import OnnxBuilder, OnnxValue
from graph_examples.graph import Node, ops
from graph_examples.support.errors import InputError

# The converter keeps these nodes as they are, though what they compute changed.
_MEANING_CHANGED_IN = {"Upsample": 11, "Resize": 11, "Hardmax": 13}


def opset_of(op: ops.Opaque) -> int:
    return default_opset(onnx.load_model_from_string(op.model)) or 0


def opaque(builder: OnnxBuilder, node: Node, op: ops.Opaque) -> None:
    model = _converted(onnx.load_model_from_string(op.model), node, builder.opsets[""])
    graph = model.graph
    names = {"": ""}
    for value, tensor in zip(graph.input, node.inputs, strict=True):
        names[value.name] = builder.raw(tensor)

    def rename(name: str) -> str:
        if name not in names:
            names[name] = builder.unique(f"{builder.layer}/{name}")
        return names[name]

    _rename_all(graph, rename, lambda op_type: builder.unique(f"{builder.layer}/{op_type}"))
    builder.nodes += graph.node
    builder.embedded.graph.initializer.extend(graph.initializer)
    builder.embedded.graph.sparse_initializer.extend(graph.sparse_initializer)
    functions = builder.embedded.functions
    functions.extend([function for function in model.functions if function not in functions])
    builder.opsets = {entry.domain: entry.version for entry in model.opset_import} | builder.opsets
    for value, tensor in zip(graph.output, node.outputs, strict=True):
        builder.forms[tensor] = OnnxValue(value.name, natural(len(tensor.shape)), tensor.shape)
        if fixed_shape(value.type) is None:
            builder.open_shapes.add(tensor)


def _converted(model: onnx.ModelProto, node: Node, opset: int) -> onnx.ModelProto:
    own = default_opset(model)
    if own in (None, opset):
        return model
    try:
        if any(own < _MEANING_CHANGED_IN.get(n.op_type, 0) for n in model.graph.node):
            raise RuntimeError("its meaning changed")
        return onnx.version_converter.convert_version(model, opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise InputError(
            f"Layer '{node.name}' is of ONNX opset {own}, and cannot be restated in opset {opset}. "
            f"Export the model from its source again, with opset {opset} or later."
        ) from error


def _rename_all(
    graph: onnx.GraphProto, rename: Callable[[str], str], node_name: Callable[[str], str]
) -> None:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    for named in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
        named.name = rename(named.name)
    for node in graph.node:
        node.name = node_name(node.op_type)
        node.input[:] = map(rename, list(node.input))
        node.output[:] = map(rename, list(node.output))
        for inner in subgraphs(node):
            _rename_all(inner, rename, node_name)
