"""The results of a benchmark sweep, its verdict, and its forms as JSON and CSV.

A sweep holds all that is said of its board, so that any machine can render it.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from string import ascii_uppercase
from typing import Any

from graph_examples.measure.cell import Cell, Change
from graph_examples.measure.machine import Record
from graph_examples.support.tables import counted, write_csv

FORMAT = "graph_examples.benchmark"
VERSION = 1
BASELINE_TARGETS = ("cpu", "litert", "armnn")  # Other people's runtimes.
_CSV_TIMES = ("load", "prepare", "first_run", "min", "median", "mean", "p90", "max", "deviation")
_RESULT_WORDS = {
    "ok": "passed",
    "missed": "missed a limit",
    "slower": "slower than the baseline",
    "error": "could not run",
    "timeout": "timed out",
}


@dataclass(frozen=True)
class Sweep:
    """The cells of one benchmark, and the machine that they ran on.

    `ceilings` holds the processor's FMA peak and memory bandwidth by number of threads.
    `board` is the user's name for the machine. `left_out` has the cells that only its baseline has.
    """

    created: str
    machine: Record
    cells: list[Cell]
    ceilings: dict[int, dict[str, float]] = field(default_factory=dict)
    board: str | None = None
    left_out: list[Change] = field(default_factory=list)

    @property
    def changes(self) -> list[Change]:
        """All that is known against the baseline."""
        return [cell.change for cell in self.cells if cell.change] + self.left_out

    @property
    def name(self) -> str:
        return str(self.board or self.machine["board"] or self.machine["cpu"])

    @property
    def exit_status(self) -> int:
        """1 if a cell failed; else 2 if one gave no answer, or if none passed; else 0."""
        outcomes = {cell.outcome for cell in self.cells}
        return 1 if "fail" in outcomes else 0 if outcomes - {"skip"} == {"pass"} else 2

    @property
    def verdict(self) -> str:
        return ("PASS", "FAIL", "INCOMPLETE")[self.exit_status]

    def tally(self) -> str:
        """Count the cells by result, as in "8 cells: 1 wrong, 7 passed"."""
        order = ("fail", "error", "pass", "skip")
        counts = Counter(c.result for c in sorted(self.cells, key=lambda c: order.index(c.outcome)))
        parts = (f"{count} {_RESULT_WORDS.get(word, word)}" for word, count in counts.items())
        tally = f"{counted(len(self.cells), 'cell')}: {', '.join(parts)}"
        if self.left_out:
            tally += f"; {counted(len(self.left_out), 'cell')} of the baseline left out"
        return tally

    def drivers(self) -> dict[str, str]:
        """Name the devices and drivers that really ran each target."""
        found: dict[str, list[str]] = {}
        for cell in self.cells:
            if machine := cell.checked and cell.checked.machine:
                no_gpu = cell.target == "cl" and machine["device_type"] != "gpu"
                caveat = "not a GPU" if no_gpu else ""
                parts = filter(None, (machine["device"], machine["driver"], caveat))
                found.setdefault(cell.target, []).append(", ".join(parts))
        return {target: "; ".join(dict.fromkeys(names)) for target, names in found.items()}

    def fastest_baseline(self, cell: Cell) -> Cell | None:
        """Find the other runtime that did the same work soonest, in that type on those threads."""
        rivals = (
            other
            for other in self.cells
            if other.target in BASELINE_TARGETS
            and other.measured
            and (other.workload, other.type) == (cell.workload, cell.type)
            and other.threads == cell.threads
        )
        return min(rivals, key=lambda other: other.median_ms or 0.0, default=None)

    def warnings(self) -> dict[str, list[str]]:
        """Each warning, with the titles of the cells that gave it."""
        concerned: dict[str, list[str]] = {}
        for cell in self.cells:
            for warning in dict.fromkeys(cell.warnings):
                concerned.setdefault(warning, []).append(cell.title)
        return concerned

    def json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "created": self.created,
            "board": self.board,
            "passed": self.exit_status == 0,
            "machine": self.machine,
            "ceilings": [{"threads": count, **roof} for count, roof in self.ceilings.items()],
            "cells": [cell.json() for cell in self.cells],
            "baseline": [asdict(cell.change) for cell in self.cells if cell.change] or None,
            "left_out": list(map(asdict, self.left_out)),
        }

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        rows = [_csv_row(cell.json()) for cell in self.cells]
        write_csv(path, list(rows[0]), [list(row.values()) for row in rows])


def lettered(sweeps: Sequence[Sweep]) -> dict[str, Sweep]:
    """Call the sweeps A, B and so on, since two of them may come from one board."""
    letters = [*ascii_uppercase, *map(str, range(len(ascii_uppercase) + 1, len(sweeps) + 1))]
    return dict(zip(letters, sweeps, strict=False))


def _csv_row(cell: dict[str, Any]) -> dict[str, object]:
    def picked(*keys: str) -> dict[str, object]:
        return {key: cell[key] for key in keys}

    timing = cell["timing_ms"] or {}
    return {
        **picked("model", "variant", "target", "type", "threads", "status", "reason"),
        **{f"{name}_ms": timing.get(name) for name in _CSV_TIMES},
        **picked("gflops", "peak_rss_mb", "relative_l2"),
        "device": (cell["machine"] or {}).get("device"),
        "p99_ms": timing.get("p99"),
        **picked("fps", "cold_prepare_ms", "warm_prepare_ms"),
        **{name: (cell["accuracy"] or {}).get(name) for name in ("top1", "map", "map50")},
    }
