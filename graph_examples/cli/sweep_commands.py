"""The `benchmark` and `report` commands."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.process import time_to_save
from graph_examples.jobs.sweeping import SweepJob, SweepRequest, is_rewritable
from graph_examples.measure.baseline import Baseline, changes_table
from graph_examples.measure.cell import Cell
from graph_examples.measure.saved import read_sweep
from graph_examples.measure.status_line import StatusLine
from graph_examples.measure.sweep import Sweep, lettered
from graph_examples.report.html import write_report
from graph_examples.report.junit import write_junit
from graph_examples.report.sweep_text import SweepTable, format_drivers, format_verdict
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn
from graph_examples.support.options import (
    current_flags,
    naming_flags,
    option,
    output_file_option,
    reads,
)
from graph_examples.support.tables import format_table, paragraph
from graph_examples.zoo.catalogue import DEFAULT_SWEEP


def benchmark(request: SweepRequest, invocation: Invocation) -> int:
    json = invocation.json
    with naming_flags({**(current_flags() or {}), "data_type": "--types"}):
        job = SweepJob(request, invocation.given)
    job.check_paths(json, force=json.force)
    sweep, status = job.sweep, StatusLine(quiet_seconds=10)
    table = SweepTable(sweep)

    def show(cell: Cell) -> None:
        if json.json and is_rewritable(json.json):  # First, lest a closed pipe lose a long sweep.
            json.write(sweep.json())
        status.clear()
        print(table.row(cell), flush=True)

    with time_to_save():
        try:
            print(table.head(), flush=True)
            job.run(show, status.show)
        finally:
            status.clear()
            json.write(sweep.json())
            _conclude(sweep, job.baseline)
    return sweep.exit_status


BENCHMARK = Command(
    SweepRequest(),
    benchmark,
    lambda request, words: replace(request, sources=(*request.sources, *words)),
    epilog=(
        f"With no MODEL, --all or --suite: {', '.join(DEFAULT_SWEEP)}. "
        "Without --data or pictures to score, --weights is random."
    ),
)


def _conclude(sweep: Sweep, baseline: Baseline | None) -> None:
    changes = sweep.changes
    for warning, titles in sweep.warnings().items():
        warn(f"{titles[0] if len(titles) == 1 else f'{len(titles)} cells'}: {warning}")
    if unsure := sum(change.verdict == "inconclusive" for change in changes):
        warn(
            f"{unsure} cell(s) are too noisy to judge against the baseline. Steady the clocks, "
            "give more --iterations, and make both sweeps again."
        )
    sections = [format_drivers(sweep)]
    if baseline:
        heading = paragraph(f"Against {baseline.path}, from {baseline.sweep.name}:")
        sections.append(f"{heading}\n{format_table(*changes_table(changes))}")
    print("", "\n\n".join(filter(None, [*sections, format_verdict(sweep)])), sep="\n", flush=True)


@dataclass(frozen=True, kw_only=True)
class ReportRequest:
    """Names the saved sweeps to show."""

    paths: Sequence[str] = option(
        (),
        "what benchmark --json wrote; each later one is compared with the first",
        "FILE.json",
        positional=True,
        collect=tuple,
        files=reads(),
    )
    html: str | None = output_file_option("write a report that opens with the verdict", "html")
    junit: str | None = output_file_option("write a test case for each cell, for CI", "junit")


def report(request: ReportRequest, invocation: Invocation) -> int:
    sweeps = [read_sweep(path) for path in request.paths]
    sides, baseline = lettered(sweeps), Baseline(sweeps[0])
    first, *others = sides
    changes = {side: list(map(baseline.compare, sides[side].cells)) for side in others}
    left_out = {side: baseline.left_out(sides[side].cells) for side in others}
    if request.html:
        write_report(request.html, sweeps)
    if request.junit:
        write_junit(request.junit, sweeps)
    results = [
        _json(path, sweep)
        | {"against_first": list(map(asdict, changes.get(side, ()))) or None}
        | {"left_out": list(map(asdict, left_out.get(side, ())))}
        for path, (side, sweep) in zip(request.paths, sides.items(), strict=True)
    ]
    invocation.json.write({"format": "graph_examples.report", "sweeps": results})
    sections = [
        _format(f"{side}: {path}" if others else path, sweep)
        for path, (side, sweep) in zip(request.paths, sides.items(), strict=True)
    ]
    for side in others:
        heading = paragraph(f"{side} ({sides[side].name}) against {first} ({sweeps[0].name}):")
        paired = [change for change in changes[side] if change.old_ms]
        table = format_table(*changes_table(paired + left_out[side], first, side))
        sections.append(f"{heading}\n{table if paired else 'They have no timed cell in common.'}")
    print(*sections, sep="\n\n")
    statuses = {sweep.exit_status for sweep in sweeps}
    return 1 if 1 in statuses else max(statuses)


def _settle(request: ReportRequest, words: Sequence[str]) -> ReportRequest:
    """Take the files that came after a flag too."""
    if not (request.paths or words):
        raise InputError("There is nothing to report. Give a file written by benchmark --json.")
    return replace(request, paths=(*request.paths, *words))


REPORT = Command(ReportRequest(), report, _settle)


def _json(path: str, sweep: Sweep) -> dict[str, object]:
    return {
        "file": path,
        "board": sweep.name,
        "drivers": sweep.drivers(),
        "passed": sweep.exit_status == 0,
    }


def _format(title: str, sweep: Sweep) -> str:
    table = SweepTable(sweep)
    rows = [paragraph(f"{title}, {sweep.created}"), table.head(), *map(table.row, sweep.cells)]
    return "\n".join([*rows, "", *filter(None, [format_drivers(sweep)]), format_verdict(sweep)])
