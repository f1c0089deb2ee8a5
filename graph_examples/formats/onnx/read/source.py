"""Loads an ONNX file and the data beside it, and trusts neither."""

import copy
import heapq
import math
import mmap
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from graph_examples.formats.identify import file_size, read_whole
from graph_examples.formats.onnx.protos import numpy_type, subgraphs
from graph_examples.graph import Constant, Tensor
from graph_examples.support.errors import GraphError, InputError
from graph_examples.support.limits import MAX_MODEL_BYTES, megabytes, require_memory

MAX_FILE_BYTES = 2**31 - 1  # Where protocol buffers end.


@dataclass(frozen=True)
class Source:
    """A loaded ONNX file.

    `model` keeps only those initializers that NumPy cannot hold; the rest are `constants`.
    """

    model: onnx.ModelProto
    constants: dict[str, Tensor]


def load(path: Path) -> Source:
    model = _parse(path)
    graph, beside = model.graph, _ExternalData(path)
    _sort_nodes(graph)
    constants, others = {}, []
    for tensor in graph.initializer:
        if numpy_type(tensor.data_type) is None:
            others.append(tensor)
        else:
            constants[tensor.name] = constant_of(tensor, beside.take(tensor))
    del graph.initializer[:]
    graph.initializer.extend(others)
    for tensor in (*_in_graph(graph), *_in_functions(model.functions)):
        if (content := beside.take(tensor)) is not None:
            if beside.embedded(len(content)) > MAX_FILE_BYTES // 2:
                raise GraphError(f"Tensor '{tensor.name}' is too large for its type or its place.")
            tensor.raw_data = bytes(content)
    # A message frees nothing until it goes, so keep a copy that never held the weights.
    return Source(onnx.load_model_from_string(model.SerializeToString()), constants)


def constant_of(tensor: onnx.TensorProto, content: memoryview | None = None) -> Tensor:
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a negative size")
        if content is None:
            values = onnx.numpy_helper.to_array(tensor)
        else:
            values = np.frombuffer(content, numpy_type(tensor.data_type)).reshape(tensor.dims)
    except (ValueError, TypeError) as error:
        raise GraphError(
            f"The data of tensor '{tensor.name}' does not fit its shape {tuple(tensor.dims)}."
        ) from error
    return Tensor.of(tensor.name, Constant.of(values))


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Put each node after those that it reads from, and otherwise keep the file's order.

    The standard asks for that order, but converters to float16 break it, and runtimes allow it.
    """
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    sources = [[makers[name] for name in node.input if name in makers] for node in graph.node]
    if all(source < place for place, before in enumerate(sources) for source in before):
        return
    sorter = TopologicalSorter(dict(enumerate(sources)))
    try:
        sorter.prepare()
    except CycleError as error:
        raise GraphError("Its nodes read from one another in a circle.") from error
    ready: list[int] = []
    nodes = []
    while sorter.is_active():
        for place in sorter.get_ready():
            heapq.heappush(ready, place)
        place = heapq.heappop(ready)
        nodes.append(copy.copy(graph.node[place]))
        sorter.done(place)
    del graph.node[:]
    graph.node.extend(nodes)


def _parse(path: Path) -> onnx.ModelProto:
    size = file_size(path)
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} takes {megabytes(size)}, and an ONNX file holds at most 2 GiB. "
            "Export it with its weights as external data."
        )
    require_memory(str(path), loading=3 * size)
    content = read_whole(path)
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    # The opsets come after the graph, so a file that was cut between two fields lacks them.
    # A name that is not UTF-8 reads as bytes.
    names = (*(entry.domain for entry in model.opset_import), *_names(model.graph))
    if not (model.graph.output and model.opset_import) or bytes in map(type, names):
        raise InputError(
            f"{path} is cut off, damaged or not an ONNX model. Download or export it again."
        )
    return model


class _ExternalData:
    """Maps the files that hold a model's weights, which must lie in or under its folder."""

    def __init__(self, model: Path) -> None:
        self._model = model
        # A download cache links the model and its data alike into one store.
        self._folders = model.parent.resolve(), model.resolve().parent
        self._files: dict[str, memoryview] = {}
        self._taken = self._embedded = 0

    def take(self, tensor: onnx.TensorProto) -> memoryview | None:
        """Return a tensor's bytes if they lie outside the model, and unlink it from them."""
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return None
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in self._files:
            self._files[location] = self._map(location)
        whole, dtype = self._files[location], numpy_type(tensor.data_type)
        try:
            start = int(entries.get("offset", 0))
            usual = len(whole) - start if dtype is None else math.prod(tensor.dims) * dtype.itemsize
            length = int(entries.get("length", usual))
        except ValueError:
            start = length = -1
        if min(start, length) < 0 or start + length > len(whole):
            raise InputError(
                f"{self._model} wants tensor '{tensor.name}' from past the end of {location}. "
                "Download or export both files again."
            )
        self._taken += length
        if self._taken > MAX_MODEL_BYTES:
            raise InputError(
                f"{self._model} has over {megabytes(MAX_MODEL_BYTES)} of weights, which is the "
                "limit. Use a smaller model or data type."
            )
        del tensor.external_data[:]
        tensor.ClearField("data_location")
        return whole[start : start + length]

    def embedded(self, size: int) -> int:
        """Count bytes that are copied into the model, and return their total."""
        self._embedded += size
        return self._embedded

    def _map(self, location: str) -> memoryview:
        try:
            file = (self._model.parent / location).resolve()
            escapes = os.path.isabs(location) or ".." in Path(location).parts
            if escapes or not any(map(file.is_relative_to, self._folders)):
                raise InputError(
                    f"{self._model} names data outside its folder: {location!r}. "
                    "Keep external data in the model's own folder."
                )
            if not file.is_file():
                raise FileNotFoundError
            with open(file, "rb") as stream:
                return memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
        except InputError:
            raise
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{self._model} keeps weights in {location!r}, which is missing, empty or "
                "unreadable. Put that file beside the model."
            ) from error


def _names(graph: onnx.GraphProto) -> Iterator[str]:
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield from (value.name, *(axis.dim_param for axis in value.type.tensor_type.shape.dim))
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        yield from (tensor.name, *(entry.value for entry in tensor.external_data))
    for node in graph.node:
        yield from (node.name, node.op_type, node.domain, *node.input, *node.output)
        for inner in subgraphs(node):
            yield from _names(inner)


def _in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    yield from _in_attributes(attribute for node in graph.node for attribute in node.attribute)


def _in_functions(functions: Iterable[onnx.FunctionProto]) -> Iterator[onnx.TensorProto]:
    for function in functions:
        yield from _in_attributes(function.attribute_proto)
        for node in function.node:
            yield from _in_attributes(node.attribute)


def _in_attributes(attributes: Iterable[onnx.AttributeProto]) -> Iterator[onnx.TensorProto]:
    for attribute in attributes:
        yield from (attribute.t, *attribute.tensors)
        for sparse in (attribute.sparse_tensor, *attribute.sparse_tensors):
            yield from (sparse.values, sparse.indices)
        for graph in (attribute.g, *attribute.graphs):
            yield from _in_graph(graph)
