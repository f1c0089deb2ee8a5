"""What the generators emit for processors that may not be at hand."""

import re
import shutil

import pytest

from graph_examples.backends.neon import jit
from graph_examples.backends.neon.driver import driver_source
from graph_examples.support import cpu
from tests.backends import cases
from utils.kernels import LLC, MACHINES, assemblies, multiply_loops, spills


def emitted(case, dtype, machine):
    if cpu.is_arm() and not MACHINES[machine].is_arm:
        pytest.skip("x86 code")
    if MACHINES[machine].is_arm and not cpu.is_arm() and not shutil.which(LLC):
        pytest.skip(f"Arm code on this host needs {LLC}")
    return "\n".join(assemblies(cases.build(case, dtype)[0], MACHINES[machine]).values())


@pytest.mark.parametrize(
    ("machine", "dtype", "instruction"),
    [
        ("cortex-a53", "float32", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        ("cortex-a72", "float32", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        ("cortex-a76", "float16", r"fmla\s+v\d+\.8h, v\d+\.8h, v\d+\.h\[\d\]"),
        ("cortex-a76", "uint8", "sdot"),
        ("cortex-a72", "int8", "smlal2"),
        ("avx2", "float32", r"vfmadd\w+ps.*ymm"),
        ("avx2", "int8", r"vpmaddwd.*ymm"),
        ("avx512", "float32", r"vfmadd\w+ps.*zmm"),
        ("avx512-vnni", "int8", r"vpdpbusd.*zmm"),
    ],
)
def test_inner_loops_use_the_best_multiply_and_do_not_spill(machine, dtype, instruction):
    loops = multiply_loops(emitted(cases.conv((1, 28, 28, 128), 192), dtype, machine))
    assert loops
    for loop in loops:
        assert re.search(instruction, "\n".join(loop))
        assert spills(loop) == 0


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_baseline_core_gets_no_extension(dtype):
    code = emitted(cases.inverted_residual, dtype, "cortex-a53")
    assert not re.search(r"[su]dot|fmla\s+v\d+\.8h", code)


def test_the_thread_pool_orders_memory_on_arm():
    """Emulation on x86 cannot show a missing barrier, so read them from the code."""
    machine = MACHINES["cortex-a53"]
    assembly = jit.assembly(driver_source(machine), machine)

    def body(function):
        return assembly[assembly.index(f"\n{function}:") :].split(".size")[0]

    for function in ("start", "work", "serve"):
        assert "stlxr" in body(function), f"{function} must publish with a release"
    for function in ("work", "serve", "settle"):
        assert "ldar" in body(function), f"{function} must wait with an acquire"
