"""The `benchmark` command."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from graph_examples import zoo
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.cli.benchmark_request import BenchmarkRequest, CellOptions
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.paths import check_paths
from graph_examples.cli.process import time_to_save
from graph_examples.cli.shared_options import TargetOptions
from graph_examples.cli.suite import Suite, SuiteModel, read_suite
from graph_examples.jobs import planning, sweeping
from graph_examples.jobs.planning import PendingCell, SweepEntry
from graph_examples.measure import machine
from graph_examples.measure.baseline import Baseline, changes_table
from graph_examples.measure.cell import Cell
from graph_examples.measure.saved import read_sweep
from graph_examples.measure.status_line import StatusLine
from graph_examples.measure.sweep import Sweep
from graph_examples.report.html import write_report
from graph_examples.report.junit import write_junit
from graph_examples.report.sweep_text import SweepTable, format_drivers, format_verdict
from graph_examples.support.notices import warn
from graph_examples.support.options import current_flags, naming_flags
from graph_examples.support.tables import format_table, paragraph
from graph_examples.zoo.presets import DEFAULT_SWEEP, WHOLE_ZOO_SIZES


def run(request: BenchmarkRequest, invocation: Invocation) -> int:
    path = request.baseline
    baseline = Baseline(read_sweep(path), path) if path else None
    suite = _suite(request, invocation)
    with naming_flags({**(current_flags() or {}), "data_type": "--types"}):
        pending, runner, record = _plan(request, _entries(suite))
    if baseline:
        baseline.require_comparable([one.cell for one in pending])

    def compared(cell: Cell) -> Cell:
        return replace(cell, change=baseline.compare(cell)) if baseline else cell

    created = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    cells = [compared(one.cell) for one in pending]
    left_out = baseline.left_out(cells) if baseline else []
    sweep = Sweep(created, record, cells, board=request.board or suite.board, left_out=left_out)
    table = SweepTable(sweep)
    with time_to_save():
        try:
            print(table.head(), flush=True)
            for place, one in enumerate(pending):
                cells[place] = compared(_finish(runner, one, f"{place + 1}/{len(cells)}"))
                # The files come first, so that neither a closed pipe nor a board that hangs
                # can lose a long sweep.
                _save(sweep, request, invocation, _is_file)
                print(table.row(cells[place]), flush=True)
            if request.html and not request.cells.session.remote:
                sweep.ceilings.update(sweeping.roofline_ceilings(cells))
        finally:
            _save(sweep, request, invocation, bool)
            _conclude(sweep, baseline)
    return sweep.exit_status


def _plan(
    request: BenchmarkRequest, entries: list[SweepEntry]
) -> tuple[list[PendingCell], sweeping.CellRunner, machine.Record]:
    """List the cells, and find what will measure them, here or on a board."""
    options = request.cells.session
    targets = COMPILED_TARGETS if options.remote else planning.DEFAULT_TARGETS
    return planning.plan_cells(entries, targets), sweeping.CellRunner(), machine.record_for(options)


def _settle(request: BenchmarkRequest, words: Sequence[str]) -> BenchmarkRequest:
    """Take the models that came after a flag too, and fill in the default ones."""
    networks = zoo.names()
    named = [
        word.lower() if word.lower() in networks else word for word in (*request.sources, *words)
    ]
    default = () if request.suite or request.all else DEFAULT_SWEEP
    return replace(request, sources=tuple(dict.fromkeys(named or default)))


COMMAND = Command(
    BenchmarkRequest(),
    run,
    _settle,
    epilog=(
        f"With no MODEL, --all or --suite: {', '.join(DEFAULT_SWEEP)}. "
        "Without --data or pictures to score, --weights is random."
    ),
)


def _suite(request: BenchmarkRequest, invocation: Invocation) -> Suite:
    """Gather the suite's models, and then the others that the command line names."""
    suite = Suite(None, request.cells, [])
    if request.suite:
        suite = read_suite(request.suite, request.cells, invocation.given)
    for model in suite.models:
        check_paths(replace(request, sources=(model.source,), cells=model.options), invocation.json)
    listed = {model.source for model in suite.models}
    whole_zoo = {name: _within_reach(suite.shared, name) for name in zoo.names() if request.all}
    others = whole_zoo | dict.fromkeys(request.sources, suite.shared)
    added = [SuiteModel(one, None, options) for one, options in others.items() if one not in listed]
    return replace(suite, models=suite.models + added)


def _within_reach(options: CellOptions, network: str) -> CellOptions:
    """Give a very large network a small picture, unless the user has chosen a size."""
    model = options.model
    if network not in WHOLE_ZOO_SIZES or model.image_width or model.image_height:
        return options
    width, height = WHOLE_ZOO_SIZES[network]
    return replace(options, model=replace(model, image_width=width, image_height=height))


def _entries(suite: Suite) -> list[SweepEntry]:
    targets: dict[str, tuple[TargetOptions, list[str]]] = {}
    for options in (model.options for model in suite.models):
        where = replace(options.where, session=options.session)
        _, used = targets.setdefault(repr(where), (where, []))  # So that each warning comes once.
        used += options.sweep.targets or planning.DEFAULT_TARGETS
    for where, used in targets.values():
        where.warn_of_ignored(*used)
    return [model.options.entry(model.source, model.name) for model in suite.models]


def _finish(runner: sweeping.CellRunner, pending: PendingCell, place: str) -> Cell:
    name = f"[{place}] {pending.cell.workload.model} on {pending.cell.target}"
    with StatusLine() as status:
        if sys.stderr.isatty():
            status.show(name)
        return runner.finish(pending, lambda text: status.show(f"{name}: {text}"))


def _is_file(path: str) -> bool:
    """Whether it can be written again and again, as stdout and a pipe cannot."""
    is_stream = path == "-" or path.startswith("/dev/std")
    return not is_stream and (os.path.isfile(path) or not os.path.exists(path))


def _save(
    sweep: Sweep, request: BenchmarkRequest, invocation: Invocation, chosen: Callable[[str], bool]
) -> None:
    if invocation.json.json and chosen(invocation.json.json):
        invocation.json.write(sweep.json())
    if request.junit and chosen(request.junit):
        write_junit(request.junit, [sweep])
    if request.csv and chosen(request.csv):
        sweep.write_csv(request.csv)
    if request.html and chosen(request.html):
        write_report(request.html, [sweep])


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
