"""The inner loops of the Cortex-A53 and A55, which multiply beside 64-bit loads only."""

import re
from itertools import pairwise

import pytest

from tests.backends import cases
from tests.neon.test_emitted_code import MULTIPLY, emitted, multiply_loops

TYPES = ["float32", "float16", "int8"]
WIDE_LOAD = re.compile(r"\s*(ldu?r|ldp)\s+q|\s*ld1\s")


def product_loops(machine, dtype):
    loops = multiply_loops(emitted(cases.conv((1, 6, 7, 96), 48), dtype, machine))
    scheduled = [[line.strip() for line in loop] for loop in loops if loop[-1].endswith("1b")]
    assert scheduled
    return scheduled


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("machine", ["cortex-a53", "cortex-a55"])
def test_weights_are_loaded_in_halves_and_joined_in_time(machine, dtype):
    for loop in product_loops(machine, dtype):
        assert not list(filter(WIDE_LOAD.match, loop))
        inserts = [(at, line) for at, line in enumerate(loop) if line.startswith("ins ")]
        assert inserts
        for at, line in inserts:
            register, spare = re.fullmatch(r"ins v(\d+)\.d\[1\], (x\d+)", line).groups()
            low, high = (
                max(index for index in range(at) if loop[index].startswith(f"ldr {name},"))
                for name in (f"d{register}", spare)
            )
            offsets = [int(re.search(r"#(\d+)", loop[index])[1]) for index in (low, high)]
            assert offsets[1] == offsets[0] + 8
            assert sum(1 for each in loop[max(low, high) : at] if MULTIPLY.match(each)) >= 2


@pytest.mark.parametrize("dtype", TYPES)
def test_on_the_a55_every_load_and_insert_has_a_multiply_to_issue_with(dtype):
    for loop in product_loops("cortex-a55", dtype):
        for before, line in pairwise(loop):
            assert MULTIPLY.match(before) or not line.startswith(("ldr ", "ins "))


def test_on_the_a53_an_insert_shares_a_cycle_with_a_vector_load():
    for loop in product_loops("cortex-a53", "float32"):
        assert any(a.startswith("ldr d") and b.startswith("ins ") for a, b in pairwise(loop))


@pytest.mark.parametrize("machine", ["cortex-a76", "cortex-a510"])
def test_other_cores_load_whole_registers(machine):
    for loop in product_loops(machine, "float32"):
        assert not [line for line in loop if line.startswith(("ldr d", "ins "))]
