"""The bytes of a `.tflite` file to records. Nothing in the file is trusted."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from graph_examples.formats.tflite.read import layouts
from graph_examples.formats.tflite.read.outline import Outline, Port, choose_signature
from graph_examples.formats.tflite.read.sparse import densify
from graph_examples.formats.tflite.subgraph import (
    COMPOSITE,
    DETECTION,
    KEEP_CODES,
    LSTM,
    OPTION_TABLES,
    OPTIONS_UNDERSTOOD,
    RESOURCE_OPERATORS,
    SAME,
    SCHEMA_VERSION,
    TRANSPOSED_WITH_BIAS,
    TYPES,
    Operator,
    Subgraph,
)
from graph_examples.graph import Array, Constant, Quantization, Tensor
from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_MODEL_BYTES, megabytes

MAX_OPERATORS = 100_000
MAX_OPERANDS = 4096
MAX_RANK = 8
_MAX_METADATA_ENTRIES = 16
_MAX_NESTING = 16  # Of composites.
_MAX_NAME_BYTES = 512
_MAX_OPTION_BYTES = 4096
_OPERATOR_NAMES, _TYPE_NAMES = (
    {code: name for name, code in vars(enumeration).items() if name.isupper()}
    for enumeration in (schema.BuiltinOperator, schema.TensorType)
)
_DAMAGED = "It is cut off or damaged. Download or convert it again."
_TAKE_PLAIN_BYTES = KEEP_CODES | {
    "ARG_MAX",
    "ARG_MIN",
    "CAST",
    "CONCATENATION",
    "PACK",
    "SHAPE",
    "TOPK_V2",
    COMPOSITE,
}
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_WIDEN_A_TABLE = ("BATCH_MATMUL", "EMBEDDING_LOOKUP")
_SIDES = ("Inputs", "Outputs")
_NO_FIELDS = struct.pack("<HHi", 4, 4, 4)


class Unsupported(InputError):
    """The file may be sound, but our operators cannot do what its `operators` ask."""

    def __init__(self, message: str, operators: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.operators = operators


@dataclass(frozen=True)
class _Scales:
    """A tensor's quantisation as the file has it: one scale, or one for each index of `axis`."""

    scales: list[float]
    zero_points: list[int]
    axis: int

    def spread(self, rank: int) -> tuple[Array, Array]:
        """Return the scales and the zero points, shaped to broadcast over the tensor."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        scales, zero_points = np.array(self.scales, np.float32), np.array(self.zero_points)
        return scales.reshape(shape), zero_points.reshape(shape)

    def dequantized(self, codes: Tensor) -> Tensor:
        def dequantize(values: Array, scales: Array, zero_points: Array) -> Array:
            return np.asarray((values.astype(np.int64) - zero_points).astype(np.float32) * scales)

        parts = codes.data, *map(Constant.of, self.spread(len(codes.shape)))
        return Tensor.of(codes.name, Constant.derive("dequantize", dequantize, *parts, dtype="f4"))


_NO_SCALES = _Scales([], [], 0)


def decode(content: bytes, signature: str | None = None) -> Subgraph:
    """Decode a signature's subgraph. An operator that our records cannot hold has a `refusal`."""
    with watching_for_damage():
        return _Decoder(content, signature).subgraph()


def outline(content: bytes, signature: str | None = None) -> Outline:
    """Decode what does not depend on our having the subgraph's operators."""
    with watching_for_damage():
        return _Decoder(content, signature).outline()


def signature_names(content: bytes) -> list[str]:
    """Name the file's signatures."""
    with watching_for_damage():
        return list(_signatures(schema.Model.GetRootAs(content)))


def metadata_entries(content: bytes) -> dict[str, bytes]:
    """Read the file's first entries of metadata, by their names."""
    found, model = {}, schema.Model.GetRootAs(content)
    for index in range(min(model.MetadataLength(), _MAX_METADATA_ENTRIES)):
        entry = model.Metadata(index)
        buffer = _entry(model, "Buffers", entry.Buffer())
        found[_text(entry.Name())] = buffer.DataAsNumpy().tobytes() if buffer.DataLength() else b""
    return found


@contextmanager
def watching_for_damage() -> Iterator[None]:
    """Turn the errors of reading a damaged flatbuffer into one InputError."""
    try:
        yield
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


def _name_of(tensor: Any, index: int) -> str:
    return _text(tensor.Name()) or f"tensor_{index}"


def _entries(table: Any, field: str) -> list[Any]:
    length = getattr(table, f"{field}Length")()
    if length > MAX_OPERANDS:
        raise InputError(_DAMAGED)
    return [getattr(table, field)(index) for index in range(length)]


def _signatures(model: Any) -> dict[str, Any]:
    return {_text(table.SignatureKey()): table for table in _entries(model, "SignatureDefs")}


class _Decoder:
    """Reads a signature's subgraph, or with a `caller` the subgraph at the place `body`."""

    def __init__(
        self, content: bytes, signature: str | None, caller: "_Decoder | None" = None, body: int = 0
    ) -> None:
        self._content = content
        self._model = schema.Model.GetRootAs(content)
        self._signatures = _signatures(self._model)
        self._chosen = choose_signature(list(self._signatures), signature)
        self._signature = None if self._chosen is None else self._signatures[self._chosen]
        self._place = self._signature.SubgraphIndex() if self._signature else 0
        self._root: _Decoder = caller._root if caller else self
        self._nesting: int = caller._nesting + 1 if caller else 0
        if caller:
            self._signature, self._place = None, body
        self._main = _entry(self._model, "Subgraphs", self._place)
        self._operator_count = 0
        self._numbers: dict[Tensor, int] = {}
        self._has_dynamic_range = False
        self._tensor = cache(self._numbered_tensor)
        self._unreadable: dict[Tensor, str] = {}
        self._name = cache(self._read_name)
        self._scales: dict[Tensor, _Scales] = {}
        self._same_as: dict[int, int] = {}
        self._weight_bytes = 0

    def subgraph(self) -> Subgraph:
        if self._model.Version() != SCHEMA_VERSION:
            raise InputError(
                f"It has schema version {self._model.Version()}, not {SCHEMA_VERSION}. "
                "Convert it again."
            )
        tables = self._operator_tables()
        self._root._operator_count += len(tables)
        if self._root._operator_count > MAX_OPERATORS or self._nesting > _MAX_NESTING:
            raise InputError(f"Its composites are too many, or nested too deeply. {_DAMAGED}")
        operators = [
            op for place, table in enumerate(tables) if (op := self._operator(table, place))
        ]
        inputs, outputs = (
            [self._tensor(index) for index, _ in self._ports(side)] for side in _SIDES
        )
        if not outputs and not self._nesting:
            raise InputError(f"It has no outputs. {_DAMAGED}")
        entries = {} if self._nesting else metadata_entries(self._content)
        metadata = {key: value.decode(errors="replace") for key, value in entries.items()}
        return Subgraph(
            inputs, operators, outputs, metadata, self._has_dynamic_range, self._numbers
        )

    def _operator_tables(self) -> list[Any]:
        count = self._main.OperatorsLength()
        if count > MAX_OPERATORS:
            raise InputError(f"It has {count:,} operators, and the limit is {MAX_OPERATORS:,}.")
        return [self._main.Operators(index) for index in range(count)]

    def _ports(self, side: str) -> list[tuple[int, str | None]]:
        """List the inputs or the outputs, each as its tensor's number and its signature's name.

        LiteRT reaches a later subgraph only through its signature, which it orders by name.
        """
        entries = _entries(self._signature, side) if self._signature else []
        named = sorted((_text(entry.Name()), entry.TensorIndex()) for entry in entries)
        if self._place and self._signature:
            return [(index, alias) for alias, index in named]
        aliases = {index: alias for alias, index in named}
        return [(index, aliases.get(index)) for index in _numbers(self._main, side, MAX_OPERANDS)]

    def outline(self) -> Outline:
        tensors = [self._main.Tensors(index) for index in range(self._main.TensorsLength())]
        names = {*map(self._name, range(self._model.OperatorCodesLength()))}
        inputs, outputs = map(self._ports, _SIDES)
        links = self._links(tensors) if names & {"TRANSPOSE", "RESHAPE"} else []
        planar = layouts.channels_first(links, [i for i, _ in inputs], [i for i, _ in outputs])

        def port(index: int, alias: str | None) -> Port:
            table = _entry(self._main, "Tensors", index)
            shape, sizes = (_numbers(table, key, MAX_RANK) for key in ("Shape", "ShapeSignature"))
            open_axes = tuple(axis for axis, size in enumerate(sizes) if size < 0)
            name = _name_of(table, index)
            return Port(index, name, alias, tuple(shape), open_axes, index in planar)

        return Outline(
            [port(*entry) for entry in inputs],
            [port(*entry) for entry in outputs],
            "ASSIGN_VARIABLE" in names or any(table.IsVariable() for table in tensors),
            tuple(self._signatures),
            self._chosen,
            self._place,
        )

    def _links(self, tensors: list[Any]) -> list[layouts.Link]:
        """List the ways from one tensor of four axes to another."""
        links = []
        for table in self._operator_tables():
            name = self._name(table.OpcodeIndex())
            inputs, outputs = (_numbers(table, side, MAX_OPERANDS) for side in _SIDES)
            order = self._tensor(inputs[1]) if name == "TRANSPOSE" and len(inputs) > 1 else None
            axes = tuple(order.values().ravel().tolist()) if order and order.constant else ()
            sources = [i for i in inputs if i >= 0 and tensors[i].ShapeLength() == 4]
            for source, result in product(sources, outputs):
                shapes = [tuple(_numbers(tensors[i], "Shape", MAX_RANK)) for i in (source, result)]
                if len(shapes[1]) == 4:
                    links.append(layouts.link(name, source, result, shapes, axes))
        return list(filter(None, links))

    def _read_name(self, index: int) -> str:
        code = _entry(self._model, "OperatorCodes", index)
        # Old writers fill only the one-byte field, and some new ones only the wide one.
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        name = _OPERATOR_NAMES.get(number, f"number {number}")
        return f"custom {_text(code.CustomCode())}" if name == "CUSTOM" else name

    def _tensors(self, table: Any, field: str) -> list[Tensor]:
        return [self._tensor(index) for index in _numbers(table, field, MAX_OPERANDS)]

    def _operator(self, table: Any, place: int) -> Operator | None:
        name = self._name(table.OpcodeIndex())
        if name == "DENSIFY":  # Sparse weights are dense once read, so its readers take them.
            (made,), (stored,) = (_numbers(table, side, 1) for side in ("Outputs", "Inputs"))
            self._same_as[made] = stored
            return None
        indices = _numbers(table, "Inputs", MAX_OPERANDS)
        inputs = tuple(None if index == -1 else self._tensor(index) for index in indices)
        operator = Operator(name, inputs, (*self._tensors(table, "Outputs"),), place=place)
        try:
            calls = name in (COMPOSITE, "CALL_ONCE")
            options: dict[str, Any] = self._body(table, name) if calls else _options(table, name)
            if name in RESOURCE_OPERATORS:  # They only move values, and no layer sees a handle.
                return replace(operator, options=options)
            if name == LSTM:
                cells = (self._scales[x] for x in inputs[19:20] if x in self._scales)
                options["CellScale"] = next((cell.scales[0] for cell in cells), None)
                options["Intermediates"] = self._tensors(table, "Intermediates")
            return self._checked(replace(operator, options=options))
        except Unsupported as error:
            return replace(operator, refusal=str(error))

    def _body(self, table: Any, name: str) -> dict[str, Subgraph]:
        """Read the operators that define a composite, or that give variables their first values."""
        if name == COMPOSITE:
            stored, options = table.BuiltinOptions2(), schema.StableHLOCompositeOptions()
            options.Init(stored.Bytes, stored.Pos)
            place = options.DecompositionSubgraphIndex()
        else:
            stored = table.BuiltinOptions()
            place = _values("CallOnceOptions", stored.Bytes, stored.Pos)["InitSubgraphIndex"]
        body = _Decoder(self._content, self._chosen, self, place).subgraph()
        self._has_dynamic_range |= body.has_dynamic_range
        return {"Body": body}

    def _checked(self, operator: Operator) -> Operator:
        name, inputs = operator.name, operator.inputs
        for tensor in (*inputs, *operator.outputs):
            if tensor in self._unreadable:
                raise Unsupported(self._unreadable[tensor])
        for tensor in filter(None, (*inputs, *operator.outputs)):
            if tensor.constant is None and len(self._scales.get(tensor, _NO_SCALES).scales) > 1:
                return self._along_an_axis(operator, tensor)
            if tensor.quantization and tensor not in self._scales and name not in _TAKE_PLAIN_BYTES:
                raise Unsupported(
                    f"Operator {name} computes with '{tensor.name}', which is 8-bit but has no "
                    "scale. Quantise the model again."
                )
        operands = (self._operand(operator, index) for index in range(len(inputs)))
        return replace(operator, inputs=tuple(operands))

    def _along_an_axis(self, operator: Operator, codes: Tensor) -> Operator:
        """Hand the scales of a variable that has several to the operator that converts it."""
        others = [x for x in (*operator.inputs, *operator.outputs) if x is not codes]
        converts = operator.name in ("QUANTIZE", "DEQUANTIZE") and codes.quantization
        if not (converts and all(x and x.dtype == np.float32 for x in others)):
            raise Unsupported(
                f"Operator {operator.name} has '{codes.name}' with a scale for each channel. "
                "Quantise it with one scale."
            )
        return replace(operator, options={"Scales": self._scales[codes].spread(len(codes.shape))})

    def _operand(self, operator: Operator, index: int) -> Tensor | None:
        """Return an operator's input. Quantised constants that it reads as floats become floats."""
        tensor: Tensor | None = operator.inputs[index]
        if tensor is None or tensor.constant is None or tensor not in self._scales:
            return tensor
        stored, name = self._scales[tensor], operator.name
        is_weights = (name in _WEIGHTED and index == 1) or (name == LSTM and 1 <= index <= 8)
        if _multiplies_codes(operator, index, stored):
            return tensor
        if name == "DEQUANTIZE" or (name in _WIDEN_A_TABLE and operator.outputs[0].is_float):
            self._has_dynamic_range |= name == "BATCH_MATMUL"
            return stored.dequantized(tensor)
        if is_weights and operator.outputs[0].is_float:
            if any(stored.zero_points) or tensor.dtype != np.int8:
                raise Unsupported(
                    f"Float layer {name} has weights '{tensor.name}' that are not symmetric int8, "
                    "which LiteRT assumes. Quantise them so, or put a DEQUANTIZE before the layer."
                )
            self._has_dynamic_range = True
            return stored.dequantized(tensor)
        if tensor.quantization and len(set(stored.zero_points)) > 1:
            raise Unsupported(
                f"Tensor '{tensor.name}' has several zero points. Quantise it symmetrically."
            )
        along_filters = is_weights and stored.axis == operator.scale_axis(index)
        if tensor.quantization and len(stored.scales) > 1 and not along_filters:
            raise Unsupported(
                f"Tensor '{tensor.name}' has scales along axis {stored.axis}, which is "
                "not that of a layer's filters. Quantise it with one scale."
            )
        return tensor

    def _numbered_tensor(self, index: int) -> Tensor:
        """Read a tensor. One that we cannot hold has no type, and only LiteRT can use it."""
        try:
            tensor = self._read_tensor(index)
        except Unsupported as error:
            tensor = Tensor(_name_of(self._main.Tensors(index), index), (), np.dtype(object))
            self._unreadable[tensor] = str(error)
        self._numbers[tensor] = index
        return tensor

    def _read_tensor(self, index: int) -> Tensor:
        table = _entry(self._main, "Tensors", self._same_as.get(index, index))
        name = _name_of(table, index)
        kind = _TYPE_NAMES.get(table.Type(), f"of type number {table.Type()}")
        shape = tuple(_numbers(table, "Shape", MAX_RANK))
        dtype = TYPES.get("INT8" if kind == "INT4" else kind)
        constant = None if dtype is None else self._constant(table, shape, kind)
        if dtype is None or (kind == "INT4" and (constant is None or table.Sparsity())):
            raise Unsupported(
                f"Tensor '{name}' is {kind.lower()}. Convert the model with float32, float16, "
                "uint8 or int8 tensors."
            )
        stored = None
        if dtype.kind in "iu":
            stored = _scales(table.Quantization(), name, shape)
        # Only weights keep several scales. A variable that has them is held as plain bytes.
        kept = stored if constant or not stored or len(stored.scales) == 1 else None
        quantization = _quantization(kept) if dtype in (np.int8, np.uint8) else None
        tensor = Tensor(name, shape, dtype, quantization, constant)
        if stored:
            self._scales[tensor] = stored
        return tensor

    def _constant(self, table: Any, shape: tuple[int, ...], kind: str) -> Constant | None:
        index, sparsity = table.Buffer(), table.Sparsity()
        buffer = _entry(self._model, "Buffers", index) if index else None
        if buffer and buffer.Offset() > 1:  # Large models keep their weights after the flatbuffer.
            raw = np.frombuffer(
                self._content[buffer.Offset() : buffer.Offset() + buffer.Size()], "B"
            )
        elif buffer and buffer.DataLength():
            raw = buffer.DataAsNumpy()
        else:
            return Constant.of(np.zeros(shape, TYPES[kind])) if shape == (0,) else None
        count = math.prod(shape)
        size = (count + 1) // 2 if kind == "INT4" else count * TYPES[kind].itemsize
        if min(shape, default=0) < 0 or (raw.size != size and not sparsity):
            raise InputError(_DAMAGED)
        self._root._weight_bytes += (
            size  # Tensors may share a buffer, so the file's size is no bound.
        )
        if self._root._weight_bytes > MAX_MODEL_BYTES:
            raise InputError(f"Its weights exceed the limit of {megabytes(MAX_MODEL_BYTES)}.")
        if kind == "INT4":
            unpack = partial(_unpack_int4, count)
            return Constant.derive("int4", unpack, Constant.of(raw), shape=shape, dtype=np.int8)
        values = np.require(raw.view(TYPES[kind]), requirements="A")
        return Constant.of(densify(values, sparsity, shape) if sparsity else values.reshape(shape))


def _multiplies_codes(operator: Operator, index: int, stored: _Scales) -> bool:
    """Whether an input is the weights of a dynamic-range layer that we run as LiteRT does."""
    name, weights = operator.name, operator.inputs[index]
    if index != 1 or operator.outputs[0].dtype != np.float32:
        return False
    if weights.dtype != np.int8 or any(stored.zero_points):
        return False
    axis = operator.scale_axis(index)
    if name == "BATCH_MATMUL" and len(weights.shape) == 2:
        axis = 0 if operator.options["AdjY"] else 1
    elif name not in _WEIGHTED:
        return False
    if len(stored.scales) == 1:  # Its depthwise kernel reads a scale for each filter regardless.
        return name != "DEPTHWISE_CONV_2D" or weights.shape[3:] == (1,)
    return stored.axis == axis


def _unpack_int4(count: int, packed: Array) -> Array:
    """Two signed values from each byte, the low half first."""
    halves = np.stack([packed << 4, packed], axis=1).view(np.int8) >> 4
    return np.asarray(halves.reshape(-1)[:count])


def _scales(table: Any, name: str, shape: tuple[int, ...]) -> _Scales | None:
    if table is None:
        return None
    if table.DetailsType():
        raise Unsupported(
            f"Tensor '{name}' is quantised in blocks, or by a custom scheme. Quantise it with "
            "one scale, or one for each channel."
        )
    most = max(shape, default=1)
    scales = _numbers(table, "Scale", max(most, 1))
    if not scales:
        return None
    zero_points = _numbers(table, "ZeroPoint", len(scales)) or [0]
    axis = table.QuantizedDimension() if len(scales) > 1 and len(shape) > 1 else 0
    fits = len(scales) == 1 or (axis >= 0 and len(scales) == shape[axis])
    if not fits or len(zero_points) not in (1, len(scales)):
        raise InputError(_DAMAGED)
    return _Scales(scales, zero_points, axis)


def _quantization(stored: _Scales | None) -> Quantization:
    """Make an 8-bit tensor's quantisation. Numbers without a scale stand for themselves."""
    if stored is None:
        return Quantization((1.0,))
    scales = stored.scales
    if len(scales) > 1:  # Converters give a filter of zeros the scale 0.
        scales = [scale or float(np.finfo(np.float32).tiny) for scale in scales]
    return Quantization(tuple(scales), stored.zero_points[0])


def _options(operator: Any, name: str) -> dict[str, Any]:
    """Read every field of the operator's options, with the schema's defaults if it has none."""
    if name in (TRANSPOSED_WITH_BIAS, DETECTION):
        content = bytes(_numbers(operator, "CustomOptions", _MAX_OPTION_BYTES))
        return (_window_options if name == TRANSPOSED_WITH_BIAS else _custom_options)(content)
    kind = OPTION_TABLES.get(name)
    if kind is None:
        return {}
    options, stored = _defaults(kind), operator.BuiltinOptions()
    # LiteRT, too, passes over a table of another operator's kind.
    if stored and operator.BuiltinOptionsType() == getattr(schema.BuiltinOptions, kind):
        options = _values(kind, stored.Bytes, stored.Pos)
    for field in options.keys() - OPTIONS_UNDERSTOOD:
        if options[field] != _defaults(kind)[field]:
            raise Unsupported(
                f"Operator {name} sets the option {field}, which is not supported. "
                "Convert the model without it."
            )
    return options


def _defaults(kind: str) -> dict[str, Any]:
    return _values(kind, _NO_FIELDS, 4)


def _values(kind: str, content: bytes, position: int) -> dict[str, Any]:
    table = getattr(schema, kind)()
    table.Init(content, position)
    return {
        field: tuple(_numbers(table, field, _MAX_OPTION_BYTES))
        if hasattr(table, f"{field}Length")
        else getattr(table, field)()
        for field in _fields(kind)
    }


def _window_options(content: bytes) -> dict[str, Any]:
    """Read the C structure that MediaPipe stores, in which the kinds of padding count from 1."""
    padding, across, down = struct.unpack_from("<3i", content)
    return {"Padding": SAME + padding - 1, "StrideH": down, "StrideW": across}


def _custom_options(content: bytes) -> dict[str, Any]:
    """Read the numbers in a flexbuffer map."""
    stored = flexbuffers.GetRoot(content).AsMap
    if len(stored) > len(content):
        raise InputError(_DAMAGED)
    values = {key.AsKey: stored[key.AsKey] for key in stored.Keys}
    return {key: value.Value for key, value in values.items() if value.IsNumeric or value.IsBool}


@cache
def _fields(kind: str) -> list[str]:
    prefix = f"{kind}Add"
    return [name.removeprefix(prefix) for name in vars(schema) if name.startswith(prefix)]
