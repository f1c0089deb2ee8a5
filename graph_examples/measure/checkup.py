"""A small network with a known answer, to show that a target starts and computes."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from accessors import compare
from graph_examples.backends import open_backend
from graph_examples.backends.base import Device, Options
from graph_examples.backends.cl.discovery import (
    DeviceInfo,
    by_preference,
    choose_device,
    list_devices,
)
from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.measure.isolation import Failure
from graph_examples.runtime import Session
from graph_examples.support.errors import BoardError, NotApplicableError, TargetError


def why_unavailable(target: str, options: Options) -> Failure | None:
    """Give the cause and the cure, if `target` cannot start, or its OpenCL device cannot build."""
    try:
        open_backend(target, options)
        if target == "cl" and not options.remote:
            _probe(choose_device(options.device), options.cl_cache)
    except BoardError:
        raise
    except (TargetError, NotApplicableError, ImportError) as error:
        return Failure("unavailable", str(error))
    return None


def find_working_device(use_cache: bool = True) -> int | Failure:
    """The index of the first OpenCL device that builds and launches, or why the first does not."""
    try:
        choose_device(None, Options().thread_count)
    except TargetError as error:
        return Failure("unavailable", str(error))
    reasons = []
    for device in by_preference(list_devices()):
        try:
            _probe(device, use_cache)
        except TargetError as error:
            reasons.append(str(error))
        else:
            return device.index
    return Failure("error", reasons[0])


def check_target(
    target: str, device: str | None = None, remote: str | None = None
) -> Device | Failure:
    """Run the small network, with no cache, and return the device if its answer is right."""
    options = Options(device=device, cl_cache=False, remote=remote)
    if target != "cl" and (failure := why_unavailable(target, options)):
        return failure
    graph, image, expected = _known_case()
    with Session(graph, target, options, fallback=False) as session:
        return _judge(session.run(image)[0], expected) or session.device


def _judge(actual: Array, expected: Array) -> Failure | None:
    match = compare(actual, expected)
    if match.passed:
        return None
    return Failure(
        "wrong",
        f"A small convolution is off by {match.max_abs_error:.3g}. Update the driver, and "
        "find the layer in your own model with --compare-with=ref.",
    )


def _probe(device: DeviceInfo, use_cache: bool) -> None:
    # Imported here, since a machine whose pyopencl does not load is checked too.
    from graph_examples.backends.cl.backend import probe
    from graph_examples.backends.cl.device import open_device

    probe(open_device(device, None, use_cache))


def _known_case() -> tuple[Graph, Array, Array]:
    """Make the small network, its input, and its output by NumPy."""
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
