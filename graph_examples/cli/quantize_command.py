"""The `quantize` command: `export` in 8 bits, with a report of what that cost."""

from dataclasses import asdict

from graph_examples import jobs
from graph_examples.cli.export_command import ExportRequest
from graph_examples.cli.json_output import model_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.jobs.loading import load_model
from graph_examples.jobs.options import ModelOptions
from graph_examples.quantize.comparison import compare_with_float
from graph_examples.support.errors import InputError
from graph_examples.support.tables import printable


def run(request: ExportRequest, invocation: Invocation) -> int:
    options = request.model
    if options.data_type in ("F32", "F16"):
        raise InputError(f"quantize writes an 8-bit type. Use export for {options.data_type}.")
    model = load_model(request.source, options)
    stored = model.original or model
    if stored.data_type != "F32":
        raise InputError(
            f"{stored.name} is stored as {stored.data_type}, and quantize starts from F32. "
            "Give the F32 model, or write this one as it is with export."
        )
    comparison = compare_with_float(model, rank=True)
    if not (fault := comparison.fault):
        jobs.export(model, request.output, force=invocation.force)
    print(comparison.format(), comparison.summary(), sep="\n\n")
    if comparison.float_layers:
        print(f"Layers in F32: {printable(', '.join(comparison.float_layers))}")
    if fault:
        print(f"{printable(fault.message)}\n{request.output} was not written.")
    else:
        print(f"Wrote {model.name} as {model.data_type} to {request.output}")
    result = {
        "passed": not fault,
        "output": None if fault else request.output,
        "quantization": comparison.json(),
        "fault": asdict(fault) if fault else None,
    }
    invocation.json.write(model_json(model) | result)
    return 1 if fault else 0


COMMAND = Command(ExportRequest(model=ModelOptions(data_type="QASYMM8_SIGNED")), run)
