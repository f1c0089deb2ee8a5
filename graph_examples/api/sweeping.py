"""Plans a benchmark sweep, and measures its cells one by one, each in a process of its own."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

from graph_examples.api.cells import CellRequest, expected_outputs, measure_cell
from graph_examples.api.inputs import InputOptions, read_stored_inputs
from graph_examples.api.loading import read_stored
from graph_examples.api.options import DATA_TYPES, ModelOptions, SessionOptions, target_name
from graph_examples.backends import TARGETS
from graph_examples.graph import Array
from graph_examples.measure.ceilings import measure_ceilings
from graph_examples.measure.checkup import why_unavailable
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.measure.sweep import Cell, Measurement, Workload
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.notices import warn
from graph_examples.support.options import choice, number, option, several, whole_number

DEFAULT_TARGETS = ("neon", "cl", "cpu")
_CEILING_SECONDS = 60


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


@dataclass(frozen=True)
class SweepEntry:
    """One model of a sweep, with options of its own."""

    source: str
    model: ModelOptions
    inputs: InputOptions
    session: SessionOptions


@dataclass(frozen=True)
class PendingCell:
    """A cell that has no result yet, and the request that will give it one."""

    cell: Cell
    request: CellRequest


def plan_cells(entries: Sequence[SweepEntry], sweep: SweepOptions) -> list[PendingCell]:
    """Read every model and input now, so that bad input stops the sweep before it starts."""
    file_names = [os.path.basename(os.path.abspath(entry.source)) for entry in entries]
    types: Sequence[str | None] = sweep.types or [None]
    pending = []
    for entry, data_type in product(entries, types):
        options = replace(entry.model, data_type=data_type)
        if data_type in ("F32", "F16"):  # The type of the ends is meant for the 8-bit cells.
            options = replace(options, io_type=None)
        model = read_stored(entry.source, options)
        read_stored_inputs(entry.inputs, model)
        workload = Workload(
            model=entry.source if file_names.count(model.name) > 1 else model.name,
            variant=model.variant,
            weights=asdict(model.weights),
            input_shapes=[list(tensor.shape) for tensor in model.graph.inputs],
            flops=model.graph.flops,
        )
        for target, threads in product(sweep.targets or DEFAULT_TARGETS, sweep.threads):
            session = replace(entry.session, threads=threads)
            cell = Cell(
                workload=workload,
                target=target,
                type=data_type or model.data_type,
                threads=session.thread_count,
                default_threads=not threads,
            )
            runs = sweep.warmup, sweep.iterations
            request = CellRequest(entry.source, options, entry.inputs, target, session, *runs)
            pending.append(PendingCell(cell, request))
    return pending


def measure_cells(pending: Iterable[PendingCell], sweep: SweepOptions) -> Iterator[Cell]:
    """Yield each cell as soon as it has its times, or the reason why it has none."""
    runner = _CellRunner(sweep)
    for one in pending:
        result, warnings = runner.measure(one.request)
        if isinstance(result, Failure):
            yield replace(one.cell, status=result.status, reason=result.reason, warnings=warnings)
        else:
            yield replace(one.cell, measured=result, warnings=warnings)


def roofline_ceilings(cells: Sequence[Cell]) -> dict[int, dict[str, float]]:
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


class _CellRunner:
    """Measures cells, and remembers what several of them need."""

    def __init__(self, sweep: SweepOptions) -> None:
        self._sweep = sweep
        self._obstacles: dict[tuple[str, str | None], Failure | None] = {}
        self._expected: dict[str, tuple[str, list[Array]] | Failure] = {}

    def measure(self, request: CellRequest) -> tuple[Measurement | Failure, list[str]]:
        target, timeout = request.target, self._sweep.timeout
        place = target, request.session.device
        if place not in self._obstacles:
            answer = call_isolated(why_unavailable, target, request.session, timeout=timeout)
            self._obstacles[place] = answer[0]
        if obstacle := self._obstacles[place]:
            return obstacle, []
        judge = "cpu" if target == "ref" else "ref"
        key = repr((request.source, request.model, request.inputs, judge))
        if key not in self._expected:
            outputs = call_isolated(expected_outputs, request, judge, timeout=timeout)
            self._expected[key] = outputs[0]
        expected = self._expected[key]
        if isinstance(expected, Failure) and expected.status == "wrong":
            return expected, []
        if isinstance(expected, Failure):
            reason = f"There is no output from {judge} to check against. {expected.reason}"
            return replace(expected, reason=reason), []
        time.sleep(self._sweep.rest)
        return call_isolated(measure_cell, request, *expected, timeout=timeout)
