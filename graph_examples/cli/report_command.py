"""The `report` command."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from graph_examples.cli.parser import Command, Invocation
from graph_examples.measure.baseline import Baseline, changes_table
from graph_examples.measure.saved import read_sweep
from graph_examples.measure.sweep import Sweep, lettered
from graph_examples.report.html import write_report
from graph_examples.report.junit import write_junit
from graph_examples.report.sweep_text import SweepTable, format_drivers, format_verdict
from graph_examples.support.errors import InputError
from graph_examples.support.options import option, output_file_option, reads
from graph_examples.support.tables import format_table, paragraph


@dataclass(frozen=True, kw_only=True)
class ReportRequest:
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


def run(request: ReportRequest, invocation: Invocation) -> int:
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


COMMAND = Command(ReportRequest(), run, _settle)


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
