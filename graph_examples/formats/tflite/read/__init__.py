"""A TFLite file to a graph: decode it, and translate one operator at a time."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graph_examples.formats.fixed_inputs import (
    MOST_SETTING_VALUES,
    FixedInputs,
    fixed_values,
    fixing_hint,
    require_inputs_left,
)
from graph_examples.formats.integer_ranges import TooWide, guard_integers
from graph_examples.formats.tflite.read import (
    detection,
    elementwise,
    indexing,
    logic,
    movement,
    spectra,
    windows,
)
from graph_examples.formats.tflite.read.metadata import tensor_notes, ultralytics_metadata
from graph_examples.formats.tflite.read.outline import InputShapes, Outline, Port
from graph_examples.formats.tflite.read.pieces import Pieces, stands_alone
from graph_examples.formats.tflite.read.reader import HELD_AS_INDEX, OperatorReader
from graph_examples.formats.tflite.read.records import Unsupported, decode, outline
from graph_examples.formats.tflite.read.variables import STATE_OPERANDS, Variables
from graph_examples.formats.tflite.read.whole import whole_model
from graph_examples.formats.tflite.subgraph import (
    COMPOSITE,
    KEEP_CODES,
    LSTM,
    RESOURCE_OPERATORS,
    Operator,
    Subgraph,
)
from graph_examples.graph import Graph, ModelFile, Shape, Tensor, ops
from graph_examples.graph.graph import Resizing
from graph_examples.graph.rewrite import substitute
from graph_examples.support.errors import GraphError, InputError, OpenShapeError
from graph_examples.support.notices import warn, warnings_to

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
    | detection.TRANSLATIONS
)
_KNOWN = {*TRANSLATIONS, *spectra.OPERATORS, *RESOURCE_OPERATORS, LSTM, COMPOSITE}
_CHANGE_TYPE = {
    COMPOSITE,
    *spectra.OPERATORS,
    "ARG_MAX",
    "ARG_MIN",
    "DEQUANTIZE",
    "QUANTIZE",
    "READ_VARIABLE",
    "SHAPE",
    "TOPK_V2",
    *logic.TRANSLATIONS,
    *detection.TRANSLATIONS,
}


def read_tflite(
    content: bytes,
    source: str,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    fixed_inputs: FixedInputs | None = None,
) -> Graph:
    """Read a model for our kernels. `litert` takes the operators that we lack, or else all."""
    with _reading(source):
        found = outline(content, signature)
        fixed = _fixed_tensors(content, found, fixed_inputs or {})
    known: InputShapes = {x.name: x.shape for x in fixed.values()}
    graph = _at_shapes(content, source, {**(input_shapes or {}), **known}, signature, fixed)
    ports = [port for place, port in enumerate(found.inputs) if place not in fixed]

    def graph_for(shapes: Sequence[Shape]) -> Graph:
        named: InputShapes = {port.name: shape for port, shape in zip(ports, shapes, strict=True)}
        with warnings_to(lambda _: None):  # A session says what falls back anew.
            return _at_shapes(content, source, {**named, **known}, signature, fixed)

    if graph.file and any(port.open_axes for port in ports):
        resizing = Resizing([port.open_axes for port in ports], graph_for)
        graph.file = replace(graph.file, resizing=resizing)
    graph.metadata = ultralytics_metadata(content, source) | graph.metadata
    inputs, outputs = tensor_notes(content, source)
    is_whole = (len(inputs), len(outputs)) == (len(found.inputs), len(graph.outputs))
    if graph.file and is_whole and not found.subgraph:
        given = tuple(note for place, note in enumerate(inputs) if place not in fixed)
        graph.file = replace(graph.file, input_notes=given, output_notes=tuple(outputs))
    return graph


def _fixed_tensors(content: bytes, found: Outline, given: FixedInputs) -> dict[int, Tensor]:
    """Make a constant for each fixed input, by its place among the file's inputs."""
    if not given:
        return {}
    ports, fixed = found.inputs, {}
    places = {name: at for at, port in enumerate(ports) for name in (port.alias, port.name)}
    unknown = [name for name in given if name not in places]
    require_inputs_left(given, unknown, [port.alias or port.name for port in ports])
    declared = decode(content, found.signature).inputs
    for name, values in given.items():
        port, x = ports[places[name]], declared[places[name]]
        axes = [None if axis in port.open_axes else size for axis, size in enumerate(port.shape)]
        constant = Tensor.of(x.name, fixed_values(name, values, axes, x.dtype), x.quantization)
        fixed[places[name]] = replace(constant, alias=port.alias)
    return fixed


def _at_shapes(
    content: bytes,
    source: str,
    input_shapes: InputShapes,
    signature: str | None,
    fixed: Mapping[int, Tensor],
) -> Graph:
    try:
        return from_tflite(content, source, input_shapes, signature, fixed)
    except Unsupported as error:
        reason, faults = str(error.__cause__), error.operators
    with _reading(source, reason):
        found = outline(content, signature)
        shapes = found.shapes(input_shapes or {})
        subgraph = decode(content, signature)
        if settings := _open_settings(subgraph, fixed, faults):
            warn(fixing_hint(settings))
        try:
            translator = _Translator(
                subgraph, found, fixed, Pieces(content, found, subgraph, shapes)
            )
            graph = translator.graph(shapes)
        except Unsupported:
            if fixed:
                raise InputError("It runs whole on litert, so leave out --fix-input.") from None
            graph = whole_model(content, found, shapes, faults, Path(source).stem)
            warn(f"{source} runs whole on litert. {reason}")
            graph.file, graph.metadata = _file(content, found), subgraph.metadata
            return graph
    for cause in translator.causes.values():
        warn(f"{source} runs partly on litert. {cause}")
    return _with_file(graph, content, found, subgraph, fixed)


def _open_settings(
    subgraph: Subgraph, fixed: Collection[int], faults: Collection[str]
) -> list[str]:
    """Name the small integer inputs that an operator at fault takes for sizes or axes."""
    read = {
        x
        for op in subgraph.operators
        if op.name in faults and op.name in _KNOWN
        for x in op.inputs[1:]
    }
    inputs = [x for place, x in enumerate(subgraph.inputs) if place not in fixed]
    small = [x for x in inputs if x.size <= MOST_SETTING_VALUES and x.dtype in (np.int32, np.int64)]
    return [x.name for x in small if x in read and len(inputs) > 1]


def from_tflite(
    content: bytes,
    source: str,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    fixed: Mapping[int, Tensor] | None = None,
) -> Graph:
    """Translate a model, inferring its shapes again from its inputs'. Errors call it `source`."""
    fixed = fixed or {}
    with _reading(source):
        found = outline(content, signature)
        shapes = found.shapes(input_shapes or {})
        subgraph = decode(content, signature)
        if missing := sorted({op.name for op in subgraph.operators} - _KNOWN):
            message = f"It uses operators that are not supported: {', '.join(missing)}."
            raise Unsupported(message, missing)
        # At the file's own sizes, if it has them, a failure is no fault of the given shapes.
        is_sized = not any(found.inputs[place].unsized_axes for place in shapes)
        graph = _Translator(subgraph, found, fixed).graph({} if is_sized else shapes)
    if shapes.keys() - fixed.keys() and is_sized:
        try:
            graph = _Translator(subgraph, found, fixed).graph(shapes)
        except InputError as error:
            own = ", ".join(str(tensor.shape) for tensor in graph.inputs)
            raise InputError(
                f"{source} takes {own}, and not this --input-shape. {error}"
            ) from error
    return _with_file(graph, content, found, subgraph, fixed)


def _with_file(
    graph: Graph, content: bytes, found: Outline, subgraph: Subgraph, fixed: Mapping[int, Tensor]
) -> Graph:
    graph.metadata = subgraph.metadata
    differs = _DYNAMIC_RANGE if subgraph.has_dynamic_range else ""
    graph.file = replace(_file(content, found), differs=differs, fixed_inputs=fixed)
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
        if isinstance(error, OpenShapeError):
            raise OpenShapeError(message, error.axes) from error
        raise InputError(message) from error


@contextmanager
def _blaming(operator: str, where: str) -> Iterator[None]:
    """Turn a failure to translate an operator into `Unsupported`."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # A file can give an operator any number of inputs, of any shape, or leave them out.
        cause = str(error) if isinstance(error, GraphError) else "its inputs do not fit it"
        message = f"Operator {operator} at {where} cannot run: {cause.rstrip('.')}."
        raise Unsupported(message, [operator]) from error


def _file(content: bytes, found: Outline) -> ModelFile:
    return ModelFile(
        "litert",
        content,
        signatures=found.signatures,
        signature=found.signature,
        subgraph=found.subgraph,
    )


def _described(tensor: Tensor, port: Port) -> Tensor:
    return replace(tensor, layout=port.layout(tensor.shape), alias=port.alias)


class _Translator:
    """Builds the graph. Without `pieces`, an operator that we lack is an error.

    `causes` says, by an operator's name, why one of a kind that we do have was left to LiteRT.
    """

    def __init__(
        self,
        subgraph: Subgraph,
        found: Outline,
        fixed: Mapping[int, Tensor],
        pieces: Pieces | None = None,
    ) -> None:
        self._fixed = fixed
        self.causes: dict[str, str] = {}
        self._pieces = pieces
        self._complex: dict[Tensor, list[Tensor]] = {}  # Each one's real and imaginary parts.
        self._subgraph = subgraph
        self._outline = found
        self._graph = Graph()
        self._variables = Variables(self._graph)
        self._made: dict[Tensor, Tensor] = {}
        self._wide: dict[str, str] = {}  # The operator of each layer that stands for int64 work.

    def graph(self, shapes: Mapping[int, Shape]) -> Graph:
        """Translate the subgraph, with these shapes for the inputs at these places."""
        for place, tensor in enumerate(self._subgraph.inputs):
            if place in self._fixed:
                self._made[tensor] = self._fixed[place]
                continue
            shape = shapes.get(place, tensor.shape)
            if tensor.dtype in (np.int16, np.complex64, object) or tensor in self._made:
                raise Unsupported(
                    f"Input '{tensor.name}' is {tensor.dtype} {shape}. Inputs must be distinct, "
                    "and of a type that our layers take.",
                    [f"{tensor.dtype} input"],
                )
            x = self._graph.add_input(tensor.name, shape, tensor.dtype, tensor.quantization)
            if x.dtype in HELD_AS_INDEX and x.size:
                x = self._graph.add(ops.Cast("int32"), x, name=f"{x.name}/cast")
                self._wide[x.name] = "CAST"
            self._made[tensor] = x
        if self._pieces:
            self._translate_or_leave(self._pieces)
        else:
            for operator in self._subgraph.operators:
                self._translate(operator)
        with _blaming("ASSIGN_VARIABLE", "the end"):
            self._variables.finish()
        try:
            outputs = [*map(self._output, self._subgraph.outputs)]
            graph = guard_integers(self._graph.with_outputs(outputs), self._wide, "litert")
        except TooWide as error:
            names = sorted({self._wide[layer] for layer in error.layers})
            message = f"It needs integers beyond 32 bits, in {', '.join(names)}."
            raise Unsupported(message, names) from error
        ports = dict(zip(graph.outputs, self._outline.outputs, strict=True))
        given = (port for at, port in enumerate(self._outline.inputs) if at not in self._fixed)
        ports.update(zip(graph.inputs, given, strict=True))
        return substitute(graph, lambda x: _described(x, ports[x]) if x in ports else x)

    def _translate_or_leave(self, pieces: Pieces) -> None:
        """Leave each operator that we lack to LiteRT.

        If our layers cannot read its results, then it goes with all that follow from it, as a tail.
        """
        tail, late, faults = list[Operator](), set[Tensor](), list[str]()
        for operator in self._subgraph.operators:
            if operator.name in RESOURCE_OPERATORS and not tail:
                self._translate(operator)
                continue
            if not operator.outputs or any(
                x and x.dtype == object and x not in late for x in operator.inputs[:1]
            ):
                raise Unsupported("It has variables that only LiteRT can hold.")
            if late.isdisjoint(operator.inputs):
                if self._translated(operator):
                    continue
                variables = [x for x in self._given([operator]).values() if not x.constant]
                if variables and stands_alone(operator, variables):
                    self._leave(pieces, [operator], operator.outputs)
                    continue
                faults.append(operator.name)
            elif operator.name not in _KNOWN:
                faults.append(operator.name)
            tail.append(operator)
            late.update(operator.outputs)
        if tail and any(op.name in RESOURCE_OPERATORS for op in self._subgraph.operators):
            raise Unsupported("Its tail may share variables with the rest.")
        if len(tail) == len(self._subgraph.operators):
            raise Unsupported("Nothing is left for our kernels.")
        if outputs := [x for x in dict.fromkeys(self._subgraph.outputs) if x in late]:
            self._leave(
                pieces, tail, outputs, description="the tail", varies=True, faults=tuple(faults)
            )

    def _translated(self, operator: Operator) -> bool:
        first = len(self._graph.nodes)
        try:
            self._translate(operator)
        except Unsupported as error:
            del self._graph.nodes[first:]
            if operator.name in _KNOWN:
                self.causes.setdefault(operator.name, str(error))
            return False
        return True

    def _given(self, operators: Sequence[Operator]) -> dict[Tensor, Tensor]:
        """Find our tensor for each one that the operators read from before them."""
        read = [x for operator in operators for x in operator.inputs if x in self._subgraph.numbers]
        return {
            x: self._known(x) for x in read if x.constant or x in self._made or x in self._complex
        }

    def _leave(
        self,
        pieces: Pieces,
        operators: Sequence[Operator],
        outputs: Sequence[Tensor],
        **details: Any,
    ) -> None:
        given, results = self._given(operators), [*map(pieces.result, outputs)]
        inputs = [self._output(declared) for declared, x in given.items() if not x.constant]
        if not inputs or any(x.dtype.kind not in "biuf" for x in results):
            raise Unsupported("It has a part that takes or gives no plain numbers.")
        if details.get("varies"):
            open_axes = dict(zip(self._subgraph.outputs, self._outline.varying_axes, strict=True))
            results = [
                replace(y, open_axes=open_axes[x]) for x, y in zip(outputs, results, strict=True)
            ]
        op = replace(pieces.opaque(operators, given, outputs), **details)
        self._graph.add_opaque(op, inputs, results, outputs[0].name)
        for declared, y in zip(outputs, results, strict=True):
            if y.dtype in HELD_AS_INDEX and not op.varies:
                y = self._graph.add(ops.Cast("int32"), y, name=f"{y.name}/cast")
                self._wide[y.name] = "CAST"
            self._made[declared] = y

    def _output(self, declared: Tensor) -> Tensor:
        y = self._known(declared)
        if y.dtype == declared.dtype:
            return y
        widen = ops.Cast("bool" if declared.dtype == np.bool_ else "int64")
        return self._graph.add(widen, y, name=declared.name)

    def _known(self, tensor: Tensor) -> Tensor:
        if tensor in self._complex:
            raise Unsupported(f"Tensor '{tensor.name}' is complex.", ["complex64"])
        if tensor not in self._made and tensor.constant is None:
            if self._outline.keeps_state:
                raise Unsupported(
                    f"Only LiteRT can hold the variable '{tensor.name}'.", ["variable"]
                )
            raise InputError(f"Nothing computes tensor '{tensor.name}'. Convert the model again.")
        return self._made.get(tensor, tensor)

    def _translate(self, operator: Operator) -> None:
        if operator.refusal or operator.name not in _KNOWN:
            cause = operator.refusal or f"Operator {operator.name} is not supported."
            raise Unsupported(cause, [operator.name])
        if operator.name in RESOURCE_OPERATORS:
            self._follow(operator)
            return
        held = operator.inputs[STATE_OPERANDS] if operator.name == LSTM else self._complex
        inputs = [x and (x if x in held else self._known(x)) for x in operator.inputs]
        # The converter joins the names of the layers that it has fused.
        name = next((tensor.name.split(";")[0] for tensor in operator.outputs), operator.name)
        if any(tensor.dtype in HELD_AS_INDEX for tensor in operator.outputs):
            name += "/int32"  # The file's name is kept for an output of the file's type.
        with _blaming(operator.name, f"'{name}'"):
            layer, first = (
                OperatorReader(self._graph, name, operator, inputs),
                len(self._graph.nodes),
            )
            if layer.out.dtype == np.complex64:
                self._complex[layer.out] = spectra.parts(layer, self._complex.get(layer.x))
                return
            if operator.name in KEEP_CODES:
                layer.inputs = [x and layer.relabelled(x, layer.out) for x in inputs]
            if operator.name == COMPOSITE:
                results = self._inline(operator.options["Body"], inputs)
            elif operator.name == LSTM:
                results = self._variables.lstm(layer)
            elif any(x and x.dtype == np.complex64 for x in inputs):
                results = spectra.real_result(layer, self._complex[layer.x])
            else:
                results = TRANSLATIONS[operator.name](layer)
            results = results if isinstance(results, list) else [results]
            for declared, result in zip(operator.outputs, results, strict=True):
                self._made[declared] = self._finish(layer, declared, result, first)
            if any(x and x.dtype == np.int64 for x in (*operator.inputs, *operator.outputs)):
                self._wide.update((n.name, operator.name) for n in self._graph.nodes[first:])

    def _follow(self, operator: Operator) -> None:
        """Translate an operator on a resource variable."""
        with _blaming(operator.name, f"place {operator.place}"):
            if value := self._variables.follow(operator, self._known):
                (declared,), first = operator.outputs, len(self._graph.nodes)
                layer = OperatorReader(self._graph, declared.name, operator, [value])
                value = layer.relabelled(value, declared)
                self._made[declared] = self._finish(layer, declared, value, first)

    def _inline(self, body: Subgraph, inputs: Sequence[Tensor]) -> Tensor | list[Tensor]:
        """Translate the operators that define a composite, on its inputs."""
        self._made.update(zip(body.inputs, inputs, strict=True))
        for operator in body.operators:
            try:
                self._translate(operator)
            except Unsupported as error:
                raise GraphError(f"its body has {', '.join(error.operators)}") from error
        return [*map(self._known, body.outputs)]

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
        if any(result in node.inputs for node in nodes[first:]):  # As TOPK_V2's places are.
            result = layer(ops.Reshape(result.shape), result)
        for place in range(first, len(nodes)):
            if nodes[place].outputs == (result,):
                name = self._graph.unique_name(declared.name if is_output else layer.name)
                result = replace(result, name=name)
                nodes[place] = replace(nodes[place], name=name, outputs=(result,))
        return result
