"""Rebuilds a graph node by node in other element types, converting wherever two types meet."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graph_examples.graph import Array, Constant, Graph, Node, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.rewrite import Rewriter, Steps, replace_outputs
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name


class ElementType(NamedTuple):
    """A tensor's number format, with its scale if that is 8-bit."""

    dtype: np.dtype[Any]
    quantization: Quantization | None = None

    def of(self, tensor: Tensor, constant: Constant | None = None) -> Tensor:
        return replace(tensor, dtype=self.dtype, quantization=self.quantization, constant=constant)


def require_float(graph: Graph) -> None:
    """Refuse a graph whose types cannot change: one in 8 bits, or wholly opaque."""
    tensors = [*graph.inputs, *(node.output for node in graph.nodes)]
    if any(tensor.quantization for tensor in tensors):
        raise InputError(
            "The model is already quantised, so its type cannot change. Start from the float model."
        )
    runtimes = [node.op.runtime for node in graph.nodes if isinstance(node.op, ops.Opaque)]
    if len(runtimes) == len(graph.nodes):
        runtime, maker = ("litert", "LiteRT") if "litert" in runtimes else ("cpu", "ONNX Runtime")
        raise InputError(
            f"Only {runtime} can run this model's layers, and only in the types that its file "
            f"gives them. Leave out {option_name('data_type')}, or convert it with {maker}'s tools."
        )


class Retyper:
    """Rewrites a graph in other types. Callers name the old graph's tensors, and get the new."""

    def __init__(self, old: Graph) -> None:
        self._old = old
        self._steps = Rewriter(old)
        # Each old tensor as it is made, and then as each conversion of it.
        self._forms = {tensor: [tensor] for tensor in (*old.inputs, *old.constants())}

    def apply(
        self, retype: Callable[[Node], Node], io_types: Mapping[Tensor, ElementType] | None = None
    ) -> Graph:
        """Put in each node's place what `retype` makes of it, with `typed` or `kept`.

        Outputs that are left float are converted to their `io_types`, if they have one.
        """
        old_nodes = {node.name: node for node in self._old.nodes}
        graph = self._steps.apply([lambda _, node: retype(old_nodes[node.name])], once=True)
        old_outputs = dict(zip(graph.outputs, self._old.outputs, strict=True))

        def convert(steps: Steps, new: Tensor) -> Tensor | None:
            wanted = (io_types or {}).get(old_outputs[new])
            if not (wanted and new.is_float):
                return None
            return steps.make(wanted.of(new), ops.Convert(), new, label=wanted.dtype.name)

        return replace_outputs(graph, convert)

    def read(self, old: Tensor, wanted: ElementType) -> Tensor:
        """Return a tensor in the wanted type. Its readers share one conversion. Indices stay."""
        forms = self._forms[old]
        if old.is_index:
            return forms[0]
        for form in forms:
            if (form.dtype, form.quantization) == wanted:
                return form
        if old.constant:
            forms.append(wanted.of(old, _converted(old.constant, wanted.of(old))))
        else:
            name = self._steps.graph.unique_name(f"{old.name}/{wanted.dtype}")
            forms.append(replace(wanted.of(old), name=name))
            self._steps.insert(Node(name, ops.Convert(), (forms[0],), (forms[-1],)))
        return forms[-1]

    def typed(self, node: Node, inputs: Sequence[Tensor], result: ElementType) -> Node:
        """Return the node with these inputs, and an output of the type `result`."""
        output = result.of(node.output)
        self._forms[node.output] = [output]
        return replace(node, inputs=tuple(inputs), outputs=(output,))

    def kept(self, node: Node) -> Node:
        """Return the node in the types that it had."""
        if isinstance(node.op, ops.ArgMax | ops.TopK):  # A wider type would not change the order.
            inputs = tuple(self._forms[tensor][0] for tensor in node.inputs)
        else:
            inputs = tuple(self.read(tensor, ElementType(tensor.dtype)) for tensor in node.inputs)
        self._forms.update((tensor, [tensor]) for tensor in node.outputs)
        return replace(node, inputs=inputs)


def _converted(constant: Constant, wanted: Tensor) -> Constant:
    def convert(values: Array) -> Array:
        if wanted.quantization:
            return to_codes(values, wanted)
        largest = np.finfo(wanted.dtype).max
        return np.asarray(np.clip(values, -largest, largest))

    return Constant.derive(f"saturate {wanted.quantization}", convert, constant, dtype=wanted.dtype)
