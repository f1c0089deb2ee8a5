"""Writes a graph as plain NCHW ONNX, with 8-bit layers in QDQ form."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from graph_examples.formats.onnx.engine import byte_count, placeholder
from graph_examples.formats.onnx.write.translate import has_writer, translate
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.support.files import atomic_write, write_bytes
from graph_examples.support.limits import require_memory

MAX_EMBEDDED_BYTES = 2**31 - 2**24  # Protocol buffers end at 2 GiB.
_PAGE_BYTES = 4096


def write_onnx(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write an ONNX file. Past 2 GiB, the weights go beside it, with `.data` added to its name."""
    metadata, graph = graph.metadata, optimize(graph, residuals=False, supports=has_writer)
    translation = translate(graph, unsigned_weights=_shared_weights(graph), trims=True)
    model, weights = translation.model, translation.weights
    onnx.helper.set_model_props(model, metadata)
    size = model.ByteSize() + sum(map(byte_count, weights.values()))
    if size <= MAX_EMBEDDED_BYTES:
        require_memory("Writing ONNX", weights=3 * size)
        for name, constant in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(constant.load(), name))
        write_bytes(path, model.SerializeToString())
        return
    beside = Path(f"{os.fspath(path)}.data")
    with atomic_write(path) as file, atomic_write(beside) as data:
        for name, constant in weights.items():
            data.write(bytes(-data.tell() % _PAGE_BYTES))  # So that runtimes can map it.
            where = {"location": beside.name, "offset": data.tell(), "length": byte_count(constant)}
            model.graph.initializer.append(placeholder(name, constant, **where))
            data.write(np.ascontiguousarray(constant.load()).data)
        file.write(model.SerializeToString())


def _shared_weights(graph: Graph) -> set[Tensor]:
    """Find weights that several layers read: ONNX Runtime cannot keep those from saturating."""
    weights = [node.operand("weights") for node in graph.nodes if isinstance(node.op, ops.Weighted)]
    readers = Counter(tensor.data.digest for tensor in weights)
    return {tensor for tensor in weights if readers[tensor.data.digest] > 1}
