import pytest

from graph_examples.backends import neon
from graph_examples.backends.neon import jit
from graph_examples.backends.neon.codegen.values import Value
from graph_examples.backends.neon.machine import Machine, detect


def picks(lanes):
    return f"<{len(lanes)} x i32> <{', '.join(f'i32 {lane}' for lane in lanes)}>"


def products(element, terms, extend, total=None):
    narrow, wide = f"<{16 * terms} x {element}>", f"<{16 * terms} x i32>"
    lines = [
        f"define internal <16 x i32> @NAME({'<16 x i32> %s, ' * bool(total)}"
        f"{narrow} %a, {narrow} %b) {{",
        f"%x = {extend} {narrow} %a to {wide}",
        f"%y = sext {narrow} %b to {wide}",
        f"%p = mul {wide} %x, %y",
    ]
    for term in range(terms):
        own = picks(range(term, 16 * terms, terms))
        lines.append(f"%t{term} = shufflevector {wide} %p, {wide} poison, {own}")
        lines.append(f"%s{term} = add <16 x i32> {total or 'zeroinitializer'}, %t{term}")
        total = f"%s{term}"
    return "\n".join([*lines, f"ret <16 x i32> {total}", "}"])


def packing(bits, low, high):
    lanes = 512 // bits
    given, both = f"<{lanes} x i{bits}>", f"<{2 * lanes} x i{bits}>"
    narrow, suffix = f"<{2 * lanes} x i{bits // 2}>", f"v{2 * lanes}i{bits}"
    order = sorted(range(2 * lanes), key=lambda lane: lane % lanes * bits // 128)
    return f"""define internal {narrow} @NAME({given} %a, {given} %b) {{
        %x = shufflevector {given} %a, {given} %b, {picks(order)}
        %y = call {both} @llvm.smax.{suffix}({both} %x, {both} splat (i{bits} {low}))
        %z = call {both} @llvm.smin.{suffix}({both} %y, {both} splat (i{bits} {high}))
        %r = trunc {both} %z to {narrow}
        ret {narrow} %r
    }}"""


# What x86's 512-bit integer instructions do, for a host that has to split them.
PORTABLE = {
    "llvm.x86.avx512.pmaddw.d.512": products("i16", 2, "sext"),
    "llvm.x86.avx512.vpdpbusd.512": products("i8", 4, "zext", "%s"),
    "llvm.x86.avx512.packssdw.512": packing(32, -(2**15), 2**15 - 1),
    "llvm.x86.avx512.packsswb.512": packing(16, -128, 127),
    "llvm.x86.avx512.packuswb.512": packing(16, 0, 255),
}


@pytest.fixture
def pretend(monkeypatch):
    """Plan for another machine, and compile that for this one."""

    def install(machine):
        compile_for_host, host, runs_here = jit.object_code, detect(), Machine.runs_here

        def object_code(source, _, *emit):
            for name, definition in PORTABLE.items():
                if name in source:
                    kept = [
                        x
                        for x in source.splitlines()
                        if not x.startswith("declare") or name not in x
                    ]
                    source = "\n".join([*kept, definition.replace("NAME", name)])
                    source = source.replace(name, name.replace("llvm", "portable"))
            return compile_for_host(source, host, *emit)

        monkeypatch.setattr(neon, "detect", lambda isa: machine)
        if machine.lanes != host.lanes:  # LLVM cannot split an operand of inline assembly.
            monkeypatch.setattr(Value, "pinned", lambda value, *_: value)
        monkeypatch.setattr(jit, "object_code", object_code)
        monkeypatch.setattr(Machine, "runs_here", lambda each: each == machine or runs_here(each))

    return install
