"""Prints the modelled time of one inference on a Raspberry Pi 5's four cores: ours and the peers'.

A time is a quarter of the cycles at 2.4 GHz, plus the DRAM traffic at 10 GB/s. That rate was fitted
to ncnn's published times. These are a model's estimates, and no board was measured.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Sequence
from typing import NamedTuple

from graph_examples.model.feeding import random_inputs
from graph_examples.support.errors import GraphExamplesError
from utils.arm_caches.traffic import CORE, THREADS, our_traffic, peer_traffic
from utils.arm_cycles.ours import run_ours
from utils.arm_cycles.peers import run_peer
from utils.arm_cycles.pricing import estimate
from utils.arm_cycles.report import markdown, markdown_line, millions
from utils.arm_cycles.rows import ROWS, Row
from utils.arm_cycles.tools import require_programs
from utils.peer_models import exported, load_seeded

NETWORKS = ("resnext50", "resnet50", "mobilenet_v2")
TYPES = {"F32": ROWS["a76-f32"], "F16": ROWS["a76-f16"], "int8": ROWS["a76-int8"]}
MOST_MEAN, MOST_RATIO = 0.75, 0.95
_HERTZ, _DRAM_BYTES_PER_SECOND = 2.4e9, 10e9


class Cost(NamedTuple):
    cycles: float
    dram_bytes: int

    @property
    def ms(self) -> float:
        return 1e3 * (self.cycles / THREADS / _HERTZ + self.dram_bytes / _DRAM_BYTES_PER_SECOND)

    def cells(self) -> list[str]:
        return [millions(self.cycles), f"{self.dram_bytes / 1e6:.1f}", f"{self.ms:.2f}"]


def our_cost(source: str, row: Row, *, from_export: bool = False) -> Cost:
    """The cycles are those of the plan for four threads, with the work that its tasks repeat."""
    file = str(exported(source, ".tflite", row.stored_type)) if from_export else source
    model = load_seeded(file, row.data_type)
    inputs = random_inputs(model)
    run = run_ours(model.graph, CORE, inputs, fast_math=False, multiply=False, threads=THREADS)
    return Cost(estimate(run.blocks, CORE).cycles, our_traffic(model.graph).dram_bytes)


def peer_cost(peer: str, source: str, row: Row) -> Cost:
    """The cycles are those of one thread, which repeats no work."""
    cycles = estimate(run_peer(peer, source, row).blocks, CORE).cycles
    return Cost(cycles, peer_traffic(peer, source, row).dram_bytes)


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 1 if the whole table misses its targets, and 2 if a figure cannot be had."""
    args = _parser().parse_args(argv)
    try:
        require_programs()
        print("Modelled for four threads of a Raspberry Pi 5. They are estimates, not times.\n")
        headers = "Network", "Type", "Runner", "M cycles", "DRAM MB", "ms", "Ours over it"
        print(markdown(headers, []), end="", flush=True)
        ratios = [
            _compare(source, name, args)
            for source in args.models or NETWORKS
            for name in args.types
        ]
    except GraphExamplesError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 2
    if args.ours_only:
        return 0
    mean = statistics.geometric_mean(ratios)
    print(f"\nOver the best peer: {mean:.2f} as a geometric mean, and at most {max(ratios):.2f}.")
    if args.models or set(args.types) != set(TYPES):
        return 0
    is_met = mean <= MOST_MEAN and max(ratios) <= MOST_RATIO
    print(f"The targets, {MOST_MEAN} and {MOST_RATIO}, are {'met' if is_met else 'not met'}.")
    return int(not is_met)


def _compare(source: str, type_name: str, args: argparse.Namespace) -> float:
    """Print a line for each runner, and return our time over the best peer's."""
    row, best = TYPES[type_name], math.inf
    ours = our_cost(source, row, from_export=args.from_export)
    print(markdown_line([source, type_name, "neon", *ours.cells(), ""]), end="", flush=True)
    for peer in () if args.ours_only else row.peers:
        theirs = peer_cost(peer, source, row)
        cells = [source, type_name, peer, *theirs.cells(), f"{ours.ms / theirs.ms:.2f}"]
        print(markdown_line(cells), end="", flush=True)
        best = min(best, theirs.ms)
    return ours.ms / best


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m utils.arm_caches", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", metavar="MODEL", help=f"a network or a file ({', '.join(NETWORKS)})")
    add("--types", nargs="+", choices=TYPES, default=list(TYPES), help="(all)")
    add("--ours-only", action="store_true", help="leave out the peers")
    add("--from-export", action="store_true", help="ours reads the TFLite export, as LiteRT does")
    return parser


if __name__ == "__main__":
    sys.exit(main())
