"""The 8-bit paths that only some processors take, and what planning does for all of them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.neon.planning import plan_graph
from graph_examples.backends.neon.planning.encode import encode
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.backends.ref import RefProgram
from graph_examples.codegen.machine import AVX512
from graph_examples.graph import Quantization, ops
from graph_examples.runtime import Session
from graph_examples.support import cpu
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.machines import MACHINE
from tests.neon.test_emitted_code import STACK, VECTOR, emitted, multiply_loops

CASES = cases.ANY_TYPE | cases.INTEGER_ONLY
GROUPED = [name for name in CASES if name.startswith(("groups_of", "depth"))]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", GROUPED)
def test_grouped_layers_by_dot_products(name, dtype, pretend):
    """Where this processor has them, or can imitate them."""
    pretend(MACHINE if cpu.is_arm() else replace(AVX512, dot=True))
    assert_agrees_with_ref(*cases.build(CASES[name], dtype), "neon")


@pytest.mark.parametrize("name", ["depthwise", "groups_of_4", "groups_of_32", "first_layer"])
@pytest.mark.parametrize(
    ("machine", "instruction"),
    [("cortex-a76", "sdot"), ("avx2-vnni", "vpdpbusd"), ("avx512-vnni", "vpdpbusd")],
)
def test_narrow_layers_do_not_widen(name, machine, instruction):
    code = emitted(CASES[name], "int8", machine)
    assert instruction in code
    assert not re.search("smlal|vpmaddwd", code)


def test_i8mm_multiplies_matrices_and_does_not_spill():
    loops = multiply_loops(emitted(cases.conv((1, 28, 28, 128), 192), "int8", "neoverse-n2"))
    assert loops
    for loop in loops:
        assert "smmla" in "".join(loop)
        assert not [line for line in loop if STACK.search(line) and VECTOR.search(line)]


def test_an_in_order_core_loads_64_bits_at_a_time_beside_dot_products():
    (loop,) = multiply_loops(emitted(CASES["groups_of_16"], "int8", "cortex-a55"))
    assert not re.search(r"\bld\w+\s+q", "\n".join(loop))


def followed_block(b):
    x = b.input(2, 30, 16, 8)
    y = cases.silu(b, b.conv(x, 48))
    y = cases.silu(b, b.conv(y, 48, (3, 3), pads=cases.SAME, groups=48))
    return b.add(ops.Eltwise("add"), b.conv(y, 8), x)


@pytest.mark.parametrize("l2_bytes", [1024, 16 * 1024], ids=["by_panels", "through_rings"])
def test_followers_take_no_step_and_can_be_traced(l2_bytes, pretend):
    pretend(replace(MACHINE, l2_bytes=l2_bytes))
    graph, feed = cases.build(followed_block, "int8")
    with Session(graph, "neon", Options(threads=2)) as session:
        kernels = [row.kernel for row in session.profile(*feed) if row.kind != "transfer"]
        traced, expected = session.trace(*feed), dict(RefProgram(session.graph).trace(feed))
    assert kernels[1:3] == kernels[4:6] == ["folded into a table", "table, fused"]
    assert kernels[7] == "linear sum, fused"
    assert kernels[3].endswith("fused") == (l2_bytes > 1024)
    np.testing.assert_equal(traced, expected)


@pytest.mark.runs_if(not cpu.is_arm())
def test_followers_in_avx2():
    graph, feed = cases.build(cases.activations_and_adds_after_layers, "uint8")
    assert_agrees_with_ref(graph, feed, "neon", isa="avx2")


@given(
    dtype=st.sampled_from(["int8", "uint8"]),
    function=st.sampled_from(["add", "sub"]),
    activation=st.sampled_from([ops.IDENTITY, ops.RELU6]),
    scale=st.floats(0.002, 0.5),
    seed=st.integers(0, 2**16),
)
def test_a_sum_is_right_for_every_pair_of_codes(dtype, function, activation, scale, seed):
    b = cases.Builder(dtype, seed)
    op, x, y = ops.Eltwise(function, activation), b.input(256, 256), b.input(256, 256)
    graph, _ = b.finish(b.add(op, x, y, quantization=b.quantization(scale)))
    assert_agrees_with_ref(graph, list(np.indices(x.shape).astype(dtype)), "neon")


def test_a_sum_full_of_ties_keeps_its_roundings():
    b = cases.Builder("int8")
    x = b.input(256, 256)
    halving = Quantization.per_tensor(2 * x.scale, 0)
    graph, _ = b.finish(
        b.add(ops.Eltwise("sub"), x, b.input(256, 256, like=x), quantization=halving)
    )
    assert_agrees_with_ref(graph, list(np.indices(x.shape).astype("int8")), "neon")


def test_floats_between_codes_fold_into_a_table():
    graph, feed = cases.build(cases.silu_in_floats, "int8")
    with Session(graph, "neon") as session:
        kernels = [row.kernel for row in session.profile(*feed) if row.kind != "transfer"]
        assert list(session.trace(*feed)) == [node.name for node in session.graph.nodes]
    assert kernels[1:] == [*["folded into a table"] * 2, "table, fused"]


def test_layers_of_many_shapes_and_scales_share_their_routines():
    def routines(depths):
        b = cases.Builder("int8")
        layers = [b.conv(b.input(1, 8, 9, depth), 32, rounding="single") for depth in depths]
        graph, _ = b.finish([cases.silu(b, layer) for layer in layers])
        return encode(plan_graph(graph, CompileSettings.of("cortex-a76", Options()))).routines

    assert routines([64, 80, 96]) == routines([64])


def signs_kept_and_changed(b):
    """Codes pass through copies and pools. Some reach a mean or an output, and some only layers."""
    x = b.conv(b.input(1, 6, 6, 5), 16)
    padded = b.add(ops.Pad(((0, 0), (1, 1), (1, 1), (0, 0))), x)
    joined = b.add(ops.Concat(3), x, b.add(ops.Pool("max", (3, 3)), padded))
    y = b.conv(b.conv(joined, 16, (3, 3), pads=cases.SAME, groups=16), 16, residual=x)
    averaged = b.add(ops.Pool("avg", (2, 2)), b.conv(y, 8))
    return b.conv(averaged, 8), b.add(ops.Upsample((2, 2)), b.conv(y, 8))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_codes_that_change_sign_are_traced_as_they_were(dtype, pretend):
    pretend(MACHINE if cpu.is_arm() else replace(AVX512, dot=True))
    graph, feed = cases.build(signs_kept_and_changed, dtype)
    with Session(graph, "neon") as session:
        traced, expected = session.trace(*feed), dict(RefProgram(session.graph).trace(feed))
    assert [codes.dtype for codes in traced.values()] == [dtype] * len(expected)
    np.testing.assert_equal(traced, expected)


@pytest.mark.parametrize("machine", ["cortex-a76", "avx512-vnni"])
def test_a_pointwise_layer_reads_inner_codes_where_they_lie(machine):
    b = cases.Builder("int8")
    graph, _ = b.finish(b.conv(b.add(ops.Pool("max", (2, 2)), b.conv(b.input(1, 4, 4, 8), 8)), 8))
    *_, last = plan_graph(graph, CompileSettings.of(machine, Options())).records.values()
    assert last.kernel.startswith("gemm")


@pytest.mark.parametrize("ties", ["even", "away"])
@given(scale=st.floats(2**-20, 2**20, width=32) | st.sampled_from([2**-60, 1 - 2**-24, 1 / 255]))
def test_quantising_agrees_with_a_division_on_both_sides_of_every_tie(ties, scale):
    halves = (np.arange(-300, 300) + 0.5).astype(np.float32) * np.float32(scale)
    near = (halves.view(np.int32) + np.arange(-3, 4, dtype=np.int32)[:, None]).view(np.float32)
    values = np.append(near, np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 0]))
    b = cases.Builder("float32")
    quantization = Quantization.per_tensor(scale, -7)
    y = b.add(
        ops.Convert(ties), b.plain(values, np.float32), dtype=np.int8, quantization=quantization
    )
    assert_agrees_with_ref(*b.finish(y), "neon")
