"""Times a prepared model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.graph import Array
from graph_examples.measure import machine
from graph_examples.measure.phases import Phases, summarize
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name


@dataclass(frozen=True)
class Timing:
    """The times of a session's runs. `warnings` gives the reasons to doubt them."""

    first_run_ms: float
    samples_ms: list[float]
    min_ms: float
    median_ms: float
    p90_ms: float
    outputs: list[Array]  # Of the last run.
    machine: machine.Record
    warnings: list[str]


def time_runs(
    session: Session, *inputs: ArrayLike, warmup: int = 3, iterations: int = 20
) -> Timing:
    """Run `warmup` times, and at least once, untimed. Then time each of `iterations` runs."""
    if warmup < 0 or iterations < 1:
        raise InputError(
            f"{option_name('warmup')} must be 0 or more, and {option_name('iterations')} 1 or more."
        )
    return time_phases(Phases(), session, list(map(np.asarray, inputs)), warmup, iterations)


def time_phases(
    phases: Phases, session: Session, inputs: list[Array], warmup: int, iterations: int
) -> Timing:
    """Do the work of `time_runs` on a stopwatch that has timed loading and preparing too."""
    outputs = phases.run(session, inputs, warmup=warmup, iterations=iterations)
    record = machine.record(session.device)  # At once, before clocks and temperatures fall back.
    first, samples = phases["first_run"].milliseconds, phases.samples
    steady = summarize(samples or [first])
    figures = steady["min"], steady["median"], steady["p90"]
    return Timing(first, samples, *figures, outputs, record, machine.doubts(record, samples))
