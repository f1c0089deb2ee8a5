"""Every family's tiles, and the arithmetic that only GPUs have, on whatever device is here."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.cl import device, tiles
from graph_examples.backends.cl.kernels import prelude
from graph_examples.backends.cl.kernels.products import Features
from graph_examples.graph import Graph, Quantization, Tensor, ops
from graph_examples.runtime import Session
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref, require_opencl
from tests.cl import graphs

GPUS = ["midgard", "bifrost", "valhall", "desktop"]

# Floats that are rounded to half precision after each operation, overflow included.
HALF_SHIM = """
#define half4 float4
#define half8 float8
#define half16 float16
#define load_halves(n, address) vload_half##n(0, address)
#define multiply_add_halves(n, a, b, sum) ({ \\
  float##n exact = (a) * (b) + (sum); \\
  float##n rounded = as_float##n((as_uint##n(exact) + 0x1000) & 0xffffe000); \\
  rounded > 65504.0f ? INFINITY : rounded < -65504.0f ? -INFINITY : rounded; })
"""
# Typed as the extensions declare them, so that a call of the wrong form does not compile.
DOT = "a.s0 * b.s0 + a.s1 * b.s1 + a.s2 * b.s2 + a.s3 * b.s3"
DOT_SHIMS = {
    "plain": "",
    "arm": f"""
static __attribute__((overloadable)) int shim_dot(char4 a, char4 b) {{ return {DOT}; }}
static __attribute__((overloadable)) uint shim_dot(uchar4 a, uchar4 b) {{ return {DOT}; }}
#define arm_dot shim_dot
""",
    "khronos": f"""
#define __opencl_c_integer_dot_product_input_4x8bit_packed 1
static int shim_ss(uint x, uint y) {{ char4 a = as_char4(x), b = as_char4(y); return {DOT}; }}
static uint shim_uu(uint x, uint y) {{ uchar4 a = as_uchar4(x), b = as_uchar4(y); return {DOT}; }}
#define dot_4x8packed_ss_int shim_ss
#define dot_4x8packed_uu_uint shim_uu
""",
}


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
        monkeypatch.setitem(prelude.DEFINITIONS, "load_halves", HALF_SHIM)


def kernels_run(graph, feed, family):
    with Session(graph, "cl", Options(cl_tiles=family), fallback=False) as session:
        return " ".join(row.kernel for row in session.profile(*feed))


@pytest.mark.parametrize("family", [*GPUS, "neon", "avx512"])
def test_float_tiles(family):
    graph, feed = cases.build(graphs.CONVOLUTIONS, "float32")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles=family)


@pytest.mark.parametrize("family", ["midgard", "bifrost"])
def test_half_arithmetic(family, halves):
    graph, feed = cases.build(graphs.PRODUCTS, "float16")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles=family)
    assert " half" in kernels_run(graph, feed, family)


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
    features = Features(dot=True, arm_dot=shim == "arm")
    monkeypatch.setattr(device, "detect_features", lambda info: features)
    name = "dot_u?char"
    monkeypatch.setitem(prelude.DEFINITIONS, name, DOT_SHIMS[shim] + prelude.DEFINITIONS[name])
    graph, feed = cases.build(every_signedness, "int8")
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="midgard" if shim == "plain" else "valhall")
    assert " dot" in kernels_run(graph, feed, "midgard" if shim == "plain" else "valhall")


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
@pytest.mark.parametrize("family", [*GPUS, "avx512"])
def test_narrow_tiles(family, dtype):
    assert_agrees_with_ref(*cases.build(graphs.CONVOLUTIONS, dtype), "cl", cl_tiles=family)


UNDER_OCLGRIND = """
import sys
from dataclasses import replace
from graph_examples.backends.cl import device, tiles
from graph_examples.backends.cl.kernels.products import Features
from tests.backends import agreement, cases
from tests.cl import graphs

device.find_family = lambda *given: replace(tiles.find_family(*given), min_items=1)
device.detect_features = lambda info: Features(dot=True)
family, dtype = sys.argv[1:]
case = graphs.together(graphs.CONVOLUTIONS, graphs.OTHERS) if family == "valhall" else None
graph, feed = cases.build(case or graphs.CONVOLUTIONS, dtype)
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
from graph_examples.backends.cl.kernels.products import Features
from tests.backends import cases
from tests.cl import graphs

opened = device.open_device(discovery.choose_device("oclgrind"), "valhall", use_cache=False)
family, features = opened.family, Features(half=True, dot=True, arm_dot=True)
for dtype, call in (("float16", "load_halves("), ("uint8", "dot_uchar("), ("int8", "dot_char(")):
    graph, _ = cases.build(graphs.PRODUCTS, dtype)
    lowered = lowering.lower(graph, family, features, lambda x: plans.default_plan(x, family))
    kernels = lowered.kernels
    assert all(call in kernel.source for kernel in kernels)
    device.cl.Program(opened.context, program_source(kernels, features)).build(["-cl-std=CL1.2"])
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("oclgrind"), reason="oclgrind is not installed")
def test_extensions_compile_without_shims(pytestconfig):
    """Oclgrind's Clang declares half vectors and `arm_dot`, although it cannot run them."""
    command = ["oclgrind", sys.executable, "-c", BUILD_ONLY]
    subprocess.run(command, check=True, cwd=pytestconfig.rootpath)
