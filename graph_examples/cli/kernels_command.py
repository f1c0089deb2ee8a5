"""The `kernels` command."""

from dataclasses import dataclass

from graph_examples.backends.base import Options
from graph_examples.backends.compiler import COMPILED_TARGETS, compiler_for
from graph_examples.cli.json_output import model_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import ModelRequest
from graph_examples.jobs.compiling import list_kernels
from graph_examples.jobs.loading import load_model
from graph_examples.support.notices import warn
from graph_examples.support.options import choice, group, option, output_folder_option
from graph_examples.support.outputs import write_folder

_SHAPE_THE_CODE = ("threads", "fast_math", "convolution_method", "device", "cl_tiles")


@dataclass(frozen=True, kw_only=True)
class KernelsRequest(ModelRequest):
    output: str = output_folder_option("gets the files", "kernels")
    target: str | None = option(
        None, "neon, or cl, the default with --gpu", parse=choice(COMPILED_TARGETS)
    )
    machine: str = option("host", "cortex-a76 and so on", "NAME", parse=str.lower)
    gpu: str | None = option(
        None, "mali-g610 and so on; else this machine's", "NAME", parse=str.lower
    )
    options: Options = group(Options(), "target", only=_SHAPE_THE_CODE)


def run(request: KernelsRequest, invocation: Invocation) -> int:
    target, options = request.target or ("cl" if request.gpu else "neon"), request.options
    compiler = compiler_for(target, options, request.machine or "host", request.gpu)
    model = load_model(request.source, request.model)
    listing = list_kernels(model.graph, compiler)
    files = {name: text.encode() for name, text in listing.files.items()}
    write_folder(request.output, "kernels", files, force=invocation.force)
    if listing.elsewhere:
        warn(f"{len(listing.elsewhere)} layer(s), from '{listing.elsewhere[0]}', run elsewhere.")
    print(
        f"Wrote {len(listing.files)} kernels of {model.name} in {model.data_type}, "
        f"for {compiler.name}, to {request.output}"
    )
    result = {
        "target": target,
        "device": compiler.name,
        "output": request.output,
        "files": list(listing.files),
        "layers": listing.layers,
        "fallback_nodes": listing.elsewhere,
    }
    invocation.json.write(model_json(model) | result)
    return 0


COMMAND = Command(KernelsRequest(), run)
