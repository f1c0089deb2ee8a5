"""Runs the float graph on the calibration samples, and notes what each tensor held."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress

Samples = Sequence[Sequence[Array]]
_FEW_PIXELS, _MANY_PIXELS = 100, 3000


@dataclass(frozen=True)
class Observed:
    """Each array has a row for each sample and a column for each channel, the last axis."""

    lows: Array
    highs: Array
    means: Array

    def scaled(self, gains: Array) -> "Observed":
        return Observed(self.lows * gains, self.highs * gains, self.means * gains)


def coverage(tensor: Tensor) -> float:
    """From 0 to 1: how far a few samples can be trusted to show each channel's range.

    A large feature map meets its edges and textures in any picture. A channel of a small one may
    answer to a kind of object that no sample held.
    """
    pixels = math.prod(tensor.shape[1:-1])
    return float(np.interp(math.log(pixels), np.log([_FEW_PIXELS, _MANY_PIXELS]), [0, 1]))


def run_exposed(graph: Graph, samples: Samples, title: str) -> Iterator[dict[Tensor, Array]]:
    """For each sample, the value of every tensor that is not a constant."""
    # As outputs, none of them can be fused away. `cpu` runs any graph, and compiles nothing.
    made = [tensor for node in graph.nodes for tensor in node.outputs]
    with Session(Graph(graph.inputs, graph.nodes, made), "cpu") as session:
        for sample in progress(list(samples), title):
            results = session.run(*sample)
            yield dict(zip([*graph.inputs, *made], [*sample, *results], strict=True))


def observe(graph: Graph, samples: Samples) -> dict[Tensor, Observed]:
    """Covers the float operands and results of our own layers, but not their weights."""
    watched: dict[Tensor, None] = {}
    for node in graph.nodes:
        if not isinstance(node.op, ops.Opaque):
            operands = node.inputs[:1] if isinstance(node.op, ops.Weighted) else node.inputs
            watched |= dict.fromkeys(t for t in operands + node.outputs if t.is_float)
    constants = {tensor: tensor.values() for tensor in watched if tensor.constant}
    partners = _rectified_partners(graph)
    rows: dict[Tensor, list[Array]] = {}
    for number, values in enumerate(run_exposed(graph, samples, "Calibrating"), 1):
        values |= constants
        for tensor in watched:
            array = values[tensor]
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
    return {tensor: Observed(*np.stack(seen, axis=1)) for tensor, seen in rows.items()}


def _rectified_partners(graph: Graph) -> dict[Tensor, Tensor]:
    """For each tensor that is only added to another and then rectified, that other."""
    consumers, partners = graph.consumers(), {}
    for node in graph.nodes:
        if node.op == ops.Eltwise("add", ops.RELU):
            for operand, other in (node.inputs, node.inputs[::-1]):
                private = consumers[operand] == [node] and operand not in graph.outputs
                if private and operand.shape == other.shape and not other.constant:
                    partners[operand] = other
    return partners
