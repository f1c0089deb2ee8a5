"""Object code runs in this process without LLVM's loader."""

import ctypes

import pytest

from graph_examples.codegen import jit, llvm_driver
from graph_examples.codegen.linker import LoadedCode
from graph_examples.codegen.machine import detect, named_machine
from graph_examples.support import cpu

TABLE = """
@squares = private constant [4 x i64] [i64 0, i64 1, i64 4, i64 9]
declare i64 @labs(i64) nobuiltin
define i64 @square(i64 %x) nounwind {
  %size = call i64 @labs(i64 %x)
  %at = getelementptr [4 x i64], ptr @squares, i64 0, i64 %size
  %y = load i64, ptr %at
  ret i64 %y
}
"""
CALLER = """
declare i64 @square(i64)
define double @scaled(i64 %x) nounwind {
  %y = call i64 @square(i64 %x)
  %real = sitofp i64 %y to double
  %z = fmul double %real, 0.1
  ret double %z
}
"""
# On Arm, the A53's code has whole addresses, and the others' has pages and offsets.
MACHINES = ["cortex-a53", "cortex-a76"] if cpu.is_arm() else ["avx2"]


def compiled(source, machine):
    return llvm_driver.emit_object(source, jit.llvm_target(machine))


@pytest.mark.parametrize("name", MACHINES)
def test_code_reaches_its_constants_other_objects_and_the_c_library(name):
    code = LoadedCode([compiled(source, named_machine(name)) for source in (CALLER, TABLE)])
    scaled = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(code.address("scaled"))
    assert [scaled(x) for x in (-3, 2)] == [9 * 0.1, 4 * 0.1]


def test_code_is_never_writable():
    code = LoadedCode([compiled(TABLE, detect())])
    with open("/proc/self/maps") as maps:
        rows = [line.replace("-", " ", 1).split() for line in maps]
    (access,) = (r[2] for r in rows if int(r[0], 16) <= code.address("square") < int(r[1], 16))
    assert access == "r-xp"
    with pytest.raises(RuntimeError, match="writable data"):
        LoadedCode([compiled("@counter = global i64 1", detect())])
