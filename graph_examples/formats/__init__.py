"""Readers and writers of model and tensor files. Each format is imported when it is first used."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from numpy.typing import ArrayLike

from graph_examples.formats import nnpackage
from graph_examples.formats.identify import SUFFIXES, identify, read_whole
from graph_examples.formats.nnpackage import Goldens, MakeGoldens
from graph_examples.formats.tflite import DEFAULT_SIGNATURE
from graph_examples.graph import Graph, ops
from graph_examples.graph.state import has_state
from graph_examples.support.errors import InputError
from graph_examples.support.files import write_bytes

__all__ = [
    "DEFAULT_SIGNATURE",
    "Goldens",
    "check_writable_format",
    "is_model_path",
    "read_goldens",
    "read_model",
    "read_signatures",
    "write_model",
]

FilePath = str | os.PathLike[str]
InputShapes = Mapping[str | None, Sequence[int]]


def is_model_path(text: FilePath) -> bool:
    """Whether a command's MODEL means a file or a package, and not a network's name."""
    path = Path(text)
    exists = os.path.isfile(path) or os.path.exists(path / nnpackage.MANIFEST)
    return exists or path.suffix.lower() in SUFFIXES or os.sep in os.fspath(text)


def read_model(
    path: FilePath,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    fixed_inputs: Mapping[str, ArrayLike] | None = None,
) -> Graph:
    """Read an ONNX or TFLite file, or an nnpackage.

    `input_shapes` resizes named inputs, `fixed_inputs` makes them constants, and `signature`
    chooses among a TFLite model's.
    """
    if identify(Path(path)) != "ONNX":
        from graph_examples.formats.tflite.read import read_tflite

        return read_tflite(*_tflite_content(path), input_shapes, signature, fixed_inputs)
    if signature is not None:
        raise InputError(f"{path} is an ONNX file, which has no signatures. Leave out --signature.")
    from graph_examples.formats.onnx import read_onnx

    return read_onnx(path, input_shapes, fixed_inputs)


def read_signatures(path: FilePath) -> list[str]:
    """Name a model file's signatures. Only TFLite has any."""
    if identify(Path(path)) == "ONNX":
        return []
    from graph_examples.formats.tflite.read.records import signature_names

    content, source = _tflite_content(path)
    try:
        return signature_names(content)
    except InputError as error:
        raise InputError(f"Cannot read {source}. {error}") from error


def _tflite_content(path: FilePath) -> tuple[bytes, str]:
    """Return the TFLite model in a file or a package, and what errors call it."""
    if identify(Path(path)) == "nnpackage":
        return nnpackage.read_default_model(Path(path))
    return read_whole(Path(path)), os.fspath(path)


def read_goldens(
    path: FilePath, input_shapes: InputShapes | None = None, signature: str | None = None
) -> Goldens | None:
    """Read the test case in an nnpackage's `metadata/tc`. Other models have none."""
    if identify(Path(path)) != "nnpackage":
        return None
    return nnpackage.read_goldens(Path(path), lambda: read_model(path, input_shapes, signature))


def check_writable_format(path: FilePath) -> None:
    if Path(path).suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot tell the format of {path} from its name. End it in .onnx, .tflite, .tosa, "
            ".nnpkg (a folder) or .nnpkg.zip."
        )


def write_model(
    graph: Graph, path: FilePath, goldens: MakeGoldens | None = None, *, force: bool = False
) -> None:
    """Write the format that the suffix names. An nnpackage stores what `goldens` makes."""
    from graph_examples.support.output_kinds import export_kind
    from graph_examples.support.outputs import require_replaceable

    check_writable_format(path)
    require_replaceable(path, export_kind(path), force)
    kind = SUFFIXES[Path(path).suffix.lower()]
    if any(isinstance(n.op, ops.Opaque) and n.op.runtime == "litert" for n in graph.nodes):
        raise InputError(
            "Only litert can run some of this model, so it cannot be exported. Use its file."
        )
    if has_state(graph):
        raise InputError("This model keeps state, which no export can hold. Use its file.")
    if kind == "ONNX":
        from graph_examples.formats.onnx import write_onnx

        require_replaceable(f"{os.fspath(path)}.data", ".onnx", force)
        write_onnx(graph, path)
    elif kind == "TOSA":
        from graph_examples.formats.tosa import to_tosa

        write_bytes(path, to_tosa(graph))
    elif kind == "TFLite":
        from graph_examples.formats.tflite.write import to_tflite

        write_bytes(path, to_tflite(graph))
    else:
        nnpackage.write_package(graph, Path(path), goldens, force)
