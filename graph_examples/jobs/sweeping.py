"""Checks and times every cell of a sweep, and writes its reports as it goes."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from accessors.base import FilePath
from graph_examples import zoo
from graph_examples.jobs.cells import CellRunner
from graph_examples.jobs.options import model_files
from graph_examples.jobs.paths import check_paths, request_from_keywords
from graph_examples.jobs.planning import CellOptions, SweepEntry, plan_cells
from graph_examples.jobs.request import MODEL_HELP
from graph_examples.jobs.suite import Suite, read_suite
from graph_examples.measure import machine
from graph_examples.measure.baseline import Baseline
from graph_examples.measure.ceilings import measure_ceilings
from graph_examples.measure.cell import Cell
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.measure.saved import read_sweep
from graph_examples.measure.sweep import Sweep
from graph_examples.report.html import write_report
from graph_examples.report.junit import write_junit
from graph_examples.report.stale_verdicts import withdrawn_verdicts
from graph_examples.support.errors import InputError
from graph_examples.support.notices import warn
from graph_examples.support.options import group, option, output_file_option, reads
from graph_examples.zoo.catalogue import DEFAULT_SWEEP, WHOLE_ZOO_SIZES

_CEILING_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class SweepRequest:
    """Asks for a sweep. Each field is a flag, and a keyword of `benchmark`."""

    sources: Sequence[str] = option(
        (), MODEL_HELP, "MODEL", positional=True, collect=tuple, files=model_files
    )
    all: bool = option(False, "every network of the zoo")
    suite: str | None = option(
        None, "models, each with its own flags and limits", "FILE.toml", files=reads()
    )
    board: str | None = option(None, "the board's name, for the title", "NAME")
    csv: str | None = output_file_option("write a row for each cell", "sweep csv")
    html: str | None = output_file_option("write a report that opens with the verdict", "html")
    junit: str | None = output_file_option("write a test case for each cell, for CI", "junit")
    baseline: str | None = option(
        None, "an earlier --json; a slowdown exits 1", "FILE", files=reads()
    )
    cells: CellOptions = group(CellOptions(), "sweep")


def benchmark(*models: FilePath, **options: Any) -> Sweep:
    """Check and time networks or model files, as the `benchmark` command does.

    The keywords are its flags. It prints nothing.
    """
    reports = [f"--{name}={options[name]}" for name in ("junit", "html") if options.get(name)]
    with withdrawn_verdicts("benchmark", reports):
        if not all(isinstance(model, str | os.PathLike) for model in models):
            raise InputError("benchmark takes names and files. To time a Model, use evaluate.")
        request = request_from_keywords(SweepRequest(sources=tuple(map(str, models))), **options)
        job = SweepJob(request, options)
        job.check_paths(force=options.get("force", False))
        job.run()
    return job.sweep


class SweepJob:
    """A sweep that is planned, with every model and file read. `run` fills in its cells.

    `given` names the options that the caller set, which replace a suite's shared keys.
    """

    def __init__(self, request: SweepRequest, given: Collection[str] = ()) -> None:
        self._request = request
        path = request.baseline
        self.baseline = Baseline(read_sweep(path), path) if path else None
        self._suite = _gather(request, given)
        self._pending = plan_cells(self._suite.models)
        cells = [one.cell for one in self._pending]
        if self.baseline:
            self.baseline.require_comparable(cells)
        self.sweep = Sweep(
            datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
            machine.record_for(request.cells.session),
            list(map(self._compared, cells)),
            board=request.board or self._suite.board,
            left_out=self.baseline.left_out(cells) if self.baseline else [],
        )

    def check_paths(self, *others: object, force: bool) -> None:
        """Refuse reports that would replace a file which the suite names."""
        for entry in self._suite.models:
            own = replace(self._request, sources=(entry.source,), cells=entry.options)
            check_paths(own, *others, force=force)

    def run(
        self,
        on_cell: Callable[[Cell], None] = lambda _: None,
        show_progress: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Measure each cell. The reports are written after each, so no hang can lose them."""
        cells, runner, request = self.sweep.cells, CellRunner(), self._request
        try:
            for place, pending in enumerate(self._pending):
                cell = pending.cell
                name = f"[{place + 1}/{len(cells)}] {cell.workload.model} on {cell.target}"
                show_progress(name)
                cell = runner.finish(pending, partial(_show_under, show_progress, name))
                cells[place] = self._compared(cell)
                self._write_reports(is_rewritable)
                on_cell(cells[place])
            if request.html and not request.cells.session.remote:
                self.sweep.ceilings.update(_roofline_ceilings(cells))
        finally:
            self._write_reports(bool)

    def _compared(self, cell: Cell) -> Cell:
        return replace(cell, change=self.baseline.compare(cell)) if self.baseline else cell

    def _write_reports(self, chosen: Callable[[str], bool]) -> None:
        request = self._request
        if request.junit and chosen(request.junit):
            write_junit(request.junit, [self.sweep])
        if request.csv and chosen(request.csv):
            self.sweep.write_csv(request.csv)
        if request.html and chosen(request.html):
            write_report(request.html, [self.sweep])


def is_rewritable(path: str) -> bool:
    """Say whether a file can be written again and again, as stdout and a pipe cannot."""
    is_stream = path == "-" or path.startswith("/dev/std")
    return not is_stream and (os.path.isfile(path) or not os.path.exists(path))


def _show_under(show_progress: Callable[[str], None], name: str, text: str) -> None:
    show_progress(f"{name}: {text}")


def _gather(request: SweepRequest, given: Collection[str]) -> Suite:
    """List the suite's models, and then the others that the request names."""
    suite, networks = Suite(None, request.cells, []), zoo.names()
    if request.suite:
        suite = read_suite(request.suite, request.cells, given)
    named = [one.lower() if one.lower() in networks else one for one in request.sources]
    if not (named or request.suite or request.all):
        named = list(DEFAULT_SWEEP)
    listed = {entry.source for entry in suite.models}
    whole_zoo = {name: _within_reach(suite.shared, name) for name in networks if request.all}
    others = whole_zoo | dict.fromkeys(named, suite.shared)
    added = [SweepEntry(one, None, options) for one, options in others.items() if one not in listed]
    return replace(suite, models=suite.models + added)


def _within_reach(options: CellOptions, network: str) -> CellOptions:
    """Give a very large network a small picture, unless the user has chosen a size."""
    model = options.model
    if network not in WHOLE_ZOO_SIZES or model.image_width or model.image_height:
        return options
    width, height = WHOLE_ZOO_SIZES[network]
    return replace(options, model=replace(model, image_width=width, image_height=height))


def _roofline_ceilings(cells: Sequence[Cell]) -> dict[int, dict[str, float]]:
    """Measure the roofs for every number of threads that ran on the processor."""
    records = [cell.measured.machine for cell in cells if cell.measured]
    ceilings = {}
    for threads in {record["threads"] for record in records if record["device_type"] == "cpu"}:
        roof, _ = call_isolated(measure_ceilings, threads, timeout=_CEILING_SECONDS)
        if isinstance(roof, Failure):
            warn(f"The report's roofline has no roof for {threads} thread(s). {roof.reason}")
        else:
            ceilings[threads] = roof
    return ceilings
