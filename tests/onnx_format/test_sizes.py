"""Node order and output sizes that the standard and ONNX Runtime treat differently."""

import os
import random

import numpy as np
import pytest
from onnx import TensorProto

from graph_examples.support.errors import InputError
from tests.backends.agreement import require_opencl
from tests.onnx_format.models import Sketch, assert_close, opaque_nodes, read, run, run_in_runtime

ROUNDS = int(os.environ.get("GRAPH_EXAMPLES_FUZZ_ROUNDS", "2"))
AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
PLACINGS = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
PLACINGS += ["half_pixel_symmetric"]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


def shuffled_half(s):
    """As converters to float16 leave a model: its casts are not where they belong."""
    x = s.Cast(s.input(1, 3, 6, 6), to=TensorProto.FLOAT16)
    y = s.Conv(x, np.float16(s.filters(3, 3, 3, 3)), pads=[1] * 4)
    y = s.Cast(s.Add(s.Relu(y), s.Sigmoid(x)), to=TensorProto.FLOAT)
    s.nodes.reverse()
    return y


def scaled_by_seven_tenths(s):
    return s.Relu(s.Resize(s.input(1, 2, 10, 10), "", np.float32([1, 1, 0.7, 0.7]), mode="linear"))


def transposed_same(s):
    window = {"auto_pad": "SAME_UPPER", "output_padding": [1, 1], "strides": [2, 2]}
    return s.Relu(s.ConvTranspose(s.input(1, 2, 3, 3), s.filters(2, 3, 3, 3), **window))


@pytest.mark.parametrize("target", ["neon", "cl", "cpu"])
@pytest.mark.parametrize(
    ("build", "size"), [(shuffled_half, 6), (scaled_by_seven_tenths, 7), (transposed_same, 6)]
)
def test_known_disputes(build, size, target, tmp_path):
    if target == "cl":
        require_opencl()
    s = Sketch()
    model = s.model(build(s))
    graph = read(model, tmp_path)
    assert graph.outputs[0].shape[2:] == (size, size)
    assert not opaque_nodes(graph)
    relative = 4e-3 if build is shuffled_half else 1e-5
    assert_close(run(graph, s.feed, target), run_in_runtime(model, s.feed), relative)


def test_a_circle_of_nodes_is_refused(tmp_path):
    s = Sketch()
    y = s.Relu(s.Add(s.input(2), "Relu1_0"))
    with pytest.raises(InputError, match="in a circle"):
        read(s.model(y), tmp_path)


def some(rng, rank, low, high):
    return [rng.randint(low, high) for _ in range(rank)]


def window(rng, kernel):
    rank = len(kernel)
    options = {"auto_pad": rng.choice(AUTO_PADS), "strides": some(rng, rank, 1, 4)}
    if options["auto_pad"] == "NOTSET":
        options["pads"] = [rng.randrange(size) for size in kernel * 2]
    if rng.random() < 0.25:
        options["dilations"] = some(rng, rank, 1, 2)
    return options


def convolution(s, rng, x, sizes):
    kernel = some(rng, len(sizes), 1, 3)
    return s.Conv(x, s.filters(3, 2, *kernel), **window(rng, kernel))


def transposed(s, rng, x, sizes):
    kernel = some(rng, len(sizes), 1, 4)
    options = window(rng, kernel)
    if rng.random() < 0.5:
        options["output_padding"] = [rng.randrange(step) for step in options["strides"]]
    if rng.random() < 0.25:
        options.pop("pads", None)
        steps = zip(sizes, options["strides"], strict=True)
        options["output_shape"] = [max(size * step - rng.randrange(2), 1) for size, step in steps]
    return s.ConvTranspose(x, s.filters(2, 3, *kernel), s.random(3), **options)


def pool(s, rng, x, sizes):
    kernel, name = some(rng, len(sizes), 1, 4), rng.choice(["MaxPool", "AveragePool", "LpPool"])
    options = window(rng, kernel) | {"ceil_mode": rng.randrange(2), "kernel_shape": kernel}
    if name == "AveragePool":
        options["count_include_pad"] = rng.randrange(2)
    return getattr(s, name)(x, **options)


def resize(s, rng, x, sizes):
    options = {
        "mode": rng.choice(["nearest", "linear", "linear", "cubic"]),
        "coordinate_transformation_mode": rng.choice(PLACINGS),
        "nearest_mode": rng.choice(ROUNDINGS),
    }
    if rng.random() < 0.3:
        policy = rng.choice(["stretch", "stretch", "not_larger", "not_smaller"])
        options |= {"keep_aspect_ratio_policy": policy, "axes": [*range(2, 2 + len(sizes))]}
        return s.Resize(x, "", "", np.int64(some(rng, len(sizes), 1, 20)), **options)
    factors = [rng.choice([0.3, 0.5, 0.7, 0.9, 1, 1.3, 2, 3, 7 / size]) for size in sizes]
    return s.Resize(x, "", np.float32([1, 1, *factors]), **options)


@pytest.mark.parametrize("layer", [convolution, transposed, pool, resize])
def test_sizes_and_values_are_onnx_runtime_s(layer, tmp_path):
    compared = 0
    for seed in range(15 * ROUNDS):
        rng, s = random.Random(seed), Sketch(19, seed)
        sizes = [rng.choice([1, 2, 3, 5, 7, 10, 10]) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
        model = s.model(s.Neg(layer(s, rng, s.input(1, 2, *sizes), sizes)))
        try:
            expected = run_in_runtime(model, s.feed)
        except Exception:  # What it refuses has no right answer.
            continue
        if expected[0].size and np.isfinite(expected[0]).all():
            graph = read(model, tmp_path)
            assert graph.outputs[0].shape == expected[0].shape, seed
            assert_close(run(graph, s.feed, rng.choice(["ref", "cpu"])), expected)
            compared += 1
    assert compared > 5 * ROUNDS
