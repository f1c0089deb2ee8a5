"""A bundle's whole program, its C and libc included, is safe on a Cortex-A53."""

import shutil

import pytest

from graph_examples.backends.native.toolchain import Toolchain
from tests.bundle.conftest import start
from tests.neon import errata

# Exits with the sum of two numbers, which lie before and after the code.
AT_PAGE_ENDS = """
.section .rodata
before: .word 30
.data
after: .word 12
.text
.globl main
.p2align 12
main: .fill 1022, 4, 0xd503201f
adrp x0, before
adrp x1, after
ldr w0, [x0, :lo12:before]
ldr w1, [x1, :lo12:after]
add w0, w0, w1
ret
"""


def test_a_bundle_has_neither_sequence(tiny, cli, tmp_path):
    assert cli("bundle tiny.onnx -o bundle --machine=cortex-a72").status == 0
    program = (tmp_path / "bundle/run").read_bytes()
    assert len(errata.instructions(program)) > 10_000
    assert errata.multiply_adds_after_memory(program) == []
    assert errata.adrps_at_page_ends(program) == []


@pytest.mark.skipif(not shutil.which("qemu-aarch64-static"), reason="qemu is not installed")
def test_an_adrp_at_the_end_of_a_page_is_replaced_by_its_equal(tmp_path):
    toolchain, path = Toolchain("aarch64", is_static=True), tmp_path / "program"
    path.write_bytes(toolchain.link({"main.o": toolchain.assemble(AT_PAGE_ENDS)}))
    path.chmod(0o755)
    assert errata.adrps_at_page_ends(path.read_bytes()) == []
    assert start("qemu-aarch64-static", path).returncode == 42


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.parametrize(("triple", "mends"), [("aarch64-poky-linux", True), ("x86_64-pc", False)])
def test_the_makefile_asks_an_arm_compiler_for_both(triple, mends, tiny, cli):
    assert cli("bundle tiny.onnx -o bundle --machine=cortex-a72").status == 0
    commands = start("make", "-n", "-C", "bundle", f"CC=echo {triple}").stdout.splitlines()
    compiles = [line for line in commands if line.startswith("echo")]
    assert compiles
    for line in compiles:
        assert ("835769" in line, "843419" in line) == (mends, mends and " -c " not in line)
