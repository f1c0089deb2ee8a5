"""Measures how far a narrowed graph is from the float one that it was made from."""

import json
import math
from dataclasses import astuple, dataclass

import numpy as np

from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.calibration import CACHE_KIND, cache_key
from graph_examples.quantize.int8 import equalized
from graph_examples.quantize.observation import Samples, run_exposed
from graph_examples.runtime import Session
from graph_examples.support import cache
from graph_examples.support.digest import digest

_LAYERS_SHOWN = 3


@dataclass(frozen=True)
class LayerError:
    """The error of a layer's output, which includes all that the layers before it passed on."""

    name: str
    relative_l2: float


@dataclass(frozen=True)
class ErrorReport:
    """The errors of a narrowed graph against float, layer by layer and at its outputs.

    `top1_agreement` is a fraction of the first output's rows; None if it holds no classes.
    """

    samples: int
    layers: tuple[LayerError, ...]
    output_relative_l2: float
    top1_agreement: float | None

    def summary(self) -> str:
        worst = sorted(self.layers, key=lambda layer: -layer.relative_l2)[:_LAYERS_SHOWN]
        lines = [
            f"Against float, on {self.samples} calibration sample(s): "
            f"relative L2 error {self.output_relative_l2:.3g}",
            "Largest layer errors: "
            + ", ".join(f"{layer.name} {layer.relative_l2:.3g}" for layer in worst),
        ]
        if self.top1_agreement is not None:
            lines[0] += f", top-1 agreement {math.floor(100 * self.top1_agreement + 1e-9)} %"
        return "\n".join(lines)


def error_report(
    graph: Graph, narrowed: Graph, samples: Samples, *, target: str = "neon"
) -> ErrorReport:
    """Compare `narrowed`, from `to_half(graph)` or `to_int8(graph, samples)`, with `graph`."""
    names = (node.name for node in narrowed.nodes)
    key = digest("report", target, cache_key(samples, graph, narrowed), *names)
    if (entry := cache.load(CACHE_KIND, key)) is not None:
        count, layers, output_error, agreement = json.loads(bytes(entry))
        return ErrorReport(
            count, tuple(LayerError(*row) for row in layers), output_error, agreement
        )
    is_integer = any(node.output.quantization for node in narrowed.nodes)
    reference = equalized(graph, samples)[0] if is_integer else optimize(graph)
    if any(isinstance(node.op, ops.Opaque) for node in narrowed.nodes):
        target = "cpu"
    with Session(narrowed, target) as session:
        report = _compare(reference, session, samples)
    cache.store(CACHE_KIND, key, json.dumps(astuple(report)).encode())
    return report


def _compare(reference: Graph, session: Session, samples: Samples) -> ErrorReport:
    exact = {node.name: node.output for node in reference.nodes}
    narrow = {node.name: node.output for node in session.graph.nodes}
    sums: dict[str, Array] = {}
    output_sums, agreed = np.zeros(2), []
    expectations = run_exposed(reference, samples, "Comparing with float")
    for expected, sample in zip(expectations, samples, strict=True):
        fed = retyped_inputs(sample, reference, session.graph)
        for name, values in session.trace(*fed).items():
            if name in exact and exact[name].shape == values.shape:
                sums[name] = sums.get(name, 0) + _squares(
                    narrow[name], values, expected[exact[name]]
                )
        results = session.run(*fed)
        for tensor, result, wanted in zip(
            session.graph.outputs, results, reference.outputs, strict=True
        ):
            values = wanted.values() if wanted.constant else expected[wanted]
            output_sums += _squares(tensor, result, values)
            if wanted is reference.outputs[0] and _holds_classes(wanted):
                ours, theirs = (a.reshape(len(a), -1).argmax(1) for a in (result, values))
                agreed.extend(ours == theirs)
    layers = tuple(LayerError(name, _relative(pair)) for name, pair in sums.items())
    agreement = float(np.mean(agreed)) if agreed else None
    return ErrorReport(len(samples), layers, _relative(output_sums), agreement)


def _holds_classes(output: Tensor) -> bool:
    return sum(size > 1 for size in output.shape[1:]) == 1


def _squares(tensor: Tensor, actual: Array, expected: Array) -> Array:
    """Sum the squared error, and the squared values."""
    exact = np.ravel(expected).astype(np.float32, copy=False)
    error = np.ravel(tensor.real(actual)) - exact
    return np.array([error @ error, exact @ exact], np.float64)


def _relative(squares: Array) -> float:
    return math.sqrt(squares[0] / max(squares[1], 1e-30))
