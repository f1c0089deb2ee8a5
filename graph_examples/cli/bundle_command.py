"""The `bundle` command."""

import re
from dataclasses import asdict, dataclass

from graph_examples.backends.base import Options
from graph_examples.backends.compiler import COMPILED_TARGETS, compiler_for
from graph_examples.backends.native.toolchain import GLIBC, require_zig
from graph_examples.bundle.building import PROGRAM, BundleBuilder, with_manifest
from graph_examples.bundle.golden_file import Golden
from graph_examples.cli.json_output import model_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import ModelRequest
from graph_examples.jobs.bundling import compute_golden
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.verdict import read_conversion
from graph_examples.model.description import TensorInfo
from graph_examples.support.limits import megabytes
from graph_examples.support.notices import warn
from graph_examples.support.options import choice, group, option, output_folder_option
from graph_examples.support.outputs import write_folder
from graph_examples.support.tables import printable

_SHAPE_THE_CODE = (
    "threads", "fast_math", "convolution_method", "isa", "device", "cl_tiles", "tuner_file",
)  # fmt: skip


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[a-z](_?[a-z0-9]){0,31}", text):
        raise ValueError(f"'{text}' is no short C name in small letters, such as mobilenet_int8")
    return text


@dataclass(frozen=True, kw_only=True)
class BundleRequest(ModelRequest):
    output: str = output_folder_option("gets run, its data and the library", "bundle")
    machine: str = option("host", "cortex-a76 and so on", "NAME", parse=str.lower)
    target: str | None = option(
        None, "neon, or cl, the default with --gpu", parse=choice(COMPILED_TARGETS)
    )
    gpu: str | None = option(
        None, "mali-g610 and so on; else this machine's", "NAME", parse=str.lower
    )
    name: str | None = option(
        None, "the library defines NAME_network (the model's name)", "NAME", parse=_identifier
    )
    inputs: InputOptions = group(InputOptions(), "the golden's input (seeded random unless given)")
    options: Options = group(Options(), "target", only=_SHAPE_THE_CODE)


def run(request: BundleRequest, invocation: Invocation) -> int:
    target = request.target or ("cl" if request.gpu else "neon")
    require_zig()
    compiler = compiler_for(target, request.options, request.machine, request.gpu)
    conversion, inputs = read_conversion(request.source, request.model, request.inputs)
    model = conversion.model
    if inputs.pictures and len(inputs.pictures) > len(inputs.arrays[0]):
        warn(f"The golden holds only the first {len(inputs.arrays[0])} picture(s). See --batches.")
    builder = BundleBuilder(model, compiler, request.name)
    facts = model_json(model) | {
        "target": target,
        "device": compiler.name,
        "architecture": compiler.architecture,
        "symbol": f"{builder.name}_network",
        "input": inputs.source,
        "inputs": [TensorInfo.of(tensor).json() for tensor in builder.graph.inputs],
        "outputs": [TensorInfo.of(tensor).json() for tensor in builder.graph.outputs],
        "left_to_caller": [node.name for node in builder.division.left.nodes],
    }
    golden = compute_golden(conversion, builder.division, inputs)
    if not isinstance(golden, Golden):
        print(f"{printable(golden.message)}\nNo bundle was written.")
        invocation.json.write(facts | {"files": [], "output": None, "fault": asdict(golden)})
        return 1
    files = builder.runnable(golden) | builder.for_developers()
    write_folder(request.output, "bundle", with_manifest(files, facts), force=invocation.force)
    size = sum(len(piece) for pieces in files.values() for piece in pieces)
    print(printable(f"Bundled {model.name} in {model.data_type} for {compiler.name}"))
    if builder.division.left.nodes:
        given = ", ".join(f"'{tensor.name}'" for tensor in builder.graph.outputs)
        print(printable(f"Detection post-processing is left to the caller, who gets {given}"))
    needs = f"glibc {GLIBC} or newer and OpenCL" if target == "cl" else "nothing else"
    print(f"Wrote {megabytes(size)} to {request.output}")
    print(f"Copy it to {compiler.architecture} Linux, with {needs}, and start ./{PROGRAM} there")
    invocation.json.write(facts | {"files": sorted(files), "output": request.output, "fault": None})
    return 0


COMMAND = Command(BundleRequest(), run)
