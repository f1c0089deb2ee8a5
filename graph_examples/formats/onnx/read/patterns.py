"""Finds the activations that exporters spell out in several nodes, so that they can be fused."""

import math
from collections.abc import Iterator
from typing import TypeAlias

import onnx

from graph_examples.formats.onnx.read.reader import ImportState, NodeReader, Permuted
from graph_examples.graph import ops

# A number is a constant, "x" is the input, and a tuple is an operator with its operands.
Pattern: TypeAlias = "float | str | tuple[Pattern, ...]"

_PLUS_ERF = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_PATTERNS: dict[Pattern, ops.Activation] = {
    ("Mul", "x", ("Sigmoid", "x")): ops.Activation("swish", 1.0),
    ("Mul", "x", ("HardSigmoid", "x")): ops.Activation("hard_swish"),
    ("Mul", ("Mul", "x", _PLUS_ERF), 0.5): ops.Activation("gelu"),
    ("Mul", ("Mul", "x", 0.5), _PLUS_ERF): ops.Activation("gelu"),
    ("Mul", "x", ("Mul", 0.5, _PLUS_ERF)): ops.Activation("gelu"),
}


def spelt_out_activation(reader: NodeReader) -> tuple[Permuted, ops.Activation] | None:
    """Return the input and the function, if this node ends one of the patterns."""
    for pattern, activation in _PATTERNS.items():
        for names in _matches(reader.state, pattern, reader.node.output[0]):
            permuted = reader.state.values.get(min(names))
            if len(names) == 1 and permuted and permuted.shape == reader.results[0].shape:
                return permuted, activation
    return None


def _matches(state: ImportState, pattern: Pattern, name: str) -> Iterator[set[str]]:
    """Find the values that stand for x, for each way in which the value fits the pattern."""
    if isinstance(pattern, str):
        yield {name}
    elif not isinstance(pattern, tuple):
        tensor = state.values[name].tensor if name in state.values else None
        is_number = tensor and tensor.constant and tensor.size == 1
        if tensor and is_number and math.isclose(tensor.values().item(), pattern, rel_tol=1e-6):
            yield set()
    elif (node := state.producers.get(name)) and _is(node, pattern):
        orders = [node.input, node.input[::-1]] if node.op_type in ("Add", "Mul") else [node.input]
        for first, *rest in orders:
            for found in _matches(state, pattern[1], first):
                more = _matches(state, pattern[2], rest[0]) if rest else [set[str]()]
                yield from (found | names for names in more)


def _is(node: onnx.NodeProto, pattern: tuple[Pattern, ...]) -> bool:
    if node.op_type != pattern[0] or len(node.input) != len(pattern) - 1:
        return False
    if node.op_type != "HardSigmoid":
        return not node.attribute
    line = {"alpha": 0.2, "beta": 0.5} | {a.name: a.f for a in node.attribute}
    return math.isclose(line["alpha"], 1 / 6, rel_tol=1e-6) and line["beta"] == 0.5
