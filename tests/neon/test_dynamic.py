"""Dynamically quantised layers, with each machine's microkernels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.codegen.machine import named_machine
from graph_examples.graph import Quantization, Tensor, ops
from graph_examples.support import cpu
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.test_emulated_kernels import check, kernel_of
from tests.utils.test_arm_cycles import needs_programs


@st.composite
def layers(draw):
    side, channels, filters = (
        draw(st.sampled_from([1, 1, 3])),
        *draw(st.tuples(*[st.integers(1, 140)] * 2)),
    )
    span = draw(st.sampled_from(["image", "tensor", "row"][: 3 if side == 1 else 2]))
    shape = *draw(st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))), channels
    codes, residual = draw(st.sampled_from(["int8", "uint8"])), draw(st.booleans())
    op = ops.Conv(pads=(side // 2,) * 4, dynamic=span)
    case = cases.dynamic(op, shape, filters, side, side, channels, codes=codes, residual=residual)
    return cases.build(case, "float32", draw(st.integers(0, 2**16)))


@given(layers(), st.integers(1, 3))
def test_any_layer(layer, threads):
    assert_agrees_with_ref(*layer, "neon", threads=threads)


@pytest.mark.runs_if(not cpu.is_arm())
@pytest.mark.parametrize("machine", ["avx2", "avx512"])
@pytest.mark.parametrize(("largest", "kernel"), [(64, "i7"), (65, "i16")])
@pytest.mark.parametrize("dynamic", ["row", None])
def test_bytes_are_multiplied_in_pairs_only_if_none_can_saturate(
    dynamic, largest, kernel, machine, pretend
):
    pretend(named_machine(machine))
    b = cases.Builder("float32" if dynamic else "int8")
    x, codes = b.input(7, 70), b.rng.integers(-64, 65, (21, 70)).astype(np.int8)
    b.feed[0][0], codes[0], codes[1] = 127, largest, -largest
    weights = Tensor.of("w", codes, Quantization((1 / 500,)))
    bias = Tensor.of("b", np.zeros(21, np.float32 if dynamic else np.int32))
    graph, feed = b.finish(b.add(ops.Dense(dynamic=dynamic), x, weights, bias))
    assert f" {kernel} " in kernel_of(graph, machine)
    assert_agrees_with_ref(graph, feed, "neon")


@needs_programs
@pytest.mark.parametrize("core", ["cortex-a76", "cortex-a72", "cortex-a53"])
@pytest.mark.parametrize("name", ["rows", "padded_zero_points"])
def test_arm_cores(core, name):
    check(core, *cases.build(cases.DYNAMIC[name], "float32"))
