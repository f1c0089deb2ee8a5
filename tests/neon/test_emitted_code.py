"""What the generators emit for processors that may not be at hand."""

import re
import shutil
import subprocess

import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.neon.compiler import compile_graph
from graph_examples.backends.neon.driver import driver_source
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.codegen import jit
from graph_examples.codegen.machine import MACHINE_NAMES, named_machine
from graph_examples.support.errors import InputError, TargetError
from tests.backends import cases
from tests.neon.machines import assemblies

MULTIPLY = re.compile(
    r"\s*(fmla|sdot|smmla|smlal2?|sadalp|(\{vex\}\s+)?vpdpbusd|vfmadd\w+|vpmaddwd)\s"
)
STACK = re.compile(r"\[sp\b|\(%rsp\)")
VECTOR = re.compile(r"\b([qvd]\d+|[xyz]mm\d+)\b")


def emitted(case, dtype, machine):
    return "\n".join(assemblies(cases.build(case, dtype)[0], machine, Options()).values())


def multiply_loops(assembly):
    """The instructions of each loop that multiplies, and holds no other loop."""
    loops, body, label = [], [], None
    for line in (re.sub(r"\s*(//|# ).*", "", line) for line in assembly.splitlines()):
        if line.endswith(":"):
            label, body = line[:-1], []
        elif line.strip() and not line.strip().startswith((".", "#")):
            body.append(line)
            if line.split()[-1] in (label, f"{label}b") and any(map(MULTIPLY.match, body)):
                loops.append(list(body))
    return loops


@pytest.mark.parametrize(
    ("machine", "dtype", "instruction"),
    [
        ("cortex-a53", "float32", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        ("cortex-a72", "float32", r"fmla\s+v\d+\.4s, v\d+\.4s, v\d+\.s\[\d\]"),
        ("cortex-a76", "float16", r"fmla\s+v\d+\.8h, v\d+\.8h, v\d+\.h\[\d\]"),
        ("cortex-a76", "uint8", "sdot"),
        ("cortex-a53", "int8", r"smlal2.*\.h\[\d\]"),
        ("cortex-a72", "int8", "sadalp"),
        ("avx2", "float32", r"vfmadd\w+ps.*ymm"),
        ("avx2", "int8", r"vpmaddwd.*ymm"),
        ("avx2-vnni", "int8", r"vpdpbusd.*ymm"),
        ("avx512", "float32", r"vfmadd\w+ps.*zmm"),
        ("avx512-vnni", "int8", r"vpdpbusd.*zmm"),
    ],
)
def test_inner_loops_use_the_best_multiply_and_do_not_spill(machine, dtype, instruction):
    loops = multiply_loops(emitted(cases.conv((1, 28, 28, 128), 192), dtype, machine))
    if dtype == "float16":  # The loops that widen their operands run only after an overflow.
        loops = [loop for loop in loops if "fcvtl" not in "".join(loop)]
    assert loops
    for loop in loops:
        assert re.search(instruction, "\n".join(loop))
        assert not [line for line in loop if STACK.search(line) and VECTOR.search(line)]


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_a_baseline_core_gets_no_extension(dtype):
    code = emitted(cases.inverted_residual, dtype, "cortex-a53")
    assert not re.search(r"[su]dot|fmla\s+v\d+\.8h", code)


def test_the_thread_pool_orders_memory_on_arm():
    """Emulation on x86 cannot show a missing barrier, so read them from the code."""
    machine = named_machine("cortex-a53")
    assembly = jit.assembly(driver_source(machine), machine)

    def body(function):
        return assembly[assembly.index(f"\n{function}:") :].split(".size")[0]

    for function in ("start", "work", "serve"):
        assert "stlxr" in body(function), f"{function} must publish with a release"
    for function in ("work", "serve", "settle"):
        assert "ldar" in body(function), f"{function} must wait with an acquire"


def test_every_name_is_a_machine_that_can_be_listed():
    for name in {named_machine(name): name for name in MACHINE_NAMES}.values():
        assert multiply_loops(emitted(cases.conv((1, 2, 2, 256), 4), "int8", name)), name


def test_an_unknown_machine_is_refused_with_the_names():
    with pytest.raises(InputError, match=r"no machine 'a76'.*host, .*cortex-a76.*avx2"):
        emitted(cases.inverted_residual, "float32", "a76")


def test_an_llvm_without_the_backend_gives_its_install_line(monkeypatch):
    monkeypatch.setattr(jit, "llvm_target", lambda machine: ("absent-unknown-linux-gnu", "", ""))
    with pytest.raises(TargetError, match=r"backend for absent.*pip install"):
        emitted(cases.inverted_residual, "float32", "cortex-a76")


@pytest.mark.skipif(not shutil.which("llc-22"), reason="needs llc-22, from Debian's llvm-22")
@pytest.mark.parametrize(("name", "dtype"), [("cortex-a55", "uint8"), ("cortex-a76", "float16")])
def test_a_listing_is_what_a_whole_llvm_makes_of_the_model(name, dtype):
    graph, _ = cases.build(cases.conv((1, 5, 5, 1030), 30), dtype)
    model = compile_graph(graph, CompileSettings.of(name, Options()), as_ir=True)
    listed = assemblies(graph, name, Options())
    triple, processor, features = jit.llvm_target(model.machine)

    def run(tool, text, *flags):
        command = [tool, f"-mcpu={processor}", f"-mattr={features}", *flags]
        return subprocess.check_output(command, input=text, text=True)

    def instructions(assembly):
        lines = run("llvm-mc-22", assembly, f"-triple={triple}").splitlines()
        return [re.sub(r"\.Ltmp\d+|\s*//.*", "", x) for x in lines if re.match(r"\t[a-z]", x)]

    assert list(listed) == model.routines
    for routine, source in zip(model.routines, model.modules[1:], strict=True):
        module, _ = jit._optimised(source.decode(), model.machine)
        compiled = run("llc-22", str(module), "-O2", "-relocation-model=pic")
        assert instructions(listed[routine]) == instructions(compiled)
