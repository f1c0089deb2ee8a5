"""The work of one benchmark cell. Each function here runs in a process of its own."""

from dataclasses import dataclass, replace

import numpy as np

from accessors import Comparison
from graph_examples.check.tolerance import Arithmetic, first_mismatch, output_error
from graph_examples.graph import Array, Tensor
from graph_examples.jobs.accuracy import AccuracyOptions, read_labelled_pictures, score
from graph_examples.jobs.inputs import InputOptions, Inputs
from graph_examples.jobs.options import ModelOptions, SessionOptions
from graph_examples.jobs.running import open_session
from graph_examples.jobs.verdict import Conversion, read_conversion
from graph_examples.measure.cell import Measurement, Rejection, Score
from graph_examples.measure.isolation import Failure, report_progress
from graph_examples.measure.phases import Phases
from graph_examples.measure.profile import profile_layers
from graph_examples.measure.timing import SoakOptions, Timer
from graph_examples.model.description import Model
from graph_examples.runtime import Session
from graph_examples.support import cache
from graph_examples.support.notices import warn, warnings_to
from graph_examples.support.options import option_name


@dataclass(frozen=True)
class CellRequest:
    """One model to time, in one type, on one target. It is sent to a child process."""

    source: str
    model: ModelOptions
    inputs: InputOptions
    target: str
    session: SessionOptions
    warmup: int
    iterations: int
    soak: SoakOptions
    accuracy: AccuracyOptions


@dataclass(frozen=True)
class WrongOutput(Failure):
    """The failure of a cell that ran to its end."""

    rejection: Rejection


def expected_outputs(request: CellRequest, judge: str) -> tuple[str, list[Array]] | Failure:
    """Run the model on `judge`, and return the target that really ran it and the outputs.

    It fails if the model is at fault itself, so that no target could be right.
    """
    conversion, inputs = read_conversion(request.source, request.model, request.inputs)
    options = replace(request.session, fallback=True, op_targets=None, remote=None)
    with open_session(conversion.model, judge, options) as session:
        outputs = session.run(*inputs.arrays)
        fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    if fault := fault or conversion.narrowing_fault(inputs):
        return Failure("wrong", fault.message)
    return session.target, outputs


def measure_cell(request: CellRequest, judge: str, expected: list[Array]) -> Measurement | Failure:
    """Time a cell, and check its last output against `expected`, or in a soak every output."""
    phases, target = Phases(), request.target
    with phases.phase("load"):
        conversion, inputs = read_quietly(request)
    stores = cache.stores()
    with phases.phase("prepare"):
        session = open_session(conversion.model, target, request.session)
    with session:
        if session.target != target:
            return Failure("error", f"Target {target} would run none of this model's layers.")
        check = _OutputCheck(session, request, judge, expected)
        timer = Timer(phases, session, inputs.arrays)
        timer.warm_up(request.warmup)
        was_cold = cache.stores() > stores
        if not (request.soak.asked and check(timer.outputs)):  # No soak for what starts wrong.
            timer.time(request.iterations, request.soak, report_progress, check)
        timing, timing_ms, peak = timer.result(), phases.timing_ms(), phases.costs().peak_rss_mb
        if fault := check(timing.outputs):
            fault += f" Find the layer with {option_name('compare_with', judge)}."
        if fault := (timing.soak and timing.soak.fault) or fault:
            rejection = Rejection(judge, check.worst_error, timing.machine, timing.soak)
            return WrongOutput("wrong", fault, rejection)
        for doubt in timing.warnings:
            warn(doubt)
        return Measurement(
            checked_against=judge,
            relative_l2=check.worst_error,
            fallback_nodes=session.fallback_nodes,
            timing_ms=timing_ms,
            samples_ms=timing.samples_ms,
            memory_mb=phases.memory_mb(),
            peak_rss_mb=peak,
            machine=timing.machine,
            layers=profile_layers(session, inputs.arrays),
            cold_prepare_ms=timing_ms["prepare"] if was_cold else None,
            warm_prepare_ms=None if was_cold else timing_ms["prepare"],
            accuracy=_score(session, conversion.model, request.accuracy),
            soak=timing.soak,
        )


def time_prepare(request: CellRequest) -> float:
    """Prepare the cell's model once more, as a later start would, and return the milliseconds."""
    phases, (conversion, _) = Phases(), read_quietly(request)
    with phases.phase("prepare"):
        session = open_session(conversion.model, request.target, request.session)
    session.close()
    return phases["prepare"].milliseconds


def read_quietly(request: CellRequest) -> tuple[Conversion, Inputs]:
    """The parent has read the model too, and has given the warnings about it once."""
    with warnings_to(lambda _: None):
        return read_conversion(request.source, request.model, request.inputs)


def describe_mismatch(tensor: Tensor, result: Comparison, other: str) -> str:
    return (
        f"Output '{tensor.name}' differs from that of {other} in {result.count - result.matches} "
        f"of {result.count} values, by a relative L2 error of {result.relative_l2:.2g}."
    )


class _OutputCheck:
    """Says what is wrong with a run's outputs, and keeps the worst error that it has seen."""

    def __init__(
        self, session: Session, request: CellRequest, judge: str, expected: list[Array]
    ) -> None:
        arithmetic = Arithmetic.of(session, [judge, *request.session.pinned_targets])
        self._arithmetic = replace(arithmetic, against_ref=judge == "ref")
        self._graph, self._judge, self._expected = session.graph, judge, expected
        self.worst_error = 0.0

    def __call__(self, outputs: list[Array]) -> str | None:
        error = output_error(self._graph, outputs, self._expected)
        self.worst_error = float(np.maximum(self.worst_error, error))  # NaN stays.
        mismatch = first_mismatch(self._graph, outputs, self._expected, self._arithmetic)
        return mismatch and describe_mismatch(*mismatch, self._judge)


def _score(session: Session, model: Model, options: AccuracyOptions) -> Score | None:
    pictures = read_labelled_pictures(options, model)
    if pictures is None:
        return None

    def show_progress(rows: range, _: object) -> None:
        if rows.stop // 100 > rows.start // 100:
            report_progress(f"{rows.stop:,} of {len(pictures):,} pictures")

    accuracy = score(session.run, model, pictures, show_progress)
    return Score(accuracy.top1, accuracy.top5, accuracy.images)
