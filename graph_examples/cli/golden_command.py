"""The `golden` command."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from accessors.writers import encode_arrays
from graph_examples.cli.json_output import VERSION, model_json, session_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import ModelRequest, TargetOptions
from graph_examples.formats.hdf5 import encode_tensors
from graph_examples.graph import Array, Tensor
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.running import open_session
from graph_examples.jobs.verdict import read_conversion
from graph_examples.support.notices import warn
from graph_examples.support.options import group, output_folder_option
from graph_examples.support.outputs import write_folder
from graph_examples.support.tables import printable


@dataclass(frozen=True, kw_only=True)
class GoldenRequest(ModelRequest):
    output: str = output_folder_option("gets input.h5, expected.h5 and .npy", "golden")
    inputs: InputOptions = group(InputOptions(), "input (seeded random unless given)")
    where: TargetOptions = group(TargetOptions(target="ref"), "target")


def run(request: GoldenRequest, invocation: Invocation) -> int:
    conversion, inputs = read_conversion(request.source, request.model, request.inputs)
    request.where.warn_of_ignored()
    model = conversion.model
    if inputs.pictures and len(inputs.pictures) > len(inputs.arrays[0]):
        warn(f"The goldens hold only the first {len(inputs.arrays[0])} picture(s). See --batches.")
    with open_session(model, request.where.target, request.where.session) as session:
        outputs = session.run(*inputs.arrays)
        fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    result = model_json(model) | session_json(session) | {"input": inputs.source}
    fault = fault or conversion.narrowing_fault(inputs)
    if fault:
        print(f"{printable(fault.message)}\nNo goldens were written.")
        invocation.json.write(result | {"files": [], "output": None, "fault": asdict(fault)})
        return 1
    files = _encoded("input", model.graph.inputs, inputs.arrays)
    files |= _encoded("expected", model.graph.outputs, outputs)
    result["files"] = list(files)
    index = {"golden.json": json.dumps({"version": VERSION, **result}, indent=1).encode()}
    write_folder(request.output, "golden", files | index, force=invocation.force)
    variant = f" ({model.variant} variant)" if model.variant else ""
    print(f"Ran {model.name}{variant} as {model.data_type} on {session.target}")
    print(f"Weights : {model.weights.source}, digest {model.weights.digest}")
    print(f"Wrote {', '.join(files)} and golden.json to {request.output}")
    invocation.json.write(result | {"output": request.output, "fault": None})
    return 0


COMMAND = Command(GoldenRequest(), run)


def _encoded(stem: str, tensors: Sequence[Tensor], arrays: Sequence[Array]) -> dict[str, bytes]:
    """Make ONE's file, and the same as NumPy's."""
    numpy = {f"{stem}.npy": arrays}
    if len(arrays) != 1:
        numpy = {f"{stem}_{index}.npy": [array] for index, array in enumerate(arrays)}
        numpy[f"{stem}.npz"] = arrays
    files = {name: encode_arrays(name, content) for name, content in numpy.items()}
    return {f"{stem}.h5": encode_tensors(tensors, arrays), **files}
