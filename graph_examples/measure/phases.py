"""Time and memory of each phase of a run: load, prepare, first run and steady state."""

import os
import resource
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from graph_examples.runtime import Session
from graph_examples.support.tables import format_ms, format_table, write_csv

PhaseName = Literal["startup", "load", "prepare", "first_run", "warmup", "steady"]
_TITLES: dict[PhaseName, str] = {
    "startup": "Start-up",
    "load": "Load",
    "prepare": "Prepare",
    "first_run": "First run",
    "warmup": "Warm-up",
    "steady": "Timed runs",
}
_ONE_PHASES: dict[str, PhaseName] = {
    "ModelLoad": "load",
    "Prepare": "prepare",
    "Execute": "first_run",
}


@dataclass(frozen=True)
class Phase:
    """A phase's length, and the process's memory and high-water mark when it ended."""

    milliseconds: float = 0.0
    resident_kb: int = 0
    peak_kb: int = 0


@dataclass(frozen=True)
class Costs:
    """The time and memory of a run, here or on a board, under the keys of its JSON."""

    timing_ms: dict[str, float]
    samples_ms: Sequence[float]
    memory_mb: dict[str, dict[str, float]]
    peak_rss_mb: float
    frame_samples_ms: Sequence[float] = ()  # From a raw frame to its answers.

    def format(self) -> str:
        """The table of phases, and the steady state if any run was timed."""
        timing, memory = self.timing_ms, self.memory_mb
        rows = [
            [title, format_ms(timing[name]), *(f"{size:.0f}" for size in memory[name].values())]
            for name, title in _TITLES.items()
            if name in memory
        ]
        rows.append(["Other", format_ms(timing["other"]), "", ""])
        rows.append(["Wall clock", format_ms(timing["wall"]), "", f"{self.peak_rss_mb:.0f}"])
        text = format_table(["Phase", "ms", "Resident MB", "Peak MB"], rows, "<>>>")
        series = {"Steady state": self.samples_ms, "From frame to answers": self.frame_samples_ms}
        for title, samples in series.items():
            if samples:
                steady = summarize(samples)
                row, right = [*map(format_ms, steady.values())], ">" * len(steady)
                text += f"\n\n{title} over {len(samples)} run(s), in ms:\n"
                text += format_table(list(steady), [row], right)
        return text

    @property
    def frame_ms(self) -> dict[str, float] | None:
        return summarize(self.frame_samples_ms) if self.frame_samples_ms else None

    def format_first_run(self) -> str:
        """The time of a plain run, which is no steady state."""
        first, prepare = (format_ms(self.timing_ms[name]) for name in ("first_run", "prepare"))
        return f"Prepare {prepare} ms, first run {first} ms."


class Phases:
    """A stopwatch for one process. Whatever came before it was made counts as start-up."""

    def __init__(self) -> None:
        age = _process_age()
        self._clock: Callable[[], float] = time.perf_counter
        self._memory_kb: Callable[[], tuple[int, int]] = _memory_kb
        self._origin = self._clock() - age
        self._phases: dict[PhaseName, Phase] = {"startup": Phase(1e3 * age, *_memory_kb())}
        self.samples = array("d")  # A quarter of a list's size, which counts in a day's soak.
        self.frame_samples: list[float] = []

    def follow(self, session: Session) -> None:
        """If a session runs on a board, start again by that one's clock and memory.

        What this machine did to get the model there then counts for nothing.
        """
        if program := session.on_board:
            self._clock, self._memory_kb = lambda: program.seconds, lambda: program.memory_kb
            self._origin = program.seconds - program.load_ms / 1e3
            self._phases = {"prepare": Phase(program.load_ms, *program.memory_kb)}

    @contextmanager
    def phase(self, name: PhaseName) -> Iterator[None]:
        """Add the time of a block to a phase."""
        start = self._clock()
        try:
            yield
        finally:
            elapsed = 1e3 * (self._clock() - start)
            self._phases[name] = Phase(self[name].milliseconds + elapsed, *self._memory_kb())

    def __getitem__(self, name: PhaseName) -> Phase:
        return self._phases.get(name, Phase())

    def timing_ms(self) -> dict[str, float]:
        """Return each phase's length, and the statistics of the timed runs or else of the first.

        The phases and `other` add up to `wall`.
        """
        wall = 1e3 * (self._clock() - self._origin)
        phases: dict[str, float] = {name: self[name].milliseconds for name in _TITLES}
        return {
            **phases,
            "other": wall - sum(phases.values()),
            "wall": wall,
            **summarize(self.samples or [phases["first_run"]]),
        }

    def memory_mb(self) -> dict[str, dict[str, float]]:
        return {
            name: {"resident": _megabytes(phase.resident_kb), "peak": _megabytes(phase.peak_kb)}
            for name, phase in self._phases.items()
        }

    def costs(self) -> Costs:
        peak = _megabytes(self._memory_kb()[1])
        return Costs(self.timing_ms(), self.samples, self.memory_mb(), peak, self.frame_samples)

    def write_csv(self, path: str | os.PathLike[str], model: str, target: str) -> None:
        """Write one row with the columns of Samsung ONE's report, in ms and kB."""
        timing = self.timing_ms()
        times = {
            "ModelLoad_Time": timing["load"],
            "Prepare_Time": timing["prepare"],
            **{f"Execute_Time_{key.title()}": timing[key] for key in ("min", "max", "mean")},
        }
        row: dict[str, object] = {"Model": model, "Backend": target}
        row |= {column: round(ms, 3) for column, ms in times.items()}
        row |= {f"{title}_RSS": self[name].resident_kb for title, name in _ONE_PHASES.items()}
        row["Peak_RSS"] = max(phase.resident_kb for phase in self._phases.values())
        row |= {f"{title}_HWM": self[name].peak_kb for title, name in _ONE_PHASES.items()}
        row["Peak_HWM"] = self._memory_kb()[1]
        write_csv(path, list(row), [list(row.values())])


def summarize(samples: Sequence[float]) -> dict[str, float]:
    """Compute the min, median, mean, p90, p99, max and deviation of some times."""
    # np.median and np.percentile import numpy.ma, which would slow every start.
    ordered = np.sort(samples)
    median, p90, p99 = np.interp([0.5, 0.9, 0.99], np.linspace(0, 1, len(ordered)), ordered)
    return {
        "min": float(ordered[0]),
        "median": float(median),
        "mean": float(ordered.mean()),
        "p90": float(p90),
        "p99": float(p99),
        "max": float(ordered[-1]),
        "deviation": float(ordered.std(ddof=1)) if len(ordered) > 1 else 0.0,
    }


def _megabytes(kilobytes: int) -> float:
    return round(kilobytes * 1024 / 1e6, 1)


def _memory_kb() -> tuple[int, int]:
    """Read the resident and peak memory. getrusage is second best: it counts the parent's too."""
    status = {}
    with suppress(OSError):
        for line in Path("/proc/self/status").read_bytes().splitlines():
            if line.startswith((b"VmRSS:", b"VmHWM:")):
                status[line[:5]] = int(line.split()[1])
    peak = status.get(b"VmHWM") or resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    resident = status.get(b"VmRSS", peak)
    return resident, max(resident, peak)


def _process_age() -> float:
    """Seconds since this process began, to the kernel's tick; zero where it does not say."""
    with suppress(OSError, ValueError, IndexError):
        ticks = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[19])
        if ticks:
            now = time.clock_gettime(time.CLOCK_BOOTTIME)
            return max(0.0, now - ticks / os.sysconf("SC_CLK_TCK"))
    return 0.0
