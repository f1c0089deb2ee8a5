"""The `download` command."""

import shlex
from argparse import ArgumentParser, Namespace
from pathlib import Path

from graph_examples import zoo
from graph_examples.cli.flags import output_folder
from graph_examples.cli.json_output import write_json


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("network", metavar="NETWORK", type=str.lower, help="a name from `list`")
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=output_folder,
        required=True,
        help="the folder to fill",
    )
    parser.add_argument("--weights", default="pretrained", help="a hub id, in place of the default")


def run(args: Namespace) -> int:
    saved = str(zoo.download(args.network, Path(args.output), args.weights))
    print(f"Saved the weights in {saved}. Copy that to the board, and run there:")
    print(f"python -m graph_examples.{args.network} --weights={shlex.quote(saved)}")
    write_json(args, {"model": args.network, "output": saved})
    return 0
