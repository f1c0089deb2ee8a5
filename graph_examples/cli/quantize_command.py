"""The `quantize` command: `export` in 8 bits, with a report of what that cost."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict

from graph_examples import api
from graph_examples.cli import export_command
from graph_examples.cli.json_output import model_json, write_json
from graph_examples.cli.model_flags import read_model, read_samples
from graph_examples.formats import check_writable_format
from graph_examples.quantize import error_report
from graph_examples.quantize.harm import LayerHarm, rank_layers
from graph_examples.quantize.precision import float_layers
from graph_examples.quantize.soundness import find_fault
from graph_examples.support.errors import InputError

_LAYERS_RANKED = 10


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
    ranking = rank_layers(stored.graph, model.graph, samples)
    fault = find_fault(stored.graph, model.graph, samples, target="neon")
    if not fault:
        api.export(model, args.output)
    kept = float_layers(model.graph)
    print(report.table(), _ranking_table(ranking), report.summary(), sep="\n\n")
    if kept:
        print(f"Layers in F32: {', '.join(kept)}")
    if fault:
        print(f"{fault.message}\n{args.output} was not written.")
    else:
        print(f"Wrote {model.name} as {model.data_type} to {args.output}")
    quantization = asdict(report) | {"ranking": list(map(asdict, ranking)), "float_layers": kept}
    result = {
        "passed": not fault,
        "output": None if fault else args.output,
        "quantization": quantization,
        "fault": asdict(fault) if fault else None,
    }
    write_json(args, model_json(model) | result)
    return 1 if fault else 0


def _ranking_table(ranking: Sequence[LayerHarm]) -> str:
    title, worst = "Most harmful layers", ranking[:_LAYERS_RANKED]
    width = max(len(name) for name in (title, *(row.name for row in worst)))
    rows = (f"{row.name:<{width}}  {row.own:9.4f}  {row.harm:14.4f}" for row in worst)
    return "\n".join([f"{title:<{width}}  Own error  Harm to output", *rows])
