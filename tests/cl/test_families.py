"""Every family's tiles, and the arithmetic that only GPUs have, on whatever device is here."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.cl import device, tiles
from graph_examples.backends.cl.kernels import prelude
from graph_examples.backends.cl.kernels.source import quotient
from graph_examples.backends.cl.tiles import Features
from graph_examples.backends.ref import RefProgram
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.runtime import Session
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref, require_opencl
from tests.cl import graphs

GPUS = ["midgard", "bifrost", "valhall", "desktop"]

# Floats that are rounded to half precision after each operation, overflow included.
HALF_SHIM = """
#undef multiply_add_halves
#define multiply_add_halves(n, a, b, sum) ({ \\
  float##n exact = (a) * (b) + (sum); \\
  float##n rounded = as_float##n((as_uint##n(exact) + 0x1000) & 0xffffe000); \\
  rounded > 65504.0f ? INFINITY : rounded < -65504.0f ? -INFINITY : rounded; })
"""
# Typed as the extensions declare them, so that a call of the wrong form does not compile.
DOT = "a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3"
NO_DOTS = """
#undef __opencl_c_integer_dot_product_input_4x8bit_packed
#undef cl_arm_integer_dot_product_accumulate_int8
#undef cl_arm_integer_dot_product_int8
"""
SHIM = "static __attribute__((overloadable))"
DOT_SHIMS = {
    "plain": "",
    "arm": f"""
#define cl_arm_integer_dot_product_int8 1
{SHIM} int shim_dot(char4 a, char4 b) {{ return {DOT}; }}
{SHIM} uint shim_dot(uchar4 a, uchar4 b) {{ return {DOT}; }}
#define arm_dot shim_dot
""",
    "arm_accumulating": f"""
#define cl_arm_integer_dot_product_accumulate_int8 1
{SHIM} int shim_dot(char4 a, char4 b, int sum) {{ return sum + {DOT}; }}
{SHIM} uint shim_dot(uchar4 a, uchar4 b, uint sum) {{ return sum + {DOT}; }}
#define arm_dot_acc shim_dot
""",
    "khronos": f"""
#define __opencl_c_integer_dot_product_input_4x8bit_packed 1
static int shim_ss(uint x, uint y) {{ char4 a = as_char4(x), b = as_char4(y); return {DOT}; }}
static uint shim_uu(uint x, uint y) {{ uchar4 a = as_uchar4(x), b = as_uchar4(y); return {DOT}; }}
#define dot_4x8packed_ss_int shim_ss
#define dot_4x8packed_uu_uint shim_uu
""",
}
DOTS = "add_dot_u?char"


def pretend_dots(monkeypatch, shim="plain"):
    monkeypatch.setattr(
        device, "detect_features", lambda info: Features(dot=True, image_side=info.image_side)
    )
    definition = NO_DOTS + DOT_SHIMS[shim] + prelude.DEFINITIONS[DOTS]
    monkeypatch.setitem(prelude.DEFINITIONS, DOTS, definition)


@pytest.fixture(autouse=True)
def largest_tiles(monkeypatch):
    """These layers are so small that a GPU would otherwise get only its smallest tile."""
    require_opencl()
    monkeypatch.setattr(
        device, "find_family", lambda *given: replace(tiles.find_family(*given), min_items=1)
    )


@pytest.fixture
def halves(opened, monkeypatch):
    monkeypatch.setattr(device, "detect_features", lambda info: Features(half=True))
    if "cl_khr_fp16" not in opened.info.extensions:
        rounding = prelude.DEFINITIONS["load_halves"] + HALF_SHIM
        monkeypatch.setitem(prelude.DEFINITIONS, "load_halves", rounding)


def kernels_run(graph, feed, family, **options):
    with Session(graph, "cl", Options(cl_tiles=family, **options), fallback=False) as session:
        return " ".join(row.kernel for row in session.profile(*feed))


@pytest.mark.parametrize("family", [*GPUS, "neon", "avx512"])
def test_float_tiles(family):
    graph, feed = cases.build(graphs.CONVOLUTIONS, "float32")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles=family)


@pytest.mark.parametrize("family", ["midgard", "valhall"])
def test_half_arithmetic(family, halves):
    graph, feed = cases.build(graphs.PRODUCTS, "float16")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles=family)
    assert " half" in kernels_run(graph, feed, family)


@pytest.mark.parametrize("name", ["images", "padded_zero_points"])
def test_dynamic_layers_take_dot_products(name, monkeypatch):
    pretend_dots(monkeypatch)
    graph, feed = cases.build(cases.DYNAMIC[name], "float32")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    assert " dot" in kernels_run(graph, feed, "valhall")


def test_wide_depthwise_tiles_and_clamps_keep_what_is_not_finite(halves):
    case = cases.conv((1, 5, 9, 24), 24, (3, 3), pads=cases.SAME, groups=24, activation=ops.RELU6)
    graph, (x,) = cases.build(case, "float16")
    x[0, 0, 0, :3] = np.nan, np.inf, -np.inf
    with Session(graph, "cl", Options(cl_tiles="valhall"), fallback=False) as session:
        assert session.profile(x)[1].kernel == "sliding 2×8"
        np.testing.assert_allclose(session.run(x)[0], RefProgram(graph).run([x])[0], atol=4e-3)


@given(divisor=st.integers(1, 5000), limit=st.integers(1, 2**31) | st.integers(1, 2**17))
def test_a_quotient_is_exact_below_its_limit(divisor, limit):
    text = quotient("n", divisor, limit).replace("u", "").replace("/", "//")
    last = np.arange(max(limit - 2 * divisor, 0), limit, dtype=np.uint32)
    assert np.array_equal(eval(text, {"n": last}), last // divisor)


def test_half_sums_do_not_overflow(halves):
    """The products and the running sum pass 65504, and then cancel."""
    graph = Graph()
    weights = np.tile(np.repeat([8, -8, 2**-6], 16), (8, 1)).astype(np.float16)
    parameters = Tensor.of("w", weights), Tensor.of("b", np.zeros(8, np.float32))
    graph.outputs = [graph.add(ops.Dense(), graph.add_input("x", (1, 48), np.float16), *parameters)]
    feed = [np.full((1, 48), 2**15, np.float16)]
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    assert " half" in kernels_run(graph, feed, "valhall")


def every_signedness(b):
    results = []
    for x_type in (np.int8, np.uint8):
        for weight_type in (np.int8, np.uint8):
            b.dtype = np.dtype(weight_type)
            parameters = b.parameters(5, 2, 1, 16)
            b.dtype = np.dtype(x_type)
            x, scale = b.input(1, 3, 3, 16), Quantization.per_tensor(0.1, 100)
            results.append(b.add(ops.Conv(pads=(1, 0, 0, 0)), x, *parameters, quantization=scale))
    return results


@pytest.mark.parametrize("shim", DOT_SHIMS)
def test_dot_products(shim, monkeypatch):
    pretend_dots(monkeypatch, shim)
    graph, feed = cases.build(every_signedness, "int8")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    assert " dot" in kernels_run(graph, feed, "valhall")


def test_dot_products_of_staged_and_grouped_layers(monkeypatch):
    pretend_dots(monkeypatch)
    graph, feed = cases.build(graphs.together(graphs.UNALIGNED, graphs.GROUPED), "uint8")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    kernels = kernels_run(graph, feed, "valhall")
    assert "stage + gemm" in kernels and "sliding 4×4 dot" in kernels


@pytest.mark.parametrize("rounding", ["single", "double"])
def test_requantisation_is_exact_at_every_scale(rounding):
    """Each filter has a factor from 2⁻³³ to 2²⁰, and a bias that puts its sums among the codes."""
    rng, graph = np.random.default_rng(0), Graph()
    factors = 2.0 ** np.concatenate([rng.uniform(-33, 20, 1000), np.arange(-32, 20)])
    bias = np.clip(rng.uniform(-150, 150, len(factors)) / factors, -(2**31) + 200, 2**31 - 200)
    ones = np.ones((len(factors), 1), np.int8)
    x = graph.add_input("x", (256, 1), np.int8, Quantization.per_tensor(1.0))
    parameters = Tensor.of("w", ones, Quantization(factors)), Tensor.of("b", bias.astype(np.int32))
    op, unit = ops.Dense(rounding=rounding), Quantization.per_tensor(1.0)
    graph.outputs = [graph.add(op, x, *parameters, quantization=unit)]
    feed = [np.arange(-128, 128, dtype=np.int8).reshape(256, 1)]
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    assert "wide" not in kernels_run(graph, feed, "valhall")


@st.composite
def sliced_convolutions(draw):
    """Inputs and outputs that start anywhere in wider tensors, so that no alignment is given."""
    groups, inputs, filters = (
        draw(st.sampled_from(sizes))
        for sizes in ((1, 1, 2, 8), (1, 3, 4, 8, 16, 18), (1, 2, 4, 8, 12, 21))
    )
    kernel, stride, dilation = (draw(st.tuples(*[st.integers(1, n)] * 2)) for n in (3, 2, 2))
    return graphs.sliced(
        (1, 6, draw(st.integers(5, 11)), groups * inputs),
        groups * filters,
        kernel,
        draw(st.sampled_from([0, 1, 2, 4, 8, 16])),
        stride=stride,
        dilation=dilation,
        pads=draw(st.just((0,) * 4) | st.tuples(*[st.integers(0, 2)] * 4)),
        groups=groups,
    )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "uint8"])
@given(case=sliced_convolutions(), family=st.sampled_from(["valhall", "bifrost", "midgard"]))
def test_any_convolution_with_mali_tiles(case, family, dtype):
    with pytest.MonkeyPatch.context() as patch:
        pretend_dots(patch)
        patch.setattr(device, "detect_features", lambda info: Features(half=True, dot=True))
        assert_agrees_with_ref(*cases.build(case, dtype), "cl", cl_tiles=family)


def test_attention_with_mali_tiles():
    assert_agrees_with_ref(*cases.build(graphs.TRANSFORMER, "float32"), "cl", cl_tiles="valhall")


def test_dot_products_of_two_activations(monkeypatch):
    pretend_dots(monkeypatch)
    graph, feed = cases.build(cases.matmul((2, 1, 7, 21), (3, 21, 10)), "uint8")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    assert "stage + matmul 4×4 dot" in kernels_run(graph, feed, "valhall")


def test_direct_method_has_no_winograd():
    graph, feed = cases.build(cases.conv((1, 16, 16, 64), 64, (3, 3)), "float32")
    assert "winograd" in kernels_run(graph, feed, "valhall")
    assert "winograd" not in kernels_run(graph, feed, "valhall", convolution_method="direct")


HALF_WINOGRAD = {
    "2×2": cases.conv((1, 4, 18, 128), 132, (3, 3), pads=cases.SAME),
    "4×4": cases.conv((2, 16, 19, 64), 66, (3, 3), pads=(1, 0, 1, 1), activation=ops.RELU),
}


@pytest.mark.parametrize("patch", HALF_WINOGRAD)
def test_half_winograd_needs_fast_math_and_does_not_overflow(patch, halves):
    graph, (x,) = cases.build(HALF_WINOGRAD[patch], "float16")
    assert "winograd" not in kernels_run(graph, [x], "valhall")
    with Session(graph, "cl", Options(cl_tiles="valhall", fast_math=True), fallback=False) as run:
        assert f"winograd_in {patch}" in run.profile(x)[1].kernel
        for feed in x, x * np.float16(8000):
            (actual,), (expected,) = run.run(feed), RefProgram(graph).run([feed])
            error = np.abs(actual.astype(float) - expected).max() / np.abs(expected).max()
            assert error < 8e-3


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
@pytest.mark.parametrize("family", [*GPUS, "avx512"])
def test_narrow_tiles(family, dtype):
    assert_agrees_with_ref(*cases.build(graphs.CONVOLUTIONS, dtype), "cl", cl_tiles=family)


UNDER_OCLGRIND = """
import sys
from dataclasses import replace
from graph_examples.backends.cl import device, tiles
from pytest import MonkeyPatch
from tests.backends import agreement, cases
from tests.cl import graphs, test_families

device.find_family = lambda *given: replace(tiles.find_family(*given), min_items=1)
test_families.pretend_dots(MonkeyPatch())
family, dtype = sys.argv[1:]
others = [graphs.UNALIGNED, graphs.OTHERS, graphs.FUSED] if family == "valhall" else []
if family in ("valhall", "avx2"):
    others += [graphs.MATMULS, graphs.LOOKUPS] + [graphs.TRANSFORMER] * (dtype == "float32")
graph, feed = cases.build(graphs.together(graphs.CONVOLUTIONS, *others), dtype)
agreement.assert_agrees_with_ref(graph, feed, "cl", cl_tiles=family, device="oclgrind", threads=0)
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
@pytest.mark.parametrize(
    ("family", "dtype"),
    [*((gpu, "float32") for gpu in [*GPUS, "avx2"]), ("valhall", "uint8"), ("bifrost", "float16")],
)
def test_no_stray_access_or_race(family, dtype, tmp_path, pytestconfig):
    log = tmp_path / "log"
    checks = ["--data-races", "--uniform-writes", "--check-api", "--log", log]
    command = ["oclgrind", *checks, sys.executable, "-c", UNDER_OCLGRIND, family, dtype]
    environ = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath, env=environ)
    assert log.read_text() == ""


BUILD_ONLY = """
from graph_examples.backends.cl import device, discovery, lowering, plans
from graph_examples.backends.cl.kernels.prelude import program_source
from graph_examples.backends.cl.tiles import Features
from tests.backends import cases
from tests.cl import graphs

opened = device.open_device(discovery.choose_device("oclgrind"), "valhall", use_cache=False)
family, features = opened.family, Features(half=True, dot=True)
for dtype, call in (("float16", "load_halves("), ("uint8", "dot_uchar("), ("int8", "dot_char(")):
    graph, _ = cases.build(graphs.PRODUCTS, dtype)
    lowered = lowering.lower(graph, family, features, lambda x: plans.default_plan(x, family))
    kernels = [kernel for kernel in lowered.kernels if kernel.label != "stage"]
    assert all(call in kernel.source for kernel in kernels)
    device.cl.Program(opened.context, program_source(kernels, features)).build(["-cl-std=CL1.2"])
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
def test_extensions_compile_without_shims(pytestconfig):
    """Oclgrind's Clang declares half vectors and `arm_dot`, although it cannot run them."""
    command = ["oclgrind", sys.executable, "-c", BUILD_ONLY]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
