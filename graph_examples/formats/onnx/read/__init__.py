"""Reads an ONNX file: its nodes become our layers, or else opaque nodes for `cpu`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from graph_examples.formats.fixed_inputs import FixedInputs, fixing_hint
from graph_examples.formats.integer_ranges import TooWide, guard_integers
from graph_examples.formats.onnx.read.bounded import Unbounded
from graph_examples.formats.onnx.read.importer import Importer
from graph_examples.formats.onnx.read.inputs import (
    InputShapes,
    RequestError,
    model_inputs,
    open_axes,
)
from graph_examples.formats.onnx.read.qdq import fuse_qdq
from graph_examples.formats.onnx.read.settings import fixed_tensors, open_settings
from graph_examples.formats.onnx.read.single import RunsWhole, TooSmall
from graph_examples.formats.onnx.read.source import Source, load
from graph_examples.formats.onnx.read.whole import whole_model
from graph_examples.graph import Graph, Layout, ModelFile, Node, Shape, Tensor, ops
from graph_examples.graph.graph import Resizing
from graph_examples.graph.rewrite import Steps, replace_outputs, substitute
from graph_examples.graph.tensor import FLOAT_TYPES, INDEX_TYPE, TO_NHWC
from graph_examples.support.errors import GraphError, InputError, OpenShapeError
from graph_examples.support.notices import warn, warnings_to


def read_onnx(
    path: str | os.PathLike[str],
    input_shapes: InputShapes | None = None,
    fixed_inputs: FixedInputs | None = None,
) -> Graph:
    """Read an ONNX file. Inputs and outputs keep its names and order of axes.

    `input_shapes` fixes open axes by the input's name, or by None for the only input with any.
    """
    path = Path(path)
    with _reading(path):
        source = load(path)
        fixed = fixed_tensors(source, fixed_inputs or {})
        source = replace(source, constants=source.constants | {x.name: x for x in fixed.values()})
    file = ModelFile("cpu", os.path.abspath(path), ModelFile.stamp_of(path), fixed_inputs=fixed)
    graph = _at_shapes(source, path, file, input_shapes or {})
    is_partly_ours = any(isinstance(node.op, ops.Opaque) for node in graph.nodes)
    if is_partly_ours and (settings := open_settings(source, graph.inputs)):
        warn(fixing_hint(settings))
    if any(axes != () for axes in open_axes(source)):
        names = [tensor.name for tensor in graph.inputs]

        def graph_for(shapes: Sequence[Shape]) -> Graph:
            with warnings_to(lambda _: None):  # A session says what falls back anew.
                return _at_shapes(source, path, file, dict(zip(names, shapes, strict=True)))

        graph.file = replace(file, resizing=Resizing(open_axes(source), graph_for))
    return graph


def _at_shapes(source: Source, path: Path, file: ModelFile, shapes: InputShapes) -> Graph:
    with _reading(path):
        inputs = model_inputs(source, shapes)
        try:
            graph = _import(source, inputs, path)
        except TooSmall as error:
            if all(axes == () for axes in open_axes(source)):
                raise
            given = " and ".join(f"'{x.name}' of shape {x.shape}" for x in inputs)
            raise RequestError(f"cannot take {given}. {error} Give it a larger input.") from error
    graph.metadata = {entry.key: entry.value for entry in source.model.metadata_props}
    graph.file = file
    return graph


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Name the file in an error."""
    try:
        yield
    except OpenShapeError as error:
        raise OpenShapeError(f"{path} {error}", error.axes) from error
    except RequestError as error:
        raise InputError(f"{path} {error}") from error
    except GraphError as error:
        raise InputError(f"Cannot use {path}. {error} Export the model again.") from error


def _import(source: Source, inputs: list[Tensor], path: Path) -> Graph:
    too_wide, unbounded = set[str](), ""
    while True:  # Each further round leaves more to `cpu`: int64 arithmetic, or the lists.
        walk = Importer(source, inputs, too_wide, bounds_lists=not unbounded)
        try:
            graph = _by_layers(walk, source, inputs)
        except TooWide as error:
            too_wide.update(walk.wide[layer] for layer in error.layers)
            continue
        except Unbounded as error:
            unbounded = f" We cannot bound the length of what its {error} takes or gives."
            continue
        except RunsWhole as reason:
            walk.blockers.append(reason)
        else:
            if not walk.blockers or any(map(_computes, graph.nodes)):
                if walk.tail:
                    count = len(walk.tail)
                    reasons = " and ".join(dict.fromkeys(map(str, walk.blockers)))
                    warn(f"{path} {reasons}, so {count} node(s) run on cpu.{unbounded}")
                return graph
        graph = whole_model(source, inputs, walk.faults(source.model.graph.node), path.stem)
        reasons = " and ".join(dict.fromkeys(map(str, walk.blockers)))
        warn(f"{path} {reasons}, so it runs whole on cpu.")
        return graph


def _computes(node: Node) -> bool:
    """Whether it is a layer of ours that is worth a part of its own."""
    is_plumbing = isinstance(node.op, ops.Opaque | ops.Movement | ops.Cast)
    return not is_plumbing and bool(node.output.is_float or node.output.quantization)


def _by_layers(walk: Importer, source: Source, inputs: list[Tensor]) -> Graph:
    walk.run()
    names = [value.name for value in source.model.graph.output]
    results = [walk.state.values[name] for name in names]
    outputs = [*map(walk.state.as_declared, names)]
    graph = guard_integers(walk.state.graph.with_outputs(outputs), walk.wide, "cpu")
    graph = fuse_qdq(graph, walk.state.codes)
    usual: Layout = next((tensor.layout for tensor in inputs if tensor.layout), "NCHW")
    layouts: list[Layout | None] = [
        None if len(permuted.order) != 4 else "NCHW" if permuted.order == TO_NHWC else usual
        for permuted in results
    ]
    return _with_named_outputs(graph, names, layouts)


def _with_named_outputs(graph: Graph, names: list[str], layouts: list[Layout | None]) -> Graph:
    """Give the outputs the file's names. One that is an input or another output is copied first."""
    wanted, renamed = zip(names, layouts, strict=True), dict[Tensor, Tensor]()

    def named(steps: Steps, tensor: Tensor) -> Tensor:
        name, layout = next(wanted)
        if tensor in renamed or tensor in graph.inputs:
            is_movable = tensor.dtype in (*FLOAT_TYPES, INDEX_TYPE) or tensor.quantization
            if not (tensor.size and is_movable):
                return tensor
            tensor = steps.graph.add(ops.Reshape(tensor.shape), tensor, name=name)
        renamed[tensor] = replace(tensor, name=name, layout=layout)
        return tensor

    return substitute(replace_outputs(graph, named), lambda tensor: renamed.get(tensor, tensor))
