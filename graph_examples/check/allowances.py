"""Works out what each output of a graph may be: its values, and how far each may be off."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from accessors.comparison import magnitudes, quietest_peaks
from graph_examples.check import rounding
from graph_examples.check.rounding import ENOUGH, LEAST_SCORE, MULTIPLE, QUICK, Arithmetic
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.origins import Role, ancestors, common_step, gives_scores, origins


@dataclass(frozen=True)
class Expected:
    """What one output should be. A bundle's C applies the same record.

    `allowed` is in the unit of `values`: steps if they are codes. Each row of `ties` holds a flat
    place in an output of indices, and another index that is right there too.
    """

    tensor: Tensor
    role: Role
    values: Array
    allowed: Array
    rule: str  # The allowance, in words.
    ties: Array = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    steady: Array | bool = True  # Of rows, the values of those that cannot come or go.

    def in_units(self, actual: Array) -> Array:
        return self.tensor.real(actual) if self.values.dtype.kind == "f" else actual

    @property
    def zero_point(self) -> int:
        return 0 if self.values.dtype.kind == "f" else self.tensor.zero_point

    def with_ties_settled(self, actual: Array) -> Array:
        """Put the expected index in place of each that ties with it."""
        if not self.ties.size:
            return actual
        places, others = self.ties.T
        tied, settled = places[actual.flat[places] == others], actual.copy()
        settled.flat[tied] = self.values.flat[tied]
        return settled

    @property
    def could_fail(self) -> bool:
        """Whether the output is neither saturated, nor so loosely held that a constant passes."""
        values = self.values.astype(np.float64) - self.zero_point
        counts = np.isfinite(values) & self.steady
        counts.flat[self.ties[:, 0]] = False
        values, margin = values[counts], 2 * self.allowed[counts]
        if self.role == "probabilities":
            one = 1.0 if self.values.dtype.kind == "f" else 1 / self.tensor.scale - 1
            counts = (values > margin) & (values < one - margin)
            return bool(counts.any())
        if self.values.size == 1:
            return bool((np.abs(values) > margin).any() or (self.role == "indices" and values.size))
        return bool((values - margin).max(initial=-np.inf) > (values + margin).min(initial=np.inf))


def real(tensor: Tensor, array: Array) -> Array:
    """Give what an output, or its reference, stands for."""
    return (array if array.dtype.kind == "f" else tensor.real(array)).astype(np.float64)


def quick(
    graph: Graph, tensor: Tensor, role: Role, values: Array, arithmetic: Arithmetic
) -> Expected:
    """Allow so little that any arithmetic could explain it, with no need of a noisy run."""
    nodes, makers = ancestors(graph, tensor), origins(graph, tensor)
    if role == "indices" or not (tensor.is_float or tensor.quantization):
        return Expected(tensor, role, values, np.zeros(values.shape), "none")
    is_exact = not any(rounding.rounds(node, arithmetic) for node in nodes)
    half = values.dtype == np.float16 or rounding.is_half(nodes)
    sizes = magnitudes(real(tensor, values))
    allowed = QUICK[half] * quietest_peaks(sizes, ENOUGH)
    if any(map(gives_scores, makers)):
        # An error in a logit is a factor in its score, and logits are a few times larger than 1.
        allowed = np.minimum(allowed, 8 * QUICK[half] * sizes) + LEAST_SCORE[half]
    step = common_step(graph, tensor)
    if step and not is_exact:
        allowed = allowed + step
    expected = Expected(tensor, role, values, np.zeros(values.shape), "none")
    expected = widened(expected, allowed, "")
    return replace(expected, rule="none") if step and is_exact else expected


def widened(expected: Expected, allowed: Array, source: str) -> Expected:
    """Allow at least this much, which is in real units."""
    is_real = expected.values.dtype.kind == "f"
    allowed = np.maximum(expected.allowed, allowed / (1.0 if is_real else expected.tensor.scale))
    largest = allowed.max(initial=0.0)
    peak = magnitudes(expected.values.astype(np.float64) - expected.zero_point).max(initial=0.0)
    if expected.tensor.quantization and not is_real:
        rule = f"up to {int(largest)} step(s)" if largest >= 1 else "none"
    else:
        rule = f"up to {100 * largest / peak:.2g} % of the peak" if peak and largest else "none"
    return replace(expected, allowed=np.asarray(allowed), rule=rule + source)


@np.errstate(all="ignore")
def spread_allowance(graph: Graph, tensor: Tensor, exact: Array, noisy: Sequence[Array]) -> Array:
    """Allow a multiple of the most that the noisy runs moved any value of the quietest slice."""
    exact, moves = real(tensor, exact), np.zeros(exact.shape)
    for run in noisy:
        if run.shape == exact.shape:
            moves = np.maximum(moves, magnitudes(real(tensor, run) - exact))
    spread = quietest_peaks(moves, ENOUGH)
    if all(map(gives_scores, origins(graph, tensor))):
        sizes = magnitudes(exact) + (common_step(graph, tensor) or LEAST_SCORE[0])
        spread = np.minimum(spread, sizes * quietest_peaks(moves / sizes, ENOUGH))
    return np.asarray(MULTIPLE * spread)


@np.errstate(all="ignore")
def tied_choices(node: Node, scores: Sequence[Array], allowed: Sequence[Array]) -> Array:
    """Mark, for each choice of an arg-max or a comparison, every answer that rounding may give."""
    if isinstance(op := node.op, ops.ArgMax):
        signed = -scores[0] if op.smallest else scores[0]
        is_tied = signed + allowed[0] > (signed - allowed[0]).max(op.axis, keepdims=True)
        return np.asarray(np.moveaxis(is_tied, op.axis, -1).reshape(-1, signed.shape[op.axis]))
    is_tied = np.abs(scores[0] - scores[1]) < allowed[0] + allowed[1]
    return np.repeat(is_tied.reshape(-1, 1), 2, axis=1)
