"""Float sums of very many terms. Equal ones all round the same way, which is the worst case."""

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.graph import Graph, Tensor, ops
from graph_examples.runtime import Session
from tests.backends.agreement import CL_OPTIONS, require_opencl

PRIME = 400_009  # It cannot be cut into equal parts.
TOLERANCE = {"float32": 2e-5, "float16": 2e-3}
TARGETS = {"neon": {}, "cl": CL_OPTIONS, "cl with a Mali's tiles": {"cl_tiles": "valhall"}}


def layers(dtype):
    """Each layer's operator, inputs and constants, with its result for real numbers."""
    tenth = float(np.dtype(dtype).type(0.1))

    def full(*shape):
        return np.full(shape, tenth, dtype)

    def weighted(op, x, *shape):
        weights = Tensor.of("w", np.full(shape, 2**-6, dtype))
        parameters = weights, Tensor.of("b", np.zeros(shape[0], np.float32))
        return op, [x], parameters, tenth * np.prod(shape[1:]) / 64

    peaked = full(1, PRIME)
    peaked[0, 0] = 12
    terms = np.exp(peaked.astype(np.float64) - 12)
    waves = np.resize([tenth, 7 * tenth], (1, PRIME + 1)).astype(dtype)
    affine = [Tensor.of("g", np.full(PRIME + 1, x, dtype)) for x in (1, 0)]
    queries, keys = np.zeros((1, 2, 4), dtype), full(1, 100_003, 4)
    return [
        (ops.Pool("avg", (500, 600)), [full(1, 500, 600, 3)], (), tenth),
        (ops.Pool("l2", (1, PRIME)), [full(1, 1, PRIME, 1)], (), tenth),
        (ops.Reduce("avg", (1,)), [full(1, PRIME)], (), tenth),
        (ops.Reduce("sum", (0,)), [full(PRIME, 5)], (), tenth * PRIME),
        (ops.Reduce("avg", (0, 2)), [full(3, 2, PRIME)], (), tenth),
        (ops.Softmax(), [peaked], (), terms / terms.sum()),
        (ops.LayerNorm(epsilon=1e-12), [waves], affine, np.resize([-1, 1], waves.shape)),
        weighted(ops.Dense(), full(2, PRIME), 3, PRIME),
        weighted(ops.Conv(), full(1, 3, 4, 20_000), 2, 3, 3, 20_000),
        weighted(ops.Conv(groups=4), full(1, 20_000, 4, 4), 4, 20_000, 3, 1),
        (ops.MatMul(), [full(2, PRIME), full(PRIME, 3)], (), tenth**2 * PRIME),
        (ops.Attention(1, 1.0), [queries, keys, keys], (), tenth),
    ]


def run(target, *parts):
    """Run unconnected layers as one graph, since each OpenCL program is slow to build."""
    if target != "neon":
        require_opencl()
    graph, feed = Graph(), []
    for op, arrays, constants, *_ in parts:
        inputs = [
            graph.add_input(f"x{len(feed) + n}", x.shape, x.dtype) for n, x in enumerate(arrays)
        ]
        graph.outputs.append(graph.add(op, *inputs, *constants))
        feed += arrays
    options = Options(threads=2, **TARGETS[target])
    with Session(graph, target.split()[0], options, fallback=False) as session:
        return session.run(*feed)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float16", marks=pytest.mark.slow)])
@pytest.mark.parametrize("target", TARGETS)
def test_long_sums_keep_their_digits(target, dtype):
    parts = layers(dtype)
    errors = {
        f"{op}": np.abs(result.astype(np.float64) - exact).max() / np.abs(exact).max()
        for (op, *_, exact), result in zip(parts, run(target, *parts), strict=True)
    }
    assert {op: error for op, error in errors.items() if not error < TOLERANCE[dtype]} == {}


@pytest.mark.parametrize("target", ["neon", "cl"])
def test_an_infinity_in_a_long_sum_stays_one(target):
    x = np.ones((1, 70, 70, 3), np.float32)
    x[0, 1, 1] = np.inf, -np.inf, np.nan
    (mean,) = run(target, (ops.Pool("avg", (70, 70)), [x], ()))
    np.testing.assert_array_equal(mean.ravel(), x[0, 1, 1])
