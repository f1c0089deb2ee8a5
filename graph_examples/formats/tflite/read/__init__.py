"""A TFLite file to a graph: decode it, and translate one operator at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graph_examples.formats.tflite.read import elementwise, host, indexing, logic, movement, windows
from graph_examples.formats.tflite.read.reader import HELD_AS_INDEX, OperatorReader
from graph_examples.formats.tflite.read.records import Unsupported, decode, outline
from graph_examples.formats.tflite.read.whole import whole_model
from graph_examples.formats.tflite.subgraph import KEEP_CODES, Operator, Subgraph
from graph_examples.graph import Graph, Layout, Shape, Tensor, ops
from graph_examples.support.errors import GraphError, InputError
from graph_examples.support.notices import warn

InputShapes = Mapping[str | None, Sequence[int]]
TRANSLATIONS = (
    windows.TRANSLATIONS
    | elementwise.TRANSLATIONS
    | movement.TRANSLATIONS
    | indexing.TRANSLATIONS
    | logic.TRANSLATIONS
    | host.TRANSLATIONS
)
_CHANGE_TYPE = {
    "ARG_MAX",
    "ARG_MIN",
    "DEQUANTIZE",
    "QUANTIZE",
    "SHAPE",
    *logic.TRANSLATIONS,
    *host.TRANSLATIONS,
}


def read_tflite(content: bytes, source: str, input_shapes: InputShapes | None = None) -> Graph:
    """Read a model for our kernels, or else as one node that `litert` runs."""
    try:
        return from_tflite(content, source, input_shapes)
    except Unsupported as error:
        reason, faults = str(error.__cause__), error.operators
    try:
        ends = outline(content)
        shapes = _by_name(input_shapes or {}, ends.inputs)
        graph = whole_model(content, ends, shapes, faults, Path(source).stem)
    except InputError as error:
        raise InputError(f"Cannot read {source}. {reason} {error}") from error
    warn(f"{source} runs whole on litert. {reason}")
    return graph


def from_tflite(content: bytes, source: str, input_shapes: InputShapes | None = None) -> Graph:
    """Translate a model, inferring its shapes again from its inputs'. Errors call it `source`."""
    try:
        subgraph = decode(content, TRANSLATIONS)
        graph = _Translator(subgraph).graph({})
    except Unsupported as error:
        raise Unsupported(f"Cannot read {source}. {error}", error.operators) from error
    except InputError as error:
        raise InputError(f"Cannot read {source}. {error}") from error
    try:
        return _Translator(subgraph).graph(input_shapes) if input_shapes else graph
    except InputError as error:
        own = ", ".join(str(tensor.shape) for tensor in graph.inputs)
        raise InputError(f"{source} takes {own}, and not this --input-shape. {error}") from error


def _by_name(input_shapes: InputShapes, names: list[str]) -> dict[str, Sequence[int]]:
    """Key the shapes by the inputs' names. None stands for the only input."""
    only = names[0] if len(names) == 1 else ""
    shapes = {only if name is None else name: shape for name, shape in input_shapes.items()}
    if set(shapes).difference(names):
        raise InputError(f"A shape must name one of its inputs: {', '.join(names)}.")
    return shapes


def _layout(shape: Shape) -> Layout | None:
    return "NHWC" if len(shape) == 4 else None


class _Translator:
    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._graph = Graph(metadata=subgraph.metadata)
        self._made: dict[Tensor, Tensor] = {}

    def graph(self, input_shapes: InputShapes) -> Graph:
        shapes = _by_name(input_shapes, [tensor.name for tensor in self._subgraph.inputs])
        for tensor in self._subgraph.inputs:
            shape = tuple(shapes.get(tensor.name, tensor.shape))
            if tensor.dtype == np.int16 or 0 in shape or tensor in self._made:
                raise Unsupported(
                    f"Input '{tensor.name}' is {tensor.dtype} {shape}. Inputs must be distinct, "
                    "not int16, and not empty.",
                    [f"{tensor.dtype} input"],
                )
            x = self._graph.add_input(
                tensor.name, shape, tensor.dtype, tensor.quantization, _layout(shape)
            )
            if x.dtype in HELD_AS_INDEX:
                x = self._graph.add(ops.Cast("int32"), x, name=f"{x.name}/cast")
            self._made[tensor] = x
        for operator in self._subgraph.operators:
            self._translate(operator)
        self._graph.outputs = [*map(self._output, self._subgraph.outputs)]
        return self._graph

    def _output(self, declared: Tensor) -> Tensor:
        y = self._known(declared)
        if y.dtype == declared.dtype:
            return y
        widen = ops.Cast("bool" if declared.dtype == np.bool_ else "int64")
        return self._graph.add(widen, y, name=declared.name, layout=_layout(y.shape))

    def _known(self, tensor: Tensor) -> Tensor:
        if tensor not in self._made and tensor.constant is None:
            raise InputError(f"Nothing computes tensor '{tensor.name}'. Convert the model again.")
        return self._made.get(tensor, tensor)

    def _translate(self, operator: Operator) -> None:
        inputs = [tensor and self._known(tensor) for tensor in operator.inputs]
        # The converter joins the names of the layers that it has fused.
        name = next((tensor.name.split(";")[0] for tensor in operator.outputs), operator.name)
        if any(tensor.dtype in HELD_AS_INDEX for tensor in operator.outputs):
            name += "/int32"  # The file's name is kept for an output of the file's type.
        try:
            layer, first = (
                OperatorReader(self._graph, name, operator, inputs),
                len(self._graph.nodes),
            )
            if operator.name in KEEP_CODES:
                layer.inputs = [x and layer.relabelled(x, layer.out) for x in inputs]
            results = TRANSLATIONS[operator.name](layer)
            results = results if isinstance(results, list) else [results]
            for declared, result in zip(operator.outputs, results, strict=True):
                self._made[declared] = self._finish(layer, declared, result, first)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # A file can give an operator any number of inputs, of any shape, or leave them out.
            cause = str(error) if isinstance(error, GraphError) else "its inputs do not fit it"
            raise Unsupported(
                f"Operator {operator.name} at '{name}' cannot run: {cause.rstrip('.')}.",
                [operator.name],
            ) from error

    def _finish(
        self, layer: OperatorReader, declared: Tensor, result: Tensor, first: int
    ) -> Tensor:
        """Give a result the type and the name that the file declares."""
        operator = layer.operator
        if operator.name not in _CHANGE_TYPE and all(
            x.dtype != declared.dtype for x in operator.inputs if x
        ):
            raise GraphError(f"it cannot turn its inputs into {declared.dtype}")
        if operator.name in KEEP_CODES:
            result = layer.relabelled(result, declared)
        narrowed = declared.dtype in HELD_AS_INDEX and result.is_index
        typed = (result.dtype, result.quantization) == (declared.dtype, declared.quantization)
        if not (typed or narrowed):
            result = layer.like(declared, ops.Convert(), result)
        nodes, is_output = self._graph.nodes, declared in self._subgraph.outputs and not narrowed
        if (
            is_output
            and result.constant is None
            and all(n.output is not result for n in nodes[first:])
        ):
            result = layer(ops.Reshape(result.shape), result)  # An output has a tensor of its own.
        for place in range(first, len(nodes)):
            if nodes[place].outputs == (result,):
                name = self._graph.unique_name(declared.name if is_output else layer.name)
                layout = _layout(result.shape) if is_output else None
                result = replace(result, name=name, layout=layout)
                nodes[place] = replace(nodes[place], name=name, outputs=(result,))
        return result
