"""Runs LLVM on a module of IR. As a script, it does so for each module that its parent sends.

It imports nothing of this package, so that such a process starts quickly and stays small.
"""

import pickle
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import llvmlite.binding as llvm

Target = tuple[str, str, str]  # LLVM's triple, processor and features.
# Erratum 835769: a 64-bit multiply-add straight after a load or a store can give a wrong result.
FOR_A53 = "+fix-cortex-a53-835769"


@cache
def initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def target_machine(
    triple: str, processor: str = "", features: str = "", *, absolute: bool = False
) -> Any:
    """With `absolute`, code finds its constants by whole addresses, which its loader fills in."""
    initialise()
    reloc, model = ("static", "large") if absolute else ("pic", "small")
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu=processor, features=features, opt=2, reloc=reloc, codemodel=model
    )


def optimise(source: str, target: Target, *, absolute: bool = False) -> tuple[Any, Any]:
    """Parse and check IR, and return it ready to emit, with the machine that emits it."""
    machine = target_machine(*target, absolute=absolute)
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    # The generators unroll and vectorise by themselves: LLVM need only lift variables to registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return module, machine


def emit_object(source: str, target: Target) -> bytes:
    """Compile for loading into a process.

    No linker will mend an `adrp` at the end of a page (the A53's erratum 843419), so that core's
    code has none.
    """
    module, machine = optimise(source, target, absolute=FOR_A53 in target[2])
    return bytes(machine.emit_object(module))


if __name__ == "__main__":
    with suppress(EOFError):
        while True:
            pickle.dump(emit_object(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
            sys.stdout.buffer.flush()
