"""The bytes of a `.tflite` file to records. Nothing in the file is trusted."""

import math
import struct
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
import tflite
from flatbuffers import flexbuffers

from graph_examples.formats.tflite.subgraph import (
    OPTION_TABLES,
    SCHEMA_VERSION,
    TYPES,
    Operator,
    Subgraph,
)
from graph_examples.graph import Constant, Quantization, Tensor
from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_MODEL_BYTES, megabytes

MAX_OPERATORS = 100_000
MAX_OPERANDS = 4096
MAX_RANK = 8
_MAX_NAME_BYTES = 512
_MAX_OPTION_BYTES = 4096
_OPERATOR_NAMES, _TYPE_NAMES = (
    {code: name for name, code in vars(enumeration).items() if name.isupper()}
    for enumeration in (tflite.BuiltinOperator, tflite.TensorType)
)
_DAMAGED = "It is cut off or damaged. Download or convert it again."


def decode(content: bytes, supported: Collection[str]) -> Subgraph:
    """The main subgraph, if all its operators are among the `supported`."""
    try:
        return _Decoder(content).subgraph(supported)
    except InputError:
        raise
    except (struct.error, AttributeError, LookupError, TypeError, ValueError) as error:
        # The schema's readers follow offsets blindly, and fail in all these ways on a bad one.
        raise InputError(_DAMAGED) from error


def _entry(table: Any, field: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{field}Length")():
        raise InputError(_DAMAGED)
    return getattr(table, field)(index)


def _numbers(table: Any, field: str, most: int) -> list[Any]:
    length = getattr(table, f"{field}Length")()
    if length > most:
        raise InputError(f"It lists {length:,} values where the limit is {most:,}. {_DAMAGED}")
    return getattr(table, f"{field}AsNumpy")().tolist() if length else []


def _text(raw: bytes | None) -> str:
    text = (raw or b"")[:_MAX_NAME_BYTES].decode(errors="replace")
    return "".join(letter if letter.isprintable() else "?" for letter in text)


class _Decoder:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._model = tflite.Model.GetRootAs(content)
        self._main = _entry(self._model, "Subgraphs", 0)
        self._tensor = cache(self._read_tensor)
        self._name = cache(self._read_name)
        self._axes: dict[Tensor, int] = {}
        self._weight_bytes = 0

    def subgraph(self, supported: Collection[str]) -> Subgraph:
        if self._model.Version() != SCHEMA_VERSION:
            raise InputError(
                f"It has schema version {self._model.Version()}, not {SCHEMA_VERSION}. "
                "Convert it again."
            )
        count = self._main.OperatorsLength()
        if count > MAX_OPERATORS:
            raise InputError(f"It has {count:,} operators, and the limit is {MAX_OPERATORS:,}.")
        tables = [self._main.Operators(index) for index in range(count)]
        missing = {self._name(table.OpcodeIndex()) for table in tables}.difference(supported)
        if missing:
            raise InputError(
                f"It uses operators that are not supported: {', '.join(sorted(missing))}. "
                "Convert the model to ONNX, whose operators all run."
            )
        operators = [self._operator(table) for table in tables]
        inputs, outputs = (self._tensors(self._main, end) for end in ("Inputs", "Outputs"))
        if not outputs:
            raise InputError(f"It has no outputs. {_DAMAGED}")
        return Subgraph(inputs, operators, outputs)

    def _read_name(self, index: int) -> str:
        code = _entry(self._model, "OperatorCodes", index)
        name = _OPERATOR_NAMES.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")
        return f"custom {_text(code.CustomCode())}" if name == "CUSTOM" else name

    def _tensors(self, table: Any, field: str) -> list[Tensor]:
        return [self._tensor(index) for index in _numbers(table, field, MAX_OPERANDS)]

    def _operator(self, table: Any) -> Operator:
        name = self._name(table.OpcodeIndex())
        indices = _numbers(table, "Inputs", MAX_OPERANDS)
        inputs = tuple(None if index == -1 else self._tensor(index) for index in indices)
        operator = Operator(
            name, inputs, (*self._tensors(table, "Outputs"),), _options(table, name)
        )
        for index, tensor in enumerate(inputs):
            if tensor in self._axes and self._axes[tensor] != operator.scale_axis(index):
                raise InputError(
                    f"Tensor '{tensor.name}' has scales along axis {self._axes[tensor]}, which is "
                    "not that of a layer's filters. Quantise it with one scale."
                )
        return operator

    def _read_tensor(self, index: int) -> Tensor:
        table = _entry(self._main, "Tensors", index)
        name, kind = _text(table.Name()) or f"tensor_{index}", _TYPE_NAMES[table.Type()]
        if kind not in TYPES or table.Sparsity():
            raise InputError(
                f"Tensor '{name}' is {'sparse' if kind in TYPES else kind.lower()}. Convert the "
                "model with dense float32, float16, uint8 or int8 tensors."
            )
        shape, dtype = tuple(_numbers(table, "Shape", MAX_RANK)), TYPES[kind]
        constant = self._constant(table.Buffer(), shape, dtype)
        quantization = None
        if dtype in (np.int8, np.uint8):
            quantization = _quantization(table.Quantization(), name, shape if constant else ())
        tensor = Tensor(name, shape, dtype, quantization, constant)
        if quantization and len(quantization.scales) > 1:
            self._axes[tensor] = table.Quantization().QuantizedDimension()
        return tensor

    def _constant(self, index: int, shape: tuple[int, ...], dtype: Any) -> Constant | None:
        buffer = _entry(self._model, "Buffers", index) if index else None
        if buffer and buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
            raw = np.frombuffer(
                self._content[buffer.Offset() : buffer.Offset() + buffer.Size()], "B"
            )
        elif buffer and buffer.DataLength():
            raw = buffer.DataAsNumpy()
        else:
            return Constant.of(np.zeros(shape, dtype)) if shape == (0,) else None
        if min(shape, default=0) < 0 or raw.size != math.prod(shape) * dtype.itemsize:
            raise InputError(_DAMAGED)
        self._weight_bytes += (
            raw.size
        )  # Tensors may share a buffer, so the file's size is no bound.
        if self._weight_bytes > MAX_MODEL_BYTES:
            raise InputError(f"Its weights exceed the limit of {megabytes(MAX_MODEL_BYTES)}.")
        return Constant.of(np.require(raw.view(dtype), requirements="A").reshape(shape))


def _quantization(table: Any, name: str, weight_shape: tuple[int, ...]) -> Quantization:
    """8-bit numbers without a scale stand for themselves."""
    most = max(weight_shape, default=1)
    scales = _numbers(table, "Scale", most) if table else []
    zero_points = set(_numbers(table, "ZeroPoint", most) if scales else []) or {0}
    if len(scales) > 1 and len(scales) != weight_shape[table.QuantizedDimension()]:
        raise InputError(_DAMAGED)
    if len(zero_points) > 1:
        raise InputError(f"Tensor '{name}' has several zero points. Quantise it symmetrically.")
    if len(scales) > 1:  # Converters give a filter of zeros the scale 0.
        scales = [scale or np.finfo(np.float32).tiny for scale in scales]
    return Quantization(tuple(scales) or (1.0,), zero_points.pop())


def _options(operator: Any, name: str) -> dict[str, Any]:
    """Every field of the operator's options, with the schema's defaults if it has none."""
    if name.startswith("custom "):
        return _custom_options(bytes(_numbers(operator, "CustomOptions", _MAX_OPTION_BYTES)))
    kind = OPTION_TABLES.get(name)
    if kind is None:
        return {}
    options, stored = getattr(tflite, kind)(), operator.BuiltinOptions()
    if stored and operator.BuiltinOptionsType() == getattr(tflite.BuiltinOptions, kind):
        options.Init(stored.Bytes, stored.Pos)
    else:
        options.Init(struct.pack("<HHi", 4, 4, 4), 4)  # A table with no fields.
    return {
        field: tuple(_numbers(options, field, MAX_RANK))
        if hasattr(options, f"{field}Length")
        else getattr(options, field)()
        for field in _fields(kind)
    }


def _custom_options(content: bytes) -> dict[str, Any]:
    """The numbers in a flexbuffer map."""
    stored = flexbuffers.GetRoot(content).AsMap
    if len(stored) > len(content):
        raise InputError(_DAMAGED)
    values = {key.AsKey: stored[key.AsKey] for key in stored.Keys}
    return {key: value.Value for key, value in values.items() if value.IsNumeric or value.IsBool}


@cache
def _fields(kind: str) -> list[str]:
    prefix = f"{kind}Add"
    return [name.removeprefix(prefix) for name in vars(tflite) if name.startswith(prefix)]
