"""Lays out model.bin, which `c/library/model.c` reads."""

import numpy as np

from graph_examples.backends.compiler import Compiler
from graph_examples.bundle import sources
from graph_examples.bundle.data_file import DataFile, Fields
from graph_examples.bundle.part import CompiledPart
from graph_examples.graph import Graph, Tensor


def model_file(
    graph: Graph, compiled: CompiledPart, compiler: Compiler, weights: DataFile
) -> DataFile:
    """Describe the ends and the calls. It names its code and weights, so no mixture will run."""
    fields = Fields().numbers(sources.runtime_id(), sources.code_id(compiled.assembly))
    fields.texts(compiler.name).numbers(len(compiled.features)).texts(*compiled.features)
    fields.numbers(weights.checksum, compiler.options.threads, len(compiled.steps))
    fields.numbers(len(graph.inputs), len(graph.outputs))
    for tensor in graph.inputs:
        _add_end(fields, tensor, compiled, repeats=-1)
    for tensor in graph.outputs:
        repeats = graph.inputs.index(tensor) if tensor in graph.inputs else -1
        _add_end(fields, tensor, compiled, repeats)
    return DataFile.of(*fields.pieces, *compiled.fields.pieces)


def _add_end(fields: Fields, tensor: Tensor, compiled: CompiledPart, repeats: int) -> None:
    fields.texts(tensor.name, tensor.dtype.name, tensor.dtype.kind).numbers(tensor.dtype.itemsize)
    fields.words(tensor.shape).numbers(tensor.size)
    fields.real(tensor.scale if tensor.quantization else 0).numbers(tensor.zero_point)
    # By the end of a run, an input's place may hold something else.
    fields.words(compiled.places.get(tensor, ()) if repeats < 0 and tensor.size else ())
    fields.numbers(repeats).array(tensor.values() if tensor.constant else np.empty(0))
