"""A soak test: runs for a long time or at a camera's pace, and watches the output and the board."""

import math
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field

import numpy as np

from graph_examples.backends.base import TimedRun
from graph_examples.graph import Array
from graph_examples.measure.machine import Sensors
from graph_examples.measure.phases import summarize
from graph_examples.support.tables import counted, format_ms, format_rate, paragraph

Check = Callable[[list[Array]], str | None]  # Says what is wrong with a run's outputs.

_SPANS = 120  # The most points of a plot.
_PROGRESS_SECONDS = 1
_LEVELS = "▁▂▃▄▅▆▇█"
_TEXT_PLOT_WIDTH = 40


@dataclass(frozen=True)
class Span:
    """The runs that ended in one stretch of a soak, and the sensors at its end."""

    seconds: float
    runs: int
    wrong_runs: int
    median_ms: float
    max_ms: float
    clock_mhz: float | None
    gpu_clock_mhz: float | None
    temperature_c: float | None


# What can be plotted: a field of `Span`, its title and its unit.
SERIES = (
    ("median_ms", "Time", "ms"),
    ("clock_mhz", "CPU clock", "MHz"),
    ("gpu_clock_mhz", "GPU clock", "MHz"),
    ("temperature_c", "Temperature", "°C"),
)


@dataclass
class Soak:
    """How a soak test has gone so far. A late run ended after the next one was due."""

    rate: float | None = None
    seconds: float = 0.0
    runs: int = 0
    late_runs: int = 0
    wrong_runs: int = 0
    first_fault: str | None = None
    timeline: list[Span] = field(default_factory=list)

    @property
    def fault(self) -> str | None:
        if not self.wrong_runs:
            return None
        return f"{self.wrong_runs:,} of {counted(self.runs, 'run')} went wrong. {self.first_fault}"

    @property
    def doubts(self) -> list[str]:
        if not self.late_runs:
            return []
        return [
            f"{self.late_runs:,} of {counted(self.runs, 'run')} ended too late for a rate of "
            f"{self.rate:g} a second."
        ]

    def series(self, name: str) -> list[tuple[float, float]]:
        """The seconds and the values of one field of the timeline, where it is known."""
        points = ((span.seconds, getattr(span, name)) for span in self.timeline)
        return [(seconds, value) for seconds, value in points if value is not None]

    def summary(self) -> str:
        pace = f"{format_rate(self.runs / self.seconds)} a second, " if self.seconds else ""
        late = f"{self.late_runs:,} late, " if self.rate else ""
        runs = counted(self.runs, "run")
        return f"{runs} in {self.seconds:.1f} s: {pace}{late}{self.wrong_runs:,} wrong"

    def format(self) -> str:
        """The summary, and a plot of one line for the time and for each sensor."""
        lines = [f"Soak of {self.summary()}"]
        for name, title, unit in SERIES:
            if values := [value for _, value in self.series(name)]:
                show = format_ms if unit == "ms" else "{:.0f}".format
                extent = f"{show(min(values))} to {show(max(values))} {unit}"
                lines.append(f"{title:12}{_text_plot(values)}  {extent}")
        return "\n".join([*lines, paragraph(self.fault)] if self.fault else lines)


class SoakWatcher:
    """Counts and checks each run. `soak` and `samples` are whole even if Ctrl-C ends `watch`."""

    def __init__(
        self,
        soak: Soak,
        samples: MutableSequence[float],
        check: Check,
        show_progress: Callable[[str], None],
    ) -> None:
        self._soak, self._samples, self._check, self._show = soak, samples, check, show_progress
        self._sensors = Sensors()
        self._sensed_on_board: Mapping[str, float | None] | None = None
        self._span_first = self._wrong_before_span = 0
        self._right: list[Array] | None = None
        self._last: tuple[list[Array], str | None] = [], None

    def watch(self, runs: Iterable[TimedRun], length: float) -> list[Array]:
        """Follow runs that are meant to last `length` seconds. Return the last outputs."""
        soak, period = self._soak, 1 / self._soak.rate if self._soak.rate else 0.0
        next_span, next_progress = 0.0, _PROGRESS_SECONDS
        try:
            for run in runs:
                self._samples.append(run.milliseconds)
                self._sensed_on_board = run.sensors
                soak.runs, soak.seconds = soak.runs + 1, run.ended
                soak.late_runs += bool(period) and run.ended > run.due + period
                self._see(run.outputs)
                if soak.seconds >= next_span:
                    self._end_span()
                    next_span = soak.seconds + length / _SPANS
                if soak.seconds >= next_progress:
                    self._show(self._progress(length))
                    next_progress = math.ceil(soak.seconds + _PROGRESS_SECONDS / 2)
        finally:
            self._end_span()
        soak.seconds = max(run.due + period, run.ended)  # The last counts for its whole period.
        return run.outputs

    def _see(self, outputs: list[Array]) -> None:
        if outputs is not self._last[0]:  # A board gives one list for as long as nothing changes.
            self._last = outputs, self._fault_in(outputs)
        if fault := self._last[1]:
            soak = self._soak
            soak.wrong_runs += 1
            first = f"The first was run {soak.runs:,}, after {soak.seconds:.1f} s. {fault}"
            soak.first_fault = soak.first_fault or first

    def _fault_in(self, outputs: list[Array]) -> str | None:
        """Check a run, which takes one comparison if it repeats one that was right."""
        if self._right and all(map(np.array_equal, outputs, self._right)):
            return None
        if not (fault := self._check(outputs)):
            self._right = outputs
        return fault

    def _end_span(self) -> None:
        soak, samples = self._soak, self._samples[self._span_first :]
        if not samples:
            return
        times, wrong = summarize(samples), soak.wrong_runs - self._wrong_before_span
        figures = soak.seconds, len(samples), wrong, times["median"], times["max"]
        sensed = self._sensed_on_board or self._sensors.read()
        clocks = sensed["clock_mhz"], sensed["gpu_clock_mhz"]
        soak.timeline.append(Span(*figures, *clocks, sensed["temperature_c"]))
        self._span_first, self._wrong_before_span = len(self._samples), soak.wrong_runs

    def _progress(self, length: float) -> str:
        soak, heat = self._soak, self._soak.timeline[-1].temperature_c
        parts = [f"{soak.seconds:.0f} of {length:.0f} s", counted(soak.runs, "run")]
        parts += [f"{format_ms(self._samples[-1])} ms", f"{soak.wrong_runs:,} wrong"]
        return ", ".join(parts if heat is None else [*parts, f"{heat:.0f} C"])


def _text_plot(values: Sequence[float]) -> str:
    """Draw each stretch's mean as a block, between the least value and the greatest."""
    low, extent = min(values), (max(values) - min(values)) or math.inf
    stretches = np.array_split(np.array(values), min(len(values), _TEXT_PLOT_WIDTH))
    top = len(_LEVELS) - 1
    return "".join(_LEVELS[round(top * (part.mean() - low) / extent)] for part in stretches)
