"""The named machine that these tests plan for, and how this processor poses as it.

TEST_MACHINE names it. Otherwise it is the widest below whose code runs here, so no test sees the
host's own caches or cores. `.ci/run` runs them as both x86 levels, whichever the host has.
"""

import os
import re

from graph_examples.backends.compiler import compiler_for
from graph_examples.codegen import jit
from graph_examples.codegen import machine as machines
from graph_examples.codegen.machine import Machine, detect, named_machine
from graph_examples.support import cpu

LEVELS = ["cortex-a76", "cortex-a72", "avx512-vnni", "avx2"]
HOST = detect()
MACHINE = named_machine(
    os.environ.get("TEST_MACHINE") or next(x for x in LEVELS if named_machine(x).runs_here())
)
THREADS = 2
PINNED = re.compile(r'call <[^>]+> asm sideeffect "", "[^"]*"\((.*)\)')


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


def in_halves(name, element="i8", lanes=32):
    """A 512-bit instruction on two vectors of bytes, as two of AVX2's."""
    part, whole = f"<{lanes} x {element}>", f"<{2 * lanes} x {element}>"
    halves = picks(range(32)), picks(range(32, 64))
    lines = [f"define internal {whole} @NAME(<64 x i8> %a, <64 x i8> %b) {{"]
    for n, half in enumerate(halves):
        lines += [f"%{x}{n} = shufflevector <64 x i8> %{x}, <64 x i8> poison, {half}" for x in "ab"]
        operands = f"<32 x i8> %a{n}, <32 x i8> %b{n}"
        lines.append(f"%r{n} = call {part} @llvm.x86.avx2.{name}({operands})")
    lines.append(f"%r = shufflevector {part} %r0, {part} %r1, {picks(range(2 * lanes))}")
    return "\n".join([*lines, f"ret {whole} %r", "}"])


NEAREST_INTEGERS = """
define internal <16 x i32> @NAME(<16 x float> %a, <16 x i32> %b, i16 %c, i32 %d) {
    %x = call <16 x float> @llvm.roundeven.v16f32(<16 x float> %a)
    %r = call <16 x i32> @llvm.fptosi.sat.v16i32.v16f32(<16 x float> %x)
    ret <16 x i32> %r
}"""
# What x86's 512-bit integer instructions do, for a host that has to split them.
PORTABLE = {
    "llvm.x86.avx512.pshuf.b.512": in_halves("pshuf.b"),
    "llvm.x86.avx512.pmaddubs.w.512": in_halves("pmadd.ub.sw", "i16", 16),
    "llvm.x86.avx512.pmaddw.d.512": products("i16", 2, "sext"),
    "llvm.x86.avx512.vpdpbusd.512": products("i8", 4, "zext", "%s"),
    "llvm.x86.avx512.mask.cvtps2dq.512": NEAREST_INTEGERS,
    "llvm.x86.avx512.packssdw.512": packing(32, -(2**15), 2**15 - 1),
    "llvm.x86.avx512.packsswb.512": packing(16, -128, 127),
    "llvm.x86.avx512.packuswb.512": packing(16, 0, 255),
}


def portable(source):
    """The same IR without what only AVX-512 has. LLVM cannot split an operand of assembly."""
    for name, definition in PORTABLE.items():
        if name in source:
            kept = [x for x in source.splitlines() if not x.startswith("declare") or name not in x]
            source = "\n".join([*kept, definition.replace("NAME", name)])
            source = source.replace(name, name.replace("llvm", "portable"))
    return PINNED.sub(r"freeze \1", source)


def pose_as(machine, patch, compile_for=jit.object_code, runs_here=Machine.runs_here):
    """Plan and generate code for `machine`. What this processor lacks is imitated."""

    def object_code(source, wanted, *emit):
        if runs_here(wanted):
            return compile_for(source, wanted, *emit)
        return compile_for(portable(source), HOST, *emit)

    describe = machines.machine_of
    patch.setattr(machines, "machine_of", lambda *facts: describe(*facts) if facts[-1] else machine)
    patch.setattr(cpu, "default_threads", lambda: THREADS)
    patch.setattr(jit, "object_code", object_code)
    patch.setattr(Machine, "runs_here", lambda each: each == machine or runs_here(each))


def assemblies(graph, machine, options):
    """What `kernels` writes for a graph, by the routines' names."""
    listing = compiler_for("neon", options, machine).compile(graph).listing()
    return {name.removesuffix(".s"): file.text for name, file in listing.items()}
