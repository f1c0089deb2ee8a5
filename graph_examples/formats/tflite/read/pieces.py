"""Cuts the operators that we lack out of a file, as small models that `litert` runs."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from graph_examples.formats.tflite.read.outline import Outline
from graph_examples.formats.tflite.read.records import Unsupported, watching_for_damage
from graph_examples.formats.tflite.read.whole import tried
from graph_examples.formats.tflite.subgraph import (
    IDENTIFIER,
    RESOURCE_OPERATORS,
    Operator,
    Subgraph,
)
from graph_examples.graph import Shape, Tensor, ops
from graph_examples.support.errors import InputError

_SIZED_BY_DATA = ("IF", "WHILE", "WHERE", "UNIQUE", "RANGE", "SEGMENT_SUM", "STABLEHLO_", "custom ")
_MOST_SIZES = 16  # An operand with more integers than this holds data, and no shape.
_PLAIN_TYPES = tuple(map(np.dtype, ("float32", "int8", "uint8", "int32", "int64", "bool")))


def stands_alone(operator: Operator, variables: Sequence[Tensor]) -> bool:
    """Whether our layers can read an operator's results: their shapes are fixed, and types ours."""
    may_be_sizes = (
        x.dtype.kind == "i" and not x.quantization and x.size <= _MOST_SIZES for x in variables
    )
    if operator.name.startswith(_SIZED_BY_DATA) or any(may_be_sizes):
        return False
    return all(tensor.dtype in _PLAIN_TYPES for tensor in operator.outputs)


class Pieces:
    """Makes opaque nodes of a subgraph's operators. LiteRT says which shapes they give."""

    def __init__(
        self, content: bytes, found: Outline, subgraph: Subgraph, shapes: Mapping[int, Shape]
    ) -> None:
        self._numbers = subgraph.numbers
        made = [tensor for operator in subgraph.operators for tensor in operator.outputs]
        if any(operator.name in RESOURCE_OPERATORS for operator in subgraph.operators):
            made = [tensor for tensor in made if tensor.dtype != object]  # A handle has no shape.
        given = {
            x: replace(x, shape=shapes.get(place, x.shape))
            for place, x in enumerate(subgraph.inputs)
        }
        try:
            with watching_for_damage():
                self._model = schema.ModelT.InitFromPackedBuf(content)
                self._main = self._model.subgraphs[found.subgraph]
                whole = self._cut(range(len(self._main.operators)), given, made)
            _, described = tried(whole, [[], None])
        except InputError as error:
            raise Unsupported(str(error)) from error
        self._shapes = {t: tuple(d["shape"]) for t, d in zip(made, described, strict=True)}

    def result(self, declared: Tensor) -> Tensor:
        return replace(declared, shape=self._shapes[declared])

    def opaque(
        self,
        operators: Sequence[Operator],
        given: Mapping[Tensor, Tensor],
        outputs: Sequence[Tensor],
    ) -> ops.Opaque:
        """Wrap operators. `given` has our tensor for each of the file's that they read."""
        places = [operator.place for operator in operators]
        read = (index for place in places for index in self._main.operators[place].inputs)
        return ops.Opaque(
            operators[0].name,
            self._cut(places, given, outputs),
            runtime="litert",
            keeps_state=any(self._main.tensors[index].isVariable for index in read if index >= 0),
        )

    def _cut(
        self, places: Sequence[int], given: Mapping[Tensor, Tensor], outputs: Sequence[Tensor]
    ) -> bytes:
        """Write a model of some operators. Those of `given` that are constants become weights."""
        model, part, numbers = copy(self._model), schema.SubGraphT(), {-1: -1}
        part.tensors, part.operators = [], [copy(self._main.operators[place]) for place in places]

        def renumbered(indices: Any) -> list[int]:
            for index in () if indices is None else indices:
                if index not in numbers:
                    numbers[index] = len(part.tensors)
                    part.tensors.append(copy(self._main.tensors[index]))
            return [] if indices is None else [numbers[index] for index in indices]

        for operator in part.operators:
            for field in "inputs", "outputs", "intermediates":
                setattr(operator, field, renumbered(getattr(operator, field)))
        part.inputs = renumbered([self._numbers[t] for t, x in given.items() if not x.constant])
        part.outputs = renumbered([self._numbers[tensor] for tensor in outputs])
        calls = any(self._calls(operator) for operator in part.operators)
        model.subgraphs = [part, *model.subgraphs[1:]] if calls else [part]
        model.buffers = list(model.buffers)
        for declared, x in given.items():
            record = part.tensors[renumbered([self._numbers[declared]])[0]]
            record.shape, record.shapeSignature = list(x.shape), None
            if x.constant:
                record.buffer, record.sparsity = len(model.buffers), None
                values = np.ascontiguousarray(x.values(), declared.dtype)
                model.buffers.append(schema.BufferT(values.reshape(-1).view(np.uint8)))
        used = {tensor.buffer for graph in model.subgraphs for tensor in graph.tensors or ()}
        model.buffers = [b if n in used else schema.BufferT() for n, b in enumerate(model.buffers)]
        if any(buffer.offset > 1 for buffer in model.buffers):
            raise Unsupported("Its weights lie outside its flatbuffer.")
        model.signatureDefs = model.metadata = model.metadataBuffer = None
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), IDENTIFIER)
        return bytes(builder.Output())

    @staticmethod
    def _calls(operator: Any) -> bool:
        """Whether an operator runs another subgraph."""
        tables = filter(None, (operator.builtinOptions, operator.builtinOptions2))
        return any("subgraph" in field.lower() for table in tables for field in vars(table))
