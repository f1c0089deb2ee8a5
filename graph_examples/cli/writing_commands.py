"""The commands that write a model: `export`, `quantize`, `golden`, `bundle` and `kernels`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import wraps
from glob import escape
from pathlib import Path
from typing import TypeVar

from graph_examples.cli.parser import Command, Invocation
from graph_examples.formats import check_writable_format
from graph_examples.jobs.loading import find_narrowing_fault, require_real_samples
from graph_examples.jobs.options import ModelOptions
from graph_examples.jobs.request import ModelRequest
from graph_examples.jobs.result import model_json
from graph_examples.jobs.running import write_export
from graph_examples.jobs.writing import (
    BundleRequest,
    CompileRequest,
    Facts,
    GoldenRequest,
    make_bundle,
    make_golden,
)
from graph_examples.model.description import Model
from graph_examples.support.errors import FaultError, InputError
from graph_examples.support.limits import megabytes
from graph_examples.support.options import Files, option, output_folder_option
from graph_examples.support.output_kinds import export_kind
from graph_examples.support.outputs import write_folder
from graph_examples.support.tables import counted, printable


def _exported_files(path: str, _: object) -> Files:
    check_writable_format(path)
    file, kind = Path(path), export_kind(path)
    beside = [f"{escape(file.name)}.data"] if kind == ".onnx" else []
    return Files(path, file.parent, beside, written=True, kind=kind)


@dataclass(frozen=True, kw_only=True)
class ExportRequest(ModelRequest):
    """Asks for a model as a file."""

    output: str = option(
        "",
        ".onnx, .tflite, .tosa or .nnpkg",
        "FILE",
        flags=("-o", "--output"),
        files=_exported_files,
        required=True,
    )


@dataclass(frozen=True, kw_only=True)
class KernelsRequest(CompileRequest):
    """Asks for the text of a model's kernels."""

    output: str = output_folder_option("gets the files", "kernels")


Request = TypeVar("Request", ExportRequest, GoldenRequest, BundleRequest, KernelsRequest)


def _reporting(write: Callable[[Request], Facts]) -> Callable[[Request, Invocation], int]:
    """Make a command of a function that writes, and that refuses a model which is at fault."""

    @wraps(write)
    def run(request: Request, invocation: Invocation) -> int:
        try:
            facts = write(request) | {"output": request.output, "fault": None}
        except FaultError as error:
            print(printable(str(error)), f"{request.output} was not written.", sep="\n")
            facts = error.facts | {"files": [], "output": None, "fault": asdict(error.fault)}
        invocation.json.write(facts | {"passed": not facts["fault"]})
        return 1 if facts["fault"] else 0

    return run


def export(request: ExportRequest) -> Facts:
    model = request.load()
    require_real_samples(model)
    return _export(model, request, model_json(model))


def quantize(request: ExportRequest) -> Facts:
    from graph_examples.quantize.comparison import compare_with_float

    if (data_type := request.model.data_type) in ("F32", "F16"):
        raise InputError(f"quantize writes an 8-bit type. Use export for {data_type}.")
    model = request.load()
    if model.original is None:
        raise InputError(
            f"{model.name} is stored as {model.data_type}, and quantize starts from F32. "
            "Give the F32 model, or write this one as it is with export."
        )
    require_real_samples(model)
    comparison = compare_with_float(model, rank=True)
    print(comparison.format(), comparison.summary(), sep="\n\n")
    if comparison.float_layers:
        print(f"Layers in F32: {printable(', '.join(comparison.float_layers))}")
    return _export(model, request, model_json(model) | {"quantization": comparison.json()})


def golden(request: GoldenRequest) -> Facts:
    facts = make_golden(request)
    name = f"{facts['model']} ({facts['variant']} variant)" if facts["variant"] else facts["model"]
    print(printable(f"Ran {name} as {facts['type']} on {facts['target']}"))
    print("Weights : {source}, digest {digest}".format(**facts["weights"]))
    print(f"Wrote {', '.join(facts['files'])} and golden.json to {request.output}")
    return facts


def bundle(request: BundleRequest) -> Facts:
    from graph_examples.backends.native.toolchain import GLIBC

    facts = make_bundle(request)
    print(printable("Bundled {model} in {type} for {device}".format(**facts)))
    if facts["left_to_caller"]:
        given = ", ".join(f"'{tensor['name']}'" for tensor in facts["outputs"])
        print(printable(f"Detection post-processing is left to the caller, who gets {given}"))
    needs = f"glibc {GLIBC} or newer and OpenCL" if facts["target"] == "cl" else "nothing else"
    print(f"Wrote {megabytes(facts['bytes'])} to {request.output}")
    print(f"Copy it to {facts['architecture']} Linux, with {needs}, and start ./run there")
    return facts


def kernels(request: KernelsRequest) -> Facts:
    from graph_examples.jobs.compiling import list_kernels

    compiler, model = request.compiler(), request.load()
    listing = list_kernels(model.graph, compiler)
    files = {name: text.encode() for name, text in listing.files.items()}
    write_folder(request.output, "kernels", files, force=request.force)
    subject = f"{model.name} in {model.data_type}, for {compiler.name}"
    print(printable(f"Wrote {len(files)} kernels of {subject}, to {request.output}"))
    if others := listing.elsewhere:
        print(printable(f"{counted(len(others), 'layer')}, from '{others[0]}', run elsewhere"))
    return model_json(model) | {
        "target": compiler.target,
        "device": compiler.name,
        "files": list(listing.files),
        "layers": listing.layers,
        "fallback_nodes": listing.elsewhere,
    }


EXPORT = Command(ExportRequest(), _reporting(export))
QUANTIZE = Command(
    ExportRequest(model=ModelOptions(data_type="QASYMM8_SIGNED")), _reporting(quantize)
)
GOLDEN = Command(GoldenRequest(), _reporting(golden))
BUNDLE = Command(BundleRequest(), _reporting(bundle))
KERNELS = Command(KernelsRequest(), _reporting(kernels))


def _export(model: Model, request: ExportRequest, facts: Facts) -> Facts:
    if fault := find_narrowing_fault(model):
        raise FaultError(fault, facts)
    write_export(model, request.output, force=request.force)
    print(printable(f"Wrote {model.name} as {model.data_type} to {request.output}"))
    return facts
