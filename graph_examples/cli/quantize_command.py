"""The `quantize` command: `export` in 8 bits, with a report of what that cost."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from graph_examples import api
from graph_examples.cli import export_command
from graph_examples.cli.json_output import model_json, write_json
from graph_examples.cli.model_flags import read_model, read_samples
from graph_examples.formats import check_writable_format
from graph_examples.quantize import error_report
from graph_examples.support.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    export_command.add_arguments(parser)
    parser.set_defaults(type="QASYMM8_SIGNED")


def run(args: Namespace) -> int:
    check_writable_format(args.output)
    if not args.type.startswith("Q"):
        raise InputError(f"quantize writes an 8-bit type. Use export for {args.type}.")
    stored = read_model(args)
    if stored.data_type != "F32":
        raise InputError(
            f"{stored.name} is stored as {stored.data_type}, and quantize starts from F32. "
            "Give the F32 model, or write this one as it is with export."
        )
    samples = read_samples(args, stored)
    model = api.convert(stored, args.type, samples)
    report = error_report(stored.graph, model.graph, samples)
    api.export(model, args.output)
    print(report.table(), report.summary(), sep="\n\n")
    print(f"Wrote {model.name} as {model.data_type} to {args.output}")
    write_json(args, model_json(model) | {"output": args.output, "quantization": asdict(report)})
    return 0
