"""Layers that share a launch on a GPU."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graph_examples as ge
from graph_examples.backends.base import Options
from graph_examples.backends.cl import binaries
from graph_examples.backends.cl.compiler import ClCompiler
from graph_examples.backends.cl.program import ClProgram
from graph_examples.backends.cl.schedule import batches, job_work
from graph_examples.backends.cl.tiles import find_family
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, ops
from graph_examples.graph.passes import optimize
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.cl import graphs

TYPES = ["float32", "float16", "int8", "uint8"]


def for_g610(graph, **options):
    compiler = ClCompiler.named(Options(cl_cache=False, **options), gpu="mali-g610")
    return compiler.compile(optimize(graph, supports=compiler.supports))


def kinds(case, **options):
    launches = for_g610(cases.build(case, "float16")[0], **options).schedule.launches
    return [launch.kernel.rpartition("_")[0] for launch in launches]


def on_valhall(opened, graph):
    device = replace(opened, family=find_family("valhall", opened.family))
    return ClProgram(device, device.compiler(Options()).compile(graph))


@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_fused_layers_agree_with_ref(dtype):
    assert_agrees_with_ref(*cases.build(graphs.FUSED, dtype), "cl", cl_tiles="valhall")


def test_what_is_fused():
    assert kinds(graphs.FUSED) == ["stripes", "stripes", "chain"]
    assert not {"stripes", "chain"} & set(kinds(graphs.FUSED, cl_tiles="avx2"))


def test_what_would_cost_more_than_a_launch_stays_apart():
    def broadcast(b):
        return b.add(ops.Eltwise("mul"), b.input(9, 8), b.add(ops.Activation("exp"), b.input(1, 8)))

    assert "chain" not in kinds(broadcast)
    one_long_row = graphs.separable((1, 1, 4000, 64), 64, (1, 3))
    assert kinds(one_long_row) == ["sliding", "gemm"]


def test_a_trace_has_the_hidden_layers_in_a_work_group_of_any_size(opened, monkeypatch):
    monkeypatch.setattr(binaries, "group_size", lambda device, handle, launch: 24)
    graph, feed = cases.build(graphs.FUSED, "float32")
    traced = dict(on_valhall(opened, graph).trace(feed))
    for name, expected in RefProgram(graph).trace(feed):
        np.testing.assert_allclose(traced[name], expected, atol=1e-5, err_msg=name)


def test_a_chain_rounds_to_half_precision_as_a_store_does(opened):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[1:] + halves[:-1]) / 2
    sizes = [*ties, *np.nextafter(ties, np.inf), 65519.9, 65520, 1e30, np.inf, np.nan]
    values = np.array([sizes, np.negative(sizes)], np.float32)
    graph = Graph()
    narrow = graph.add(ops.Convert(), graph.add_input("x", values.shape), dtype="float16")
    graph.outputs = [graph.add(ops.Convert(), narrow, dtype="float32")]
    program = on_valhall(opened, graph)
    assert program.profile([values])[1].kernel == "fused"
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(program.run([values])[0], values.astype(np.float16))


@pytest.mark.slow
@given(
    shape=st.tuples(*map(st.sampled_from, ([1, 2], [5, 6], [5, 7, 13], [8, 16, 24, 20]))),
    filters=st.sampled_from([1, 4, 10, 24]),
    kernel=st.tuples(*[st.sampled_from([1, 2, 3, 5])] * 2),
    stride=st.tuples(*[st.integers(1, 2)] * 2),
    pads=st.tuples(*[st.integers(0, 2)] * 4),
    residual=st.booleans(),
    dtype=st.sampled_from(TYPES),
)
def test_any_separable_layer(shape, filters, kernel, stride, pads, residual, dtype):
    case = graphs.separable(shape, filters, kernel, residual, stride=stride, pads=pads)
    assert_agrees_with_ref(*cases.build(case, dtype), "cl", cl_tiles="valhall")


@pytest.mark.slow
def test_launches_and_flushes_on_a_g610():
    def launches(name):
        return for_g610(ge.load(name, data_type="F16").graph).schedule.launches

    assert len(launches("mobilenet_v2")) <= 42
    works = (launch.work for launch in launches("resnet50"))
    assert sum(map(len, batches(works, job_work("gpu", "Mali-G610", 4)))) <= 10
