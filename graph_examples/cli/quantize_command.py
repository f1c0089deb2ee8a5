"""The `quantize` command: `export` in 8 bits, with a report of what that cost."""

from collections.abc import Sequence
from dataclasses import asdict

from graph_examples import jobs
from graph_examples.cli.export_command import ExportRequest
from graph_examples.cli.json_output import model_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.run_result import format_layer_errors
from graph_examples.jobs.loading import read_samples, read_stored
from graph_examples.jobs.options import ModelOptions
from graph_examples.quantize import error_report
from graph_examples.quantize.harm import LayerHarm, rank_layers
from graph_examples.quantize.precision import float_layers
from graph_examples.quantize.soundness import find_fault
from graph_examples.support.errors import InputError
from graph_examples.support.tables import format_table

_LAYERS_RANKED = 10


def run(request: ExportRequest, invocation: Invocation) -> int:
    options = request.model_options()
    if options.data_type in ("F32", "F16"):
        raise InputError(f"quantize writes an 8-bit type. Use export for {options.data_type}.")
    stored = read_stored(request.source, options)
    if stored.data_type != "F32":
        raise InputError(
            f"{stored.name} is stored as {stored.data_type}, and quantize starts from F32. "
            "Give the F32 model, or write this one as it is with export."
        )
    samples = read_samples(stored, options)
    model = jobs.convert(stored, options.data_type, samples)
    report = error_report(stored.graph, model.graph, samples)
    ranking = rank_layers(stored.graph, model.graph, samples)
    fault = find_fault(stored.graph, model.graph, samples, target="neon")
    if not fault:
        jobs.export(model, request.output, force=invocation.force)
    kept = float_layers(model.graph)
    print(format_layer_errors(report), _ranking_table(ranking), report.summary(), sep="\n\n")
    if kept:
        print(f"Layers in F32: {', '.join(kept)}")
    if fault:
        print(f"{fault.message}\n{request.output} was not written.")
    else:
        print(f"Wrote {model.name} as {model.data_type} to {request.output}")
    quantization = asdict(report) | {"ranking": list(map(asdict, ranking)), "float_layers": kept}
    result = {
        "passed": not fault,
        "output": None if fault else request.output,
        "quantization": quantization,
        "fault": asdict(fault) if fault else None,
    }
    invocation.json.write(model_json(model) | result)
    return 1 if fault else 0


COMMAND = Command(ExportRequest(model=ModelOptions(data_type="QASYMM8_SIGNED")), run)


def _ranking_table(ranking: Sequence[LayerHarm]) -> str:
    rows = ([row.name, f"{row.own:.4f}", f"{row.harm:.4f}"] for row in ranking[:_LAYERS_RANKED])
    return format_table(["Most harmful layers", "Own error", "Harm to output"], rows, "<>>")
