"""Measures the cells of a benchmark sweep on a board, through bundles."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from graph_examples.backends.board.address import parse_address
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.check.tolerance import first_mismatch, output_error
from graph_examples.jobs.cells import CellRequest, WrongOutput, describe_mismatch, read_quietly
from graph_examples.jobs.options import SessionOptions
from graph_examples.jobs.planning import PendingCell, SweepEntry, plan_cells
from graph_examples.jobs.sweeping import CellRunner
from graph_examples.measure import machine
from graph_examples.measure.cell import Measurement, Rejection
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.remote.board import Board, reach
from graph_examples.remote.running import run_on_board
from graph_examples.support.errors import InputError, TargetError
from graph_examples.support.notices import warn
from graph_examples.support.options import option_name


def refuse_for_a_board(targets: Sequence[str], session: SessionOptions, **given: object) -> None:
    """Refuse the targets, and the options among those `given`, that need Python on the board."""
    remote = option_name("remote")
    if foreign := [target for target in targets if target not in COMPILED_TARGETS]:
        raise InputError(
            f"{remote} has the targets {' and '.join(COMPILED_TARGETS)}, and not {foreign[0]}."
        )
    given |= {name: getattr(session, name) for name in ("op_targets", "tuner", "tuner_file")}
    if name := next((name for name, value in given.items() if value), None):
        raise InputError(
            f"{option_name(name)} needs Python on the board, so it does not go with {remote}. "
            "Leave it out."
        )


def plan_for_board(entries: Sequence[SweepEntry], address: str) -> tuple[list[PendingCell], Board]:
    """List the cells, reach the board, and give its number of threads to those that name none."""
    for entry in entries:
        local_only = vars(entry.soak) | vars(entry.accuracy)
        refuse_for_a_board(entry.sweep.targets, entry.session, **local_only)
    pending = plan_cells(entries, COMPILED_TARGETS)
    board = reach(parse_address(address), opencl=any(one.cell.target == "cl" for one in pending))
    for place, one in enumerate(pending):
        if one.cell.default_threads:
            pending[place] = replace(one, cell=replace(one.cell, threads=board.threads))
    return pending, board


class RemoteCellRunner(CellRunner):
    """Measures cells on a board. The expected outputs are computed here, and the times there."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board

    def measure(
        self, pending: PendingCell, show_progress: Callable[[str], None]
    ) -> tuple[Measurement | Failure, list[str]]:
        request = pending.request
        try:
            self._board.compiler(request.target, request.session)
        except (InputError, TargetError) as error:
            return Failure("unavailable", str(error)), []
        if isinstance(fault := self.expected_outputs(pending), Failure):
            return fault, []
        time.sleep(pending.sweep.rest)
        return call_isolated(_measure_there, self._board, request, timeout=pending.sweep.timeout)


def _measure_there(board: Board, request: CellRequest) -> Measurement | Failure:
    conversion, inputs = read_quietly(request)
    run = run_on_board(
        board,
        conversion.model,
        inputs.arrays,
        request.target,
        request.session,
        warmup=request.warmup,
        iterations=request.iterations,
        profile=True,
    )
    error = output_error(run.graph, run.outputs, run.expected)
    arithmetic = replace(run.arithmetic, against_ref=True)
    if mismatch := first_mismatch(run.graph, run.outputs, run.expected, arithmetic):
        reason = describe_mismatch(*mismatch, "ref")
        return WrongOutput("wrong", reason, Rejection("ref", error, run.machine))
    for doubt in machine.doubts(run.machine, run.costs.samples_ms):
        warn(doubt)
    return Measurement(
        checked_against="ref",
        relative_l2=error,
        fallback_nodes=[],
        timing_ms=run.costs.timing_ms,
        samples_ms=list(run.costs.samples_ms),
        memory_mb=run.costs.memory_mb,
        peak_rss_mb=run.costs.peak_rss_mb,
        machine=run.machine,
        layers=run.profile or [],
        # Whether a driver had to compile is not known here.
        warm_prepare_ms=run.costs.timing_ms["prepare"] if request.target == "neon" else None,
    )
