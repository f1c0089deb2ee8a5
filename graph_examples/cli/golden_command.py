"""The `golden` command."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from accessors.writers import save_arrays
from graph_examples.cli.conversion import read_conversion
from graph_examples.cli.flags import output_folder
from graph_examples.cli.input_flags import add_input_arguments
from graph_examples.cli.json_output import VERSION, model_json, session_json, write_json
from graph_examples.cli.model_flags import add_model_arguments
from graph_examples.cli.target_flags import add_target_arguments, open_session
from graph_examples.formats.hdf5 import write_tensors
from graph_examples.graph import Array, Tensor
from graph_examples.measure.tables import printable
from graph_examples.support.files import write_bytes
from graph_examples.support.notices import warn


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="DIR",
        type=output_folder,
        required=True,
        help="gets input.h5, expected.h5 and .npy",
    )
    add_input_arguments(parser)
    add_target_arguments(parser, default="ref")


def run(args: Namespace) -> int:
    conversion, inputs = read_conversion(args)
    model = conversion.model
    if inputs.pictures and len(inputs.pictures) > len(inputs.arrays[0]):
        warn(f"The goldens hold only the first {len(inputs.arrays[0])} picture(s). See --batches.")
    with open_session(model, args) as session:
        outputs = session.run(*inputs.arrays)
        fault = conversion.non_finite_fault(session, inputs.arrays, outputs)
    result = model_json(model) | session_json(session) | {"input": inputs.source}
    fault = fault or conversion.narrowing_fault(inputs, "ref" if session.target == "ref" else "cpu")
    if fault:
        print(f"{printable(fault.message)}\nNo goldens were written.")
        write_json(args, result | {"files": [], "output": None, "fault": asdict(fault)})
        return 1
    folder = Path(args.output)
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
    write_json(args, result | {"output": args.output, "fault": None})
    return 0


def _write(
    folder: Path, stem: str, tensors: Sequence[Tensor], arrays: Sequence[Array]
) -> list[str]:
    """ONE's file and its NumPy twins. Returns their names."""
    write_tensors(folder / f"{stem}.h5", tensors, arrays)
    twins = {f"{stem}.npy": arrays}
    if len(arrays) != 1:
        twins = {f"{stem}_{index}.npy": [array] for index, array in enumerate(arrays)}
        twins[f"{stem}.npz"] = arrays
    for name, content in twins.items():
        save_arrays(folder / name, content)
    return [f"{stem}.h5", *twins]
