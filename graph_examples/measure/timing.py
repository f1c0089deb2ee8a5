"""Times a session, wherever it runs: its warm-up, and then some runs or a soak test."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.graph import Array
from graph_examples.measure.phases import Phases, summarize
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError
from graph_examples.support.options import normalize, number, option, option_name

if TYPE_CHECKING:  # A plain run needs none.
    from accessors.pictures import Picture
    from graph_examples.measure.machine import Record
    from graph_examples.measure.soak import Check, Soak
    from graph_examples.runtime.feeds import Feed

_MOST_SOAK_SAMPLES = 2000


@dataclass(frozen=True, kw_only=True)
class SoakOptions:
    """Says for how long to run, and at what pace. With either, every output is checked."""

    duration: float | None = option(
        None,
        "time runs for this long, in place of --iterations",
        "SECONDS",
        parse=number(0.01, 1e6),
    )
    rate: float | None = option(
        None, "start this many runs a second, as a camera would", "HZ", parse=number(0.001, 1e6)
    )

    def __post_init__(self) -> None:
        normalize(self, "duration", "rate")

    @property
    def asked(self) -> bool:
        return bool(self.duration or self.rate)

    def seconds(self, iterations: int) -> float:
        """How long the timed runs are meant to last, or 0 if they come as fast as they can."""
        return self.duration or (iterations / self.rate if self.rate else 0.0)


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
    machine: "Record"
    warnings: list[str]
    soak: "Soak | None"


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
    second. Either makes it a soak test, in which each output must repeat the untimed run's.
    """
    from graph_examples.measure.status_line import StatusLine

    if warmup < 0 or iterations < 1:
        raise InputError(
            f"{option_name('warmup')} must be 0 or more, and {option_name('iterations')} 1 or more."
        )
    pace = SoakOptions(duration=duration, rate=rate)
    timer = Timer(Phases(), session, inputs)
    timer.warm_up(warmup)
    with StatusLine() as status:
        timer.time(iterations, pace, status.show)
    return timer.result()


class Timer:
    """Does the work of `time_runs` in steps, on a stopwatch that may have timed loading too.

    `outputs` are the last run's. Of a model that keeps state they are the first run's, which alone
    depend only on the inputs. After Ctrl-C, `result` and the stopwatch have the runs so far.
    """

    def __init__(self, phases: Phases, session: Session, inputs: Sequence[ArrayLike]) -> None:
        self._phases, self._session, self._inputs = phases, session, inputs
        self._soak: Soak | None = None
        phases.follow(session)
        self.outputs: list[Array] = []

    def warm_up(self, runs: int) -> None:
        """Run untimed, at least once, from a reset state."""
        self._session.reset()
        with self._phases.phase("first_run"):
            self.outputs = self._session.run(*self._inputs)
        if runs > 1:
            with self._phases.phase("warmup"):
                self._repeat(runs - 1, lambda _: None)

    def time(
        self,
        iterations: int,
        pace: SoakOptions | None = None,
        show_progress: Callable[[str], None] = lambda _: None,
        check: "Check | None" = None,
    ) -> None:
        """Time the runs. In a soak, `check` sees each output; by default it must stay the same."""
        if pace and pace.asked:
            self._run_soak(iterations, pace, show_progress, check or self._find_change)
        elif iterations:
            with self._phases.phase("steady"):
                self._repeat(iterations, self._phases.samples.append)

    def time_predictions(self, iterations: int, *inputs: "Picture | Feed") -> None:
        """Time the whole way from a frame to its answers, after one run that compiles it."""
        self._session.predict(*inputs)
        for _ in range(iterations):
            start = time.perf_counter()
            self._session.predict(*inputs)
            self._phases.frame_samples.append(1e3 * (time.perf_counter() - start))

    def result(self) -> Timing:
        """Sum up the runs so far. Call it at once, before clocks and temperatures fall back."""
        from graph_examples.measure import machine

        session, soak = self._session, self._soak
        record = machine.record_for(session.options, session.device)
        first, samples = self._phases["first_run"].milliseconds, self._phases.samples
        steady = summarize(samples or [first])
        kept = list(samples[:: len(samples) // _MOST_SOAK_SAMPLES + 1] if soak else samples)
        warnings = machine.doubts(record, kept) + (soak.doubts if soak else [])
        if soak and session.keeps_state:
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

    def _repeat(self, count: int, note: Callable[[float], None]) -> None:
        with closing(self._session.timed_runs(*self._inputs, count=count)) as runs:
            for run in runs:
                note(run.milliseconds)
        self._keep(run.outputs)

    def _run_soak(
        self, count: int, pace: SoakOptions, show_progress: Callable[[str], None], check: "Check"
    ) -> None:
        from graph_examples.measure.soak import Soak, SoakWatcher

        session, self._soak = self._session, Soak(pace.rate)
        check = _find_nan if session.keeps_state else check
        watcher = SoakWatcher(self._soak, self._phases.samples, check, show_progress)
        runs = session.timed_runs(
            *self._inputs, count=count, duration=pace.duration, rate=pace.rate
        )
        with self._phases.phase("steady"), closing(runs):
            self._keep(watcher.watch(runs, pace.seconds(count)))

    def _keep(self, outputs: list[Array]) -> None:
        if not self._session.keeps_state:
            self.outputs = outputs

    def _find_change(self, outputs: list[Array]) -> str | None:
        tensors = self._session.graph.outputs
        for tensor, now, before in zip(tensors, outputs, self.outputs, strict=True):
            if now.shape != before.shape:
                return f"Output '{tensor.name}' has another shape than that of the untimed run."
            both_nan = (now != now) & (before != before)
            if changed := np.count_nonzero((now != before) & ~both_nan):
                return (
                    f"Output '{tensor.name}' differs from that of the untimed run in {changed} "
                    f"of {now.size} values."
                )
        return None


def _find_nan(outputs: list[Array]) -> str | None:
    return "An output holds NaN." if any(np.isnan(array).any() for array in outputs) else None
