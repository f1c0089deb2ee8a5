"""Measures the cells of a sweep one by one, each by evaluations in processes of their own."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from graph_examples.jobs.accuracy import Accuracy, AccuracyOptions, Labelled
from graph_examples.jobs.evaluation import Observer, evaluate
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.planning import PendingCell
from graph_examples.jobs.request import Request, TimingOptions
from graph_examples.measure.cell import Cell, Measurement, Rejection, Score
from graph_examples.measure.checkup import why_unavailable
from graph_examples.measure.isolation import Failure, call_isolated, report_progress
from graph_examples.measure.limits import held_to_limits
from graph_examples.measure.timing import SoakOptions
from graph_examples.support.notices import warn, warnings_to
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from graph_examples.jobs.box_accuracy import BoxAccuracy


@dataclass(frozen=True)
class WrongOutput(Failure):
    """The failure of a cell that ran to its end."""

    rejection: Rejection


class CellRunner:
    """Measures cells, and remembers which targets cannot start."""

    def __init__(self) -> None:
        self._obstacles: dict[tuple[str, str | None, str | None], Failure | None] = {}

    def finish(self, pending: PendingCell, show_progress: Callable[[str], None]) -> Cell:
        """Return the cell with its times and its verdict, or with the reason why it has none."""
        if pending.cell.status == "skipped":
            return pending.cell
        obstacle = self._obstacle(pending)
        result, warnings = (obstacle, []) if obstacle else _measure(pending, show_progress)
        cell = replace(pending.cell, warnings=warnings)
        if isinstance(result, Measurement):
            return held_to_limits(replace(cell, status="ok", reason=None, measured=result))
        rejected = result.rejection if isinstance(result, WrongOutput) else None
        return replace(cell, status=result.status, reason=result.reason, rejected=rejected)

    def _obstacle(self, pending: PendingCell) -> Failure | None:
        target, options = pending.request.where.target, pending.request.where.session
        place = target, options.device, options.isa
        if place in self._obstacles:
            return self._obstacles[place]
        found, _ = call_isolated(why_unavailable, target, options, timeout=pending.sweep.timeout)
        if not (found and found.status == "error"):  # A lost link may be back for the next cell.
            self._obstacles[place] = found
        return found


def _measure(
    pending: PendingCell, show_progress: Callable[[str], None]
) -> tuple[Measurement | Failure, list[str]]:
    """Try the cell once, which fills the caches, and then time it in a fresh process.

    So every cell's times and memory are those of a warm start, with no compiler or judge in them.
    """
    request, timeout = pending.request, pending.sweep.timeout
    once = replace(request, timing=TimingOptions(), soak=SoakOptions(), accuracy=AccuracyOptions())
    if request.accuracy.source:  # Its inputs go only beside the labelled pictures.
        once = replace(once, inputs=InputOptions())
    trial, warnings = call_isolated(measure_cell, once, timeout=timeout)
    if isinstance(trial, Failure):
        return trial, warnings
    time.sleep(pending.sweep.rest)
    timeout += request.soak.seconds(request.timing.iterations)
    timed, warnings = call_isolated(
        measure_cell, request, timeout=timeout, on_progress=show_progress
    )
    if isinstance(timed, Measurement):
        timed = replace(timed, cold_prepare_ms=trial.cold_prepare_ms)
    return timed, warnings


def measure_cell(request: Request) -> Measurement | Failure:
    """Evaluate a request, and keep what a sweep shows of it."""
    warnings: list[str] = []
    with warnings_to(warnings.append):
        result = evaluate(request, observer=_Progress())
    timing, costs, check, accuracy = result.timing, result.costs, result.check, result.accuracy
    assert timing and costs
    if result.session.target != request.where.target:
        cause = " ".join(warnings[-1:])
        return Failure("error", f"Target {request.where.target} would run no layer. {cause}")
    against = check.against if check and not check.weak else None
    error = check.relative_l2 if check and against else None
    if reason := result.failure:
        if check and reason == check.reason:
            reason += f" Find the layer with {option_name('compare_with', check.against)}."
        return WrongOutput("wrong", reason, Rejection(against, error, timing.machine, timing.soak))
    for warning in (*warnings, *timing.warnings, *filter(None, [check.weak] if check else [])):
        warn(warning)
    prepare_ms = costs.timing_ms["prepare"]
    return Measurement(
        checked_against=against,
        relative_l2=error,
        fallback_nodes=result.session.fallback_nodes,
        timing_ms=costs.timing_ms,
        samples_ms=timing.samples_ms,
        memory_mb=costs.memory_mb,
        peak_rss_mb=costs.peak_rss_mb,
        machine=timing.machine,
        layers=list(result.profile or ()),
        cold_prepare_ms=prepare_ms if result.compiled else None,
        warm_prepare_ms=None if result.compiled else prepare_ms,
        accuracy=_score(accuracy) if accuracy else None,
        soak=timing.soak,
    )


def _score(accuracy: "Accuracy | BoxAccuracy") -> Score:
    if isinstance(accuracy, Accuracy):
        return Score(accuracy.top1, accuracy.top5, accuracy.images)
    return Score(None, None, accuracy.images, accuracy.map, accuracy.map50)


class _Progress(Observer):
    """Passes a cell's progress to the process that waits for it."""

    def waiting(self, text: str) -> None:
        report_progress(text)

    def scored(self, rows: range, pictures: Labelled) -> None:
        report_progress(f"{rows.stop:,} of {len(pictures):,} pictures")
