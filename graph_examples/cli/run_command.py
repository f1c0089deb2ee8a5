"""The `run` command, which is also what each network's module does."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from graph_examples.cli.accuracy import format_pictures, measure_accuracy
from graph_examples.cli.banner import print_banner
from graph_examples.cli.json_output import JsonOptions
from graph_examples.cli.legacy import apply_legacy_arguments
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.run_outputs import conclude, save_outputs
from graph_examples.cli.run_request import FLOAT, RunRequest
from graph_examples.cli.run_result import RunResult
from graph_examples.cli.run_setup import RunSetup, set_up
from graph_examples.cli.terminal import above
from graph_examples.graph import Array
from graph_examples.jobs.options import NETWORK_EXTRAS, PICTURE_OPTIONS, ModelOptions
from graph_examples.jobs.running import open_session
from graph_examples.jobs.verdict import OutputWatch
from graph_examples.measure.phases import Phases
from graph_examples.measure.timing import Timer, Timing
from graph_examples.runtime import LayerTime, Session
from graph_examples.support.errors import Fault, InputError
from graph_examples.support.notices import progress
from graph_examples.support.options import group
from graph_examples.zoo import Network

if TYPE_CHECKING:
    from graph_examples.check.layers import LayerComparison
    from graph_examples.quantize.comparison import FloatComparison


@dataclass(frozen=True, kw_only=True)
class _NetworkRequest(RunRequest):
    """The request of a network's own module, which has no MODEL and no flags for model files."""

    source: str | Network = ""
    model: ModelOptions = group(
        ModelOptions(), "model", without=["input_shapes", "signature", "head", *PICTURE_OPTIONS]
    )


def run(request: RunRequest, invocation: Invocation) -> int:
    phases, where, asked = Phases(), request.where, request.inspection
    if request.soak.rate and not (request.soak.duration or asked.iterations):
        raise InputError(
            "--rate does not say for how long to run. Give --duration or --iterations."
        )
    with phases.phase("load"):
        setup = set_up(request)
    where.warn_of_ignored(asked.other_target or "")
    with phases.phase("prepare"):
        session = open_session(setup.model, where.target, where.session)
    with session:
        print_banner(invocation.program, request, setup.model, session)
        result = _carry_out(request, setup, session, phases, invocation.json)
    if asked.csv:
        phases.write_csv(asked.csv, setup.model.name, session.target)
    checked = bool(setup.reference or asked.compare_with or setup.validation)
    return conclude(setup, session, result, phases.costs(), checked, invocation.json)


COMMAND = Command(RunRequest(), run, apply_legacy_arguments)


def network_command(network: Network) -> Command[RunRequest]:
    """Make `run` for one network. Its help shows only the flags that the network takes."""
    foreign = [name for name in NETWORK_EXTRAS if name not in network.extra_flags]
    return replace(COMMAND, defaults=_NetworkRequest(source=network), hidden=foreign)


def _carry_out(
    request: RunRequest, setup: RunSetup, session: Session, phases: Phases, json: JsonOptions
) -> RunResult:
    """Do all that needs the session. The answers are shown as they come, and the checks are not."""
    inputs, wanted = setup.inputs.arrays, request.outputs
    outputs, timing = _timed(request, session, inputs, phases, json)
    if quantization := _quantization_errors(setup):
        table = [quantization.format()] if request.inspection.profile else []
        print(*table, quantization.summary(), sep="\n", end="\n\n")
    watch = OutputWatch(setup.conversion, session)
    accuracy = matches = None
    if setup.validation:
        accuracy = measure_accuracy(setup.model, setup.validation, watch, wanted.save_output)
        print(f"\n{format_pictures(accuracy, setup.model.labels)}")
    else:
        watch.see(inputs, outputs)
        gathered = _show_all(setup, watch, outputs, bool(wanted.save_output or setup.reference))
        save_outputs(wanted, session.graph, outputs, gathered)
        if setup.reference:
            pinned = request.where.session.pinned_targets
            matches = setup.reference.compare(session, gathered, wanted.atol, wanted.rtol, pinned)
    against_float = request.inspection.compare_with == FLOAT
    return RunResult(
        input_source=setup.inputs.source,
        answers=setup.answers.rows,
        machine=timing.machine if timing else None,
        soak=timing.soak if timing else None,
        quantization=quantization,
        accuracy=accuracy,
        min_accuracy=request.gate.min_accuracy,
        reference=setup.reference.name if setup.reference else None,
        matches=matches,
        profile=_profile(request, session, inputs),
        layers=_check_layers(request, setup, session),
        against_float=_against_float(setup, session) if against_float else None,
        fault=watch.fault or _narrowing_fault(request, setup),
    )


def _timed(
    request: RunRequest, session: Session, inputs: list[Array], phases: Phases, json: JsonOptions
) -> tuple[list[Array], "Timing | None"]:
    """Run as often as was asked. The machine is looked at only if someone will see the record."""
    if not (request.inspection.iterations or request.soak.asked or json.json):
        timer = Timer(phases, session, inputs)
        timer.warm_up(request.inspection.warmup)
        return timer.outputs, None
    from graph_examples.cli.run_timing import time_request

    timing = time_request(request, session, inputs, phases, json)
    return timing.outputs, timing


def _quantization_errors(setup: RunSetup) -> "FloatComparison | None":
    if not setup.model.calibration or setup.model.data_type == "F16":
        return None
    from graph_examples.quantize.comparison import compare_with_float

    return compare_with_float(setup.model)


def _against_float(setup: RunSetup, session: Session) -> "FloatComparison":
    from graph_examples.quantize.comparison import compare_with_float

    return compare_with_float(setup.model, *setup.inputs.arrays, session=session)


def _profile(request: RunRequest, session: Session, inputs: list[Array]) -> list[LayerTime] | None:
    if not (request.inspection.profile or request.inspection.trace):
        return None
    from graph_examples.measure.profile import profile_layers, write_chrome_trace

    rows = profile_layers(session, inputs)
    if request.inspection.trace:
        write_chrome_trace(request.inspection.trace, rows)
    return rows


def _check_layers(
    request: RunRequest, setup: RunSetup, session: Session
) -> "LayerComparison | None":
    """Save the layers, and compare them with another target's or a folder's, as was asked."""
    asked, inputs = request.inspection, setup.inputs.arrays
    if not (asked.dump_layers or asked.other_target or setup.saved_layers):
        return None
    from graph_examples.jobs.layer_checks import compare_layers, dump_layers, open_other_side

    tolerance = {"atol": request.outputs.atol, "rtol": request.outputs.rtol}
    if asked.dump_layers:
        dump_layers(session, asked.dump_layers, *inputs, force=True)  # `check_paths` has judged it.
    if setup.saved_layers:
        return compare_layers(session, setup.saved_layers, *inputs, **tolerance)
    if not asked.other_target:
        return None
    with open_other_side(setup.model.graph, asked.other_target, request.where.session) as other:
        return compare_layers(session, other, *inputs, **tolerance)


def _narrowing_fault(request: RunRequest, setup: RunSetup) -> Fault | None:
    """Judge a narrow type against float, if the run is compared with float or with a target.

    A folder of layers is for boards where `ref` is too slow, so it asks for no such check.
    """
    other = request.inspection.compare_with
    if not other or not isinstance(other, str):
        return None
    return setup.conversion.narrowing_fault(setup.inputs)


def _show_all(setup: RunSetup, watch: OutputWatch, outputs: list[Array], keep: bool) -> list[Array]:
    """Show the first batch's answers, and run and show the rest of a folder.

    Returns the outputs to save or compare, which for a folder have a row for each picture.
    """
    pictures = setup.inputs.pictures
    if setup.inputs.source == "random":
        print("The input is seeded random. Give --image or --input for a real one.\n")
    if len(pictures) <= 1:
        setup.answers.show(setup.model, outputs, pictures)
        return outputs
    batch, kept = len(setup.inputs.arrays[0]), []
    bar = progress(range(0, len(pictures), batch), "Running")
    for start, inputs in zip(bar, setup.inputs.batches(setup.model), strict=True):
        paths = inputs.pictures
        if start:
            outputs = watch.run(*inputs.arrays)
        with above(bar):
            setup.answers.show(setup.model, outputs, paths)
        if keep:
            kept.append([array[: len(paths)] for array in outputs])
    return [np.concatenate(parts) for parts in zip(*kept, strict=True)]
