"""Translates a graph node by node, as it stands."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import onnx

from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.engine import byte_count
from graph_examples.formats.onnx.protos import subgraphs, value_info
from graph_examples.formats.onnx.write import detection, layers, movement, opaque
from graph_examples.formats.onnx.write.draft import Draft, Form
from graph_examples.graph import Constant, Graph, Node, Tensor, ops

USUAL_OPSET = 17
OLDEST_OPSET = 14  # What the lowerings write means the same in this and every later opset.
_LARGE_BYTES = 1024  # Shapes and scales stay in the model, where shape inference can read them.
_LOWERINGS: dict[type[ops.Op], Callable[[Draft, Node, Any], None]] = {
    ops.Activation: layers.activation,
    ops.Affine: layers.affine,
    ops.ChannelShuffle: movement.channel_shuffle,
    ops.Concat: movement.concat,
    ops.Conv: layers.conv,
    ops.ConvTranspose: layers.conv_transpose,
    ops.Convert: layers.convert,
    ops.Dense: layers.dense,
    ops.DetectionOutput: detection.detection_output,
    ops.Eltwise: layers.eltwise,
    ops.Lrn: layers.lrn,
    ops.Opaque: opaque.opaque,
    ops.Pad: movement.pad,
    ops.Pool: layers.pool,
    ops.Reshape: movement.reshape,
    ops.Slice: movement.slice_,
    ops.Softmax: layers.softmax,
    ops.Transpose: movement.transpose,
    ops.Upsample: movement.upsample,
    ops.Yolo: layers.yolo,
}


@dataclass(frozen=True)
class Translation:
    """A model that lacks its large initializers, and those, not yet loaded."""

    model: onnx.ModelProto
    weights: dict[str, Constant]


def choose_opset(graph: Graph) -> int:
    """That of the opaque nodes, which are best left as they are, if the other nodes allow it."""
    opsets = [opaque.opset_of(n.op) for n in graph.nodes if isinstance(n.op, ops.Opaque)]
    newest = max(opsets, default=0)
    usable = newest >= OLDEST_OPSET or (newest and len(opsets) == len(graph.nodes))
    return newest if usable else USUAL_OPSET


def translate(graph: Graph, *, unsigned_weights: Container[Tensor] = ()) -> Translation:
    """`unsigned_weights` are written as uint8 if they are int8."""
    draft = Draft(graph, choose_opset(graph), unsigned_weights)
    inputs = [value_info(draft.unique(tensor.name), tensor) for tensor in graph.inputs]
    output_names = [draft.unique(tensor.name) for tensor in graph.outputs]
    for value, tensor in zip(inputs, graph.inputs, strict=True):
        draft.forms[tensor] = Form(value.name, natural(len(tensor.shape)), tensor.shape)
    for node in graph.nodes:
        draft.layer = node.name
        _LOWERINGS[type(node.op)](draft, node, node.op)
    _name_outputs(draft, graph, output_names)

    opsets = [onnx.helper.make_opsetid(*entry) for entry in draft.opsets.items()]
    model = draft.embedded
    model.producer_name, model.graph.name = "graph_examples", "main"
    model.ir_version = max(8, onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True))
    model.opset_import.extend(opsets)
    model.graph.node.extend(draft.nodes)
    model.graph.input.extend(inputs)
    model.graph.output.extend(
        value_info(name, tensor, open_shape=tensor in draft.open_shapes)
        for name, tensor in zip(output_names, graph.outputs, strict=True)
    )
    weights = {}
    for name, constant in draft.constants.items():
        if byte_count(constant) >= _LARGE_BYTES:
            weights[name] = constant
        else:
            model.graph.initializer.append(onnx.numpy_helper.from_array(constant.load(), name))
    return Translation(model, weights)


def _name_outputs(draft: Draft, graph: Graph, names: list[str]) -> None:
    """Give the values that leave the graph their tensors' names."""
    draft.layer = "output"
    values = [draft.raw(tensor) for tensor in graph.outputs]
    nested = any(any(subgraphs(node)) for node in draft.nodes)
    free = set() if nested else {name for node in draft.nodes for name in node.output}
    renamed = {}
    for value, name in zip(values, names, strict=True):
        renamed[value if value in free else draft.emit("Identity", value)] = name
        free.discard(value)
    for node in draft.nodes:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [renamed.get(name, name) for name in node.output]
