"""Plans a benchmark sweep: reads each model, and lists the cells that are to be measured."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

from graph_examples import zoo
from graph_examples.backends import TARGETS
from graph_examples.backends.compiler import COMPILED_TARGETS
from graph_examples.jobs.accuracy import AccuracyOptions, read_labelled_pictures
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.loading import preflight, read_stored
from graph_examples.jobs.options import DATA_TYPES, ModelOptions, SessionOptions, target_name
from graph_examples.jobs.request import CheckOptions, Request, TargetOptions, TimingOptions
from graph_examples.measure.cell import Cell, Workload
from graph_examples.measure.limits import LimitOptions
from graph_examples.measure.machine import default_threads
from graph_examples.measure.timing import SoakOptions
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.notices import warnings_to
from graph_examples.support.options import (
    choice,
    group,
    number,
    option,
    option_name,
    several,
    whole_number,
)

DEFAULT_TARGETS = ("neon", "cl", "cpu")
_NOT_RUN = "The sweep stopped before this cell."


@dataclass(frozen=True, kw_only=True)
class SweepOptions:
    """Says on which targets, types and thread counts to time each model, and for how long."""

    targets: Sequence[str] = option(
        (),
        f"of {', '.join(TARGETS)} ({','.join(DEFAULT_TARGETS)})",
        "A,B",
        parse=several(target_name),
        flags=("--targets", "--target"),
    )
    types: Sequence[str] = option(
        (),
        f"of {', '.join(DATA_TYPES)} (each model's own)",
        "A,B",
        parse=several(choice(DATA_TYPES)),
        flags=("--types", "--type"),
    )
    threads: Sequence[int] = option(
        (0,), "0 is one for each big core", "N,M", parse=several(whole_number(0, MAX_THREADS))
    )
    warmup: int = option(3, "untimed runs", "N", parse=whole_number(0))
    iterations: int = option(20, "timed runs", "N", parse=whole_number(1))
    timeout: float = option(600, "seconds for each cell", "S", parse=number(0.01, 1e6))
    rest: float = option(0, "seconds to cool before each cell", "S", parse=number(0, 1e6))


@dataclass(frozen=True, kw_only=True)
class CellOptions:
    """The options that each model of a suite may set for itself."""

    sweep: SweepOptions = group(SweepOptions(), "sweep")
    soak: SoakOptions = group(SoakOptions(), "soak test")
    limits: LimitOptions = group(LimitOptions(), "limits (a miss exits 1)")
    accuracy: AccuracyOptions = group(AccuracyOptions(), "accuracy")
    # The sweep has lists in the place of the type, the target and the threads.
    model: ModelOptions = group(ModelOptions(weights=""), "model", without=["data_type"])
    inputs: InputOptions = group(InputOptions(), "input (a default one unless given)")
    session: SessionOptions = group(SessionOptions(), "target", without=["threads"])
    where: TargetOptions = group(TargetOptions(), "target", only=["mlgo_file"])

    @property
    def targets(self) -> Sequence[str]:
        return self.sweep.targets or (COMPILED_TARGETS if self.session.remote else DEFAULT_TARGETS)

    def model_in(self, data_type: str | None) -> ModelOptions:
        """Give the options of one type's cells. Seeded weights serve unless real ones must."""
        needs_real = self.model.data or self.accuracy.source
        return replace(
            self.model,
            data_type=data_type,
            weights=self.model.weights or ("auto" if needs_real else "random"),
            io_type=None if data_type in ("F32", "F16") else self.model.io_type,
        )


@dataclass(frozen=True)
class SweepEntry:
    """One model of a sweep, with options of its own. `name` replaces the model's in the results."""

    source: str
    name: str | None
    options: CellOptions


@dataclass(frozen=True)
class PendingCell:
    """A cell that has no result yet, and the request that will give it one."""

    cell: Cell
    request: Request
    sweep: SweepOptions


def plan_cells(entries: Sequence[SweepEntry]) -> list[PendingCell]:
    """Read every model and input now, so that bad input stops the sweep before it starts.

    A cell to which a flag or a type does not apply is planned as skipped.
    """
    _check_targets([entry.options for entry in entries])
    file_names = Counter(map(_short_name, {entry.source for entry in entries}))
    pending: list[PendingCell] = []
    for entry in entries:
        short = _short_name(entry.source)
        name = entry.name or (entry.source if file_names[short] > 1 else short)
        planned = list(_plan(entry, name))
        _refuse_idle_limits(name, entry.options.limits, [one.cell for one in planned])
        pending += planned
    cells = [one.cell for one in pending]
    if all(cell.status == "skipped" for cell in cells):
        raise InputError(str(cells[0].reason))
    for (title, _), count in Counter((cell.title, cell.default_threads) for cell in cells).items():
        if count > 1:
            raise InputError(
                f"The sweep has {title} twice. List it once, or give each a name in the suite."
            )
    return pending


def _check_targets(entries: Sequence[CellOptions]) -> None:
    """Refuse a target that a board lacks, and warn once of each flag that no target will read."""
    used: dict[str, tuple[TargetOptions, list[str]]] = {}
    for options in entries:
        foreign = [target for target in options.targets if target not in COMPILED_TARGETS]
        if options.session.remote and foreign:
            own = " and ".join(COMPILED_TARGETS)
            raise InputError(f"{option_name('remote')} has the targets {own}, not {foreign[0]}.")
        where = replace(options.where, session=options.session)
        used.setdefault(repr(where), (where, []))[1].extend(options.targets)
    for where, targets in used.values():
        where.warn_of_ignored(*targets)


def _refuse_idle_limits(name: str, limits: LimitOptions, cells: Sequence[Cell]) -> None:
    """Refuse limits that no cell will be held to, since a pass would seem to cover them."""
    measured = {cell.target for cell in cells if cell.status != "skipped"}
    if not measured and limits != LimitOptions():
        raise InputError(f"{name} has limits, but would be skipped. {cells[0].reason}")
    if absent := [target for target in TARGETS if limits.name(target) and target not in measured]:
        raise InputError(
            f"{name} has a limit on {absent[0]}, where the sweep does not run it. "
            f"Add {absent[0]} to {option_name('targets')}, or drop the limit."
        )


def _short_name(source: str) -> str:
    if source.lower() in zoo.names():
        return source.lower()
    return os.path.basename(os.path.abspath(source))


def _plan(entry: SweepEntry, name: str) -> Iterator[PendingCell]:
    options = entry.options
    sweep, limits = options.sweep, options.limits
    types: Sequence[str | None] = sweep.types or [None]
    for model in map(options.model_in, types):
        with warnings_to(lambda _: None):  # Each cell gives them as it reads the model.
            row = _read_row(entry, name, model)
        for target, threads in product(options.targets, sweep.threads):
            session = replace(options.session, threads=threads)
            cell = replace(
                row,
                target=target,
                threads=threads or default_threads(session),
                default_threads=not threads,
                required=bool(sweep.targets) or limits.name(target),
                named_by_limit=limits.name(target),
                device_requested=session.device,
                limits=limits.for_target(target),
            )
            request = Request(
                source=entry.source,
                model=model,
                inputs=options.inputs,
                where=TargetOptions(target=target, session=session),
                checks=CheckOptions(trusts_earlier=False),
                timing=TimingOptions(
                    warmup=sweep.warmup, iterations=sweep.iterations, profile=True
                ),
                soak=options.soak,
                accuracy=options.accuracy,
            )
            yield PendingCell(cell, request, sweep)


def _read_row(entry: SweepEntry, name: str, options: ModelOptions) -> Cell:
    """Make what the cells of one model and type have in common."""
    row = Cell(
        workload=Workload(name, None, {}, [], 0),
        target="",
        type=options.data_type or "",
        threads=0,
        status="not run",
        reason=_NOT_RUN,
    )
    scored = entry.options.accuracy.source
    try:
        model = read_stored(entry.source, options)
        shapes = [list(tensor.shape) for tensor in model.graph.inputs]
        workload = Workload(name, model.variant, asdict(model.weights), shapes, model.graph.flops)
        row = replace(row, workload=workload, type=row.type or model.data_type)
        preflight(model, options, InputOptions() if scored else entry.options.inputs)
        pictures = read_labelled_pictures(entry.options.accuracy, model)
    except NotApplicableError as error:
        return replace(row, status="skipped", reason=str(error))
    if entry.options.limits.min_accuracy and not pictures:
        raise InputError(
            f"{name} has {option_name('min_accuracy')}, but no labelled pictures to be scored on. "
            f"Give {option_name('validation_path')} or {option_name('validation_file')}."
        )
    return row
