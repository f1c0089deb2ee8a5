"""Compiling in several processes."""

import sys
from threading import Barrier

import pytest

from graph_examples.backends.neon import compile_pool
from graph_examples.codegen import jit, llvm_driver
from tests.neon.machines import HOST

SOURCES = [f"define i32 @f() {{ ret i32 {number} }}" for number in range(3)]


def compile_side_by_side(monkeypatch, sources):
    """The barrier gives each module to a different compiler."""
    monkeypatch.setattr(compile_pool, "_process_count", lambda modules: modules - 1)
    target, together = jit.llvm_target(HOST), Barrier(len(sources), timeout=60)
    with compile_pool.CompilePool(len(sources)) as pool:
        jobs = [
            pool.submit(lambda emit, s=s: (together.wait(), emit(s, target))[1]) for s in sources
        ]
        codes = [job.result() for job in jobs]
    assert codes == [llvm_driver.emit_object(source, target) for source in sources]
    return pool._processes


def test_other_processes_give_the_same_code_and_are_ended(monkeypatch):
    processes = compile_side_by_side(monkeypatch, SOURCES)
    assert [(p._failed, p._child.returncode is None) for p in processes] == [(False, False)] * 2


@pytest.mark.parametrize("python", ["/absent", "/bin/false"])
def test_this_process_stands_in_for_one_that_fails(python, monkeypatch):
    monkeypatch.setattr(sys, "executable", python)
    assert all(process._failed for process in compile_side_by_side(monkeypatch, SOURCES))


def test_a_fault_in_the_ir_is_raised(monkeypatch):
    with pytest.raises(RuntimeError, match="parsing error"):
        compile_side_by_side(monkeypatch, ["nonsense", "nonsense"])
