"""LLVM: turns IR into machine code for any machine, and loads code for this one."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm

from graph_examples.backends.neon.machine import Machine
from graph_examples.support import cache as disk_cache
from graph_examples.support import cpu
from graph_examples.support.digest import digest
from graph_examples.support.errors import TargetError

_ARM_FEATURES = {"dot": "+dotprod", "half": "+fullfp16", "i8mm": "+i8mm"}


def llvm_target(machine: Machine) -> tuple[str, str, str]:
    """LLVM's triple, processor and features."""
    if machine.is_arm:
        features = ["+neon", *(_ARM_FEATURES[name] for name in sorted(machine.extensions))]
        in_order = "cortex-a55" if machine.dot and machine.half else "cortex-a53"
        processor = in_order if machine.in_order else "cortex-a72"
        return (
            "aarch64-unknown-linux-gnu",
            processor,
            ",".join([*features, "-crc", "-aes", "-sha2"]),
        )
    processor, dot = {"avx2": ("x86-64-v3", "+avxvnni"), "avx512": ("x86-64-v4", "+avx512vnni")}[
        machine.isa
    ]
    return "x86_64-unknown-linux-gnu", processor, dot * machine.dot


@cache
def _initialise() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()


def _target_machine(triple: str, processor: str = "", features: str = "") -> Any:
    _initialise()
    try:
        target = llvm.Target.from_triple(triple)
    except RuntimeError as error:
        raise TargetError(
            f"This llvmlite was built without LLVM's backend for {triple.split('-')[0]}. Install "
            "the usual one: pip install --force-reinstall --only-binary=llvmlite llvmlite"
        ) from error
    return target.create_target_machine(
        cpu=processor, features=features, opt=2, reloc="pic", codemodel="small"
    )


def _optimised(source: str, machine: Machine) -> tuple[Any, Any]:
    target = _target_machine(*llvm_target(machine))
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    # The generators unroll and vectorise by themselves: LLVM need only lift variables to registers.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return module, target


def assembly(source: str, machine: Machine) -> str:
    """Compile to assembly text."""
    module, target = _optimised(source, machine)
    return str(target.emit_assembly(module))


def object_code(source: str, machine: Machine) -> bytes:
    """Compile, or find what the same source and features gave before."""
    key = digest(source, *llvm_target(machine))
    if (cached := disk_cache.load("neon-code", key)) is not None:
        return bytes(cached)
    module, target = _optimised(source, machine)
    code = bytes(target.emit_object(module))
    disk_cache.store("neon-code", key, code)
    return code


class LoadedCode:
    """Object code in this process, which stays mapped for as long as this object lives."""

    def __init__(self, objects: list[bytes]) -> None:
        triple = f"{'aarch64' if cpu.is_arm() else 'x86_64'}-unknown-linux-gnu"
        target = _target_machine(triple)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target)
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        return int(self._engine.get_function_address(name))
