"""Lists the commands, runs the one that was asked for, and turns errors into an exit status."""

import io
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from graph_examples.cli.parser import Command, CommandParser, ProgramParser
from graph_examples.cli.process import BAD_INPUT, own_process
from graph_examples.report.stale_verdicts import withdrawn_verdicts
from graph_examples.support.errors import GraphExamplesError
from graph_examples.support.notices import print_warning, warnings_to
from graph_examples.support.options import naming_flags

if TYPE_CHECKING:
    from graph_examples.zoo import Network

COMMANDS = {
    "run": "Run a network of the zoo, an .onnx or .tflite file, or an nnpackage",
    "list": "Show the networks of the zoo",
    "inspect": "Show a model's inputs, outputs and operators, and what would fall back",
    "doctor": "Check this machine's processor, OpenCL and targets, and say what is missing",
    "benchmark": "Time networks on targets, types and thread counts",
    "report": "Show and compare the results that benchmark has saved",
    "golden": "Write inputs and expected outputs, to validate another machine with",
    "export": "Write a model as ONNX, TFLite, TOSA or an nnpackage",
    "quantize": "Calibrate a model, and write it in 8 bits",
    "kernels": "Write the kernels that a named GPU or processor would be given",
    "bundle": "Write a folder that runs a model on a board with no Python, and a C library",
    "download": "Save a network's weights, for a board that is offline",
}
# A command is the constant NAME of its module, which is imported only when it is asked for.
_MODULES = {
    "run_command": ("run",),
    "catalogue_commands": ("list", "inspect", "download"),
    "doctor_command": ("doctor",),
    "sweep_commands": ("benchmark", "report"),
    "writing_commands": ("golden", "export", "quantize", "kernels", "bundle"),
}
_PROGRAM = "python -m graph_examples"
_DESCRIPTION = "Run, validate and time neural networks on Cortex-A and Mali boards."
_EPILOG = f"""examples:
  {_PROGRAM} list
  {_PROGRAM}.NETWORK --target=cl --image=cat.ppm --compare-with=ref
  {_PROGRAM} run model.tflite --iterations=20 --profile

COMMAND --help lists a command's flags.
Exit status: 0 success, 1 the output is wrong, 2 bad input or a target that cannot run."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line. Given `argv`, it leaves the process's signals and streams alone."""
    if argv is None:
        return own_process(partial(main, sys.argv[1:]))
    parser = build_parser()
    if not argv:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    words = ["--help"] if argv[0].lower() == "help" else argv
    return _reporting_errors(partial(_execute, parser, words))


def run_network(network: "Network") -> NoReturn:
    """Be the whole program of a network's module."""
    from graph_examples.cli.run_command import network_command

    parser = CommandParser(
        partial(network_command, network),
        prog=f"{_PROGRAM}.{network.name}",
        description=f"Run {network.name}.",
    )
    command = partial(_execute, parser, sys.argv[1:])
    raise SystemExit(own_process(partial(_reporting_errors, command)))


def build_parser() -> ProgramParser:
    parser = ProgramParser(_PROGRAM, _DESCRIPTION, _EPILOG)
    for name, summary in COMMANDS.items():
        parser.add_command(name, summary, partial(load_command, name))
    return parser


def load_command(name: str) -> Command[Any]:
    """Import a command."""
    module = next(module for module, names in _MODULES.items() if name in names)
    command: Command[Any] = getattr(import_module(f"{__package__}.{module}"), name.upper())
    return command


def _execute(parser: ProgramParser | CommandParser, argv: Sequence[str]) -> int:
    is_program = isinstance(parser, ProgramParser)
    with withdrawn_verdicts(
        argv[0].lower() if is_program else "run", argv[1:] if is_program else argv
    ):
        line = parser.read(argv)
        json = line.invocation.json
        from graph_examples.jobs.paths import checked  # Not sooner, or --help would load NumPy.

        with naming_flags(line.flags):
            request = checked(line.request, json, force=json.force)
            with redirect_stdout(io.StringIO() if json.json == "-" else sys.stdout):
                return line.command.run(request, line.invocation)


def _reporting_errors(command: Callable[[], int]) -> int:
    try:
        with warnings_to(print_warning):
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
    except GraphExamplesError as error:
        message = str(error)
    print(f"ERROR: {message}", file=sys.stderr)
    return BAD_INPUT
