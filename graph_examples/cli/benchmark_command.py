"""The `benchmark` command."""

import os
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from itertools import product
from typing import TypeVar

from graph_examples import api
from graph_examples.backends import TARGETS
from graph_examples.backends.base import Options
from graph_examples.cli.benchmark_cell import expected_outputs, measure_cell
from graph_examples.cli.conversion import read_stored_inputs
from graph_examples.cli.flags import choice, number, output_file, whole_number
from graph_examples.cli.input_flags import add_input_arguments
from graph_examples.cli.json_output import write_json
from graph_examples.cli.model_flags import add_model_arguments, read_model
from graph_examples.cli.target_flags import add_target_arguments, target_name
from graph_examples.graph import Array
from graph_examples.measure import machine
from graph_examples.measure.baseline import Baseline, changes_table
from graph_examples.measure.ceilings import measure_ceilings
from graph_examples.measure.checkup import why_unavailable
from graph_examples.measure.isolation import Failure, call_isolated
from graph_examples.measure.report import write_report
from graph_examples.measure.sweep import Cell, Measurement, Sweep, Workload
from graph_examples.measure.tables import format_table, printable
from graph_examples.support.limits import MAX_THREADS
from graph_examples.support.notices import progress, warn

Item = TypeVar("Item")
Job = tuple[Cell, Namespace]  # A cell still to be measured, and the flags of that one run.

_MODELS = ("resnext50", "resnet50", "mobilenet_v2", "squeezenet_v1_1")
_TARGETS = ("neon", "cl", "cpu")
_CEILING_SECONDS = 60


def add_arguments(parser: ArgumentParser) -> None:
    parser.conflict_handler = "resolve"  # Three of `run`'s flags take lists here.
    add = parser.add_argument_group("sweep").add_argument
    add_model_arguments(parser, several=True)
    add_input_arguments(parser)
    add_target_arguments(parser)
    parser.set_defaults(weights=None, positional=[])
    parser.epilog = f"With no MODEL: {', '.join(_MODELS)}. Without --data, --weights is random."
    lists = {
        "target": (target_name, f"of {', '.join(TARGETS)} ({','.join(_TARGETS)})"),
        "type": (choice(api.DATA_TYPES), f"of {', '.join(api.DATA_TYPES)} (each model's own)"),
    }
    for name, (read, text) in lists.items():
        add(f"--{name}s", f"--{name}", metavar="A,B", type=_several(read), help=text)
    counts = _several(whole_number(0, MAX_THREADS))
    add("--threads", metavar="N,M", type=counts, default=[0], help="0 is one for each big core (0)")
    add("--warmup", metavar="N", type=whole_number(0), default=3, help="untimed runs (3)")
    add("--iterations", metavar="N", type=whole_number(1), default=20, help="timed runs (20)")
    add("--timeout", metavar="S", type=number(0.01, 1e6), default=600, help="for each cell (600)")
    add("--rest", metavar="S", type=number(0, 1e6), default=0, help="to cool before each cell (0)")
    add("--csv", metavar="FILE", type=output_file, help="write a row for each cell")
    add("--html", metavar="FILE", type=output_file, help="write a report with plots")
    add("--baseline", metavar="FILE", help="an earlier --json; a slowdown exits 1")


def run(args: Namespace) -> int:
    args.weights = args.weights or ("auto" if args.data else "random")
    baseline = Baseline(args.baseline) if args.baseline else None
    jobs = _plan(args)
    if baseline:
        baseline.require_comparable([cell for cell, _ in jobs])
    created, record = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"), machine.record()
    runner = _Runner()
    cells = [runner.fill(*job) for job in progress(jobs, "Benchmarking")]
    sweep = Sweep(created, record, cells, _ceilings(cells) if args.html else {})
    changes = baseline.compare(cells) if baseline else []
    for warning, titles in sweep.warnings().items():
        warn(f"{titles[0] if len(titles) == 1 else f'{len(titles)} cells'}: {warning}")
    if unsure := sum(change.verdict == "inconclusive" for change in changes):
        warn(
            f"{unsure} cell(s) are too noisy to judge against the baseline. Steady the clocks, "
            "give more --iterations, and make both sweeps again."
        )
    # The files come first, so that a closed pipe cannot lose a long sweep.
    write_json(args, sweep.json() | {"baseline": list(map(asdict, changes)) if baseline else None})
    if args.csv:
        sweep.write_csv(args.csv)
    if args.html:
        write_report(args.html, sweep, changes)
    print(f"{machine.format_record(record)}\n\n{sweep.format()}")
    if baseline:
        print(f"\nAgainst {args.baseline}, from {printable(baseline.machine)}:")
        print(format_table(*changes_table(changes)))
    statuses = {cell.status for cell in cells}
    if "wrong" in statuses or any(change.regressed for change in changes):
        return 1
    harmless = {"ok"} if args.targets else {"ok", "unavailable"}
    return 0 if "ok" in statuses and statuses <= harmless else 2


def _several(read: Callable[[str], Item]) -> Callable[[str], list[Item]]:
    return lambda text: list(dict.fromkeys(map(read, text.split(","))))


def _plan(args: Namespace) -> list[Job]:
    """Read every model and input now, so that bad input stops the sweep before it starts."""
    sources = list(dict.fromkeys([*args.model, *args.positional] or _MODELS))
    file_names = [os.path.basename(os.path.abspath(source)) for source in sources]
    shared = {key: value for key, value in vars(args).items() if key not in ("stdout", "command")}
    jobs = []
    for source, data_type in product(sources, args.types or [None]):
        flags = shared | {"model": source, "type": data_type}
        model = read_model(Namespace(**flags))
        read_stored_inputs(args, model)
        workload = Workload(
            model=source if file_names.count(model.name) > 1 else model.name,
            variant=model.variant,
            weights=asdict(model.weights),
            input_shapes=[list(tensor.shape) for tensor in model.graph.inputs],
            flops=model.graph.flops,
        )
        for target, threads in product(args.targets or _TARGETS, args.threads):
            cell = Cell(
                workload=workload,
                target=target,
                type=data_type or model.data_type,
                threads=Options(threads=threads).thread_count,
                default_threads=not threads,
            )
            jobs.append((cell, Namespace(**flags | {"target": target, "threads": threads})))
    return jobs


class _Runner:
    """Measures cells, and remembers what several of them need."""

    def __init__(self) -> None:
        self._obstacles: dict[str, Failure | None] = {}
        self._expected: dict[tuple[str, str, str], tuple[str, list[Array]] | Failure] = {}

    def fill(self, cell: Cell, args: Namespace) -> Cell:
        result, warnings = self._measure(cell, args)
        if isinstance(result, Failure):
            return replace(cell, status=result.status, reason=result.reason, warnings=warnings)
        return replace(cell, measured=result, warnings=warnings)

    def _measure(self, cell: Cell, args: Namespace) -> tuple[Measurement | Failure, list[str]]:
        if cell.target not in self._obstacles:
            options = Options(isa=args.isa, device=args.device, cl_tiles=args.cl_tiles)
            answer = call_isolated(why_unavailable, cell.target, options, timeout=args.timeout)
            self._obstacles[cell.target] = answer[0]
        if obstacle := self._obstacles[cell.target]:
            return obstacle, []
        judge = "cpu" if cell.target == "ref" else "ref"
        key = args.model, cell.type, judge
        if key not in self._expected:
            outputs = call_isolated(expected_outputs, args, judge, timeout=args.timeout)
            self._expected[key] = outputs[0]
        expected = self._expected[key]
        if isinstance(expected, Failure) and expected.status == "wrong":
            return expected, []
        if isinstance(expected, Failure):
            reason = f"There is no output from {judge} to check against. {expected.reason}"
            return replace(expected, reason=reason), []
        time.sleep(args.rest)
        return call_isolated(measure_cell, args, *expected, timeout=args.timeout)


def _ceilings(cells: Sequence[Cell]) -> dict[int, dict[str, float]]:
    """The roofs for every number of threads that ran on the processor."""
    records = [cell.measured.machine for cell in cells if cell.measured]
    ceilings = {}
    for threads in {record["threads"] for record in records if record["device_type"] == "cpu"}:
        roof, _ = call_isolated(measure_ceilings, threads, timeout=_CEILING_SECONDS)
        if isinstance(roof, Failure):
            warn(f"The report's roofline has no roof for {threads} thread(s). {roof.reason}")
        else:
            ceilings[threads] = roof
    return ceilings
