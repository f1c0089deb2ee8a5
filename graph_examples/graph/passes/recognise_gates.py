"""Finds GELU and SiLU where exporters have spelt them as x times a gate."""

import math

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.passes.matching import (
    Line,
    as_line,
    close,
    either_way,
    function_of,
    lines,
    power_of,
)
from graph_examples.graph.rewrite import Rewriter, rewrite
from graph_examples.graph.tensor import Tensor
from graph_examples.graph.verify import graph_pass

_GATES = ("logistic", "erf", "tanh")
_TANH_ARGUMENT = math.sqrt(2 / math.pi) * np.array([0, 1, 0, 0.044715])
_DEPTH = 6  # Of the arithmetic between x and the gate.


@graph_pass
def recognise_gates(graph: Graph) -> Graph:
    if not any(function_of(node) in _GATES for node in graph.nodes):
        return graph.with_nodes(graph.nodes)
    return rewrite(graph, [_recognise])


def _recognise(steps: Rewriter, node: Node) -> Node | None:
    *_, outer = lines(steps, line) if (line := as_line(node)) else [Line(node.output)]
    product = steps.producer(outer.x) if line else node
    if product is None or function_of(product) != "mul" or outer.offset:
        return None
    for factor, other in either_way(product):
        *_, opening = lines(steps, other)
        gate = steps.producer(opening.x)
        if gate is None or function_of(gate) not in _GATES:
            continue
        for value in lines(steps, factor):
            parts = [*outer.nodes, product, *opening.nodes, gate, *value.nodes]
            argument = _polynomial(steps, gate.inputs[0], value.x, parts, _DEPTH)
            if argument is None or value.offset or value.x.shape != node.output.shape:
                continue
            gain = outer.slope * value.slope
            op = _gated(gate.op, argument, gain * opening.slope, gain * opening.offset)
            if op and steps.are_private(parts, node):
                return steps.fuse(parts, node, op, value.x)
    return None


def _gated(gate: ops.Op, argument: Array, slope: float, offset: float) -> ops.Op | None:
    """Name the function x · (slope · gate(argument(x)) + offset)."""
    assert isinstance(gate, ops.Activation)
    if gate.function == "logistic":
        plain = len(argument) == 2 and not argument[0] and close(slope, 1) and not offset
        return ops.Activation("swish", float(argument[1])) if plain else None
    if gate.function == "tanh":
        argument, slope = argument * gate.b, slope * gate.a
    wanted = _TANH_ARGUMENT if gate.function == "tanh" else [0, math.sqrt(0.5)]
    fits = len(argument) == len(wanted) and all(map(close, argument, wanted))
    if not (fits and close(slope, 0.5) and close(offset, 0.5)):
        return None
    return ops.TanhGelu() if gate.function == "tanh" else ops.Activation("gelu")


def _polynomial(
    steps: Rewriter, y: Tensor, x: Tensor, parts: list[Node], depth: int
) -> Array | None:
    """Return the coefficients of `y` in powers of `x`, and add the nodes between to `parts`."""
    from numpy.polynomial import polynomial

    if y is x:
        return np.array([0.0, 1.0])
    node = steps.producer(y)
    if node is None or not depth:
        return None
    parts.append(node)
    if line := as_line(node):
        inner = _polynomial(steps, line.x, x, parts, depth - 1)
        return None if inner is None else polynomial.polyadd(line.slope * inner, [line.offset])
    if (power := power_of(node)) and power[1] in (2, 3):
        inner = _polynomial(steps, power[0], x, parts, depth - 1)
        return None if inner is None else polynomial.polypow(inner, int(power[1]))
    if function_of(node) not in ("add", "mul"):
        return None
    first, second = (_polynomial(steps, tensor, x, parts, depth - 1) for tensor in node.inputs)
    if first is None or second is None:
        return None
    return (polynomial.polyadd if function_of(node) == "add" else polynomial.polymul)(first, second)
