"""Times a prepared model, for some runs or through a soak test."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from accessors import Comparison
from graph_examples.check.tolerance import Arithmetic, first_mismatch
from graph_examples.graph import Array, Tensor
from graph_examples.jobs.soaking import SoakOptions
from graph_examples.measure import machine
from graph_examples.measure.phases import Phases, summarize
from graph_examples.measure.soak import Check, Soak, SoakRunner
from graph_examples.measure.status_line import StatusLine
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name

_MOST_SOAK_SAMPLES = 2000


@dataclass(frozen=True)
class Timing:
    """The times of a session's runs. `warnings` gives the reasons to doubt them.

    Of a long soak, `samples_ms` holds an even spread of the runs. The other figures count them all.
    """

    first_run_ms: float
    samples_ms: list[float]
    min_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float
    outputs: list[Array]  # Of the last run, or of the first if the model keeps state.
    machine: machine.Record
    warnings: list[str]
    soak: Soak | None


def time_runs(
    session: Session,
    *inputs: ArrayLike,
    warmup: int = 3,
    iterations: int = 20,
    duration: float | None = None,
    rate: float | None = None,
) -> Timing:
    """Run `warmup` times, and at least once, untimed. Then time each of `iterations` runs.

    `duration`, in seconds, takes the place of `iterations`, and `rate` paces the runs to so many a
    second. Either makes it a soak test, which checks each output against the untimed run's.
    """
    if warmup < 0 or iterations < 1:
        raise InputError(
            f"{option_name('warmup')} must be 0 or more, and {option_name('iterations')} 1 or more."
        )
    timer = Timer(Phases(), session, list(map(np.asarray, inputs)))
    pace = SoakOptions(duration=duration, rate=rate)
    timer.warm_up(warmup)
    with StatusLine() as status:
        timer.time(iterations, pace, status.show)
    return timer.result()


class Timer:
    """Does the work of `time_runs` in steps, on a stopwatch that may have timed loading too."""

    def __init__(self, phases: Phases, session: Session, inputs: list[Array]) -> None:
        self._phases, self._session, self._inputs = phases, session, inputs
        self._soak: Soak | None = None
        self.outputs: list[Array] = []

    def warm_up(self, runs: int) -> None:
        self.outputs = self._phases.warm_up(self._session, self._inputs, runs)

    def time(
        self,
        iterations: int,
        pace: SoakOptions,
        show_progress: Callable[[str], None],
        check: Check | None = None,
    ) -> None:
        """Time the runs. In a soak, `check` sees each output; by default it must stay the same."""
        phases, session, outputs = self._phases, self._session, self.outputs
        if pace.asked:
            self._soak = Soak(pace.rate)
            check = _find_nan if session.keeps_state else check or self._departure
            runner = SoakRunner(self._soak, phases.samples, check, show_progress)
            with phases.phase("steady"):
                outputs = runner.run(partial(session.run, *self._inputs), pace.duration, iterations)
        elif iterations:
            outputs = phases.time_each(session, self._inputs, iterations)
        if not session.keeps_state:
            self.outputs = outputs

    def result(self) -> Timing:
        """Sum up the runs so far. Call it at once, before clocks and temperatures fall back."""
        record, soak = machine.record(self._session.device), self._soak
        first, samples = self._phases["first_run"].milliseconds, self._phases.samples
        steady = summarize(samples or [first])
        kept = list(samples[:: len(samples) // _MOST_SOAK_SAMPLES + 1] if soak else samples)
        warnings = machine.doubts(record, kept) + (soak.doubts if soak else [])
        if soak and self._session.keeps_state:
            warnings.append(
                "The model keeps state, so the soak looked only for NaN in its outputs."
            )
        return Timing(
            first_run_ms=first,
            samples_ms=kept,
            min_ms=steady["min"],
            median_ms=steady["median"],
            p90_ms=steady["p90"],
            p99_ms=steady["p99"],
            outputs=self.outputs,
            machine=record,
            warnings=warnings,
            soak=soak,
        )

    def _departure(self, outputs: list[Array]) -> str | None:
        session = self._session
        mismatch = first_mismatch(session.graph, outputs, self.outputs, Arithmetic.of(session))
        return mismatch and describe_mismatch(*mismatch, "the untimed run")


def _find_nan(outputs: list[Array]) -> str | None:
    return "An output holds NaN." if any(np.isnan(array).any() for array in outputs) else None


def describe_mismatch(tensor: Tensor, result: Comparison, other: str) -> str:
    return (
        f"Output '{tensor.name}' differs from that of {other} in {result.count - result.matches} "
        f"of {result.count} values, by a relative L2 error of {result.relative_l2:.2g}."
    )
