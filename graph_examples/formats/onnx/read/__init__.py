"""Reads an ONNX file: its nodes become our layers, or else opaque nodes for `cpu`."""

import os
from dataclasses import replace
from pathlib import Path

from graph_examples.formats.onnx.read.importer import Importer
from graph_examples.formats.onnx.read.inputs import InputShapes, RequestError, model_inputs
from graph_examples.formats.onnx.read.qdq import fuse_qdq
from graph_examples.formats.onnx.read.single import RunsWhole
from graph_examples.formats.onnx.read.source import Source, load
from graph_examples.formats.onnx.read.whole import whole_model
from graph_examples.graph import Graph, Layout, Tensor, ops
from graph_examples.graph.tensor import FLOAT_TYPES, INDEX_TYPE, TO_NHWC
from graph_examples.support.errors import GraphError, InputError
from graph_examples.support.notices import warn


def read_onnx(path: str | os.PathLike[str], input_shapes: InputShapes | None = None) -> Graph:
    """Read an ONNX file. Inputs and outputs keep its names and order of axes.

    `input_shapes` fixes open axes by the input's name, or by None for the only input with any.
    """
    path = Path(path)
    try:
        source = load(path)
        inputs = model_inputs(source, input_shapes or {})
        walk = Importer(source, inputs)
        try:
            graph = _by_layers(walk, source, inputs)
        except RunsWhole as reason:
            faults = sorted({reason.operator, *walk.foreign_operators()} - {""})
            graph = whole_model(source, inputs, faults, path.stem)
            warn(f"{path} {reason}, so it runs whole on cpu.")
        graph.metadata = {entry.key: entry.value for entry in source.model.metadata_props}
        return graph
    except RequestError as error:
        raise InputError(f"{path} {error}") from error
    except GraphError as error:
        raise InputError(f"Cannot use {path}. {error} Export the model again.") from error


def _by_layers(walk: Importer, source: Source, inputs: list[Tensor]) -> Graph:
    walk.run()
    names = [value.name for value in source.model.graph.output]
    results = [walk.state.values[name] for name in names]
    walk.state.graph.outputs = [*map(walk.state.as_declared, names)]
    graph = fuse_qdq(walk.state.graph, walk.state.codes)
    usual: Layout = next((tensor.layout for tensor in inputs if tensor.layout), "NCHW")
    layouts: list[Layout | None] = [
        None if len(permuted.order) != 4 else "NCHW" if permuted.order == TO_NHWC else usual
        for permuted in results
    ]
    return _with_named_outputs(graph, names, layouts)


def _with_named_outputs(graph: Graph, names: list[str], layouts: list[Layout | None]) -> Graph:
    renamed: dict[Tensor, Tensor] = {}
    outputs = []
    for tensor, name, layout in zip(graph.outputs, names, layouts, strict=True):
        taken = tensor in renamed or tensor in graph.inputs
        if (
            taken
            and tensor.size
            and (tensor.dtype in (*FLOAT_TYPES, INDEX_TYPE) or tensor.quantization)
        ):
            tensor, taken = graph.add(ops.Reshape(tensor.shape), tensor, name=name), False
        if not taken:
            renamed[tensor] = replace(tensor, name=name, layout=layout)
        outputs.append(renamed.get(tensor, tensor))
    nodes = [
        replace(
            node,
            inputs=tuple(renamed.get(tensor, tensor) for tensor in node.inputs),
            outputs=tuple(renamed.get(tensor, tensor) for tensor in node.outputs),
        )
        for node in graph.nodes
    ]
    return Graph(graph.inputs, nodes, outputs)
