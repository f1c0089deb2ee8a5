"""Measures how far honest arithmetic may be from `ref`, by running it with rounding noise.

This is Monte Carlo arithmetic. Every constant of the judge stands in the table below.
"""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from accessors.comparison import magnitudes, quietest_peaks
from graph_examples.backends import open_backend, ref
from graph_examples.backends.base import Options, Program
from graph_examples.backends.ref.dynamic import real_operands
from graph_examples.graph import Array, Constant, Graph, Node, Tensor, ops
from graph_examples.graph.functions import activate
from graph_examples.graph.origins import origins
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.errors import InputError

if TYPE_CHECKING:
    from graph_examples.runtime import Session

# fmt: off
#                F32      F16
NOISE         = 2**-19, 2**-10  # A layer's operands and results move by up to this share,
FLOOR         = 2**-23, 2**-15  # and a sigmoid's results, or the like, by this much too.
RUNS          = 3,      8       # Noisy runs. Codes and rows take as many as F16.
QUICK         = 2**-15, 2**-8   # A result this near, as a share of its scale, needs no noisy run.
QUICK_SCORE   = 2**-12, 2**-5   # A score must also be this near, as a share of itself.
LEAST_SCORE   = 1e-30,  2**-14  # Smaller probabilities may be flushed to zero.
MULTIPLE      = 4       # The allowance, in spreads of the noisy runs.
ENOUGH        = 4       # The values that a slice needs to have a scale or a spread of its own.
HALF_SUMS     = 3       # Times the noise, in sums of halves; and again in Winograd's 4×4 tiles.
ROWS          = 2       # Times the noise, the runs and the allowance, for a set of rows.
BLUNT         = 0.1     # A check that allows every value this share of itself needs a second.
NEAR_TIE      = 2**-8   # A float this near a tie between codes, in steps, rounds both ways.
OWN_TIE       = 2**-12  # The same in a dynamic layer whose input is exact, but not its scale.
OTHER_CODES   = 1 / 8   # The share of a layer's codes that another runtime rounds the other way.
OTHER_STEPS   = 3.5     # How far a float model's values may always be from the codes.
OTHER_RUNTIME = 2**-15, 0.05  # The noise of floats and of codes in what only another runtime runs.
# fmt: on

OWN_TARGETS = frozenset({"neon", "cl", "ref"})  # They give the same bits on integer layers.
_CACHE_KIND = "expectations"
_EXACT = ops.Movement | ops.Convert | ops.Cast | ops.Compare | ops.ArgMax
_SUMS = ops.Weighted | ops.MatMul | ops.Attention
_GATES = ("gelu", "swish", "hard_swish")
_BOUNDED = ("logistic", "tanh", "erf", "elu", "soft_relu", "sin", "cos")


@dataclass(frozen=True)
class Arithmetic:
    """What, beside the graph's own types, decides how closely a run can follow `ref`."""

    own_kernels: bool = True  # It rounds 8-bit layers as `ref` does.
    half_sums: bool = False
    half_winograd: bool = False

    @staticmethod
    def of(session: "Session") -> "Arithmetic":
        placed = ((node, session.placement[node.name]) for node in session.graph.nodes)
        own = session.target in OWN_TARGETS
        own = own and not any(has_codes(node) for node, where in placed if where not in OWN_TARGETS)
        in_half = {target for target, device in session.devices.items() if device.native_half}
        if not in_half or not is_half(session.graph.nodes):
            return Arithmetic(own)
        return Arithmetic(own, True, bool(in_half & OWN_TARGETS) and session.options.fast_math)

    @staticmethod
    def on(target: str, native_half: bool, fast_math: bool) -> "Arithmetic":
        """Describe `neon` or `cl` on a device that need not be here."""
        return Arithmetic(True, native_half, native_half and fast_math and target in OWN_TARGETS)


def has_codes(node: Node) -> bool:
    return any(tensor.quantization for tensor in (*node.inputs[:1], node.output))


def depends_on_runtime(node: Node) -> bool:
    """Say whether another runtime may round a layer in a way of its own."""
    is_copy = isinstance(node.op, ops.Movement)
    return isinstance(node.op, ops.Opaque) or (bool(node.output.quantization) and not is_copy)


def is_half(nodes: Sequence[Node]) -> bool:
    return any(node.output.dtype == np.float16 for node in nodes)


def is_dynamic(nodes: Sequence[Node]) -> bool:
    return any(ops.dynamic_span(node.op) for node in nodes)


def rounds(node: Node, arithmetic: Arithmetic) -> bool:
    """Say whether two honest runs of a layer on the same inputs may differ."""
    if not arithmetic.own_kernels and depends_on_runtime(node):
        return True
    return node.output.is_float and not isinstance(node.op, _EXACT)


class TooLargeError(InputError):
    """A model that fits its target does not fit `ref`."""


class Simulation(ref.RefProgram):
    """Runs a graph on `ref`. What only another runtime can run goes there, a node at a time."""

    def __init__(self, graph: Graph) -> None:
        try:
            super().__init__(graph)
        except InputError as error:
            raise TooLargeError(f"There is no room for a check. {error}") from error
        self._programs: dict[Node, Program] = {}

    @np.errstate(all="ignore")
    def compute(self, node: Node, inputs: list[Array]) -> list[Array]:
        if not isinstance(node.op, ops.Opaque):
            return [np.asarray(ref.unrounded(node, inputs), node.output.dtype)]
        fed = {t: x for t, x in zip(node.inputs, inputs, strict=True) if not t.constant}
        if node.op.keeps_state or node not in self._programs:
            alone = Graph(list(fed), [node], list(node.outputs))
            self._programs[node] = open_backend(node.op.runtime, Options()).compile(alone)
        return self._programs[node].run([np.asarray(x, t.dtype, order="C") for t, x in fed.items()])


class NoisySimulation(Simulation):
    """Rounds otherwise on each run. Floats stay in float64, with noise in place of rounding."""

    def __init__(self, graph: Graph, arithmetic: Arithmetic, gain: float = 1.0) -> None:
        super().__init__(graph)
        self._arithmetic, self._gain = arithmetic, gain
        self._random = np.random.default_rng(0)
        self._lean = NEAR_TIE

    @np.errstate(all="ignore")
    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._lean = -self._lean
        return [y.astype(np.float32) if y.dtype == np.float64 else y for y in super().run(inputs)]

    def compute(self, node: Node, inputs: list[Array]) -> list[Array]:
        op, out = node.op, node.output
        if isinstance(op, ops.Convert) and out.quantization and inputs[0].dtype == np.float64:
            inputs = [inputs[0] + self._lean * out.scale]
        if isinstance(op, ops.Opaque):
            results = zip(node.outputs, super().compute(node, inputs), strict=True)
            return [self._of_other_runtime(tensor, y) for tensor, y in results]
        if out.is_float and not isinstance(op, _EXACT):
            return [self._float_layer(node, inputs)]
        if out.is_float and inputs[0].dtype.kind == "f" and not isinstance(op, ops.Cast):
            return [ref.unrounded(node, inputs)]
        (y,) = super().compute(node, inputs)
        if out.quantization and rounds(node, self._arithmetic):
            y = self._other_codes(out, y, 0.0)
        return [y]

    def _float_layer(self, node: Node, inputs: list[Array]) -> Array:
        op, half = node.op, is_half([node])
        share = self._gain * NOISE[half]
        if isinstance(op, ops.Weighted) and op.dynamic:
            x, weights, *addends = inputs
            lean = self._lean if x.dtype == np.float64 else np.copysign(OWN_TIE, self._lean)
            inputs = [*real_operands(node, x, weights, float(lean)), *addends]
            node = replace(node, op=(op := replace(op, dynamic=None)))
        first, *others = inputs
        operands = [self._moved(x, share) for x in others]
        if isinstance(op, _SUMS):
            share *= HALF_SUMS if half and self._arithmetic.half_sums else 1
            sizes = magnitudes(first.astype(np.float64, copy=False))
            if isinstance(op, ops.Conv) and op.groups == 1 and inputs[1].shape[1:3] == (3, 3):
                # Winograd gives a pixel the rounding of its neighbours.
                sizes += np.sqrt(np.square(sizes).mean((1, 2), keepdims=True))
                sizes *= HALF_SUMS if half and self._arithmetic.half_winograd else 1
            operands.insert(0, first + share * sizes * self._noise(sizes))
        else:
            operands.insert(0, self._moved(first, share))
        last = op if isinstance(op, ops.Activation) else ops.IDENTITY
        if isinstance(op, ops.FusesActivation):
            last, node = op.activation, replace(node, op=replace(op, activation=ops.IDENTITY))
        y = operands[0] if last is op else ref.unrounded(node, operands)
        # Strassen gives a sum the rounding of other channels.
        floor = FLOOR[0] * np.sqrt(np.square(magnitudes(y)).mean()) if isinstance(op, _SUMS) else 0
        if last.function in _BOUNDED:
            floor = FLOOR[half]
        elif last.function in _GATES:  # The gate is off by a little, even where it is nearly shut.
            floor = floor + MULTIPLE * FLOOR[0] * magnitudes(y)
        return self._moved(activate(last, y), share, self._gain * floor)

    def _of_other_runtime(self, tensor: Tensor, y: Array) -> Array:
        """Stand in for all the rounding within a node that we cannot see into."""
        share = NOISE[tensor.dtype == np.float16]
        if self._arithmetic.own_kernels or not (tensor.is_float or tensor.quantization):
            return self._moved(y, self._gain * share)
        peaks = quietest_peaks(magnitudes(y.astype(np.float64) - tensor.zero_point), ENOUGH)
        if tensor.quantization:
            return self._other_codes(tensor, y, OTHER_RUNTIME[1] * peaks)
        return self._moved(y, 0.0, self._gain * max(share, OTHER_RUNTIME[0]) * peaks)

    def _moved(self, x: Array, share: float, floor: Array | float = 0.0) -> Array:
        """Add noise, but not to whole numbers: masks, counts and a ReLU's zeros are exact."""
        if x.dtype.kind != "f":
            return x
        x = x.astype(np.float64, copy=False)
        moved = np.empty(x.shape)  # All is done in this, as a check spends most of its time here.
        is_whole = np.rint(x, out=moved) == x
        np.abs(x, out=moved)
        moved *= share
        moved += floor
        moved *= self._noise(x)
        moved += x
        np.copyto(moved, x, where=is_whole)
        return moved

    def _other_codes(self, tensor: Tensor, codes: Array, steps: Array | float) -> Array:
        """Move some codes by a step, and all by up to `steps`, but for those that were clipped."""
        limits = np.iinfo(tensor.dtype)
        moved = np.rint(codes + (steps + 0.5 / (1 - OTHER_CODES)) * self._noise(codes))
        is_clipped = (codes == limits.min) | (codes == limits.max)
        return np.where(is_clipped, codes, moved.clip(limits.min, limits.max)).astype(codes.dtype)

    def _noise(self, like: Array) -> Array:
        noise = self._random.random(like.shape, np.float32)
        noise *= 2
        noise -= 1
        return noise


def simulate(
    graph: Graph, inputs: Sequence[Array], arithmetic: Arithmetic | None, keep: bool
) -> list[list[Array]]:
    """Give the outputs of each noisy run, or with no `arithmetic` those of `ref`'s one run.

    With `keep` they are cached, so that a sweep's cells and later runs share the work.
    """
    if keep:
        fed = (Constant.of(array).digest for array in inputs)
        key = digest(source_digest(), graph.fingerprint(), repr(arithmetic), *fed)
        if (entry := cache.load(_CACHE_KIND, key)) is None:
            entry = memoryview(pickle.dumps(simulate(graph, inputs, arithmetic, False)))
            cache.store(_CACHE_KIND, key, entry)
        return list(pickle.loads(entry))
    if arithmetic is None:
        return [Simulation(graph).run(inputs)]
    if not any(rounds(node, arithmetic) for node in graph.nodes):
        return []
    # A row that a target may lose at a tie must be lost by some noisy run too.
    more = ROWS if any(origin.ranker for origin in origins(graph).values()) else 1
    is_narrow = is_dynamic(graph.nodes) or any(n.output.dtype.itemsize < 4 for n in graph.nodes)
    simulation = NoisySimulation(graph, arithmetic, more)
    return [simulation.run(inputs) for _ in range(more * RUNS[is_narrow or more > 1])]
