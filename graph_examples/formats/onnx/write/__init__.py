"""Writes a graph as plain NCHW ONNX, with 8-bit layers in QDQ form."""

import os
from pathlib import Path

import numpy as np
import onnx

from graph_examples.formats.onnx.engine import byte_count, placeholder
from graph_examples.formats.onnx.write.translate import Translation, translate
from graph_examples.graph import Graph
from graph_examples.graph.passes import optimize
from graph_examples.support.errors import InputError
from graph_examples.support.files import atomic_write, write_bytes
from graph_examples.support.limits import megabytes, require_memory

MAX_EMBEDDED_BYTES = 2**31 - 2**24  # Protocol buffers end at 2 GiB.
_PAGE_BYTES = 4096


def to_model(graph: Graph) -> onnx.ModelProto:
    """The model, weights included. Batch norms are folded, as any exporter folds them."""
    translation = translate(optimize(graph, residuals=False))
    if _size(translation) > MAX_EMBEDDED_BYTES:
        raise InputError(
            f"The model takes {megabytes(_size(translation))}, more than one ONNX message holds. "
            "Write it to a file, which keeps the weights beside it."
        )
    return _embed(translation)


def write_onnx(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Past 2 GiB, the weights go beside the file, in one of the same name with `.data` added."""
    translation = translate(optimize(graph, residuals=False))
    if _size(translation) <= MAX_EMBEDDED_BYTES:
        write_bytes(path, _embed(translation).SerializeToString())
        return
    model, beside = translation.model, Path(f"{os.fspath(path)}.data")
    with atomic_write(path) as file, atomic_write(beside) as data:
        for name, constant in translation.weights.items():
            data.write(bytes(-data.tell() % _PAGE_BYTES))  # So that runtimes can map it.
            where = {"location": beside.name, "offset": data.tell(), "length": byte_count(constant)}
            model.graph.initializer.append(placeholder(name, constant, **where))
            data.write(np.ascontiguousarray(constant.load()).data)
        file.write(model.SerializeToString())


def _size(translation: Translation) -> int:
    return int(translation.model.ByteSize() + sum(map(byte_count, translation.weights.values())))


def _embed(translation: Translation) -> onnx.ModelProto:
    require_memory("Writing ONNX", weights=3 * _size(translation))
    for name, constant in translation.weights.items():
        tensor = onnx.numpy_helper.from_array(constant.load(), name)
        translation.model.graph.initializer.append(tensor)
    return translation.model
