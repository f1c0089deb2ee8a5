"""Plans a benchmark sweep: reads each model, and lists the cells that are to be measured."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

from graph_examples import zoo
from graph_examples.backends import TARGETS
from graph_examples.jobs.accuracy import AccuracyOptions, read_labelled_pictures
from graph_examples.jobs.cells import CellRequest
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.loading import preflight, read_stored
from graph_examples.jobs.options import DATA_TYPES, ModelOptions, SessionOptions, target_name
from graph_examples.measure.cell import Cell, Workload
from graph_examples.measure.limits import LimitOptions
from graph_examples.measure.timing import SoakOptions
from graph_examples.support.errors import InputError, NotApplicableError
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.options import (
    choice,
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
class SweepEntry:
    """One model of a sweep, with options of its own. `name` replaces the model's in the results."""

    source: str
    name: str | None
    model: ModelOptions
    inputs: InputOptions
    session: SessionOptions
    sweep: SweepOptions
    soak: SoakOptions
    accuracy: AccuracyOptions
    limits: LimitOptions


@dataclass(frozen=True)
class PendingCell:
    """A cell that has no result yet, and the request that will give it one."""

    cell: Cell
    request: CellRequest
    sweep: SweepOptions


def plan_cells(
    entries: Sequence[SweepEntry], default_targets: Sequence[str] = DEFAULT_TARGETS
) -> list[PendingCell]:
    """Read every model and input now, so that bad input stops the sweep before it starts.

    A cell to which a flag or a type does not apply is planned as skipped.
    """
    file_names = Counter(map(_short_name, {entry.source for entry in entries}))
    pending: list[PendingCell] = []
    for entry in entries:
        short = _short_name(entry.source)
        name = entry.name or (entry.source if file_names[short] > 1 else short)
        planned = list(_plan(entry, name, entry.sweep.targets or default_targets))
        _refuse_idle_limits(name, entry.limits, [one.cell for one in planned])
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


def _plan(entry: SweepEntry, name: str, targets: Sequence[str]) -> Iterator[PendingCell]:
    sweep = entry.sweep
    types: Sequence[str | None] = sweep.types or [None]
    for data_type in types:
        options = replace(entry.model, data_type=data_type)
        if data_type in ("F32", "F16"):  # The type of the ends is meant for the 8-bit cells.
            options = replace(options, io_type=None)
        row = _read_row(entry, name, options)
        for target, threads in product(targets, sweep.threads):
            session = replace(entry.session, threads=threads)
            cell = replace(
                row,
                target=target,
                threads=session.thread_count,
                default_threads=not threads,
                required=bool(sweep.targets) or entry.limits.name(target),
                named_by_limit=entry.limits.name(target),
                device_requested=session.device,
                limits=entry.limits.for_target(target),
            )
            runs = sweep.warmup, sweep.iterations, entry.soak, entry.accuracy
            request = CellRequest(entry.source, options, entry.inputs, target, session, *runs)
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
    try:
        model = read_stored(entry.source, options)
        shapes = [list(tensor.shape) for tensor in model.graph.inputs]
        workload = Workload(name, model.variant, asdict(model.weights), shapes, model.graph.flops)
        row = replace(row, workload=workload, type=row.type or model.data_type)
        preflight(model, options, entry.inputs)
        pictures = read_labelled_pictures(entry.accuracy, model)
    except NotApplicableError as error:
        return replace(row, status="skipped", reason=str(error))
    if entry.limits.min_accuracy and not pictures:
        raise InputError(
            f"{name} has {option_name('min_accuracy')}, but no labelled pictures to be scored on. "
            f"Give {option_name('validation_path')} or {option_name('validation_file')}."
        )
    return row
