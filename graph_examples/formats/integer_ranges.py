"""Proves that a file's integers stay in range, and adds a `Guard` wherever it cannot.

Layers compute in 32 bits what a file asks for in 64, and bring a stray index into its axis. Neither
may change a result, so the range of each integer tensor is followed from its sources: the inputs,
the casts of floats, and the results of opaque nodes. A source is then limited to the most bits with
which nothing wraps.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np

from graph_examples.graph import Graph, Node, Tensor, ops
from graph_examples.graph.guards import Check
from graph_examples.graph.rewrite import Steps, drop_dead, rewrite

# A source keeps at least these bits beside its sign, which is ample for masks and positions.
_FEWEST_BITS = 15
_UNLIMITED = 63
_GATHERS = (ops.Gather, ops.GatherElements, ops.GatherNd)


class TooWide(Exception):
    """The `layers` need more than 32 bits even for small inputs, or feed one that does."""

    def __init__(self, layers: list[str]) -> None:
        super().__init__(layers)
        self.layers = layers


def guard_integers(graph: Graph, wide: Collection[str], runtime: str) -> Graph:
    """Return the graph with the guards that it needs, or raise TooWide.

    `wide` names the nodes that stand for work in int64. `runtime` is the target of the file's own
    format: `cpu` counts a negative index from the end, and `litert` refuses it.
    """
    if not wide and not any(isinstance(node.op, _GATHERS) for node in graph.nodes):
        return graph
    nodes = [n for n in drop_dead(graph).nodes if any(map(_is_integer, n.outputs))]
    limits, ranges = _source_limits(nodes, wide), _Ranges(nodes, wide, 31)
    guarded: dict[Tensor, Tensor] = {}

    def limited(steps: Steps, x: Tensor) -> Tensor:
        if x in limits and x not in guarded:
            bits, layer = limits[x]
            low, high = _span(bits)
            complaint = (
                f"Layer '{layer}' computes int64 in 32 bits, so '{x.name}' must lie within {low} "
                f"to {high}. Run the file with --target={runtime}, which has all 64."
            )
            guarded[x] = steps(ops.Guard(((low, high),), complaint), x)
        return guarded.get(x, x)

    def add_guards(steps: Steps, node: Node) -> Node | None:
        inputs = [limited(steps, x) for x in node.inputs]
        if guard := _index_guard(node, ranges, from_end=runtime == "cpu"):
            inputs[1] = steps(guard, inputs[1])
        return None if tuple(inputs) == node.inputs else replace(node, inputs=tuple(inputs))

    return rewrite(graph, [add_guards], once=True)


def _index_guard(node: Node, ranges: "_Ranges", from_end: bool) -> ops.Guard | None:
    """Make the guard for a gather's indices, unless they are known to lie inside their axes."""
    if not isinstance(node.op, _GATHERS):
        return None
    x, indices = node.inputs
    if isinstance(node.op, ops.GatherNd):
        sizes = x.shape[node.op.batch_axes :][: indices.shape[-1]]
    else:
        sizes = (x.shape[node.op.axis],)
    bounds = tuple((-size if from_end else 0, size - 1) for size in sizes)
    complaint = (
        f"Layer '{node.name}' has an index outside its {' x '.join(map(str, sizes))} entries. "
        "Check the model's inputs."
    )
    if indices.constant:
        Check(indices, bounds, complaint, of_indices=True).verify(indices.values())
    elif not all(_within(ranges[indices], pair) for pair in bounds):
        return ops.Guard(bounds, complaint, of_indices=True)
    return None


def _source_limits(nodes: list[Node], wide: Collection[str]) -> dict[Tensor, tuple[int, str]]:
    """Give each source that needs a limit its number of bits, and a layer that demands it."""
    ranges = _Ranges(nodes, wide, _UNLIMITED)
    sources, wrapping, allowed = ranges.sources, ranges.wrapping, dict[Node, int]()
    for bits in range(31, _FEWEST_BITS - 1, -1):
        if wrapping:
            allowed |= dict.fromkeys(wrapping, bits)
            wrapping = _Ranges(nodes, wide, bits).wrapping
    if wrapping:
        raise TooWide([node.name for node in _with_terms(nodes, wrapping) if node.name in wide])
    limits: dict[Tensor, tuple[int, str]] = {}

    def tighten(tensor: Tensor, limit: tuple[int, str]) -> None:
        limits[tensor] = min(limits.get(tensor, limit), limit)

    for node in reversed(nodes):
        if node in allowed:
            tighten(node.output, (allowed[node], node.name))
        if node.output in limits:
            for x in _terms(node):
                tighten(x, limits[node.output])
    return {
        x: limit
        for x, limit in limits.items()
        if x in sources and not _within(_of_type(x), _span(limit[0]))
    }


def _with_terms(nodes: list[Node], chosen: list[Node]) -> list[Node]:
    """Add the nodes that feed the chosen ones, which would else limit what those are given."""
    found, wanted = [], {node.output for node in chosen}
    for node in reversed(nodes):
        if node.output in wanted and (node in chosen or not isinstance(node.op, ops.Cast)):
            found.append(node)
            wanted.update(_terms(node))
    return found


class _Ranges:
    """The lowest and highest value of each integer tensor, if no source has more than `bits`.

    `wrapping` lists the wide nodes whose result may then not fit.
    """

    def __init__(self, nodes: list[Node], wide: Collection[str], bits: int) -> None:
        self.sources: set[Tensor] = set()
        self.wrapping: list[Node] = []
        self._bits = bits
        self._known: dict[Tensor, ops.Pair] = {}
        for node in nodes:
            y, found = node.output, self._of(node)
            if found is None:
                # A cast of floats saturates, which shows only if the highest values are refused.
                if node.name in wide and isinstance(node.op, ops.Cast) and y.is_index and bits > 30:
                    self.sources.add(y)
                    self.wrapping.append(node)
            elif _within(found, _of_type(y)):
                self._known[y] = found
            else:
                self._known[y] = _of_type(y)
                if node.name in wide:
                    self.wrapping.append(node)

    def __getitem__(self, x: Tensor) -> ops.Pair:
        if x not in self._known and x.constant:
            values = x.values()
            self._known[x] = (int(values.min()), int(values.max())) if x.size else (0, 0)
        elif x not in self._known:
            self.sources.add(x)
            self._known[x] = min(_of_type(x), _span(self._bits), key=lambda pair: pair[1])
        return self._known[x]

    def _of(self, node: Node) -> ops.Pair | None:
        """Work out the exact result's range. None means that the node is a source."""
        op, terms = node.op, [self[x] for x in _terms(node)]
        if isinstance(op, ops.Compare) or node.output.dtype == np.bool_:
            return 0, 1
        if isinstance(op, ops.ArgMax):
            return 0, node.inputs[0].shape[op.axis] - 1
        if isinstance(op, ops.TopK | ops.Suppression):
            return 0 if isinstance(op, ops.TopK) else -1, node.inputs[-1].shape[-1] - 1
        if isinstance(op, ops.IntegerEltwise):
            return _arithmetic(op.function, *terms)
        values = [value for pair in terms for value in pair]
        if isinstance(op, ops.Pad):
            values.append(int(op.value))
        return (min(values), max(values)) if values else None


def _terms(node: Node) -> list[Tensor]:
    """Return the integer inputs whose sizes bear on that of the result."""
    op = node.op
    if not (op.moves or isinstance(op, ops.Cast | ops.IntegerEltwise)):
        return []
    pairs = zip(op.operands_of(len(node.inputs)), node.inputs, strict=True)
    return [x for operand, x in pairs if not operand.index and _is_integer(x)]


def _arithmetic(function: str, first: ops.Pair, second: ops.Pair) -> ops.Pair:
    if function == "mod":
        return min(second[0] + 1, 0), max(second[1] - 1, 0)
    if function in ("div", "floor_div") and second[0] <= 0 <= second[1]:
        largest = max(map(abs, first))
        return -largest, largest
    results = [
        {
            "add": a + b,
            "sub": a - b,
            "mul": a * b,
            "div": b and math.trunc(Fraction(a, b)),
            "floor_div": b and a // b,
            "max": max(a, b),
            "min": min(a, b),
        }[function]
        for a, b in product(first, second)
    ]
    return min(results), max(results)


def _is_integer(x: Tensor) -> bool:
    return x.dtype.kind in "biu" and not x.quantization


def _of_type(x: Tensor) -> ops.Pair:
    return (0, 1) if x.dtype == np.bool_ else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def _span(bits: int) -> ops.Pair:
    return -(2**bits), 2**bits - 1


def _within(inner: ops.Pair, outer: ops.Pair) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]
