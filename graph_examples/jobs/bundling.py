"""Chooses what a bundle is compiled for, and computes its golden."""

from graph_examples.backends.base import Options
from graph_examples.backends.neon.machine import HOST, named_machine
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.bundle.destination import Destination
from graph_examples.bundle.division import Division
from graph_examples.bundle.for_neon import NeonDestination
from graph_examples.bundle.golden_file import Golden
from graph_examples.jobs.inputs import Inputs
from graph_examples.jobs.verdict import Conversion
from graph_examples.runtime import Session
from graph_examples.support import cpu
from graph_examples.support.errors import Fault, InputError
from graph_examples.support.options import option_name


def named_destination(target: str, machine: str, gpu: str | None, options: Options) -> Destination:
    """Describe a named processor or GPU, or else this machine's."""
    if target == "neon":
        if gpu:
            raise InputError(
                f"{option_name('gpu')} is for {option_name('target', 'cl')}. "
                f"Name a processor with {option_name('machine')}."
            )
        settings = CompileSettings.of(machine, options)
        name = settings.machine.title if machine == HOST else machine
        return NeonDestination(name, settings, options)
    from graph_examples.backends.cl import listing
    from graph_examples.bundle.for_cl import ClDestination

    is_arm = cpu.is_arm() if machine == HOST else named_machine(machine).is_arm
    if is_arm != cpu.is_arm() and not gpu:
        raise InputError(
            f"This machine's OpenCL device is not that of a {machine}. "
            f"Name the board's with {option_name('gpu')}, as in {option_name('gpu', 'mali-g610')}."
        )
    device = listing.named_gpu(gpu, options) if gpu else listing.present_device(options)
    return ClDestination(device, "aarch64" if is_arm else "x86_64", options)


def compute_golden(conversion: Conversion, division: Division, inputs: Inputs) -> Golden | Fault:
    """Run what is bundled on `ref`. It fails if the model is at fault, so no board could pass."""
    with Session(division.bundled, "ref") as session:
        outputs = session.run(*inputs.arrays)
        fault = None
        if not division.left.nodes:
            fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    rows = len(inputs.pictures) or (1 if inputs.source == "random" else None)
    return fault or conversion.narrowing_fault(inputs) or Golden(inputs.arrays, outputs, rows)
