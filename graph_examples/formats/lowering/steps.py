"""Replaces a node with a few simpler ones, until no rule applies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops


class Steps:
    """Appends nodes that together do the work of one layer, and names them after it."""

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph = graph
        self.name = name

    def __call__(self, op: ops.Op, *inputs: Tensor, **typed: Any) -> Tensor:
        return self.graph.add(op, *inputs, name=f"{self.name}/{op.kind}", **typed)

    def like(self, model: Tensor, op: ops.Op, *inputs: Tensor) -> Tensor:
        """A step whose output has the type and quantisation of `model`."""
        return self(op, *inputs, dtype=model.dtype, quantization=model.quantization)

    def combine(
        self,
        function: Literal["add", "sub", "mul", "div", "max", "min"],
        x: Tensor,
        other: Tensor | Array | float,
    ) -> Tensor:
        if not isinstance(other, Tensor):
            other = Tensor.of(f"{self.name}/constant", np.asarray(other, x.dtype))
        return self(ops.Eltwise(function), x, other)

    def cut(self, x: Tensor, axis: int, start: int, size: int) -> Tensor:
        """A slice along one axis."""
        starts, sizes = [0] * len(x.shape), list(x.shape)
        starts[axis], sizes[axis] = start, size
        return self(ops.Slice(tuple(starts), tuple(sizes)), x)

    def real(self, x: Tensor) -> Tensor:
        return x if x.is_float else self(ops.Convert(), x, dtype=np.float32)


Rule = Callable[[Steps, Node], Tensor | None]


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """A rule adds steps and returns the last one's output, or returns None to leave a node alone.

    The last step keeps the layer's name and output.
    """
    scratch = graph.with_nodes(graph.nodes)
    waiting, done = graph.nodes[::-1], []
    while waiting:
        node = waiting.pop()
        scratch.nodes.clear()
        if any(rule(Steps(scratch, node.name), node) for rule in rules):
            waiting.append(replace(scratch.nodes.pop(), name=node.name, outputs=node.outputs))
            waiting += reversed(scratch.nodes)
        else:
            done.append(node)
    return graph.with_nodes(done)
