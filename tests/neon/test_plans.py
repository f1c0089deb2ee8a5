"""Plans for other caches, thread counts and vector widths give the same answers."""

from dataclasses import replace

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.neon.compiler import compile_graph
from graph_examples.backends.neon.planning import plan, plan_graph
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.ref import RefProgram
from graph_examples.codegen.machine import AVX512, detect, named_machine
from graph_examples.graph import Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.measure.ceilings import fma_peak_gflops
from graph_examples.runtime import Session
from graph_examples.support import cpu
from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_THREADS
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.machines import MACHINE

HEAVY = [
    "pointwise",
    "pointwise_deep",
    "conv_3x3",
    "conv_3x3_strided",
    "groups_of_4",
    "groups_of_16",
    "groups_uneven",
    "depthwise",
    "first_layer",
    "inverted_residual",
    "dense",
]


def kernels(graph, feed, **options):
    with Session(graph, "neon", Options(**options)) as session:
        return " ".join(row.kernel for row in session.profile(*feed))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize("name", HEAVY)
def test_tiny_caches_and_three_threads(name, dtype, pretend):
    pretend(replace(MACHINE, l1_bytes=1024, l2_bytes=4096))
    assert_agrees_with_ref(*cases.build(cases.ANY_TYPE[name], dtype), "neon", threads=3)


@pytest.mark.runs_if(not cpu.is_arm())
@pytest.mark.parametrize(
    ("dtype", "dot"), [("float32", False), ("int8", False), ("int8", True), ("uint8", True)]
)
@pytest.mark.parametrize("name", [*HEAVY[::2], "softmax", "max_pool"])
def test_sixteen_lanes(name, dtype, dot, pretend):
    pretend(replace(AVX512, dot=dot))
    assert_agrees_with_ref(*cases.build(cases.ANY_TYPE[name], dtype), "neon")


def expanded_block(b):
    x = b.input(2, 30, 16, 8)
    y = b.conv(x, 48, activation=ops.RELU6)
    y = b.conv(y, 48, (3, 3), pads=cases.SAME, groups=48, activation=ops.RELU6)
    return b.conv(y, 8, residual=x)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_rows_fused_through_rings_are_right_and_can_be_traced(dtype, pretend):
    pretend(replace(MACHINE, l2_bytes=32 * 1024 if dtype == "float32" else 16 * 1024))
    graph, feed = cases.build(expanded_block, dtype)
    assert kernels(graph, feed, threads=2).count("fused") >= 2
    assert_agrees_with_ref(graph, feed, "neon")
    with Session(graph, "neon", Options(threads=2)) as session:
        traced = session.trace(*feed)
        for name, expected in RefProgram(session.graph).trace(feed):
            np.testing.assert_allclose(traced[name], expected, atol=1e-4)


@pytest.mark.parametrize(("side", "threads"), [(13, 2), (61, 1)])
def test_winograd_in_stages_and_in_blocks(side, threads, pretend):
    def layer(b):
        x = b.input(2, side, side + 1, 35)
        return b.conv(x, 35, (3, 3), pads=cases.SAME, residual=x)

    pretend(replace(MACHINE, memory_bytes_per_cycle=100, l2_bytes=128 * 1024))
    graph, feed = cases.build(layer, "float32")
    assert "winograd" in kernels(graph, feed, threads=threads)
    assert_agrees_with_ref(graph, feed, "neon", threads=threads)


@pytest.mark.parametrize(("side", "stride"), [(13, 1), (41, 2), (45, 1)])
def test_strassen_in_stages_and_in_blocks_with_an_odd_pixel(side, stride, pretend):
    channels = 32 * MACHINE.lanes * (2 if cpu.is_arm() else 1)

    def layer(b):
        y = b.conv(b.input(2, side, side, channels), 2 * channels, stride=(stride, stride))
        return b.add(ops.Eltwise("add", ops.RELU), y, b.input(*y.shape))

    pretend(replace(MACHINE, memory_bytes_per_cycle=100, l2_bytes=512 * 1024))
    graph, feed = cases.build(layer, "float32")
    assert "strassen" in kernels(graph, feed, threads=3, fast_math=True)
    assert_agrees_with_ref(graph, feed, "neon", threads=3, fast_math=True)


def wide_pointwise_layer():
    """One that fast math gives to Strassen's algorithm. Each channel's weights undo its gain."""
    b, gains = cases.Builder("float32"), np.ones(512, np.float32)
    gains[3] = 1e4
    x, (weights, bias) = b.input(1, 28, 28, 512), b.parameters(512, 1, 1, 512)
    graph, feed = b.finish(b.add(ops.Conv(), x, Tensor.of("w", weights.values() / gains), bias))
    assert "strassen" in kernels(graph, feed, fast_math=True)
    return graph, [feed[0] * gains]


def test_by_default_a_loud_channel_drowns_no_other():
    assert_agrees_with_ref(*wide_pointwise_layer(), "neon")


def test_by_default_a_nan_stays_in_its_pixel():
    graph, feed = wide_pointwise_layer()
    feed[0][0, 5, 6, 7] = np.nan
    with Session(graph, "neon") as session:
        assert np.argwhere(np.isnan(session.run(*feed)[0]).any(axis=3)).tolist() == [[0, 5, 6]]


def test_the_direct_method_transforms_nothing_even_after_a_plan_that_did(pretend):
    def layers(b):
        return b.conv(b.conv(b.input(1, 20, 20, 512), 512), 64, (3, 3))

    pretend(replace(MACHINE, memory_bytes_per_cycle=100))
    graph, feed = cases.build(layers, "float32")
    for method, transforms in (("auto", True), ("direct", False)):
        used = kernels(graph, feed, fast_math=True, convolution_method=method)
        assert ("winograd" in used, "strassen" in used) == (transforms, transforms)


def test_fast_math_allows_the_largest_winograd_tile(pretend):
    pretend(replace(MACHINE, memory_bytes_per_cycle=100))
    graph, feed = cases.build(cases.conv((1, 38, 38, 96), 96, (3, 3)), "float32")
    assert "6x6" not in kernels(graph, feed)
    assert "winograd 6x6" in kernels(graph, feed, fast_math=True)
    with Session(graph, "neon", Options(fast_math=True)) as session:
        np.testing.assert_allclose(session.run(*feed)[0], RefProgram(graph).run(feed)[0], atol=1e-3)


@pytest.mark.parametrize("name", ["pointwise", "depthwise", "max_pool", "softmax", "activations"])
def test_a_nan_is_not_hidden(name):
    graph, feed = cases.build(cases.ANY_TYPE[name], "float32")
    feed[0].flat[feed[0].size // 2] = np.nan
    with Session(graph, "neon") as session:
        for ours, theirs in zip(session.run(*feed), RefProgram(graph).run(feed), strict=True):
            np.testing.assert_array_equal(np.isnan(ours), np.isnan(theirs))


def test_a_long_filter_is_not_unrolled():
    assert "gemm" in kernels(*cases.build(cases.conv((1, 1, 300, 1), 8, (1, 251)), "float32"))


def test_the_most_threads(monkeypatch):
    monkeypatch.setattr(plan, "_LEAST_TASK_CYCLES", 100)
    assert_agrees_with_ref(*cases.build(expanded_block, "float32"), "neon", threads=MAX_THREADS)


def test_layers_that_share_weights_pack_them_once():
    def size(layers):
        b = cases.Builder("float32")
        y, parameters = b.input(1, 64), b.parameters(64, 64)
        for _ in range(layers):
            y = b.add(ops.Dense(), y, *parameters)
        return plan_graph(b.finish(y)[0], CompileSettings(MACHINE, threads=2)).weights.size

    assert size(5) == size(1)


def test_an_instruction_set_that_the_processor_lacks_is_refused():
    with pytest.raises(InputError, match="cannot run"):
        detect("avx2" if cpu.is_arm() else "neon")


def test_the_peak_can_be_measured():
    assert np.isfinite(fma_peak_gflops(1))


def recurrent(length):
    b = cases.Builder("float32")
    parameters = *b.parameters(64, 8), *b.parameters(64, 16)
    y = b.add(ops.Lstm(), b.input(length, 1, 8), *parameters, b.input(1, 16), b.input(1, 16))
    return b.finish(y)


@pytest.mark.parametrize("length", [4, 20])
def test_a_recurrent_layer_is_right(length):
    assert_agrees_with_ref(*recurrent(length), "neon")


@pytest.mark.parametrize("name", ["avx2", "avx512-vnni", "cortex-a72"])
def test_a_recurrent_layer_takes_few_steps_and_its_times_share_routines_and_weights(name):
    """Both lengths fill a register tile. A shorter one may get a tile of another width."""
    settings = CompileSettings(named_machine(name), threads=2)
    short, long = (compile_graph(optimize(recurrent(n)[0]), settings, as_ir=True) for n in (20, 40))
    assert short.table.step_count < 20
    assert (len(long.routines), long.weights.size) == (len(short.routines), short.weights.size)
