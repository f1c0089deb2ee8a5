"""Compares a sweep with an earlier one, from this board or another."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from graph_examples.measure.sweep import FORMAT, VERSION, Cell, Workload
from graph_examples.measure.tables import format_ms
from graph_examples.support.errors import InputError

LEAST_NOISE = 0.05  # Two quiet runs of one program differ by about this much.
MOST_NOISE = 0.1  # More than this could hide a change that matters.


@dataclass(frozen=True)
class Change:
    """How a cell's time has changed.

    `ratio` is new over old. A change within `noise`, a fraction, cannot be seen.
    """

    cell: str
    verdict: Literal["faster", "same", "slower", "inconclusive", "now fails", "no baseline"]
    old_ms: float | None = None
    new_ms: float | None = None
    ratio: float | None = None
    noise: float | None = None

    @property
    def regressed(self) -> bool:
        return self.verdict in ("slower", "now fails")


@dataclass(frozen=True)
class _OldCell:
    workload: Workload
    timing_ms: dict[str, float]
    target: str
    type: str
    threads: int
    default_threads: bool


class Baseline:
    """The cells of a saved sweep that have a time."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        cure = "Give a file written by benchmark --json."
        try:
            saved = json.loads(Path(path).read_bytes())
            if saved["format"] != FORMAT or saved["version"] != VERSION:
                raise ValueError(f"only version {VERSION} of {FORMAT} is known")
            self.machine = str(saved["machine"]["board"] or saved["machine"]["cpu"])
            self._cells = [_old_cell(cell) for cell in saved["cells"] if cell["status"] == "ok"]
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {cure}") from error
        except KeyError as error:
            raise InputError(f"{path} is no benchmark result: it lacks {error}. {cure}") from error
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(f"{path} is no benchmark result: {error}. {cure}") from error

    def require_comparable(self, cells: Sequence[Cell]) -> None:
        """Refuse, before anything is timed, a sweep that says nothing against this baseline."""
        for new in (cell.workload for cell in cells):
            for old in (cell.workload for cell in self._cells if cell.workload.model == new.model):
                if difference := _difference(old, new):
                    raise InputError(
                        f"{self.path} timed {new.model} with {difference}, so the times cannot be "
                        "compared. Give the model and flags that it was made with."
                    )
        if not any(map(self._counterpart, cells)):
            raise InputError(
                f"{self.path} has no time for any of these models, targets, types and threads. "
                "Give the flags that it was made with."
            )

    def compare(self, cells: Sequence[Cell]) -> list[Change]:
        return [_change(cell, self._counterpart(cell)) for cell in cells]

    def _counterpart(self, cell: Cell) -> _OldCell | None:
        """Find the old cell on as many threads or, between two boards, on each one's default."""
        key = cell.workload.model, cell.target, cell.type
        alike = [old for old in self._cells if (old.workload.model, old.target, old.type) == key]
        defaults = [old for old in alike if old.default_threads and cell.default_threads]
        return next(iter([old for old in alike if old.threads == cell.threads] or defaults), None)


def changes_table(changes: Sequence[Change]) -> tuple[list[str], list[list[str]], str]:
    """Tabulate the changes, as headers, rows and alignment."""
    rows = [
        [
            change.cell,
            *("-" if ms is None else format_ms(ms) for ms in (change.old_ms, change.new_ms)),
            "-" if change.ratio is None else f"{change.ratio - 1:+.1%}",
            "-" if change.noise is None else f"{change.noise:.1%}",
            change.verdict,
        ]
        for change in changes
    ]
    return ["Cell", "Baseline ms", "Now ms", "Change", "Noise", "Verdict"], rows, "<>>>><"


def _old_cell(saved: Any) -> _OldCell:
    timing = {name: float(saved["timing_ms"][name]) for name in ("min", "median", "p90")}
    if not all(0 < milliseconds < math.inf for milliseconds in timing.values()):
        raise ValueError("a time is not a positive number")
    workload = Workload(
        str(saved["model"]),
        saved["variant"],
        saved["weights"],
        saved["input_shapes"],
        saved["flops"],
    )
    setting = (saved[key] for key in ("target", "type", "threads", "default_threads"))
    return _OldCell(workload, timing, *setting)


def _difference(old: Workload, new: Workload) -> str | None:
    if old.variant != new.variant:
        return f"the variant '{old.variant}' and not '{new.variant}'"
    if old.input_shapes != new.input_shapes:
        return f"inputs of shape {old.input_shapes} and not {new.input_shapes}"
    if old.flops != new.flops:
        return f"another topology, of {old.flops} operations and not {new.flops}"
    return None


def _change(cell: Cell, old: _OldCell | None) -> Change:
    new = cell.measured.timing_ms if cell.measured else None
    if old is None:
        return Change(cell.title, "no baseline", new_ms=new["median"] if new else None)
    if new is None:
        return Change(cell.title, "now fails", old.timing_ms["median"])
    ratio = new["median"] / old.timing_ms["median"]
    noise = max(LEAST_NOISE, _half_spread(old.timing_ms) + _half_spread(new))
    figures = old.timing_ms["median"], new["median"], ratio, noise
    if max(ratio, 1 / ratio) <= 1 + noise:
        return Change(cell.title, "same" if noise <= MOST_NOISE else "inconclusive", *figures)
    return Change(cell.title, "slower" if ratio > 1 else "faster", *figures)


def _half_spread(timing: Mapping[str, float]) -> float:
    return (timing["p90"] - timing["min"]) / timing["median"] / 2
