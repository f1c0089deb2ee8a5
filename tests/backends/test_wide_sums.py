"""8-bit sums beyond 32 bits, against float arithmetic."""

from dataclasses import replace
from fractions import Fraction
from math import floor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Constant, Graph, Quantization, Tensor, ops
from graph_examples.graph.fixed_point import Rescale
from graph_examples.graph.sum_bounds import needs_wide_sums
from graph_examples.runtime import Session
from tests.backends.agreement import require_opencl

TARGETS = ["ref", "neon", "cl"]
INT32_MAX = 2**31 - 1


def check(graph, x, real, target):
    """The codes are within a step of the real values, and exactly those of `ref`."""
    if target == "cl":
        require_opencl()
    (out,) = graph.outputs
    with Session(graph, target, Options(threads=2), fallback=False) as session:
        (codes,) = session.run(x)
    limits = np.iinfo(out.dtype)
    expected = np.clip(real / out.scale + out.zero_point, limits.min, limits.max)
    np.testing.assert_allclose(codes, expected.reshape(codes.shape), rtol=0, atol=1)
    if target != "ref":
        np.testing.assert_array_equal(codes, RefProgram(graph).run([x])[0])


def start(shape, dtype, scale=1 / 255):
    """A graph, its input, and bright codes for that."""
    graph, limits = Graph(), np.iinfo(dtype)
    x = graph.add_input("x", shape, dtype, Quantization.per_tensor(scale, limits.min))
    return graph, x, np.random.default_rng(0).integers(limits.max - 15, limits.max, shape, dtype)


def centred(tensor, codes):
    return codes.astype(np.float64) - tensor.zero_point


def loud_weights(shape, dtype):
    """Filters that are nearly all of the highest code or the lowest, and a last one of any."""
    rng = np.random.default_rng(1)
    values = rng.integers(118, 128, shape)
    values[1::2] *= -1
    values[-1] = rng.integers(-127, 128, shape[1:])
    if dtype == "uint8":
        return Tensor.of("w", (values + 127).astype(dtype), Quantization.per_tensor(0.01, 127))
    return Tensor.of("w", values.astype(dtype), Quantization(rng.uniform(0.008, 0.01, shape[0])))


def finish(graph, op, x, weights, bias, sums):
    """Add the layer with an output scale that suits its sums, and return their real values."""
    real = (sums + bias) * x.scale * np.array(weights.quantization.scales)
    middle = np.iinfo(x.dtype).min + 128
    quantization = Quantization.per_tensor(np.abs(real).max() / 120, middle)
    bias = Tensor.of("b", bias.astype(np.int32))
    graph.outputs = [graph.add(op, x, weights, bias, quantization=quantization)]
    assert np.abs(sums + bias.values()).max() > INT32_MAX
    return real


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("dtype", "scale"), [("uint8", None), ("int8", None), ("uint8", 1 / 200)])
def test_the_mean_of_twelve_million_pixels(dtype, scale, target):
    graph, x, codes = start((1, 3000, 4000, 1), dtype)
    quantization = scale and Quantization.per_tensor(scale, 3)
    graph.outputs = [graph.add(ops.Pool("avg", (3000, 4000)), x, quantization=quantization)]
    check(graph, codes, (codes.mean() - x.zero_point) * np.array(x.scale), target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rounding", ["single", "double"])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_dense_layer_of_100352_inputs(dtype, rounding, target):
    graph, x, codes = start((2, 100_352), dtype)
    weights = loud_weights((5, 100_352), dtype)
    sums = centred(x, codes) @ centred(weights, weights.values()).T
    real = finish(graph, ops.Dense(rounding=rounding), x, weights, np.arange(5) * 10**8, sums)
    check(graph, codes, real, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    ("groups", "channels", "filters", "bias"),
    [(1, 9000, 19, 0), (2, 9000, 2, 0), (1, 8, 20, INT32_MAX - 99), (20, 1, 1, INT32_MAX - 99)],
    ids=["deep", "deep_groups", "huge_bias", "depthwise_with_a_huge_bias"],
)
def test_a_convolution(groups, channels, filters, bias, dtype, target):
    graph, x, codes = start((2, 4, 5, groups * channels), dtype)
    weights = loud_weights((groups * filters, 3, 3, channels), dtype)
    padded = np.pad(centred(x, codes), ((0, 0), (1, 1), (1, 1), (0, 0)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    taps = centred(weights, weights.values()).reshape(groups, filters, 3, 3, channels)
    sums = np.einsum("nyxgcij,gfijc->nyxgf", windows.reshape(2, 4, 5, groups, -1, 3, 3), taps)
    biases = bias * (-1) ** np.arange(groups * filters)
    op = ops.Conv(pads=(1, 1, 1, 1), groups=groups)
    check(graph, codes, finish(graph, op, x, weights, biases, sums.reshape(2, 4, 5, -1)), target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_transposed_convolution(target):
    graph, x, codes = start((1, 1, 1, 80_000), "int8")
    weights = loud_weights((3, 2, 2, 80_000), "int8")
    sums = (weights.values() @ centred(x, codes).ravel()).transpose(1, 2, 0)
    real = finish(graph, ops.ConvTranspose((2, 2)), x, weights, np.zeros(3), sums)
    check(graph, codes, real, target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_softmax_of_many_equal_scores(target):
    graph, x, codes = start((3, 8200), "uint8", scale=0.1)
    codes[:2], codes[1, :3] = 100, 255
    quantization = ops.Softmax().fixed_quantization(x.dtype)
    graph.outputs = [graph.add(ops.Softmax(), x, quantization=quantization)]
    terms = np.exp(centred(x, codes) * x.scale)
    check(graph, codes, terms / terms.sum(axis=1, keepdims=True), target)


def dense_node(weights, bias=0):
    graph, x, _ = start((1, weights.shape[1]), "uint8")
    parameters = Tensor.of("w", weights, Quantization.per_tensor(1.0))
    graph.add(ops.Dense(), x, parameters, Tensor.of("b", np.array([bias], np.int32)))
    return graph.nodes[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_only_real_weights_that_could_overflow_are_widened(sign):
    weights = np.full((1, 100_352), sign * 80, np.int8)
    room = INT32_MAX - 100_352 * 80 * 255
    assert not needs_wide_sums(dense_node(weights, sign * room))
    assert needs_wide_sums(dense_node(weights, sign * (room + 1)))


def test_a_second_asking_loads_no_weights():
    weights = Constant.of(np.full((1, 100_352), 127, np.int8))
    assert needs_wide_sums(dense_node(weights))
    assert needs_wide_sums(dense_node(replace(weights, load=pytest.fail)))


@settings(max_examples=200)
@given(
    total=st.integers(-(2**48), 2**48) | st.integers(-(2**31), INT32_MAX),
    steps=st.floats(2**-4, 2**10),
)
def test_rescaling_is_exact(total, steps):
    """Against fractions, for a factor that takes the sum to about so many steps."""
    factor, half = min(steps / (abs(total) + 1), 0.99), Fraction(1, 2)
    once, twice = (Rescale.of(factor, rounding, wide=True) for rounding in ("single", "double"))
    product, divisor = Fraction(total * int(once.multiplier[0]), 2**31), 2 ** -int(once.exponent[0])
    assert once.apply(np.array([total]))[0] == floor(product / divisor + half)
    high = floor(product + half)
    away = floor(Fraction(abs(high), divisor) + half)
    assert twice.apply(np.array([total]))[0] == (away if high > 0 else -away)
