"""Records to the bytes of a `.tflite` file."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graph_examples.formats import flatbuffer
from graph_examples.formats.flatbuffer import number_vector, table_vector
from graph_examples.formats.tflite.subgraph import (
    IDENTIFIER,
    OPTION_TABLES,
    SCHEMA_VERSION,
    Operator,
    Subgraph,
)
from graph_examples.graph import Tensor

_INT8_VERSIONS = {"CONV_2D": 3, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 4}
# For float inputs, and int8 weights with a scale for each filter.
_DYNAMIC_VERSIONS = {"CONV_2D": 5, "DEPTHWISE_CONV_2D": 6, "FULLY_CONNECTED": 12}


def encode(subgraph: Subgraph) -> bytes:
    operators = subgraph.operators
    used = [tensor for op in operators for tensor in (*op.inputs, *op.outputs) if tensor]
    names = _unique_names([*subgraph.inputs, *subgraph.outputs, *used])
    numbers = {tensor: number for number, tensor in enumerate(names)}
    axes = {t: op.scale_axis(index) for op in operators for index, t in enumerate(op.inputs)}
    builder = flatbuffer.start(sum(tensor.nbytes for tensor in names if tensor.constant))

    def indices(tensors: Any) -> int:
        return number_vector(builder, (numbers.get(tensor, -1) for tensor in tensors))

    # Arm NN wants a buffer for each tensor, even an empty one. The schema reserves the first.
    buffers = [_buffer(builder, tensor) for tensor in (None, *names)]
    notes = []
    for key, text in subgraph.metadata.items():
        notes.append(
            _table(builder, "Metadata", Name=builder.CreateString(key), Buffer=len(buffers))
        )
        buffers.append(
            _table(builder, "Buffer", Data=flatbuffer.data_vector(builder, text.encode()))
        )
    tensors = [_tensor(builder, t, names[t], numbers[t] + 1, axes.get(t, 0)) for t in names]
    codes = list(dict.fromkeys((op.name, _version(op)) for op in operators))
    steps = [
        _table(
            builder,
            "Operator",
            OpcodeIndex=codes.index((op.name, _version(op))),
            Inputs=indices(op.inputs),
            Outputs=indices(op.outputs),
            **_options(builder, op),
        )
        for op in operators
    ]
    main = _table(
        builder,
        "SubGraph",
        Tensors=table_vector(builder, tensors),
        Inputs=indices(subgraph.inputs),
        Outputs=indices(subgraph.outputs),
        Operators=table_vector(builder, steps),
        Name=builder.CreateString("main"),
    )
    model = _table(
        builder,
        "Model",
        Version=SCHEMA_VERSION,
        OperatorCodes=table_vector(builder, [_code(builder, *code) for code in codes]),
        Subgraphs=table_vector(builder, [main]),
        Description=builder.CreateString("Written by graph_examples"),
        Buffers=table_vector(builder, buffers),
        Metadata=table_vector(builder, notes),
    )
    builder.Finish(model, IDENTIFIER)
    return bytes(builder.Output())


def _unique_names(tensors: list[Tensor]) -> dict[Tensor, str]:
    """Give each tensor a name of its own, as Arm NN needs. The first keep theirs."""
    names: dict[Tensor, str] = {}
    taken = {""}
    for tensor in dict.fromkeys(tensors):
        name = tensor.name
        while name in taken:
            name += f"_{len(names)}"
        names[tensor] = name
        taken.add(name)
    return names


def _table(builder: Any, table: str, **fields: Any) -> int:
    getattr(schema, f"{table}Start")(builder)
    for name, value in fields.items():
        getattr(schema, f"{table}Add{name}")(builder, value)
    return int(getattr(schema, f"{table}End")(builder))


def _buffer(builder: Any, tensor: Tensor | None) -> int:
    if tensor is None or tensor.constant is None:
        return _table(builder, "Buffer")
    return _table(
        builder, "Buffer", Data=flatbuffer.data_vector(builder, tensor.values().tobytes())
    )


def _tensor(builder: Any, tensor: Tensor, name: str, buffer: int, axis: int) -> int:
    fields = {}
    if tensor.quantization:
        scales = tensor.quantization.scales
        fields["Quantization"] = _table(
            builder,
            "QuantizationParameters",
            Scale=number_vector(builder, scales, "<f4"),
            ZeroPoint=number_vector(builder, [tensor.zero_point] * len(scales), "<i8"),
            QuantizedDimension=axis if len(scales) > 1 else 0,
        )
    return _table(
        builder,
        "Tensor",
        Shape=number_vector(builder, tensor.shape),
        Type=getattr(schema.TensorType, tensor.dtype.name.upper()),
        Buffer=buffer,
        Name=builder.CreateString(name),
        **fields,
    )


def _options(builder: Any, operator: Operator) -> dict[str, int]:
    table = OPTION_TABLES.get(operator.name)
    if table is None:
        return {}
    fields = {
        name: number_vector(builder, value) if isinstance(value, tuple) else value
        for name, value in operator.options.items()
    }
    return {
        "BuiltinOptionsType": getattr(schema.BuiltinOptions, table),
        "BuiltinOptions": _table(builder, table, **fields),
    }


def _version(operator: Operator) -> int:
    """Choose the operator's version, so that a runtime that is too old for it refuses it."""
    name, x, options = operator.name, operator.inputs[0], operator.options
    if name == "CONV_2D" and x.shape[3:] != operator.inputs[1].shape[3:]:
        return 6
    if name == "BROADCAST_TO":  # LiteRT has no version 1 of it.
        return 2
    if name == "DEQUANTIZE" and x.dtype == np.float16:
        return 3
    if x.dtype == np.int8 and name in _INT8_VERSIONS:
        return _INT8_VERSIONS[name]
    if x.is_float and name in _DYNAMIC_VERSIONS and operator.inputs[1].quantization:
        return _DYNAMIC_VERSIONS[name]
    dilated = max(options.get(f"Dilation{axis}Factor", 1) for axis in "HW") > 1
    return 2 if name == "DEPTHWISE_CONV_2D" and dilated else 1


def _code(builder: Any, name: str, version: int) -> int:
    code = getattr(schema.BuiltinOperator, name)
    # Older runtimes, Arm NN 20.08 among them, read only the one-byte field.
    one_byte = min(code, schema.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES)
    return _table(
        builder, "OperatorCode", DeprecatedBuiltinCode=one_byte, BuiltinCode=code, Version=version
    )
