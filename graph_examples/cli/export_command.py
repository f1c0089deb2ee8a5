"""The `export` command."""

from dataclasses import dataclass
from glob import escape
from pathlib import Path

from graph_examples import jobs
from graph_examples.cli.json_output import model_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import ModelRequest
from graph_examples.formats import check_writable_format
from graph_examples.jobs.loading import load_model
from graph_examples.support.options import Files, option
from graph_examples.support.output_kinds import export_kind


def _exported_files(path: str, _: object) -> Files:
    check_writable_format(path)
    file, kind = Path(path), export_kind(path)
    beside = [f"{escape(file.name)}.data"] if kind == ".onnx" else []
    return Files(path, file.parent, beside, written=True, kind=kind)


@dataclass(frozen=True, kw_only=True)
class ExportRequest(ModelRequest):
    output: str = option(
        "",
        ".onnx, .tflite, .tosa or .nnpkg",
        "FILE",
        flags=("-o", "--output"),
        files=_exported_files,
        required=True,
    )


def run(request: ExportRequest, invocation: Invocation) -> int:
    model = load_model(request.source, request.model)
    jobs.export(model, request.output, force=invocation.force)
    print(f"Wrote {model.name} as {model.data_type} to {request.output}")
    invocation.json.write(model_json(model) | {"output": request.output})
    return 0


COMMAND = Command(ExportRequest(), run)
