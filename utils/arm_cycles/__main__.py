"""Prints the modelled cycles of one inference on one thread: ours, a peer's, and the ratio.

These are a model's estimates, never times. docs/peers.md gives the method.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graph_examples import api
from graph_examples.measure.tolerance import Arithmetic, first_mismatch
from graph_examples.support.errors import GraphExamplesError
from graph_examples.support.files import write_bytes
from graph_examples.zoo.feeding import random_inputs
from utils.arm_cycles import report
from utils.arm_cycles.ours import OurRun, run_ours
from utils.arm_cycles.pricing import Estimate, estimate
from utils.arm_cycles.rows import ROWS, Row
from utils.arm_cycles.tools import CORES, require_programs
from utils.peer_models import exported, load_seeded


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        require_programs()
        for name in args.rows:
            row = replace(ROWS[name], fast_math=ROWS[name].fast_math or args.fast_math)
            for source in args.models or row.limits:
                _ours(name, row, source, args)
    except GraphExamplesError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 2
    return 0


def _ours(name: str, row: Row, source: str, args: argparse.Namespace) -> None:
    if args.direct:
        model = load_seeded(source, row.data_type, args.io_type)
    else:
        file = exported(source, ".tflite", row.stored_type, args.io_type)
        model = load_seeded(str(file), row.data_type)
    inputs, core = random_inputs(model), CORES[row.core]
    run = run_ours(model.graph, core, inputs, fast_math=row.fast_math, multiply=args.check)
    found = estimate(run.blocks, core)
    print(f"{name} {source}: {report.millions(found.cycles)} M cycles, ", end="")
    print(f"{report.millions(found.instructions)} M instructions", flush=True)
    if run.outputs is not None:
        with api.prepare(model, "ref") as session:
            arithmetic = Arithmetic(half_sums=row.data_type == "F16", against_ref=True)
            wrong = first_mismatch(session.graph, run.outputs, session.run(*inputs), arithmetic)
        print(f"WRONG OUTPUT: {wrong[1]}" if wrong else "The output matches ref's.")
    if args.report:
        _write_report(args.report / f"{name}-{Path(source).stem}", run, found)


def _write_report(stem: Path, run: OurRun, found: Estimate) -> None:
    routine = report.function_namer(run.functions)
    tables = [
        report.totals(found, "Kind of routine", lambda block: routine(block).split("_")[0]),
        report.totals(found, "Layers", lambda block: run.step_layers[block.span]),
        report.totals(found, "Routine", routine),
    ]
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(f"{stem}.md", "\n".join(tables).encode())
    write_bytes(f"{stem}.s", report.hot_blocks(found, routine).encode())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m utils.arm_cycles", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a network or a model file (each row's own)")
    add("--rows", type=lambda text: text.split(","), default=list(ROWS), help=",".join(ROWS))
    add("--ours-only", action="store_true", help="leave out the peers")
    add("--report", type=Path, metavar="DIR", help="write totals and the hot blocks' assembly")
    add("--check", action="store_true", help="compute our output too, and compare it with ref's")
    add("--fast-math", action="store_true", help="for ours, in every row")
    add("--direct", action="store_true", help="ours reads MODEL itself, not its TFLite export")
    add("--io-type", type=str.upper, choices=api.IO_TYPES, help="of an int8 model's ends")
    return parser


if __name__ == "__main__":
    sys.exit(main())
