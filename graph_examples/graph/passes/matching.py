"""Looks back through float arithmetic, for the passes that recognise a function in its pieces."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from graph_examples.graph import ops
from graph_examples.graph.graph import Node
from graph_examples.graph.rewrite import Rewriter
from graph_examples.graph.tensor import Tensor

_TOLERANCE = 1e-6  # Files hold constants such as 1/√2 in float32.


class Line(NamedTuple):
    """Says that a tensor is slope · x + offset, and which nodes make it so."""

    x: Tensor
    slope: float = 1.0
    offset: float = 0.0
    nodes: tuple[Node, ...] = ()


def close(a: float, b: float) -> bool:
    return math.isclose(a, b, rel_tol=_TOLERANCE)


def function_of(node: Node | None) -> str | None:
    """Name the element-wise float function that a node computes, if it does no more than that."""
    if node is None or not node.output.is_float:
        return None
    if isinstance(node.op, ops.Eltwise):
        return node.op.function if node.op.activation == ops.IDENTITY else None
    return node.op.function if isinstance(node.op, ops.Activation) else None


def scalar(x: Tensor) -> float | None:
    return float(x.values().item()) if x.constant and x.size == 1 else None


def either_way(node: Node) -> list[tuple[Tensor, Tensor]]:
    first, second = node.inputs
    return [(first, second), (second, first)]


def as_line(node: Node | None) -> Line | None:
    """Describe a node that only scales or shifts its input by one number."""
    function = function_of(node)
    if node and isinstance(node.op, ops.Activation) and function == "linear":
        return Line(node.inputs[0], node.op.a, node.op.b, (node,))
    if node is None or function not in ("add", "sub", "mul", "div"):
        return None
    for x, other in either_way(node)[: 2 if function in ("add", "mul") else 1]:
        if x.shape == node.output.shape and (number := scalar(other)):
            slope = {"mul": number, "div": 1 / number}.get(function, 1.0)
            return Line(x, slope, {"add": number, "sub": -number}.get(function, 0.0), (node,))
    return None


def lines(steps: Rewriter, y: Tensor | Line) -> Iterator[Line]:
    """Yield each tensor of which `y` is a linear function, starting with `y` itself."""
    line = y if isinstance(y, Line) else Line(y)
    yield line
    while inner := as_line(steps.producer(line.x)):
        offset = line.slope * inner.offset + line.offset
        line = Line(inner.x, line.slope * inner.slope, offset, line.nodes + inner.nodes)
        yield line


def power_of(node: Node | None) -> tuple[Tensor, float] | None:
    """Return the base and the exponent, if a node raises a tensor to a power."""
    function = function_of(node)
    if node is None or function is None:
        return None
    if isinstance(node.op, ops.Activation):
        powers = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1, "pow": node.op.a}
        return (node.inputs[0], powers[function]) if function in powers else None
    first, second = node.inputs
    if function == "mul" and first is second:
        return first, 2
    inverts = function == "div" and second.shape == node.output.shape and scalar(first) == 1
    return (second, -1) if inverts else None
