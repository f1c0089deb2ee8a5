"""Finds the command, runs it, and turns its errors into an exit status."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from graph_examples.cli.flags import Parser, output_file, version
from graph_examples.cli.process import BAD_INPUT, own_process
from graph_examples.support.errors import GraphExamplesError, InputError

if TYPE_CHECKING:
    from graph_examples.zoo import Network

COMMANDS = {
    "run": "Run a network of the zoo, an .onnx or .tflite file, or an nnpackage",
    "list": "Show the networks of the zoo",
    "doctor": "Check this machine's processor, OpenCL and targets, and say what is missing",
    "benchmark": "Time networks on targets, types and thread counts",
    "golden": "Write inputs and expected outputs, to validate another machine with",
    "export": "Write a model as ONNX, TFLite, TOSA or an nnpackage",
    "quantize": "Calibrate a model, and write it in 8 bits",
    "kernels": "Write the kernels that a named GPU or processor would be given",
    "download": "Save a network's weights, for a board that is offline",
}
_PROGRAM = "python -m graph_examples"
_HELP = """usage: {program} COMMAND [flags]
       {program}.NETWORK [flags]

Run, validate and time neural networks on Cortex-A and Mali boards.

commands:
{commands}

examples:
  {program}.resnet50 --image=cat.ppm
  {program}.resnext50 --target=cl --image=cat.ppm --compare-with=ref
  {program} run model.tflite --iterations=20 --profile

COMMAND --help lists a command's flags, and --version prints the version.
Exit status: 0 success, 1 the output is wrong, 2 bad input or a target that cannot run."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line. Given `argv`, it leaves the process's signals and streams alone."""
    if argv is None:
        return own_process(partial(main, sys.argv[1:]))
    return _reporting_errors(partial(_choose, list(argv)))


def run_network(network: "Network") -> NoReturn:
    """The whole program of a network's module."""
    command = partial(_execute, "run", sys.argv[1:], network)
    raise SystemExit(own_process(partial(_reporting_errors, command)))


def build_parser(command: str, network: "Network | None" = None) -> Parser:
    module = import_module(f"{__package__}.{command}_command")
    if network:
        parser = Parser(f"{_PROGRAM}.{network.name}", f"Run {network.name}.")
        module.add_arguments(parser, network)
    else:
        parser = Parser(f"{_PROGRAM} {command}", f"{COMMANDS[command]}.")
        module.add_arguments(parser)
    parser.add_argument(
        "--json",
        metavar="FILE",
        type=lambda text: text if text == "-" else output_file(text),
        help="write the result for scripts; - is stdout, and silences the rest",
    )
    parser.set_defaults(command=module.run, program=parser.prog)
    return parser


def _choose(argv: list[str]) -> int:
    first = argv[0].lower() if argv else "--help"
    if first in COMMANDS:
        return _execute(first, argv[1:])
    if first in ("--help", "-h", "help"):
        rows = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
        text = _HELP.format(program=_PROGRAM, commands=rows)
        print(text, file=sys.stdout if argv else sys.stderr)
        return 0 if argv else BAD_INPUT
    if first == "--version":
        print(version())
        return 0
    raise InputError(
        f"There is no command '{argv[0]}'. Choose from {', '.join(COMMANDS)}; "
        f"a model runs with '{_PROGRAM} run MODEL'."
    )


def _execute(command: str, argv: Sequence[str], network: "Network | None" = None) -> int:
    from graph_examples.cli.paths import check_paths

    parser = build_parser(command, network)
    args = parser.read(argv)
    check_paths(command, parser, args)
    args.stdout = sys.stdout
    with redirect_stdout(io.StringIO() if args.json == "-" else sys.stdout):
        return int(args.command(args))


def _reporting_errors(command: Callable[[], int]) -> int:
    try:
        return command()
    except SystemExit as done:  # After --help or --version.
        return int(done.code or 0)
    except BrokenPipeError:
        raise
    except MemoryError:
        message = "The machine ran out of memory. Use a smaller batch, image or data type."
    except OSError as error:
        place = f" with {error.filename}" if error.filename else ""
        message = f"The system reports a problem{place}: {error.strerror or error}."
    except (GraphExamplesError, ValueError) as error:
        from accessors import AccessorError  # Late, since --help needs no NumPy.

        if not isinstance(error, GraphExamplesError | AccessorError):
            raise
        message = str(error)
    print(f"ERROR: {message}", file=sys.stderr)
    return BAD_INPUT
