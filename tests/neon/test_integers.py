"""The 8-bit paths that only some processors take, and what planning does for all of them."""

import re
from dataclasses import replace

import pytest

from graph_examples.backends.neon.machine import AVX512, detect
from graph_examples.support import cpu
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.neon.test_emitted_code import STACK, VECTOR, emitted, multiply_loops

CASES = cases.ANY_TYPE | cases.INTEGER_ONLY
GROUPED = [name for name in CASES if name.startswith(("groups_of", "depth"))]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", GROUPED)
def test_grouped_layers_by_dot_products(name, dtype, pretend):
    """Where this processor has them, or can imitate them."""
    pretend(detect() if cpu.is_arm() else replace(AVX512, dot=True))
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
