"""Outputs whose length depends on the data. Kernels fill room for the longest, and give a count."""

from dataclasses import dataclass, replace

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.tensor import Tensor

_COPIES = (ops.Cast, ops.Convert, ops.Reshape)


@dataclass(frozen=True)
class Length:
    """Only the first `count` entries of an output along `axis` are results."""

    axis: int
    count: Tensor

    def trim(self, array: Array, count: Array) -> Array:
        return array[(*[slice(None)] * self.axis, slice(count.item()))].copy()


def output_lengths(graph: Graph) -> dict[Tensor, Length]:
    """Find the outputs that a session trims, looking past changes of their type."""
    trimmed: dict[Tensor, Length] = {}
    for node in graph.nodes:
        if isinstance(op := node.op, ops.Prefix) and op.trims:
            trimmed[node.output] = Length(op.axis, node.operand("count"))
        elif trimmed and isinstance(op, _COPIES) and node.inputs[0] in trimmed:
            trimmed[node.output] = trimmed[node.inputs[0]]
    return {tensor: trimmed[tensor] for tensor in graph.outputs if tensor in trimmed}


def open_outputs(graph: Graph) -> set[Tensor]:
    """Find the outputs whose shapes only a run can tell."""
    opaque = (node for node in graph.nodes if isinstance(node.op, ops.Opaque) and node.op.varies)
    return {*output_lengths(graph), *(tensor for node in opaque for tensor in node.outputs)}


def open_axes(graph: Graph) -> dict[Tensor, tuple[int, ...]]:
    """Give each output's axes whose length depends on the data."""
    lengths = output_lengths(graph)
    return {y: (lengths[y].axis,) if y in lengths else y.open_axes for y in graph.outputs}


def counted_lists(graph: Graph) -> dict[Tensor, dict[Node, float]]:
    """Find the outputs that count the rows of lists, and what one row of each list adds to them."""
    producers = graph.producers()

    def source(count: Tensor) -> tuple[Tensor, int]:
        factor = 1
        while node := producers.get(count):
            if node.op == ops.IntegerEltwise("mul") and node.inputs[1].constant:
                factor *= node.inputs[1].values().item()
            elif not isinstance(node.op, _COPIES):
                break
            count = node.inputs[0]
        return count, factor

    lists = {n: source(n.operand("count")) for n in graph.nodes if isinstance(n.op, ops.Prefix)}
    counts = {tensor: source(tensor) for tensor in graph.outputs if lists and tensor.size == 1}
    return {
        tensor: {node: factor / rows for node, (other, rows) in lists.items() if other is origin}
        for tensor, (origin, factor) in counts.items()
    }


def untrimmed(graph: Graph) -> Graph:
    """Make every list an output of fixed shape, with zeros in its empty rows."""

    def fixed(node: Node) -> Node:
        return (
            replace(node, op=replace(node.op, trims=False))
            if isinstance(node.op, ops.Prefix)
            else node
        )

    return graph.with_nodes(map(fixed, graph.nodes))


def padded(array: Array, tensor: Tensor) -> Array:
    """Give a list that was trimmed its empty rows back."""
    if array.ndim != len(tensor.shape) or array.size >= tensor.size:
        return array
    spare = np.subtract(tensor.shape, array.shape).clip(0)
    return np.pad(array, [(0, rows) for rows in spare], constant_values=tensor.zero_point)


def with_counts(graph: Graph) -> Graph:
    """Add the count of each trimmed output as a further output."""
    counts = dict.fromkeys(length.count for length in output_lengths(graph).values())
    counts = {count: None for count in counts if count not in graph.outputs}
    return graph.with_outputs([*graph.outputs, *counts]) if counts else graph
