"""Whole random graphs, through every pass and plan, against `ref` on the graph as it was built."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.codegen.machine import detect
from graph_examples.graph.passes import optimize
from graph_examples.runtime import Session
from tests.backends.agreement import require_opencl
from tests.backends.random_graphs import random_graph
from tests.neon.machines import pose_as

TYPES = ["float32", "float16", "int8", "uint8"]
# As a share of the largest value on the way: a small output still carries its inputs' errors.
TOLERANCE = {"float32": 2e-5, "float16": 5e-3, "int8": 0, "uint8": 0}
SEEDS = st.integers(0, 2**32)
FEWER = settings(max_examples=settings.default.max_examples // 4)


def assert_agrees(graph, feed, target, **options):
    reference = RefProgram(graph)
    expected = reference.run(feed)
    layers = RefProgram(optimize(graph)).trace(feed)
    largest = max(np.abs(values.astype(float)).max() for _, values in layers)
    with Session(graph, target, Options(**options), fallback=False) as session:
        # NaNs left in memory would show a kernel that multiplies stale values by zero.
        session.run(*(np.full_like(x, np.nan if x.dtype.kind == "f" else 85) for x in feed))
        actual = session.run(*feed)
    for tensor, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        atol = TOLERANCE[tensor.dtype.name] * max(largest, 1)
        np.testing.assert_allclose(ours, theirs, 0, atol, err_msg=tensor.name, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
@given(seed=SEEDS)
def test_passes_leave_every_shape_true_to_its_operator(seed, dtype):
    graph, feed = random_graph(seed, dtype)
    for node in optimize(graph).nodes:
        assert node.op.shape(*(tensor.shape for tensor in node.inputs)) == node.output.shape
    assert_agrees(graph, feed, "ref")


@pytest.mark.parametrize("dtype", TYPES)
@FEWER
@given(seed=SEEDS, threads=st.integers(1, 5), l2_bytes=st.sampled_from([2**12, 2**15, 2**19]))
def test_neon(seed, dtype, threads, l2_bytes):
    machine = replace(detect(), l1_bytes=l2_bytes // 4, l2_bytes=l2_bytes)
    machine = replace(machine, l3_bytes=l2_bytes, memory_cores=2)
    with pytest.MonkeyPatch.context() as patch:
        pose_as(machine, patch)
        assert_agrees(*random_graph(seed, dtype, moves=7), "neon", threads=threads)


@pytest.mark.parametrize(("dtype", "tiles"), [("float32", "valhall"), ("uint8", "cpu")])
def test_cl(dtype, tiles):
    require_opencl()
    assert_agrees(*random_graph(1, dtype, moves=6), "cl", cl_tiles=tiles)
