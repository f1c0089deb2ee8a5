"""Measures the cells of a benchmark sweep one by one, each in a process of its own."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from graph_examples.graph import Array
from graph_examples.jobs.cells import WrongOutput, expected_outputs, measure_cell, time_prepare
from graph_examples.jobs.planning import PendingCell
from graph_examples.measure.ceilings import measure_ceilings
from graph_examples.measure.cell import Cell, Measurement
from graph_examples.measure.checkup import why_unavailable
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.measure.limits import held_to_limits
from graph_examples.support.notices import warn

_CEILING_SECONDS = 60


class CellRunner:
    """Measures cells, and remembers what several of them need."""

    def __init__(self) -> None:
        self._obstacles: dict[tuple[str, str | None, str | None], Failure | None] = {}
        self._expected: dict[str, tuple[str, list[Array]] | Failure] = {}

    def finish(self, pending: PendingCell, show_progress: Callable[[str], None]) -> Cell:
        """Return the cell with its times and its verdict, or with the reason why it has none."""
        if pending.cell.status == "skipped":
            return pending.cell
        result, warnings = self.measure(pending, show_progress)
        cell = replace(pending.cell, warnings=warnings)
        if isinstance(result, Measurement):
            return held_to_limits(replace(cell, status="ok", reason=None, measured=result))
        rejected = result.rejection if isinstance(result, WrongOutput) else None
        return replace(cell, status=result.status, reason=result.reason, rejected=rejected)

    def measure(
        self, pending: PendingCell, show_progress: Callable[[str], None]
    ) -> tuple[Measurement | Failure, list[str]]:
        """Do all that needs the board."""
        request, timeout = pending.request, pending.sweep.timeout
        place = request.target, request.session.device, request.session.isa
        if place not in self._obstacles:
            answer = call_isolated(
                why_unavailable, request.target, request.session, timeout=timeout
            )
            self._obstacles[place] = answer[0]
        if obstacle := self._obstacles[place]:
            return obstacle, []
        expected = self.expected_outputs(pending)
        if isinstance(expected, Failure):
            return expected, []
        time.sleep(pending.sweep.rest)
        allowed = timeout + request.soak.seconds(request.iterations)
        result, warnings = call_isolated(
            measure_cell, request, *expected, timeout=allowed, on_progress=show_progress
        )
        if isinstance(result, Measurement) and result.warm_prepare_ms is None:
            warm, _ = call_isolated(time_prepare, request, timeout=timeout)
            if isinstance(warm, Failure):
                return replace(warm, reason=f"A second start failed. {warm.reason}"), warnings
            result = replace(result, warm_prepare_ms=warm)
        return result, warnings

    def expected_outputs(self, pending: PendingCell) -> tuple[str, list[Array]] | Failure:
        """Give the judge's name and outputs, or why no target could be right."""
        request = pending.request
        judge = "cpu" if request.target == "ref" else "ref"
        key = repr((request.source, request.model, request.inputs, judge))
        if key not in self._expected:
            outputs = call_isolated(expected_outputs, request, judge, timeout=pending.sweep.timeout)
            self._expected[key] = outputs[0]
        expected = self._expected[key]
        if isinstance(expected, Failure) and expected.status != "wrong":
            reason = f"There is no output from {judge} to check against. {expected.reason}"
            return replace(expected, reason=reason)
        return expected


def roofline_ceilings(cells: Sequence[Cell]) -> dict[int, dict[str, float]]:
    """Measure the roofs for every number of threads that ran on the processor."""
    records = [cell.measured.machine for cell in cells if cell.measured]
    ceilings = {}
    for threads in {record["threads"] for record in records if record["device_type"] == "cpu"}:
        roof, _ = call_isolated(measure_ceilings, threads, timeout=_CEILING_SECONDS)
        if isinstance(roof, Failure):
            warn(f"The report's roofline has no roof for {threads} thread(s). {roof.reason}")
        else:
            ceilings[threads] = roof
    return ceilings
