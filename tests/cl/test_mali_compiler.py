"""What Mesa's Mali compiler makes of each kind of kernel, in counts of instructions."""

from dataclasses import replace
from shutil import which

import numpy as np
import pytest

from accessors import ImageFormat
from graph_examples.backends.base import Options
from graph_examples.backends.cl.compiler import GPUS
from graph_examples.backends.cl.frame_kernel import frame_kernel
from graph_examples.backends.compiler import compiler_for
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.jobs.compiling import list_kernels
from tests.backends import cases
from tests.backends.cases import SAME, conv
from tests.cl.graphs import gate, separable
from utils.mali_compiler import build, build_sources
from utils.mali_compiler.units import RATES, cycles

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not which("qemu-aarch64-static"), reason="qemu-user-static is not installed"
    ),
]
TYPES = ["float32", "float16", "int8"]
LEAST_SHARE = {"float32": 0.5, "float16": 0.4, "int8": 0.5}

MOSTLY_MULTIPLIES = {
    "pointwise": conv((1, 28, 28, 256), 512, activation=ops.RELU),
    "small_pointwise": conv((1, 7, 7, 960), 160),
    "shallow_pointwise": conv((1, 56, 56, 24), 144, activation=ops.RELU6),
    "strided_pointwise": conv((1, 14, 14, 1024), 2048, stride=(2, 2)),
    "odd_pointwise": conv((1, 28, 28, 58), 58),
    "3x3": conv((1, 28, 28, 128), 128, (3, 3), pads=SAME, activation=ops.RELU),
    "unpadded_3x3": conv((1, 35, 35, 64), 96, (3, 3)),
    "shallow_3x3": conv((1, 40, 40, 16), 32, (3, 3), pads=SAME, stride=(2, 2)),
}
VECTOR_LOADS = {
    "grouped": conv((1, 56, 56, 128), 128, (3, 3), pads=SAME, groups=32),
    "wide_grouped": conv((1, 28, 28, 512), 512, (3, 3), pads=SAME, groups=32, stride=(2, 2)),
    "depthwise": conv((1, 56, 56, 144), 144, (3, 3), pads=SAME, groups=144, stride=(2, 2)),
    "first": conv((1, 224, 224, 3), 64, (7, 7), pads=(3, 3, 3, 3), stride=(2, 2)),
}
OTHER_KINDS = {
    "dense": cases.dense((1, 64), 10),
    "add": cases.eltwise("add"),
    "activation": cases.unary(ops.Activation("logistic"), 1, 4, 4, 16),
    "softmax": cases.softmax(2, 21),
    **{name: cases.ANY_TYPE[name] for name in ("average_pool", "pad")},
}
TRANSFORMER = {
    "scores": cases.matmul((3, 197, 64), (3, 197, 64), transposed=True),
    "blend": cases.matmul((3, 197, 197), (3, 197, 64)),
}
FLOAT_TRANSFORMER = {
    "attention": cases.attention(1, 197, 3, 64),
    "layer_norm": cases.layer_norm(1, 197, 192),
}


def integers(b):
    x = b.add(ops.Cast("int32"), b.plain([1, 2, 3, 4], "int64"))
    places = b.add(ops.IntegerEltwise("mod"), x, b.add(ops.ArgMax(1), b.input(4, 8)))
    return b.add(ops.Gather(), b.input(4, 8), places), b.add(ops.Cast("int64"), b.input(4))


def conversion(dtype):
    graph = Graph()
    x, scale = graph.add_input("x", (4, 16), "float32"), Quantization.per_tensor(0.1)
    narrow = graph.add(
        ops.Convert(), x, dtype=dtype, quantization=scale if dtype == "int8" else None
    )
    graph.outputs = [graph.add(ops.Convert(), narrow, dtype="float32")]
    return graph


def wide_sums():
    graph, unit = Graph(), Quantization.per_tensor(1.0)
    b = cases.Builder("int8")
    weights, bias = b.parameters(4, 8)
    huge = Tensor.of("b", bias.values() * 0 + (2**31 - 9))
    x = graph.add_input("x", (1, 8), "int8", unit)
    graph.outputs = [graph.add(ops.Dense(), x, weights, huge, quantization=unit)]
    return graph


def graphs_of(named, dtype):
    return {name: cases.build(case, dtype)[0] for name, case in named.items()}


def compiled(gpu, graphs, folder):
    """Each kernel's build, by its layer's name and its own kind. All must build."""
    files = {}
    for name, graph in graphs.items():
        for file, text in list_kernels(graph, compiler_for("cl", Options(), gpu=gpu)).files.items():
            files[name, file.rpartition("_")[0]] = path = folder / f"{name}_{file}"
            path.write_text(text)
    builds = build(gpu, list(files.values()))
    assert {path.name: result.log for path, result in builds.items() if not result.built} == {}
    return {key: builds[path] for key, path in files.items()}


@pytest.mark.parametrize("dtype", TYPES)
def test_g610_units(dtype, tmp_path):
    builds = compiled("mali-g610", graphs_of(MOSTLY_MULTIPLIES | VECTOR_LOADS, dtype), tmp_path)
    assert {key: result.spills for key, result in builds.items() if result.spills} == {}
    for name in MOSTLY_MULTIPLIES:
        result = builds[name, "gemm"]
        assert result.agrees_with_mesa and result.count("TEX"), name
        most = 1.42 if name in ("strided_pointwise", "shallow_3x3") else 1.4  # Each has a stride.
        assert max(cycles(result.loop).values()) <= most * result.multiplies / RATES["fma"], name


@pytest.mark.parametrize("dtype", TYPES)
def test_g610_loops_with_buffers(dtype, tmp_path, monkeypatch):
    monkeypatch.setitem(GPUS, "mali-g610", replace(GPUS["mali-g610"], image_side=0))
    builds = compiled("mali-g610", graphs_of(MOSTLY_MULTIPLIES | VECTOR_LOADS, dtype), tmp_path)
    assert {key: result.spills for key, result in builds.items() if result.spills} == {}
    packed = {"float32": "FMA.f32", "float16": "FMA.v2f16", "int8": "IDPADD"}[dtype]
    shares = {
        name: builds[name, "gemm"].count(packed) / len(builds[name, "gemm"].loop)
        for name in MOSTLY_MULTIPLIES
    }
    assert {name: share for name, share in shares.items() if share < LEAST_SHARE[dtype]} == {}
    narrower = ["LOAD.i8", "LOAD.i16", "LOAD.i32", "LOAD.i64"][: TYPES[::-1].index(dtype) + 2]
    for name in VECTOR_LOADS:  # No load is of fewer than four channels.
        result = builds.get((name, "sliding")) or builds[name, "gemm"]
        assert result.count("LOAD") > 0 and result.count(*narrower) == 0, name


@pytest.mark.parametrize("dtype", TYPES)
def test_g610_transformer_loops(dtype, tmp_path):
    named = TRANSFORMER | ({} if dtype == "int8" else FLOAT_TRANSFORMER)
    builds = compiled("mali-g610", graphs_of(named, dtype), tmp_path)
    assert {key: result.spills for key, result in builds.items() if result.spills} == {}
    vectors = {"float32": "LOAD.i128", "float16": "LOAD.i64", "int8": "LOAD.i128"}[dtype]
    for (name, kind), result in builds.items():
        if kind in ("matmul", "attention"):
            assert 3 * result.count(vectors) == 3 * result.count("LOAD") <= result.multiplies, name
            assert result.share > (0.25 if dtype == "float16" else 0.4), name


@pytest.mark.parametrize("gpu", ["mali-g610", "mali-g52", "mali-t860"])
def test_lookups_and_transformers_build(gpu, tmp_path):
    floats = {"integers": integers, "sum": cases.unary(ops.Reduce("sum", (1,)), 8, 32)}
    codes = {"resize": cases.unary(ops.Resize((9, 9)), 1, 4, 4, 16)}
    if gpu != "mali-g610":
        floats |= FLOAT_TRANSFORMER
        codes["matmul"] = cases.matmul((16, 32), (32, 16))
    graphs = graphs_of(floats, "float32") | graphs_of(codes, "int8")
    assert {name for name, _ in compiled(gpu, graphs, tmp_path)} == set(graphs)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("gpu", ["mali-g610", "mali-g52", "mali-t860"])
def test_every_kind_builds(gpu, dtype, tmp_path):
    named = OTHER_KINDS | {"chain": gate, "stripes": separable((1, 14, 14, 96), 24, pads=SAME)}
    if gpu != "mali-g610":
        named |= {name: VECTOR_LOADS[name] for name in ("grouped", "depthwise", "first")}
        named["3x3"] = MOSTLY_MULTIPLIES["3x3"]
    if dtype == "float32":
        named["lrn"] = cases.unary(ops.Lrn(), 1, 4, 4, 16)
    graphs = graphs_of(named, dtype)
    if dtype != "float32":
        graphs["convert"] = conversion(dtype)
    if dtype == "int8":
        graphs["wide"] = wide_sums()
    assert {name for name, _ in compiled(gpu, graphs, tmp_path)} == set(graphs)


def test_a_frames_kernel_keeps_its_sums_in_registers():
    formats = {name: ImageFormat(interpolation=name) for name in ("linear", "bicubic")}
    fittings = {n: one.fitting((3, 224, 224), np.dtype("int8")) for n, one in formats.items()}
    builds = build_sources(
        "mali-g610", {n: frame_kernel(one).source for n, one in fittings.items()}
    )
    assert [(one.built, one.spills) for one in builds.values()] == [(True, 0)] * 2
