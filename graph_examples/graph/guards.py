"""Turns a graph's `Guard` nodes into checks that the host makes, so that no kernel has to."""

from dataclasses import dataclass

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.support.errors import InputError


@dataclass(frozen=True)
class Check:
    """A range that an integer input or output must keep to. The other fields are `Guard`'s."""

    tensor: Tensor
    bounds: tuple[ops.Pair, ...]
    complaint: str
    of_indices: bool

    def verify(self, values: Array) -> None:
        """Raise InputError if any of the tensor's values is out of range."""
        rows, (low, high) = values.reshape(-1, len(self.bounds)), np.transpose(self.bounds)
        outside = rows[(rows < low) | (rows > high)]
        if outside.size:
            raise InputError(f"{self.complaint} The value is {outside[0]}.")


def lift_guards(graph: Graph) -> tuple[Graph, list[Check]]:
    """Return the graph without its guards, and their checks, those of indices first.

    A check is made on an input where it can be. Any other checked tensor becomes a further output.
    """
    guards = [(node, node.op) for node in graph.nodes if isinstance(node.op, ops.Guard)]
    if not guards:
        return graph, []
    producers = graph.producers()
    checks = [
        Check(_origin(node, op, producers), op.bounds, op.complaint, op.of_indices)
        for node, op in sorted(guards, key=lambda guard: not guard[1].of_indices)
    ]
    visible = {*graph.inputs, *graph.outputs}
    hidden = dict.fromkeys(check.tensor for check in checks if check.tensor not in visible)
    return rewrite(graph.with_outputs([*graph.outputs, *hidden]), [_drop_guard]), checks


def input_bounds(graph: Graph) -> dict[Tensor, ops.Pair]:
    """Return the lowest and highest value that every element may have, for each guarded input."""
    found: dict[Tensor, list[ops.Pair]] = {}
    for check in lift_guards(graph)[1]:
        if check.tensor in graph.inputs:
            found.setdefault(check.tensor, []).extend(check.bounds)
    return {
        tensor: (max(low for low, _ in pairs), min(high for _, high in pairs))
        for tensor, pairs in found.items()
    }


def _origin(guard: Node, op: ops.Guard, producers: dict[Tensor, Node]) -> Tensor:
    """Find the earliest tensor that holds just the guarded values."""
    tensor = guard.inputs[0]
    while node := producers.get(tensor):
        narrows = isinstance(node.op, ops.Cast) and node.inputs[0].dtype == np.int64
        reorders = isinstance(node.op, ops.Transpose) and len(op.bounds) == 1
        if not (narrows or reorders or isinstance(node.op, ops.Reshape | ops.Guard)):
            break
        tensor = node.inputs[0]
    return tensor


def _drop_guard(steps: Steps, node: Node) -> Tensor | None:
    return node.inputs[0] if isinstance(node.op, ops.Guard) else None
