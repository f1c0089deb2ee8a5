"""The `benchmark` command."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime

from graph_examples.api import sweeping
from graph_examples.api.inputs import InputOptions
from graph_examples.api.options import ModelOptions, SessionOptions, model_files
from graph_examples.api.sweeping import SweepEntry, SweepOptions
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import MODEL_HELP, PictureOptions, TargetOptions
from graph_examples.measure import machine
from graph_examples.measure.baseline import Baseline, Change, changes_table
from graph_examples.measure.report import write_report
from graph_examples.measure.sweep import Sweep
from graph_examples.measure.tables import format_table, printable
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import group, option, output_file_option, reads
from graph_examples.zoo.presets import DEFAULT_SWEEP


@dataclass(frozen=True, kw_only=True)
class BenchmarkRequest:
    sources: Sequence[str] = option(
        (), MODEL_HELP, "MODEL", positional=True, collect=tuple, files=model_files
    )
    sweep: SweepOptions = group(SweepOptions(), "sweep")
    csv: str | None = output_file_option("write a row for each cell")
    html: str | None = output_file_option("write a report with plots")
    baseline: str | None = option(
        None, "an earlier --json; a slowdown exits 1", "FILE", files=reads()
    )
    # The sweep has lists in the place of the type, the target and the threads.
    model: ModelOptions = group(ModelOptions(weights=""), "model", without=["data_type"])
    pictures: PictureOptions = group(PictureOptions(), "pictures for a model file")
    inputs: InputOptions = group(InputOptions(), "input (seeded random unless given)")
    session: SessionOptions = group(SessionOptions(), "target", without=["threads"])
    where: TargetOptions = group(TargetOptions(), "target", only=["mlgo_file"])


def run(request: BenchmarkRequest, invocation: Invocation) -> int:
    baseline = Baseline(request.baseline) if request.baseline else None
    pending = sweeping.plan_cells(_entries(request), request.sweep)
    if baseline:
        baseline.require_comparable([one.cell for one in pending])
    targets = request.sweep.targets or sweeping.DEFAULT_TARGETS
    replace(request.where, session=request.session).warn_of_ignored(*targets)
    created, record = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"), machine.record()
    cells = list(sweeping.measure_cells(progress(pending, "Benchmarking"), request.sweep))
    sweep = Sweep(created, record, cells, sweeping.roofline_ceilings(cells) if request.html else {})
    changes = baseline.compare(cells) if baseline else []
    _warn_of_doubts(sweep, changes)
    # The files come first, so that a closed pipe cannot lose a long sweep.
    against = list(map(asdict, changes)) if baseline else None
    invocation.json.write(sweep.json() | {"baseline": against})
    if request.csv:
        sweep.write_csv(request.csv)
    if request.html:
        write_report(request.html, sweep, changes)
    print(f"{machine.format_record(record)}\n\n{sweep.format()}")
    if baseline:
        print(f"\nAgainst {request.baseline}, from {printable(baseline.machine)}:")
        print(format_table(*changes_table(changes)))
    statuses = {cell.status for cell in cells}
    if "wrong" in statuses or any(change.regressed for change in changes):
        return 1
    harmless = {"ok"} if request.sweep.targets else {"ok", "unavailable"}
    return 0 if "ok" in statuses and statuses <= harmless else 2


def _settle(request: BenchmarkRequest, words: Sequence[str]) -> BenchmarkRequest:
    """Take the models that came after a flag too, and fill in the remaining defaults."""
    sources = tuple(dict.fromkeys([*request.sources, *words] or DEFAULT_SWEEP))
    weights = request.model.weights or ("auto" if request.model.data else "random")
    return replace(request, sources=sources, model=replace(request.model, weights=weights))


COMMAND = Command(
    BenchmarkRequest(),
    run,
    _settle,
    epilog=f"With no MODEL: {', '.join(DEFAULT_SWEEP)}. Without --data, --weights is random.",
)


def _entries(request: BenchmarkRequest) -> list[SweepEntry]:
    models = (request.pictures.added_to(request.model, source) for source in request.sources)
    return [
        SweepEntry(source, model, request.inputs, request.session)
        for source, model in zip(request.sources, models, strict=True)
    ]


def _warn_of_doubts(sweep: Sweep, changes: Sequence[Change]) -> None:
    for warning, titles in sweep.warnings().items():
        warn(f"{titles[0] if len(titles) == 1 else f'{len(titles)} cells'}: {warning}")
    if unsure := sum(change.verdict == "inconclusive" for change in changes):
        warn(
            f"{unsure} cell(s) are too noisy to judge against the baseline. Steady the clocks, "
            "give more --iterations, and make both sweeps again."
        )
