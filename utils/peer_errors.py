"""Says whether a peer computed the same model as we did, so that its time may be compared."""

from collections.abc import Sequence

import numpy as np

from accessors import compare
from graph_examples.graph import Array, Graph, ops
from graph_examples.graph.origins import origins

# The largest relative L2 error in each type. A peer quantises and rounds in its own way.
BENCHMARK_ERROR = {"F32": 1e-4, "F16": 3e-2, "QASYMM8": 0.2, "QASYMM8_SIGNED": 0.2}
_LEAST_PROBABILITY = 1e-30
_SCORE = 2


def output_error(graph: Graph, actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """Give the largest relative L2 error among a float32 graph's outputs, or NaN."""
    errors, found = [], origins(graph)
    for tensor, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        if found[tensor].role == "rows":  # Near ties reorder an SSD's boxes.
            ours, theirs = np.sort(ours[..., _SCORE]), np.sort(theirs[..., _SCORE])
        errors.append(compare(ours, theirs, 0, 0).relative_l2)
        if all(node and isinstance(node.op, ops.Softmax) for node in found[tensor].makers):
            # A softmax that is sure of one class hides every error but in its logarithms.
            logarithms = [np.log(np.maximum(p, _LEAST_PROBABILITY)) for p in (ours, theirs)]
            errors.append(compare(logarithms[0], logarithms[1], 0, 0).relative_l2)
    return float(np.max(errors, initial=0.0))
