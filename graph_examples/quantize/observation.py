"""Runs the float graph on the calibration samples, and notes what each tensor held."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.lengths import untrimmed
from graph_examples.quantize.masks_and_floors import is_filler
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress

Samples = Sequence[Sequence[Array]]
Values = dict[Tensor, Array]
_FEW_PIXELS, _MANY_PIXELS = 100, 3000


@dataclass(frozen=True)
class ChannelStatistics:
    """What a tensor held: a row for each sample, and a column for each channel (the last axis)."""

    lows: Array
    highs: Array
    means: Array

    @property
    def peaks(self) -> Array:
        """Each channel's largest magnitude."""
        return np.asarray(np.maximum(self.highs, -self.lows).max(0))

    def scaled(self, gains: Array) -> "ChannelStatistics":
        return ChannelStatistics(self.lows * gains, self.highs * gains, self.means * gains)

    def within(self, low: float, high: float) -> "ChannelStatistics":
        return ChannelStatistics(self.lows.clip(low, high), self.highs.clip(low, high), self.means)


def coverage(tensor: Tensor) -> float:
    """Rate from 0 to 1 how far a few samples can be trusted to show each channel's range.

    A large feature map meets its edges and textures in any picture. A channel of a small one may
    answer to a kind of object that no sample held.
    """
    pixels = math.prod(tensor.shape[1:-1])
    return float(np.interp(math.log(pixels), np.log([_FEW_PIXELS, _MANY_PIXELS]), [0, 1]))


def exposing(graph: Graph, tensors: Iterable[Tensor], target: str) -> Session:
    """Prepare a session whose outputs are `tensors`, so that none of them is fused away."""
    exposed = Graph(graph.inputs, graph.nodes, list(dict.fromkeys(tensors)))
    return Session(untrimmed(exposed), target, op_targets={ops.Opaque.kind: "cpu"})


def simulator(graph: Graph) -> str:
    """Name the target that shows what a graph's types do to it, with nothing to compile.

    ONNX Runtime is the faster, but it skips the rounding between F16 layers.
    """
    return "ref" if any(node.output.dtype == np.float16 for node in graph.nodes) else "cpu"


def run_for_values(session: Session, inputs: Sequence[Array]) -> Values:
    """Run, and return the inputs and the outputs by their tensors."""
    tensors = [*session.graph.inputs, *session.graph.outputs]
    return dict(zip(tensors, [*inputs, *session.run(*inputs)], strict=True))


def all_values(graph: Graph, samples: Iterable[Sequence[Array]], target: str) -> Iterator[Values]:
    """Run each sample, and yield the value of every tensor that is not a constant."""
    with exposing(graph, graph.producers(), target) as session:
        for sample in samples:
            yield run_for_values(session, sample)


def observe(
    graph: Graph, samples: Samples, masked: Collection[Tensor]
) -> dict[Tensor, ChannelStatistics]:
    """Gather statistics of the float operands and results of our own layers, weights apart.

    The fillers in `masked` tensors count as zero.
    """
    watched = dict.fromkeys(t for t in graph.inputs if t.is_float and t.size)
    for node in graph.nodes:
        if not isinstance(node.op, ops.Opaque):
            operands = node.inputs[:1] if isinstance(node.op, ops.Weighted) else node.inputs
            if isinstance(node.op, ops.Attention):  # Its mask may be infinite.
                operands = operands[:3]
            watched |= dict.fromkeys(t for t in operands + node.outputs if t.is_float)
    constants = {tensor: tensor.values() for tensor in watched if tensor.constant}
    partners, fillers = _rectified_partners(graph), pooled_fillers(graph)
    rows: dict[Tensor, list[Array]] = {}
    # `cpu` runs any graph, and compiles nothing.
    runs = all_values(graph, progress(list(samples), "Calibrating"), "cpu")
    for number, values in enumerate(runs, 1):
        values |= constants
        for tensor in watched:
            array = values[tensor]
            if tensor in masked:
                array = np.where(is_filler(array), 0, array)
            elif tensor in fillers:
                array = np.maximum(array, min(values[pooled].min() for pooled in fillers[tensor]))
            # Below minus its partner, an operand's value makes no difference after the ReLU.
            floored = np.maximum(array, -values[partners[tensor]]) if tensor in partners else array
            pixels, floored = (
                np.asarray(a, np.float32).reshape(-1, (tensor.shape or (1,))[-1])
                for a in (array, floored)
            )
            row = np.stack([floored.min(0), pixels.max(0), pixels.mean(0)])
            if not np.isfinite(row).all():
                raise InputError(
                    f"Calibration sample {number} makes '{tensor.name}' infinite or NaN. "
                    "Check the sample, its preprocessing and the weights."
                )
            rows.setdefault(tensor, []).append(row)
    return {tensor: ChannelStatistics(*np.stack(seen, axis=1)) for tensor, seen in rows.items()}


def pooled_fillers(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """Map each tensor that holds a filler, and that only max pools use, to those pools' outputs.

    A value below all of their results is never chosen, so it may saturate at the lowest code.
    """
    consumers = graph.consumers()
    pools: dict[Tensor, list[Tensor]] = {}

    def pools_after(reader: Node) -> list[Tensor]:
        if isinstance(reader.op, ops.Pool) and reader.op.function == "max":
            return [reader.output]
        return pools.get(reader.output, []) if isinstance(reader.op, ops.Movement) else []

    for node in reversed(graph.nodes):
        for tensor in set(node.inputs).difference(graph.outputs):
            found = [pools_after(reader) for reader in consumers[tensor]]
            if all(found):
                pools[tensor] = list(dict.fromkeys(t for outputs in found for t in outputs))
    filled = set(graph.constants())
    for node in graph.nodes:
        moves_filler = isinstance(node.op, ops.Movement) and not filled.isdisjoint(node.inputs)
        if moves_filler or isinstance(node.op, ops.Pad):
            filled.add(node.output)
    return {tensor: outputs for tensor, outputs in pools.items() if tensor in filled}


def _rectified_partners(graph: Graph) -> dict[Tensor, Tensor]:
    """Map each tensor that is only added to another, and then rectified, to that other."""
    consumers, partners = graph.consumers(), {}
    for node in graph.nodes:
        if node.op == ops.Eltwise("add", ops.RELU):
            for operand, other in (node.inputs, node.inputs[::-1]):
                private = consumers[operand] == [node] and operand not in graph.outputs
                if private and operand.shape == other.shape and not other.constant:
                    partners[operand] = other
    return partners
