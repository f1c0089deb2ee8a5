"""The work of one benchmark cell. Each function here runs in a process of its own."""

import io
from collections.abc import Collection
from contextlib import redirect_stderr
from dataclasses import dataclass, replace

from graph_examples.api.inputs import InputOptions
from graph_examples.api.options import ModelOptions, SessionOptions
from graph_examples.api.running import open_session
from graph_examples.api.timing import time_phases
from graph_examples.api.verdict import read_conversion
from graph_examples.graph import Array
from graph_examples.measure.isolation import Failure
from graph_examples.measure.phases import Phases, peak_rss_mb
from graph_examples.measure.profile import profile_layers
from graph_examples.measure.sweep import Measurement
from graph_examples.measure.tolerance import Arithmetic, first_mismatch, output_error
from graph_examples.runtime import Session
from graph_examples.support.notices import warn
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


def expected_outputs(request: CellRequest, judge: str) -> tuple[str, list[Array]] | Failure:
    """Run the model on `judge`, and return the target that really ran it and the outputs.

    It fails if the model is at fault itself, so that no target could be right.
    """
    conversion, inputs = read_conversion(request.source, request.model, request.inputs)
    options = replace(request.session, fallback=True, op_targets=None)
    with open_session(conversion.model, judge, options) as session:
        outputs = session.run(*inputs.arrays)
        fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    if fault := fault or conversion.narrowing_fault(inputs, judge):
        return Failure("wrong", fault.message)
    return session.target, outputs


def measure_cell(request: CellRequest, judge: str, expected: list[Array]) -> Measurement | Failure:
    """Time a cell, and check the output of its last run against `expected`."""
    phases, target = Phases(), request.target
    # The parent has read the model too, and has given the warnings about it once.
    with phases.phase("load"), redirect_stderr(io.StringIO()):
        conversion, inputs = read_conversion(request.source, request.model, request.inputs)
    with phases.phase("prepare"):
        session = open_session(conversion.model, target, request.session)
    with session:
        if session.target != target:
            return Failure("error", f"Target {target} would run none of this model's layers.")
        timing = time_phases(phases, session, inputs.arrays, request.warmup, request.iterations)
        timing_ms, peak = phases.timing_ms(), peak_rss_mb()
        pinned = request.session.pinned_targets
        if failure := _check(session, timing.outputs, expected, judge, pinned):
            return failure
        for doubt in timing.warnings:
            warn(doubt)
        return Measurement(
            checked_against=judge,
            relative_l2=output_error(session.graph, timing.outputs, expected),
            fallback_nodes=session.fallback_nodes,
            timing_ms=timing_ms,
            samples_ms=timing.samples_ms,
            memory_mb=phases.memory_mb(),
            peak_rss_mb=peak,
            machine=timing.machine,
            layers=profile_layers(session, inputs.arrays),
        )


def _check(
    session: Session,
    outputs: list[Array],
    expected: list[Array],
    judge: str,
    pinned: Collection[str],
) -> Failure | None:
    arithmetic = replace(Arithmetic.of(session, [judge, *pinned]), against_ref=judge == "ref")
    mismatch = first_mismatch(session.graph, outputs, expected, arithmetic)
    if mismatch is None:
        return None
    tensor, result = mismatch
    return Failure(
        "wrong",
        f"Output '{tensor.name}' differs from that of {judge} in {result.count - result.matches} "
        f"of {result.count} values, by a relative L2 error of {result.relative_l2:.2g}. "
        f"Find the layer with {option_name('compare_with', judge)}.",
    )
