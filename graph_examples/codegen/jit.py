"""LLVM: turns IR into machine code for any machine."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm

from graph_examples.codegen import llvm_driver
from graph_examples.codegen.llvm_driver import Target
from graph_examples.codegen.machine import Machine
from graph_examples.support import cache as disk_cache
from graph_examples.support.digest import digest
from graph_examples.support.errors import TargetError

_ARM_FEATURES = {"dot": "+dotprod", "half": "+fullfp16", "i8mm": "+i8mm"}
_X86_LEVELS = {
    "sse4": ("x86-64-v2", ""),
    "avx2": ("x86-64-v3", "+avxvnni"),
    "avx512": ("x86-64-v4", "+avx512vnni"),
}


def llvm_target(machine: Machine) -> Target:
    """LLVM's triple, processor and features."""
    if machine.is_arm:
        features = ["+neon", *(_ARM_FEATURES[name] for name in sorted(machine.extensions))]
        features.append("+reserve-x18")  # Android keeps its shadow call stack there.
        if not machine.extensions:  # Whichever core it is tuned for, it may run on an A53 beside.
            features.append(llvm_driver.FOR_A53)
        in_order = "cortex-a55" if machine.dot and machine.half else "cortex-a53"
        processor = in_order if machine.in_order else "cortex-a72"
        return (
            "aarch64-unknown-linux-gnu",
            processor,
            ",".join([*features, "-crc", "-aes", "-sha2"]),
        )
    processor, dot = _X86_LEVELS[machine.isa]
    return "x86_64-unknown-linux-gnu", processor, dot if machine.dot else ""


def _checked_target(machine: Machine) -> Target:
    target = llvm_target(machine)
    llvm_driver.initialise()
    try:
        llvm.Target.from_triple(target[0])
    except RuntimeError as error:
        raise TargetError(
            f"This llvmlite was built without LLVM's backend for {target[0].split('-')[0]}. "
            "Install the usual one: pip install --force-reinstall --only-binary=llvmlite llvmlite"
        ) from error
    return target


def _optimised(source: str, machine: Machine) -> tuple[Any, Any]:
    return llvm_driver.optimise(source, _checked_target(machine))


def assembly(source: str, machine: Machine) -> str:
    """Compile to assembly text."""
    module, target = _optimised(source, machine)
    return str(target.emit_assembly(module))


def object_code(
    source: str, machine: Machine, emit: Callable[[str, Target], bytes] = llvm_driver.emit_object
) -> bytes:
    """Compile for this architecture, or find what the same source and features gave before."""
    target = llvm_target(machine)
    key = digest(source, *target)
    if (cached := disk_cache.load("neon-code", key)) is not None:
        return bytes(cached)
    code = emit(source, target)
    disk_cache.store("neon-code", key, code)
    return code
