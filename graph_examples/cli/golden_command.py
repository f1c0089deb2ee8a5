"""The `golden` command."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from accessors.writers import save_arrays
from graph_examples.cli.json_output import VERSION, model_json, session_json
from graph_examples.cli.parser import Command, Invocation
from graph_examples.cli.shared_options import ModelRequest, TargetOptions
from graph_examples.formats.hdf5 import write_tensors
from graph_examples.graph import Array, Tensor
from graph_examples.jobs.inputs import InputOptions
from graph_examples.jobs.running import open_session
from graph_examples.jobs.verdict import read_conversion
from graph_examples.support.files import write_bytes
from graph_examples.support.notices import warn
from graph_examples.support.options import group, output_folder_option
from graph_examples.support.tables import printable

_TENSORS = map("".join, product(("input", "expected"), (".h5", ".np[yz]", "_[0-9]*.npy")))


@dataclass(frozen=True, kw_only=True)
class GoldenRequest(ModelRequest):
    output: str = output_folder_option(
        "gets input.h5, expected.h5 and .npy", "golden.json", *_TENSORS
    )
    inputs: InputOptions = group(InputOptions(), "input (seeded random unless given)")
    where: TargetOptions = group(TargetOptions(target="ref"), "target")


def run(request: GoldenRequest, invocation: Invocation) -> int:
    conversion, inputs = read_conversion(request.source, request.model_options(), request.inputs)
    request.where.warn_of_ignored()
    model = conversion.model
    if inputs.pictures and len(inputs.pictures) > len(inputs.arrays[0]):
        warn(f"The goldens hold only the first {len(inputs.arrays[0])} picture(s). See --batches.")
    with open_session(model, request.where.target, request.where.session) as session:
        outputs = session.run(*inputs.arrays)
        fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    result = model_json(model) | session_json(session) | {"input": inputs.source}
    fault = fault or conversion.narrowing_fault(inputs, "ref" if session.target == "ref" else "cpu")
    if fault:
        print(f"{printable(fault.message)}\nNo goldens were written.")
        invocation.json.write(result | {"files": [], "output": None, "fault": asdict(fault)})
        return 1
    folder = Path(request.output)
    folder.mkdir(parents=True, exist_ok=True)
    files = [
        *_write(folder, "input", model.graph.inputs, inputs.arrays),
        *_write(folder, "expected", model.graph.outputs, outputs),
    ]
    result["files"] = files
    write_bytes(
        folder / "golden.json", json.dumps({"version": VERSION, **result}, indent=1).encode()
    )
    variant = f" ({model.variant} variant)" if model.variant else ""
    print(f"Ran {model.name}{variant} as {model.data_type} on {session.target}")
    print(f"Weights : {model.weights.source}, digest {model.weights.digest}")
    print(f"Wrote {', '.join(files)} and golden.json to {folder}")
    invocation.json.write(result | {"output": request.output, "fault": None})
    return 0


COMMAND = Command(GoldenRequest(), run)


def _write(
    folder: Path, stem: str, tensors: Sequence[Tensor], arrays: Sequence[Array]
) -> list[str]:
    """Write ONE's file and its NumPy twins. Returns their names."""
    write_tensors(folder / f"{stem}.h5", tensors, arrays)
    twins = {f"{stem}.npy": arrays}
    if len(arrays) != 1:
        twins = {f"{stem}_{index}.npy": [array] for index, array in enumerate(arrays)}
        twins[f"{stem}.npz"] = arrays
    for name, content in twins.items():
        save_arrays(folder / name, content)
    return [f"{stem}.h5", *twins]
