"""Prints the modelled cycles of one inference on one thread: ours, the peers', and the ratio.

These are a model's estimates, never times. docs/performance.md gives the method.
"""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from graph_examples import jobs
from graph_examples.support.errors import GraphExamplesError
from utils.arm_cycles.comparison import HEADERS, Settings, compare
from utils.arm_cycles.report import markdown, markdown_line
from utils.arm_cycles.rows import ROWS
from utils.arm_cycles.tools import require_programs


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 1 if a target is not met or our output is wrong, and 2 if a figure cannot be had."""
    args = _parser().parse_args(argv)
    settings = Settings(not args.ours_only, args.check, args.direct, args.io_type, args.report)
    try:
        require_programs()
    except GraphExamplesError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 2
    print("Millions of modelled cycles on one thread. They are estimates, not times.\n")
    print(markdown(HEADERS, []), end="", flush=True)
    status = 0
    for name in args.rows:
        row = ROWS[name]
        sources = args.models or list(row.limits)
        if args.fast_math and not row.fast_math:
            row = replace(row, name=f"{name}-fast", fast_math=True, limits={})
        for source in sources:
            try:
                comparison = compare(source, row, settings)
            except GraphExamplesError as error:
                print(f"ERROR: {row.name}, {source}: {error}", file=sys.stderr)
                status = 2
                continue
            print(markdown_line(comparison.cells()), end="", flush=True)
            status = max(status, int(comparison.failed))
    return status


def _parser() -> argparse.ArgumentParser:
    def rows(text: str) -> list[str]:
        names = list(dict.fromkeys(text.split(",")))
        if unknown := set(names) - set(ROWS):
            choices = ", ".join(ROWS)
            raise argparse.ArgumentTypeError(
                f"There is no '{min(unknown)}'. Choose from {choices}."
            )
        return names

    parser = argparse.ArgumentParser(prog="python -m utils.arm_cycles", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help="a network or a model file (each row's own)")
    add("--rows", type=rows, default=list(ROWS), metavar="A,B", help=f"of {', '.join(ROWS)}")
    add("--ours-only", action="store_true", help="leave out the peers")
    add("--report", type=Path, metavar="DIR", help="write totals and the hot blocks' assembly")
    add("--check", action="store_true", help="compute our output too, and compare it with ref's")
    add("--fast-math", action="store_true", help="for ours, in every row")
    add("--direct", action="store_true", help="ours reads MODEL itself, not its TFLite export")
    add("--io-type", type=str.upper, choices=jobs.IO_TYPES, help="of the ends, in int8 rows")
    return parser


if __name__ == "__main__":
    sys.exit(main())
