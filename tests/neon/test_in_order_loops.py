"""The inner loops of the Cortex-A53 and A55, which multiply beside 64-bit loads only."""

import re
from collections import Counter
from itertools import pairwise

import pytest

from graph_examples.backends.neon.microkernels.a53_loop import A53Schedule
from tests.backends import cases
from tests.neon.test_emitted_code import MULTIPLY, emitted, multiply_loops
from utils.arm_cycles import in_order

TYPES = ["float32", "float16", "int8"]
WIDE_LOAD = re.compile(r"\s*(ldu?r|ldp)\s+q|\s*ld1\s")


def product_loops(machine, dtype):
    loops = multiply_loops(emitted(cases.conv((1, 6, 7, 96), 48), dtype, machine))
    scheduled = [[line.strip() for line in loop] for loop in loops if loop[-1].endswith("1b")]
    assert scheduled
    return scheduled


@pytest.mark.parametrize("dtype", TYPES)
def test_on_the_a55_weights_are_loaded_in_halves_and_joined_in_time(dtype):
    for loop in product_loops("cortex-a55", dtype):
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


def issue_cycles(loop):
    return in_order.price([" ".join(line.split()) for line in loop], "cortex-a53")


@pytest.mark.parametrize(("dtype", "share"), [("float32", 0.72), ("int8", 0.86)])
def test_on_the_a53_loads_take_few_cycles_from_the_multiplies(dtype, share):
    """A beat of one load and three `fmla` allows three quarters."""
    for loop in product_loops("cortex-a53", dtype):
        assert not list(filter(WIDE_LOAD.match, loop))
        assert len(list(filter(MULTIPLY.match, loop))) >= share * issue_cycles(loop)


def test_on_the_a53_both_operands_are_prefetched():
    for loop in map("\n".join, product_loops("cortex-a53", "float32")):
        read = set(re.findall(r"ldr \w+, \[(x\d+)", loop))
        assert len(read) > 2 and read == set(re.findall(r"prfm pldl1keep, \[(x\d+)", loop))


def products_of(lines, iterations):
    """Follow a schedule. Give each multiply's sum, and where its weights and its term were read."""
    start, offsets, held, products = lines.index("1:"), Counter(), {}, []
    for line in lines[:start] + lines[start:] * iterations:
        name, *numbers = re.findall(r"^\S+|\d+", re.sub(r"\.\d+[sh]|\.d\[1\]|\.d}\[1\]", "", line))
        if name in ("ldr", "ld1") and len(numbers) == 3:
            target, pointer, size = map(int, numbers)
            halves = [(pointer, offsets[pointer] + at) for at in range(0, size, 8)]
            offsets[pointer] += size
            if line.startswith("ldr x"):
                (held["upper"],) = halves
            else:
                held[target] = held[target][:1] + halves if name == "ld1" else halves
        elif name == "ins":
            held[int(numbers[0])] = [held[int(numbers[0])][0], held.pop("upper")]
        elif name == "fmla":
            sums, weights, row, lane = map(int, numbers)
            pointer, offset = held[row][lane // 2]
            products.append((sums, held[weights], (pointer, offset + 4 * (lane % 2))))
    return products


@pytest.mark.parametrize("times", [1, 2], ids=["with a beat", "without"])
def test_every_a53_tile_multiplies_the_right_operands(times):
    form = "fmla {sums}.4s, {weights}.4s, {row}.s[{lane}]"
    tiles = [
        A53Schedule((form,) * times, times == 1, r, v) for r in range(1, 10) for v in range(1, 9)
    ]
    possible = [tile for tile in tiles if tile.is_possible]
    assert len(possible) > 15
    for tile in possible:
        products = products_of(tile.lines(), iterations=3)
        first = products[0][0]
        assert products == [
            (first + row * tile.vectors + v, [(12, at), (12, at + 8)], (1 + row, 4 * step))
            for step in range(12)
            for v in range(tile.vectors)
            for at in [16 * (step * tile.vectors + v)] * times
            for row in range(tile.rows)
        ], tile


@pytest.mark.parametrize("machine", ["cortex-a76", "cortex-a510"])
def test_other_cores_load_whole_registers(machine):
    for loop in product_loops(machine, "float32"):
        assert not [line for line in loop if line.startswith(("ldr d", "ins "))]
