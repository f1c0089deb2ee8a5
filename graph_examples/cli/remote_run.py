"""The `run` command with `--remote`. The board runs a bundle, and `ref` here checks it."""

from dataclasses import dataclass, field, replace
from functools import partial

from graph_examples.backends.base import Device
from graph_examples.backends.board.address import parse_address
from graph_examples.check.tolerance import first_mismatch
from graph_examples.cli.banner import print_banner
from graph_examples.cli.parser import Invocation
from graph_examples.cli.run_outputs import conclude, save_outputs
from graph_examples.cli.run_request import OutputOptions, RunRequest
from graph_examples.cli.run_result import RunResult
from graph_examples.cli.run_setup import RunSetup, set_up
from graph_examples.graph import Graph
from graph_examples.jobs.cells import describe_mismatch
from graph_examples.jobs.reference import Match, Reference
from graph_examples.jobs.remote_cells import refuse_for_a_board
from graph_examples.measure import machine
from graph_examples.measure.profile import write_chrome_trace
from graph_examples.remote.board import Board, reach
from graph_examples.remote.connection import LostError
from graph_examples.remote.running import BoardRun, run_on_board
from graph_examples.runtime import Session
from graph_examples.support.errors import Fault, InputError, TargetError
from graph_examples.support.notices import warn
from graph_examples.support.tables import paragraph


@dataclass
class _OnBoard:
    """What ran, under the names that a session has for it."""

    graph: Graph
    target_requested: str
    target: str
    device: Device
    devices: dict[str, Device] = field(default_factory=dict)
    passed_over: list[str] = field(default_factory=list)
    fallback_nodes: list[str] = field(default_factory=list)
    fallback_operators: list[str] = field(default_factory=list)


def run_remotely(request: RunRequest, address: str, invocation: Invocation) -> int:
    where, asked = request.where, request.inspection
    local_only = {name: getattr(asked, name) for name in ("csv", "dump_layers")}
    local_only["compare_with"] = asked.compare_with not in (None, "", "ref")
    local_only |= vars(request.soak) | vars(request.accuracy) | vars(request.gate)
    refuse_for_a_board([where.target], where.session, **local_only)
    setup = set_up(request)
    if setup.inputs.pictures and len(setup.inputs.pictures) > len(setup.inputs.arrays[0]):
        raise InputError("--remote runs one batch. Give one picture, or as many --batches.")
    where.warn_of_ignored()
    target, run = _run_or_fall_back(
        request, setup, reach(parse_address(address), opencl=where.target == "cl")
    )
    ran = _OnBoard(run.graph, where.target, target, run.device)
    print_banner(invocation.program, request, setup.model, ran)
    if asked.iterations:
        print(paragraph(machine.format_record(run.machine)), end="\n\n")
        for doubt in machine.doubts(run.machine, run.costs.samples_ms):
            warn(doubt)
    if asked.trace and run.profile:
        write_chrome_trace(asked.trace, run.profile)
    return conclude(setup, ran, _judged(request, setup, run), run.costs, True, invocation.json)


def _run_or_fall_back(request: RunRequest, setup: RunSetup, board: Board) -> tuple[str, BoardRun]:
    target, options, asked = request.where.target, request.where.session, request.inspection
    run = partial(
        run_on_board,
        board,
        setup.model,
        setup.inputs.arrays,
        warmup=asked.warmup,
        iterations=asked.iterations,
        profile=bool(asked.profile or asked.trace),
    )
    try:
        return target, run(target, options)
    except TargetError as error:
        if target != "cl" or isinstance(error, LostError) or options.device or not options.fallback:
            raise
        warn(f"{error} So neon takes over from cl.")
    return "neon", run("neon", options)


def _judged(request: RunRequest, setup: RunSetup, run: BoardRun) -> RunResult:
    """Show and save the answers, and compare them with the user's reference or else with `ref`."""
    wanted, pictures = request.outputs, setup.inputs.pictures
    setup.answers.show(setup.model, run.outputs, pictures)
    gathered = [array[: len(pictures)] for array in run.outputs] if pictures[1:] else run.outputs
    save_outputs(wanted, run.graph, run.outputs, gathered)
    matches, name = None, "ref"
    if setup.reference:
        name = setup.reference.name
        matches = setup.reference.check(
            run.graph, run.arithmetic, gathered, wanted.atol, wanted.rtol
        )
    with Session(setup.model.graph, "ref") as session:
        fault = setup.conversion.non_finite_fault(session, setup.inputs.arrays, run.outputs)
    if request.inspection.compare_with:
        fault = fault or setup.conversion.narrowing_fault(setup.inputs)
    if request.inspection.compare_with or not setup.reference:
        ours, departure = _against_ref(run, wanted)
        matches, fault = matches or ours, fault or departure
    return RunResult(
        input_source=setup.inputs.source,
        answers=setup.answers.rows,
        machine=run.machine,
        reference=name,
        matches=matches,
        profile=run.profile,
        fault=fault,
    )


def _against_ref(run: BoardRun, wanted: OutputOptions) -> tuple[list[Match] | None, Fault | None]:
    """Compare value by value, except for boxes and indices, which near ties may reorder."""
    arithmetic = replace(run.arithmetic, against_ref=True)
    if not run.may_reorder:
        reference = Reference("ref", run.expected)
        return reference.check(run.graph, arithmetic, run.outputs, wanted.atol, wanted.rtol), None
    if mismatch := first_mismatch(run.graph, run.outputs, run.expected, arithmetic):
        return None, Fault("wrong", mismatch[0].name, describe_mismatch(*mismatch, "ref"))
    print("\nThe outputs agree with those of ref.")
    return None, None
