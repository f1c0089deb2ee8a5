"""A TFLite file to a graph: decode it, and translate one operator at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from graph_examples.formats.integer_ranges import TooWide, guard_integers
from graph_examples.formats.tflite.read import elementwise, host, indexing, logic, movement, windows
from graph_examples.formats.tflite.read.outline import InputShapes, Outline, Port
from graph_examples.formats.tflite.read.reader import HELD_AS_INDEX, OperatorReader
from graph_examples.formats.tflite.read.records import Unsupported, decode, outline
from graph_examples.formats.tflite.read.whole import whole_model
from graph_examples.formats.tflite.subgraph import KEEP_CODES, Operator, Subgraph
from graph_examples.graph import Graph, ModelFile, Shape, Tensor, ops
from graph_examples.graph.rewrite import substitute
from graph_examples.support.errors import GraphError, InputError
from graph_examples.support.notices import warn

_DYNAMIC_RANGE = (
    "The file has dynamic-range weights, for which LiteRT rounds float activations to 8 bits and "
    "the other targets do not."
)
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


def read_tflite(
    content: bytes,
    source: str,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
) -> Graph:
    """Read a model for our kernels, or else as one node that `litert` runs."""
    try:
        return from_tflite(content, source, input_shapes, signature)
    except Unsupported as error:
        reason, faults = str(error.__cause__), error.operators
    with _reading(source, reason):
        found = outline(content, signature)
        shapes = found.shapes(input_shapes or {})
        graph = whole_model(content, found, shapes, faults, Path(source).stem)
    warn(f"{source} runs whole on litert. {reason}")
    graph.file = _file(content, found)
    return graph


def from_tflite(
    content: bytes,
    source: str,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
) -> Graph:
    """Translate a model, inferring its shapes again from its inputs'. Errors call it `source`."""
    with _reading(source):
        found = outline(content, signature)
        shapes = found.shapes(input_shapes or {})
        subgraph = decode(content, TRANSLATIONS, signature)
        # At the file's own sizes, if it has them, a failure is no fault of the given shapes.
        is_sized = not any(found.inputs[place].unsized_axes for place in shapes)
        graph = _Translator(subgraph, found).graph({} if is_sized else shapes)
    if shapes and is_sized:
        try:
            graph = _Translator(subgraph, found).graph(shapes)
        except InputError as error:
            own = ", ".join(str(tensor.shape) for tensor in graph.inputs)
            raise InputError(
                f"{source} takes {own}, and not this --input-shape. {error}"
            ) from error
    graph.metadata = subgraph.metadata
    graph.file = _file(content, found, _DYNAMIC_RANGE if subgraph.has_dynamic_range else "")
    return graph


@contextmanager
def _reading(source: str, *reasons: str) -> Iterator[None]:
    """Name the file in an error."""
    try:
        yield
    except InputError as error:
        message = " ".join([f"Cannot read {source}.", *reasons, str(error)])
        if isinstance(error, Unsupported):
            raise Unsupported(message, error.operators) from error
        raise InputError(message) from error


def _file(content: bytes, found: Outline, differs: str = "") -> ModelFile:
    return ModelFile(
        "litert",
        content,
        signatures=found.signatures,
        signature=found.signature,
        subgraph=found.subgraph,
        differs=differs,
    )


def _described(tensor: Tensor, port: Port) -> Tensor:
    return replace(tensor, layout=port.layout(tensor.shape), alias=port.alias)


class _Translator:
    def __init__(self, subgraph: Subgraph, found: Outline) -> None:
        self._subgraph = subgraph
        self._outline = found
        self._graph = Graph()
        self._made: dict[Tensor, Tensor] = {}
        self._wide: dict[str, str] = {}  # The operator of each layer that stands for int64 work.

    def graph(self, shapes: Mapping[int, Shape]) -> Graph:
        """Translate the subgraph, with these shapes for the inputs at these places."""
        for place, tensor in enumerate(self._subgraph.inputs):
            shape = shapes.get(place, tensor.shape)
            if tensor.dtype == np.int16 or 0 in shape or tensor in self._made:
                raise Unsupported(
                    f"Input '{tensor.name}' is {tensor.dtype} {shape}. Inputs must be distinct, "
                    "not int16, and not empty.",
                    [f"{tensor.dtype} input"],
                )
            x = self._graph.add_input(tensor.name, shape, tensor.dtype, tensor.quantization)
            if x.dtype in HELD_AS_INDEX:
                x = self._graph.add(ops.Cast("int32"), x, name=f"{x.name}/cast")
                self._wide[x.name] = "CAST"
            self._made[tensor] = x
        for operator in self._subgraph.operators:
            self._translate(operator)
        try:
            outputs = [*map(self._output, self._subgraph.outputs)]
            graph = guard_integers(self._graph.with_outputs(outputs), self._wide, "litert")
        except TooWide as error:
            names = sorted({self._wide[layer] for layer in error.layers})
            message = f"It needs integers beyond 32 bits, in {', '.join(names)}."
            raise Unsupported(message, names) from error
        ports = dict(zip(graph.outputs, self._outline.outputs, strict=True))
        ports.update(zip(graph.inputs, self._outline.inputs, strict=True))
        return substitute(graph, lambda x: _described(x, ports[x]) if x in ports else x)

    def _output(self, declared: Tensor) -> Tensor:
        y = self._known(declared)
        if y.dtype == declared.dtype:
            return y
        widen = ops.Cast("bool" if declared.dtype == np.bool_ else "int64")
        return self._graph.add(widen, y, name=declared.name)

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
            if any(x and x.dtype == np.int64 for x in (*operator.inputs, *operator.outputs)):
                self._wide.update((n.name, operator.name) for n in self._graph.nodes[first:])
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
                result = replace(result, name=name)
                nodes[place] = replace(nodes[place], name=name, outputs=(result,))
        return result
