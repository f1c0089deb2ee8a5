"""The timed part of a run: some iterations, or a soak test."""

from dataclasses import asdict

from graph_examples.cli.json_output import JsonOptions, session_json
from graph_examples.cli.process import time_to_save
from graph_examples.cli.run_request import RunRequest
from graph_examples.graph import Array
from graph_examples.measure.machine import format_record
from graph_examples.measure.phases import Phases
from graph_examples.measure.status_line import StatusLine
from graph_examples.measure.timing import Timer, Timing
from graph_examples.runtime import Session
from graph_examples.support.notices import warn
from graph_examples.support.tables import paragraph


def time_request(
    request: RunRequest, session: Session, inputs: list[Array], phases: Phases, json: JsonOptions
) -> Timing:
    """Run as often as was asked. If Ctrl-C ends a soak, its results so far are still given."""
    timer = Timer(phases, session, inputs)
    timer.warm_up(request.inspection.warmup)
    with time_to_save():
        try:
            with StatusLine() as status:
                timer.time(request.inspection.iterations, request.soak, status.show)
        except KeyboardInterrupt:
            if soak := timer.result().soak:
                found = {"passed": False, "soak": asdict(soak), "timing_ms": phases.timing_ms()}
                json.write(session_json(session) | found)
                print(soak.format(), phases.costs().format(), sep="\n\n", flush=True)
            raise
    timing = timer.result()
    if phases.samples:
        print(paragraph(format_record(timing.machine)), end="\n\n")
        for doubt in timing.warnings:
            warn(doubt)
    return timing
