import pytest

from graph_examples.backends import neon
from graph_examples.backends.neon import jit
from graph_examples.backends.neon.codegen.values import Value
from graph_examples.backends.neon.machine import Machine, detect

# What x86's 512-bit integer instructions do, for a host that has to split them.
PORTABLE = {
    "llvm.x86.avx512.pmaddw.d.512": ("<32 x i16> %a, <32 x i16> %b", "i16", 2, "sext", None),
    "llvm.x86.avx512.vpdpbusd.512": (
        "<16 x i32> %s, <64 x i8> %a, <64 x i8> %b", "i8", 4, "zext", "%s"
    ),
}  # fmt: skip


def portable_definition(name):
    parameters, element, terms, extend, total = PORTABLE[name]
    narrow, wide = f"<{16 * terms} x {element}>", f"<{16 * terms} x i32>"
    lines = [
        f"define internal <16 x i32> @portable_{terms}({parameters}) {{",
        f"%x = {extend} {narrow} %a to {wide}",
        f"%y = sext {narrow} %b to {wide}",
        f"%p = mul {wide} %x, %y",
    ]
    for term in range(terms):
        picks = ", ".join(f"i32 {lane * terms + term}" for lane in range(16))
        lines.append(f"%t{term} = shufflevector {wide} %p, {wide} poison, <16 x i32> <{picks}>")
        lines.append(f"%s{term} = add <16 x i32> {total or 'zeroinitializer'}, %t{term}")
        total = f"%s{term}"
    return "\n".join([*lines, f"ret <16 x i32> {total}", "}"])


@pytest.fixture
def pretend(monkeypatch):
    """Plan for another machine, and compile that for this one."""

    def install(machine):
        compile_for_host, host, runs_here = jit.object_code, detect(), Machine.runs_here

        def object_code(source, _, *emit):
            for name, (_, _, terms, _, _) in PORTABLE.items():
                if name in source:
                    kept = [
                        x
                        for x in source.splitlines()
                        if not x.startswith("declare") or name not in x
                    ]
                    source = "\n".join(kept).replace(name, f"portable_{terms}")
                    source += "\n" + portable_definition(name)
            return compile_for_host(source, host, *emit)

        monkeypatch.setattr(neon, "detect", lambda isa: machine)
        if machine.lanes != host.lanes:  # LLVM cannot split an operand of inline assembly.
            monkeypatch.setattr(Value, "pinned", lambda value: value)
        monkeypatch.setattr(jit, "object_code", object_code)
        monkeypatch.setattr(Machine, "runs_here", lambda each: each == machine or runs_here(each))

    return install
