"""How far an output may lie from its reference, by the arithmetic that made it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from accessors import compare
from graph_examples.graph import Array, Graph, Tensor, ops

F32_TOLERANCE = 1e-4
F16_TOLERANCE = 2e-2
QUANTISED_STEPS = 3
# The relative L2 error past which a benchmark gives no time. The 8-bit one allows for ONNX Runtime
# and Arm NN, which round otherwise at every layer.
BENCHMARK_ERROR = {"F32": 1e-4, "F16": 3e-2, "QASYMM8": 0.2, "QASYMM8_SIGNED": 0.2}
_LEAST_PROBABILITY = 1e-30


class Tolerance(NamedTuple):
    """A value a matches its reference b if |a − b| ≤ atol + rtol·|b|."""

    atol: float
    rtol: float


def default_tolerance(graph: Graph, output: Tensor, expected: Array) -> Tolerance:
    """For one of `graph`'s outputs, in the unit of `expected`: steps if that holds codes."""
    if not output.is_float and expected.dtype.kind != "f":
        return Tolerance(QUANTISED_STEPS if output.quantization else 0, 0.0)
    source, _ = _origin(graph, output)
    if source.quantization:
        # The extra half step keeps the rounding of scale · code from deciding the verdict.
        return Tolerance((QUANTISED_STEPS + 0.5) * source.scale, 0.0)
    if computes_in_half(graph):
        # A fixed atol wide enough for logits would let any probabilities pass.
        return Tolerance(F16_TOLERANCE * largest_magnitude(expected), F16_TOLERANCE)
    return Tolerance(F32_TOLERANCE, F32_TOLERANCE)


def output_error(graph: Graph, actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative L2 error among the outputs, or NaN."""
    errors = []
    for tensor, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        source, op = _origin(graph, tensor)
        if isinstance(op, ops.DetectionOutput):
            # Near ties reorder the rows, so compare the scores by rank.
            ours, theirs = np.sort(ours[..., 2]), np.sort(theirs[..., 2])
        errors.append(compare(ours, theirs, zero_point=tensor.zero_point).relative_l2)
        if isinstance(op, ops.Softmax) and source.dtype == tensor.dtype == np.float32:
            # A softmax that is sure of one class hides every error but in its logarithms.
            ours, theirs = (np.log(np.maximum(p, _LEAST_PROBABILITY)) for p in (ours, theirs))
            errors.append(compare(ours, theirs).relative_l2)
    return float(np.max(errors, initial=0.0))


def computes_in_half(graph: Graph) -> bool:
    return any(node.output.dtype == np.float16 for node in graph.nodes)


def largest_magnitude(values: Array) -> float:
    """Among the finite values, so that one infinity cannot widen a tolerance."""
    magnitudes = np.abs(values.astype(np.float32))
    return float(np.max(magnitudes, where=np.isfinite(magnitudes), initial=0.0))


def _origin(graph: Graph, tensor: Tensor) -> tuple[Tensor, ops.Op | None]:
    """The tensor that this one only converts and rearranges, and the operator that made it."""
    producers = graph.producers()
    while (node := producers.get(tensor)) and not tensor.quantization:
        if not isinstance(node.op, ops.Convert | ops.Movement):
            break
        tensor = node.inputs[0]
    return tensor, node.op if node else None
