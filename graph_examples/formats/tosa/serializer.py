"""Writes the TOSA 1.0 flatbuffer: one region with one block of tensors, shapes and operators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.formats import flatbuffer
from graph_examples.formats.flatbuffer import data_vector, number_vector, table_vector
from graph_examples.graph import Shape

VERSION = (1, 0, 0)
TYPES = {
    name: code
    for code, name in enumerate(
        ("BOOL", "INT4", "INT8", "INT16", "INT32", "INT48", "FP32", "FP16", "BF16", "SHAPE"), 1
    )
}
# The schema numbers an operator and its table of attributes alike.
OPERATORS = {
    "ARGMAX": 1,
    "AVG_POOL2D": 2,
    "CONV2D": 3,
    "DEPTHWISE_CONV2D": 5,
    "MATMUL": 7,
    "MAX_POOL2D": 8,
    "CLAMP": 11,
    "ERF": 12,
    "SIGMOID": 13,
    "TANH": 14,
    "ADD": 15,
    "ARITHMETIC_RIGHT_SHIFT": 16,
    "LOGICAL_LEFT_SHIFT": 22,
    "MAXIMUM": 26,
    "MINIMUM": 27,
    "MUL": 28,
    "POW": 29,
    "SUB": 30,
    "TABLE": 31,
    "ABS": 32,
    "CEIL": 34,
    "CLZ": 35,
    "COS": 36,
    "EXP": 37,
    "FLOOR": 38,
    "LOG": 39,
    "RECIPROCAL": 42,
    "RSQRT": 43,
    "SIN": 44,
    "REDUCE_MAX": 51,
    "REDUCE_SUM": 54,
    "CONCAT": 55,
    "PAD": 56,
    "RESHAPE": 57,
    "SLICE": 59,
    "TILE": 60,
    "TRANSPOSE": 61,
    "GATHER": 62,
    "CAST": 65,
    "RESCALE": 66,
    "CONST": 67,
    "IDENTITY": 68,
    "CONST_SHAPE": 75,
}
PROPAGATE_NAN = 1
ROUNDINGS = {"single": 1, "double": 3}
_PLAIN_TYPES = {
    "BOOL": "?",
    "INT8": "i1",
    "INT16": "<i2",
    "INT32": "<i4",
    "FP32": "<f4",
    "FP16": "<f2",
    "SHAPE": "<i8",
}

Field = bool | int | str | bytes | tuple[int, ...]


def pack(values: ArrayLike, dtype: str) -> bytes:
    """Return a constant's bytes: flat, row-major and little-endian."""
    flat = np.asarray(values).reshape(-1)
    if dtype == "INT4":
        nibbles = np.pad(flat.astype(np.int8) & 0xF, (0, flat.size % 2)).astype(np.uint8)
        return bytes((nibbles[0::2] | nibbles[1::2] << 4).tobytes())
    if dtype == "INT48":
        return flat.astype("<i8").view(np.uint8).reshape(-1, 8)[:, :6].tobytes()
    if dtype == "BF16":
        bits = flat.astype(np.float32).view(np.uint32)
        nearest_even = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        return np.where(np.isnan(flat), 0x7FC0, nearest_even).astype("<u2").tobytes()
    with np.errstate(over="ignore"):
        return flat.astype(_PLAIN_TYPES[dtype]).tobytes()


@dataclass(frozen=True)
class TosaValue:
    """A tensor, or a shape if its type is SHAPE. Operators refer to it by name."""

    name: str
    shape: Shape
    dtype: str
    data: bytes = b""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Block:
    """Collects operators in running order. Values are named after `scope`."""

    def __init__(self) -> None:
        self.scope = ""
        self._values: dict[str, TosaValue] = {}
        self._operators: list[tuple[str, Sequence[TosaValue], TosaValue, Sequence[Field]]] = []

    def declare(self, name: str, shape: Shape, dtype: str, data: bytes = b"") -> TosaValue:
        while name in self._values or not name:
            name += f"_{len(self._values)}"
        self._values[name] = TosaValue(name, tuple(shape), dtype, data)
        return self._values[name]

    def constant(self, values: ArrayLike, dtype: str) -> TosaValue:
        value = self.declare(f"{self.scope}/const", np.shape(values), dtype, pack(values, dtype))
        self._operators.append(("CONST_SHAPE" if dtype == "SHAPE" else "CONST", (), value, ()))
        return value

    def add(
        self,
        operator: str,
        inputs: Sequence[TosaValue],
        *attributes: Field,
        shape: Shape | None = None,
        dtype: str | None = None,
        name: str | None = None,
    ) -> TosaValue:
        """Add an operator, and return its output.

        `attributes` are in the schema's order. The output is by default like the first input.
        """
        output = self.declare(
            name or f"{self.scope}/{operator.lower()}",
            inputs[0].shape if shape is None else shape,
            dtype or inputs[0].dtype,
        )
        self._operators.append((operator, inputs, output, attributes))
        return output

    def serialize(self, inputs: Sequence[TosaValue], outputs: Sequence[TosaValue]) -> bytes:
        values = self._values.values()
        builder = flatbuffer.start(sum(len(value.data) for value in values))

        def names(listed: Sequence[TosaValue]) -> _Offset:
            return _vector(builder, [builder.CreateSharedString(value.name) for value in listed])

        tensors = [
            _table(builder, value.name, value.shape, TYPES[value.dtype], value.data)
            for value in values
            if value.dtype != "SHAPE"
        ]
        shapes = [_table(builder, v.name, v.size, v.data) for v in values if v.dtype == "SHAPE"]
        operators = [
            _table(
                builder,
                *(OPERATORS[name], np.uint8(OPERATORS[name]), _table(builder, *attributes)),
                *(names(operands), names([output])),
            )
            for name, operands, output, attributes in self._operators
        ]
        block = _table(
            builder,
            *("main", _vector(builder, operators), _vector(builder, tensors)),
            *(names(inputs), names(outputs), _vector(builder, shapes)),
        )
        region = _table(builder, "main", _vector(builder, [block]))
        version = _table(builder, *VERSION, False)  # Not a draft.
        builder.Finish(_table(builder, version, _vector(builder, [region])), b"TOSA")
        return bytes(builder.Output())


class _Offset(int):
    """The place of a table or vector that is already written."""


def _vector(builder: Any, offsets: Sequence[int]) -> _Offset:
    return _Offset(table_vector(builder, offsets))


def _table(builder: Any, *fields: Field | np.uint8) -> _Offset:
    """Write a table. Each field's Python type says how it is stored."""
    stored = [_written_ahead(builder, field) for field in fields]
    builder.StartObject(len(stored))
    for slot, field in enumerate(stored):
        if isinstance(field, _Offset):
            builder.PrependUOffsetTRelative(field)
        elif isinstance(field, bool | np.uint8):
            builder.PrependUint8(int(field))
        else:
            builder.PrependInt32(field)
        builder.Slot(slot)
    return _Offset(builder.EndObject())


def _written_ahead(builder: Any, field: Field | np.uint8) -> int | np.uint8:
    if isinstance(field, str):
        return _Offset(builder.CreateSharedString(field))
    if isinstance(field, bytes):
        return _Offset(data_vector(builder, field))
    if isinstance(field, tuple):
        return _Offset(number_vector(builder, field))
    return field
