"""What Arm code must avoid: the Cortex-A53's errata, and the register that Android reserves."""

import re
import shutil
import subprocess

import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.neon.driver import driver_source
from graph_examples.codegen import jit, llvm_driver
from graph_examples.codegen.function import Function, module_text
from graph_examples.codegen.machine import named_machine
from tests.backends import cases
from tests.neon import errata
from tests.neon.machines import assemblies

needs_assembler = pytest.mark.skipif(
    not shutil.which("llvm-mc-22"), reason="needs llvm-mc-22, from Debian's llvm-22"
)


def layers(b):
    y = b.conv(b.conv(b.input(1, 12, 12, 3), 64, (3, 3)), 64, (3, 3), pads=cases.SAME, groups=64)
    return b.conv(b.conv(y, 72), 24, (3, 3), stride=(2, 2))


def listings(name, dtype):
    machine = named_machine(name)
    routines = assemblies(cases.build(layers, dtype)[0], name, Options())
    return [jit.assembly(driver_source(machine), machine), *routines.values()]


def assembled(text):
    command = ["llvm-mc-22", "-triple=aarch64", "-filetype=obj"]
    return subprocess.check_output(command, input=text.encode())


@needs_assembler
def test_the_scan_finds_the_sequence():
    found = "ldr x0, [x1]\nmadd x2, x3, x4, x5\nstr q0, [x1]\numaddl x2, w3, w4, x5"
    harmless = "ldr x0, [x1]\nmul x2, x3, x4\nldr x0, [x1]\nnop\nmadd x2, x3, x4, x5"
    assert errata.multiply_adds_after_memory(assembled(f"{found}\n{harmless}")) == [4, 12]


@needs_assembler
@pytest.mark.parametrize(("name", "dtype"), [("cortex-a53", "float32"), ("cortex-a72", "int8")])
def test_no_multiply_add_follows_a_load_where_an_a53_may_run_it(name, dtype):
    for text in listings(name, dtype):
        assert errata.multiply_adds_after_memory(assembled(text)) == []


@pytest.mark.parametrize(("name", "has_adrp"), [("cortex-a72", False), ("cortex-a76", True)])
def test_code_that_an_a53_may_load_unlinked_has_no_adrp(name, has_adrp):
    f = Function("constant", named_machine(name))
    f.store(f.arguments, f.lane_numbers(4))
    code = llvm_driver.emit_object(module_text([f]), jit.llvm_target(f.machine))
    assert any(errata.is_adrp(word) for _, word in errata.instructions(code)) == has_adrp


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("cortex-a53", "int8"), ("cortex-a55", "float16"), ("neoverse-n2", "int8")],
)
def test_x18_is_left_alone(name, dtype):
    code = "\n".join(listings(name, dtype))
    assert re.search(r"\bx19\b", code), "these routines must be short of registers"
    assert not re.search(r"\b[xw]18\b", code)
