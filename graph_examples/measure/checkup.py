"""A small network with a known answer, to show that a target starts and computes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from accessors import compare
from graph_examples.backends import open_backend
from graph_examples.backends.base import Device, Options
from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.measure.isolation import Failure
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError


def why_unavailable(target: str, options: Options) -> Failure | None:
    """The cause and the cure, if `target` cannot start."""
    try:
        open_backend(target, options)
    except (TargetError, ImportError) as error:
        return Failure("unavailable", str(error))
    return None


def check_target(target: str) -> Device | Failure:
    """The device that gave the right answer."""
    if failure := why_unavailable(target, Options()):
        return failure
    graph, image, expected = _known_case()
    with Session(graph, target, fallback=False) as session:
        match = compare(session.run(image)[0], expected)
    if not match.passed:
        return Failure(
            "wrong",
            f"A small convolution is off by {match.max_abs_error:.3g}. Update the driver, and "
            "find the layer in your own model with --compare-with=ref.",
        )
    return session.device


def _known_case() -> tuple[Graph, Array, Array]:
    rng = np.random.default_rng(0)
    image, weights, bias = (
        rng.uniform(-1, 1, shape).astype(np.float32)
        for shape in ((1, 10, 10, 8), (16, 3, 3, 8), (16,))
    )
    graph = Graph()
    x = graph.add_input("image", image.shape)
    parameters = Tensor.of("weights", weights), Tensor.of("bias", bias)
    graph.outputs = [graph.add(ops.Conv(activation=ops.RELU), x, *parameters)]
    windows = sliding_window_view(image.astype(np.float64), (3, 3), axis=(1, 2))
    return graph, image, np.maximum(np.einsum("nhwcij,oijc->nhwo", windows, weights) + bias, 0)
