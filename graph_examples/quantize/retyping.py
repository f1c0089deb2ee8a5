"""Rebuilds a graph node by node in other element types, converting wherever two types meet."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.type_rules import check_types
from graph_examples.support.errors import InputError


class ElementType(NamedTuple):
    """A tensor's number format, with its scale if that is 8-bit."""

    dtype: np.dtype[Any]
    quantization: Quantization | None = None

    def of(self, tensor: Tensor, constant: Constant | None = None) -> Tensor:
        return replace(tensor, dtype=self.dtype, quantization=self.quantization, constant=constant)


def require_float(graph: Graph) -> None:
    tensors = [*graph.inputs, *(node.output for node in graph.nodes)]
    if any(tensor.quantization for tensor in tensors):
        raise InputError(
            "The model is already quantised, so its type cannot change. Start from the float model."
        )
    if all(isinstance(node.op, ops.Opaque) for node in graph.nodes):
        raise InputError(
            "Only cpu can run this model's layers, and only in the types that its file gives them. "
            "Leave out --type, or convert it with ONNX Runtime's tools."
        )


def emptied(graph: Graph) -> Graph:
    """Make a graph with the same ends and no nodes, in which the old names are still taken."""
    result = graph.with_nodes(graph.nodes)
    result.nodes.clear()
    return result


class Retyper:
    """Builds a graph in other types. Callers name the old graph's tensors, and get the new."""

    def __init__(self, old: Graph) -> None:
        self._graph = emptied(old)
        # Each old tensor as it is made, and then as each conversion of it.
        self._forms = {tensor: [tensor] for tensor in (*old.inputs, *old.constants())}

    def read(self, old: Tensor, wanted: ElementType) -> Tensor:
        forms = self._forms[old]
        for form in forms:
            if (form.dtype, form.quantization) == wanted:
                return form
        if old.constant:
            forms.append(wanted.of(old, _converted(old.constant, wanted.of(old))))
        else:
            name = self._graph.unique_name(f"{old.name}/{wanted.dtype}")
            forms.append(replace(wanted.of(old), name=name))
            self._graph.nodes.append(Node(name, ops.Convert(), (forms[0],), (forms[-1],)))
        return forms[-1]

    def add(self, node: Node, inputs: Sequence[Tensor], result: ElementType) -> None:
        output = result.of(node.output)
        check_types(node.op, inputs, output)
        self._graph.nodes.append(replace(node, inputs=tuple(inputs), outputs=(output,)))
        self._forms[node.output] = [output]

    def keep(self, node: Node) -> None:
        """Let a node run in the types that it had."""
        inputs = tuple(self.read(tensor, ElementType(tensor.dtype)) for tensor in node.inputs)
        self._graph.nodes.append(replace(node, inputs=inputs))
        self._forms.update((tensor, [tensor]) for tensor in node.outputs)

    def finish(self, converted: Mapping[Tensor, ElementType]) -> Graph:
        """Return the graph. Float outputs in `converted` get that type, and others keep theirs."""
        ends = {old: self._forms[old][0] for old in self._graph.outputs}
        for old, made in ends.items():
            if old in converted and made.is_float:
                ends[old] = converted[old].of(old)  # It keeps the output's name.
                name = self._graph.unique_name(f"{old.name}/{ends[old].dtype}")
                self._graph.nodes.append(Node(name, ops.Convert(), (made,), (ends[old],)))
        self._graph.outputs = [ends[old] for old in self._graph.outputs]
        return self._graph


def _converted(constant: Constant, wanted: Tensor) -> Constant:
    def convert(values: Array) -> Array:
        if wanted.quantization:
            return to_codes(values, wanted)
        largest = np.finfo(wanted.dtype).max
        return np.asarray(np.clip(values, -largest, largest))

    return Constant.derive(f"saturate {wanted.quantization}", convert, constant, dtype=wanted.dtype)
