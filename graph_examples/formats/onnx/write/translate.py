"""Translates a graph node by node, as it stands."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import partial
from typing import Any

import onnx

from graph_examples.formats.lowering.rules import require_writable
from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.engine import byte_count
from graph_examples.formats.onnx.protos import subgraphs, value_info
from graph_examples.formats.onnx.write import detection, dynamic, indices, layers, movement, opaque
from graph_examples.formats.onnx.write.builder import OnnxBuilder, OnnxValue
from graph_examples.graph import Constant, Graph, Node, Tensor, ops
from graph_examples.graph.lengths import output_lengths
from graph_examples.graph.passes.decompose import (
    decompose,
)

USUAL_OPSET = 17
OLDEST_OPSET = 14  # What the lowerings write means the same in this and every later opset.
_LARGE_BYTES = 1024  # Shapes and scales stay in the model, where shape inference can read them.
_LOWERINGS: dict[type[ops.Op], Callable[[OnnxBuilder, Node, Any], None]] = {
    ops.Activation: layers.activation,
    ops.Affine: layers.affine,
    ops.ArgMax: indices.arg_max,
    ops.Cast: indices.cast,
    ops.ChannelShuffle: movement.channel_shuffle,
    ops.Compare: indices.compare,
    ops.Concat: movement.concat,
    ops.Conv: layers.conv,
    ops.ConvTranspose: layers.conv_transpose,
    ops.Convert: layers.convert,
    ops.Dense: layers.dense,
    ops.DetectionOutput: detection.detection_output,
    ops.Eltwise: layers.eltwise,
    ops.Gather: indices.gather,
    ops.IntegerEltwise: indices.arithmetic,
    ops.LayerNorm: layers.layer_norm,
    ops.Lrn: layers.lrn,
    ops.MatMul: layers.matmul,
    ops.Opaque: opaque.opaque,
    ops.Pad: movement.pad,
    ops.Pool: layers.pool,
    ops.Prefix: movement.prefix,
    ops.Reshape: movement.reshape,
    ops.Resize: layers.resize,
    ops.Slice: movement.slice_,
    ops.Softmax: layers.softmax,
    ops.Suppression: detection.suppression,
    ops.TopK: detection.top_k,
    ops.Transpose: movement.transpose,
    ops.Upsample: movement.upsample,
    ops.Yolo: layers.yolo,
}


@dataclass(frozen=True)
class Translation:
    """A model that lacks its large initializers, and those, not yet loaded."""

    model: onnx.ModelProto
    weights: dict[str, Constant]


def has_writer(node: Node) -> bool:
    """Whether the node has an ONNX form of its own."""
    if isinstance(node.op, ops.Resize):
        return layers.is_plain_resize(node, node.op)
    if ops.dynamic_span(node.op):
        return dynamic.has_writer(node)
    return type(node.op) in _LOWERINGS


def _fits(opset: int, node: Node) -> bool:
    """Whether a node that has a writer can use it here, and need not be decomposed after all."""
    if isinstance(node.op, ops.ConvTranspose) and node.op.groups > 1:
        # No one axis of ONNX's weights runs through the filters.
        return node.output.is_float and has_writer(node)
    return has_writer(node) and (opset >= USUAL_OPSET or not isinstance(node.op, ops.LayerNorm))


def choose_opset(graph: Graph) -> int:
    """Choose the opset of the opaque nodes, so that they stay as they are, if the rest allow."""
    opsets = [opaque.opset_of(n.op) for n in graph.nodes if isinstance(n.op, ops.Opaque)]
    newest = max(opsets, default=0)
    usable = newest >= OLDEST_OPSET or (newest and len(opsets) == len(graph.nodes))
    return newest if usable else USUAL_OPSET


def translate(
    graph: Graph, *, unsigned_weights: Container[Tensor] = (), trims: bool = False
) -> Translation:
    """Translate a graph. `unsigned_weights` are written as uint8 if they are int8.

    With `trims`, the model itself cuts each output whose length depends on the data.
    """
    opset = choose_opset(graph)
    graph = require_writable(decompose(graph, partial(_fits, opset)), has_writer, "ONNX")
    builder = OnnxBuilder(graph, opset, unsigned_weights)
    inputs = [value_info(builder.unique(tensor.name), tensor) for tensor in graph.inputs]
    output_names = [builder.unique(tensor.name) for tensor in graph.outputs]
    for value, tensor in zip(inputs, graph.inputs, strict=True):
        builder.forms[tensor] = OnnxValue(value.name, natural(len(tensor.shape)), tensor.shape)
    for node in graph.nodes:
        builder.layer = node.name
        write = dynamic.write if ops.dynamic_span(node.op) else _LOWERINGS[type(node.op)]
        write(builder, node, node.op)
    for tensor, length in output_lengths(graph).items() if trims else ():
        movement.trim(builder, tensor, length)
    _name_outputs(builder, graph, output_names)

    opsets = [onnx.helper.make_opsetid(*entry) for entry in builder.opsets.items()]
    model = builder.embedded
    model.producer_name, model.graph.name = "graph_examples", "main"
    model.ir_version = max(8, onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model.opset_import.extend(opsets)
    model.graph.node.extend(builder.nodes)
    model.graph.input.extend(inputs)
    model.graph.output.extend(
        value_info(name, tensor, open_shape=tensor in builder.open_shapes)
        for name, tensor in zip(output_names, graph.outputs, strict=True)
    )
    weights = {}
    for name, constant in builder.constants.items():
        if byte_count(constant) >= _LARGE_BYTES:
            weights[name] = constant
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(constant.load(), name))
    return Translation(model, weights)


def _name_outputs(builder: OnnxBuilder, graph: Graph, names: list[str]) -> None:
    """Give the values that leave the graph their tensors' names."""
    builder.layer = "output"
    values = [builder.raw(tensor) for tensor in graph.outputs]
    nested = any(any(subgraphs(node)) for node in builder.nodes)
    free = set() if nested else {name for node in builder.nodes for name in node.output}
    renamed = {}
    for value, name in zip(values, names, strict=True):
        renamed[value if value in free else builder.emit("Identity", value)] = name
        free.discard(value)
    for node in builder.nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
