"""The results of a benchmark sweep, and their plain forms: a table, JSON and CSV."""

import os
from dataclasses import asdict, dataclass, field
from typing import Any

from graph_examples.measure.machine import Record
from graph_examples.measure.profile import gflops
from graph_examples.measure.tables import format_ms, format_table, printable, write_csv
from graph_examples.runtime import LayerTime

FORMAT = "graph_examples.benchmark"
VERSION = 1
_CSV_TIMES = ("load", "prepare", "first_run", "min", "median", "mean", "p90", "max", "deviation")


@dataclass(frozen=True)
class Workload:
    """What a model is, as far as that decides whether two of its times can be compared."""

    model: str
    variant: str | None
    weights: dict[str, str]
    input_shapes: list[list[int]]
    flops: int


@dataclass(frozen=True)
class Measurement:
    """What a cell has once its output has passed the check."""

    checked_against: str
    relative_l2: float
    fallback_nodes: list[str]
    timing_ms: dict[str, float]
    samples_ms: list[float]
    memory_mb: dict[str, dict[str, float]]
    peak_rss_mb: float
    machine: Record
    layers: list[LayerTime]


@dataclass(frozen=True, kw_only=True)
class Cell:
    """One model on one target. Unless `status` is "ok" it has a `reason` and no times."""

    workload: Workload
    target: str
    type: str
    threads: int
    default_threads: bool = False
    status: str = "ok"
    reason: str | None = None
    warnings: list[str] = field(default_factory=list)
    measured: Measurement | None = None

    @property
    def setting(self) -> str:
        return f"{self.target}, {self.type}, {self.threads} thread{'s' * (self.threads > 1)}"

    @property
    def title(self) -> str:
        return f"{self.workload.model} on {self.setting}"

    @property
    def gflops(self) -> float | None:
        if self.measured is None:
            return None
        return gflops(self.workload.flops, self.measured.timing_ms["median"])

    def json(self) -> dict[str, Any]:
        """One flat object, whose keys are the same for every status."""
        fields = asdict(self)
        measured = fields.pop("measured") or dict.fromkeys(Measurement.__annotations__)
        return {**fields.pop("workload"), **fields, "gflops": self.gflops, **measured}


@dataclass(frozen=True)
class Sweep:
    """The cells of one benchmark, and the machine that they ran on.

    `ceilings` holds the processor's FMA peak and memory bandwidth by number of threads.
    """

    created: str
    machine: Record
    cells: list[Cell]
    ceilings: dict[int, dict[str, float]] = field(default_factory=dict)

    def json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "created": self.created,
            "machine": self.machine,
            "ceilings": [{"threads": count, **roof} for count, roof in self.ceilings.items()],
            "cells": [cell.json() for cell in self.cells],
        }

    def warnings(self) -> dict[str, list[str]]:
        """Each warning, with the titles of the cells that gave it."""
        concerned: dict[str, list[str]] = {}
        for cell in self.cells:
            for warning in dict.fromkeys(cell.warnings):
                concerned.setdefault(warning, []).append(cell.title)
        return concerned

    def table(self) -> tuple[list[str], list[list[str]], str]:
        """Tabulate the cells, as headers, rows and alignment."""
        headers = ["Model", "Target", "Type", "Threads", "Median ms", "Min", "p90", "GFLOP/s"]
        headers += ["Prepare ms", "Peak MB", "Result"]
        return headers, [_row(cell) for cell in self.cells], "<<<>>>>>>><"

    def format(self) -> str:
        reasons = (f"{cell.title}: {cell.reason}" for cell in self.cells if cell.reason)
        return "\n".join([format_table(*self.table()), *map(printable, reasons)])

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        keys = ["model", "variant", "target", "type", "threads", "status", "reason"]
        figures = ["gflops", "peak_rss_mb", "relative_l2"]
        rows = [
            [
                *(cell[key] for key in keys),
                *((cell["timing_ms"] or {}).get(name) for name in _CSV_TIMES),
                *(cell[key] for key in figures),
                (cell["machine"] or {}).get("device"),
            ]
            for cell in map(Cell.json, self.cells)
        ]
        write_csv(path, [*keys, *(f"{name}_ms" for name in _CSV_TIMES), *figures, "device"], rows)


def _row(cell: Cell) -> list[str]:
    names = [cell.workload.model, cell.target, cell.type, str(cell.threads)]
    if cell.measured is None:
        return [*names, *["-"] * 6, cell.status]
    timing, moved = cell.measured.timing_ms, len(cell.measured.fallback_nodes)
    notes = ["ok"]
    if cell.target == "cl" and cell.measured.machine["device_type"] != "gpu":
        notes.append("not a GPU")
    if moved:
        notes.append(f"{moved} layer(s) fell back")
    return [
        *names,
        *(format_ms(timing[name]) for name in ("median", "min", "p90")),
        f"{cell.gflops:.1f}" if cell.gflops else "-",
        f"{timing['prepare']:.0f}",
        f"{cell.measured.peak_rss_mb:.0f}",
        ", ".join(notes),
    ]
