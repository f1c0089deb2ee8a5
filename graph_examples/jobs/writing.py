"""Writes a model's goldens, or its bundle. A model that is at fault gets neither."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from accessors.base import FilePath
from accessors.writers import encode_arrays
from graph_examples import check
from graph_examples.backends.base import Options
from graph_examples.backends.compiler import COMPILED_TARGETS, Compiler, compiler_for
from graph_examples.graph import Array, Graph, Tensor
from graph_examples.graph.state import CHECKED_RUNS
from graph_examples.jobs.inputs import Inputs
from graph_examples.jobs.loading import find_narrowing_fault, load_with_inputs, require_real_samples
from graph_examples.jobs.options import Source
from graph_examples.jobs.paths import request_from_keywords
from graph_examples.jobs.request import ModelRequest, TargetOptions
from graph_examples.jobs.result import model_json, session_json
from graph_examples.jobs.running import open_session
from graph_examples.jobs.self_check import SelfCheck
from graph_examples.model.description import Model, TensorInfo
from graph_examples.runtime import Session
from graph_examples.support.errors import Fault, FaultError, InputError
from graph_examples.support.notices import warn
from graph_examples.support.options import (
    choice,
    group,
    number,
    option,
    option_name,
    output_folder_option,
)
from graph_examples.support.outputs import write_folder

Facts = dict[str, Any]
GOLDEN_VERSION = 1
_SHAPE_THE_CODE = (
    "threads", "fast_math", "convolution_method", "isa", "device", "cl_tiles", "tuner_file",
)  # fmt: skip


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[a-z](_?[a-z0-9]){0,31}", text):
        raise ValueError(f"'{text}' is no short C name in small letters, such as mobilenet_int8")
    return text


@dataclass(frozen=True, kw_only=True)
class GoldenRequest(ModelRequest):
    """Asks for a model's inputs, and the outputs that they should give."""

    output: str = output_folder_option("gets input.h5, expected.h5 and .npy", "golden")
    where: TargetOptions = group(TargetOptions(target="ref"), "target")


@dataclass(frozen=True, kw_only=True)
class CompileRequest(ModelRequest):
    """Names a model, and the processor or GPU to compile it for, which need not be present."""

    target: str | None = option(
        None, "neon, or cl, the default with --gpu", parse=choice(COMPILED_TARGETS)
    )
    machine: str = option("host", "cortex-a76 and so on", "NAME", parse=str.lower)
    gpu: str | None = option(
        None, "mali-g610 and so on; else this machine's", "NAME", parse=str.lower
    )
    options: Options = group(Options(), "target", only=_SHAPE_THE_CODE)

    def compiler(self) -> Compiler:
        target = self.target or ("cl" if self.gpu else "neon")
        return compiler_for(target, self.options, self.machine or "host", self.gpu)


@dataclass(frozen=True, kw_only=True)
class BundleRequest(CompileRequest):
    """Asks for a folder that runs a model with no Python."""

    output: str = output_folder_option("gets run, its data and the library", "bundle")
    name: str | None = option(
        None, "the library defines NAME_network (the model's name)", "NAME", parse=_identifier
    )
    min_score: float | None = option(
        None, "of a box (the head's usual one)", "X", parse=number(0, 1)
    )


def write_golden(source: Source, folder: FilePath, **options: Any) -> Facts:
    """Do what the `golden` command does, with its flags as keywords. Returns its JSON."""
    request = request_from_keywords(GoldenRequest(source=source), output=folder, **options)
    return make_golden(request)


def write_bundle(source: Source, folder: FilePath, **options: Any) -> Facts:
    """Do what the `bundle` command does, with its flags as keywords. Returns its JSON."""
    request = request_from_keywords(BundleRequest(source=source), output=folder, **options)
    return make_bundle(request)


def make_golden(request: GoldenRequest) -> Facts:
    """Run a model, and write its inputs and outputs."""
    from graph_examples.quantize.samples import calibration_files

    model, inputs = load_with_inputs(request.source, request.model, request.inputs)
    request.where.warn_of_ignored()
    with open_session(model, request.where.target, request.where.session) as session:
        facts = model_json(model) | session_json(session) | {"input": inputs.source}
        inputs = _golden_inputs(model, inputs, session.graph, check.Arithmetic())
        outputs = session.run(*inputs.arrays)
        _require_sound(model, inputs, session, outputs, facts)
        if session.target != "ref":
            verdict = SelfCheck(model, session, inputs.arrays).judge(outputs)
            if verdict.reason:
                raise FaultError(Fault("wrong", verdict.matches[0].output, verdict.reason), facts)
    files = _encoded("input", model.graph.inputs, inputs.arrays)
    files |= _encoded("expected", model.graph.outputs, outputs)
    samples = calibration_files(model) if model.data_type.startswith("Q") else {}
    facts |= {"files": list(files), "calibration": list(samples)}
    index = json.dumps({"version": GOLDEN_VERSION, **facts}, indent=1).encode()
    write_folder(
        request.output, "golden", files | samples | {"golden.json": index}, force=request.force
    )
    return facts


def make_bundle(request: BundleRequest) -> Facts:
    """Compile a model, compute its golden, and write the folder."""
    from graph_examples.backends.native.toolchain import require_zig
    from graph_examples.bundle.building import BundleBuilder, with_manifest
    from graph_examples.bundle.golden_file import Golden
    from graph_examples.model.heads import unknown_head

    require_zig()
    compiler = request.compiler()
    model, inputs = load_with_inputs(request.source, request.model, request.inputs)
    require_real_samples(model)
    builder = BundleBuilder(model, compiler, request.name, request.min_score)
    if builder.refusal and request.model.picture_settings():
        raise InputError(builder.refusal)
    if model.task == "detect" and not model.head:
        warn(f"The bundle gives outputs, but no boxes. {unknown_head(model)}")
    if request.min_score is not None and model.task != "detect":
        warn(f"{model.name} yields no boxes here, so {option_name('min_score')} is not used.")
    facts = model_json(model) | {
        "task": model.task,
        "head": model.head,
        "target": compiler.target,
        "device": compiler.name,
        "architecture": compiler.architecture,
        "symbol": f"{builder.name}_network",
        "input": inputs.source,
        "inputs": [TensorInfo.of(tensor).json() for tensor in builder.graph.inputs],
        "outputs": [TensorInfo.of(tensor).json() for tensor in builder.graph.outputs],
        **builder.pipeline_json(),
        "left_to_caller": [
            node.name for node in builder.division.left.nodes if not builder.decoder
        ],
    }
    fast_math = compiler.options.fast_math
    arithmetic = check.Arithmetic.on(compiler.target, compiler.native_half, fast_math)
    inputs = _golden_inputs(model, inputs, builder.graph, arithmetic)
    expectation = check.Expectation(builder.graph, inputs.arrays, arithmetic)
    outputs = [] if builder.division.left.nodes else expectation.values
    with Session(builder.division.bundled, "ref") as session:
        _require_sound(model, inputs, session, outputs, facts)
    later = None
    if builder.recurrence.initial:
        later = check.Expectation(
            builder.recurrence.unrolled(CHECKED_RUNS), inputs.arrays, arithmetic
        )
    if expectation.weak and (later is None or later.weak):
        warn(f"The bundle's own check cannot fail. {expectation.weak} Give it another input.")
    golden = Golden(inputs.arrays, expectation, inputs.rows, later)
    files = builder.runnable(golden) | builder.for_developers()
    write_folder(request.output, "bundle", with_manifest(files, facts), force=request.force)
    size = sum(len(piece) for pieces in files.values() for piece in pieces)
    return facts | {"files": sorted(files), "bytes": size}


def _golden_inputs(
    model: Model, inputs: Inputs, graph: Graph, arithmetic: check.Arithmetic
) -> Inputs:
    """Take the user's first batch, or else choose an input on which a check can fail."""
    if inputs.source == "random":
        inputs = replace(inputs, arrays=check.sound_inputs(model, graph, arithmetic))
    if len(inputs.pictures) > (batch := inputs.rows or 0):
        warn(f"The golden holds only the first {batch} picture(s). See {option_name('batches')}.")
    return inputs


def _require_sound(
    model: Model, inputs: Inputs, session: Session, outputs: Sequence[Array], facts: Facts
) -> None:
    """Refuse a model that no board could get right."""
    fault = check.find_non_finite(model, session, inputs.arrays, outputs)
    if fault := fault or find_narrowing_fault(model, inputs):
        raise FaultError(fault, facts)


def _encoded(stem: str, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> dict[str, bytes]:
    """Make ONE's file, and the same as NumPy's."""
    from graph_examples.formats.hdf5 import encode_tensors

    numpy = {f"{stem}.npy": arrays}
    if len(arrays) != 1:
        numpy = {f"{stem}_{index}.npy": [array] for index, array in enumerate(arrays)}
        numpy[f"{stem}.npz"] = arrays
    files = {name: encode_arrays(name, content) for name, content in numpy.items()}
    return {f"{stem}.h5": encode_tensors(tensors, arrays), **files}
