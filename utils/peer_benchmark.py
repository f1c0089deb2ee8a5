"""Times our targets beside ONNX Runtime, OpenVINO, LiteRT and ncnn, and prints Markdown tables.

Every runner gets the same graph, seeded weights, input and threads, in a process of its own. They
take turns for several rounds while the others are stopped, and a wrong output gets no time.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from graph_examples import zoo
from graph_examples.measure import machine
from graph_examples.support.errors import GraphExamplesError
from graph_examples.support.notices import warn
from utils.peer_errors import BENCHMARK_ERROR
from utils.peer_goals import MODES, Goal, Settings, print_table
from utils.peer_models import PeerError, package_version
from utils.peer_race import RunnerError
from utils.peer_runners import FILE_PEERS, OURS, PEERS

# The peers that the product does not depend on: their packages, and the modes that run them.
_OPTIONAL = {
    "openvino": (["openvino"], {"peers", "one-thread", "int8", "files"}),
    "ncnn": (["ncnn", "pnnx"], {"peers", "one-thread"}),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit 1 if a target is not met, and 2 if something cannot be measured."""
    parser = _parser()
    args = parser.parse_args(argv)
    modes = list(MODES) if args.modes == ["all"] else args.modes
    for given, known in (
        (modes, MODES),
        (args.runners, OURS + PEERS),
        (args.networks, zoo.names()),
    ):
        if unknown := set(given or ()) - set(known):
            parser.error(f"There is no '{min(unknown)}'. Choose from {', '.join(known)}.")
    if "files" in args.modes and not args.files:
        parser.error("The files mode needs --files.")
    if "camera" in args.modes and not (args.files and args.picture):
        parser.error("The camera mode needs --files and --picture.")
    if args.files and not {"files", "camera"} & set(modes):
        parser.error("--files is for the files and camera modes.")
    for file in args.files:
        if Path(file).suffix not in FILE_PEERS or not Path(file).is_file():
            parser.error(f"{file} is no {' or '.join(FILE_PEERS)} file.")
    if min(args.threads, args.rounds, args.batch) < 1:
        parser.error("--threads, --rounds and --batch must be at least 1.")
    for runner, (packages, needed_by) in _OPTIONAL.items():
        if runner in args.runners and needed_by.intersection(modes):
            try:
                for package in packages:
                    package_version(package)
            except PeerError as error:
                parser.error(f"{error}, or leave {runner} out of --runners.")
    settings = Settings(
        args.networks,
        args.runners,
        args.threads,
        args.rounds,
        args.seconds,
        args.type,
        args.batch,
        args.files,
        args.picture,
    )
    print(machine.format_record(machine.record()) + "\n")
    goals: list[Goal] = []
    broken = False
    for mode in modes:
        try:
            goals.extend(MODES[mode](settings))
        except (RunnerError, GraphExamplesError) as error:
            print(f"ERROR: {mode}: {error}", file=sys.stderr)
            broken = True
    if goals:
        print_table(["Measure", "Target", "Measured", "Result"], (goal.cells() for goal in goals))
    for doubt in machine.doubts(machine.record(), []):
        warn(doubt)
    return 2 if broken else 0 if all(goal.met for goal in goals) else 1


def _parser() -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        return list(dict.fromkeys(text.split(",")))

    parser = argparse.ArgumentParser(
        prog="python -m utils.peer_benchmark",
        description=__doc__,
        epilog="modes:\n" + "\n".join(f"  {name:12} {run.__doc__}" for name, run in MODES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("modes", nargs="*", default=["peers"], metavar="MODE", help="below, or all (peers)")
    add("--networks", type=names, metavar="A,B", help="in place of each mode's own")
    add("--files", nargs="+", default=[], metavar="FILE", help="for the files and camera modes")
    add("--picture", metavar="FILE", help="for the camera mode")
    add("--runners", type=names, default=[*OURS, *PEERS], metavar="A,B", help="%(default)s")
    add("--threads", type=int, default=2, help="of every runner (%(default)s)")
    add("--rounds", type=int, default=5, help="turns of each runner (%(default)s)")
    add("--seconds", type=float, default=0.3, help="least time of a turn (%(default)s)")
    add(
        "--type",
        type=str.upper,
        choices=BENCHMARK_ERROR,
        default="F32",
        help="ours; peers stay F32, but ncnn takes F16",
    )
    add("--batch", type=int, default=1, help="for the peers mode (%(default)s)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
