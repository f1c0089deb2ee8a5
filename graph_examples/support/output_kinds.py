"""The kinds of file and folder that we write, and how each is told from anything else.

Where a format has room for its writer's name, only a file that bears ours is of the kind. NumPy,
TOSA, PPM and BMP files have none, so there the format alone decides.
"""

import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from graph_examples.support.files import mapped

WRITER = "Written by graph_examples"
_HEAD_BYTES = 1024
# The keys that tell apart the JSON of version 0.1, which did not name its command.
_JSON_KEYS = {
    "run": {"target_requested", "passed"},
    "golden": {"target_requested", "files", "output"},
    "quantize": {"weights", "quantization", "output"},
    "kernels": {"weights", "layers", "files", "output"},
    "bundle": {"weights", "symbol", "output"},
    "export": {"weights", "variant", "output"},
    "inspect": {"weights", "operators"},
    "benchmark": {"format", "cells"},
    "report": {"format", "sweeps"},
    "doctor": {"opencl", "targets", "passed"},
}
_WHOLE_JSON_KEYS = {"list": {"networks"}, "download": {"model", "output"}, "doctor": {"cache"}}


class FileKind(NamedTuple):
    title: str
    holds: Callable[[Path], bool]  # May raise OSError or ValueError for no.


class FolderKind(NamedTuple):
    title: str
    index_file: str | None  # The file without which the folder is not read.
    patterns: tuple[str, ...]  # The names that are known before the work is done.


def _begins(pattern: bytes, path: Path) -> bool:
    with open(path, "rb") as file:
        return bool(re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL))


def _is_signed(pattern: bytes, path: Path) -> bool:
    with mapped(path) as content:
        return _begins(pattern, path) and content.find(WRITER.encode()) >= 0


def _is_json_of(command: str, path: Path) -> bool:
    if not _begins(rb"\s*\{", path):
        return False
    saved = json.loads(path.read_bytes())
    keys = saved.keys() - {"version"}
    likely = [name for name, some in _JSON_KEYS.items() if some <= keys]
    likely += [name for name, whole in _WHOLE_JSON_KEYS.items() if whole == keys]
    return "version" in saved and command == saved.get("command", next(iter(likely), None))


def _zip_members(path: Path) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except zipfile.BadZipFile as error:
        raise ValueError(path) from error


def _is_numpy(path: Path) -> bool:
    if path.suffix.lower() != ".npz":
        return _begins(rb"\x93NUMPY", path)
    return all(name.endswith(".npy") for name in _zip_members(path))


def _is_dump(path: Path) -> bool:
    import h5py

    with h5py.File(path, "r") as file:
        return list(file) == ["value"]


def _is_picture(path: Path) -> bool:
    signed = rb"\x89PNG|\xff\xd8|II\*|MM\0\*|RIFF|GIF8"
    unsigned = {".bmp": rb"BM"} | dict.fromkeys((".ppm", ".pgm", ".pbm", ".pnm"), rb"P6\n\d+ \d+\n")
    if header := unsigned.get(path.suffix.lower()):
        return _begins(header, path)
    return _is_signed(signed, path)


def _is_onnx(path: Path) -> bool:
    """Whether we are its producer. A file of external weights goes by its model."""
    model = path.with_suffix("") if path.suffix == ".data" else path
    return _begins(rb"\x08.\x12\x0egraph_examples", model)


def _is_zipped_package(path: Path) -> bool:
    ours = r"model\.tflite|metadata/(MANIFEST|tc/(input|expected)\.h5)"
    return _is_signed(rb"PK", path) and all(re.fullmatch(ours, n) for n in _zip_members(path))


_PAGE = rb"<!DOCTYPE html>.*default-src 'none'.*<title>(PASS|FAIL|INCOMPLETE): "
_JUNIT = rb'<\?xml [^>]*>\s*<testsuites [^>]*name="graph_examples '
FILE_KINDS = {
    **{
        f"{command} --json": FileKind(f"the JSON of `{command}`", partial(_is_json_of, command))
        for command in _JSON_KEYS | _WHOLE_JSON_KEYS
    },
    "html": FileKind("one of our HTML reports", partial(_begins, _PAGE)),
    "junit": FileKind("one of our JUnit files", partial(_begins, _JUNIT)),
    "sweep csv": FileKind(
        "the CSV of a sweep", partial(_begins, rb"model,variant,target,type,threads,status,")
    ),
    "phases csv": FileKind(
        "the CSV of a run's phases", partial(_begins, rb"Model,Backend,ModelLoad_Time,")
    ),
    "trace": FileKind(
        "one of our traces", partial(_begins, rb'\{"displayTimeUnit": "ms", "traceEvents": \[')
    ),
    "numpy": FileKind("a NumPy file", _is_numpy),
    "dump": FileKind("an HDF5 dump of outputs", _is_dump),
    "picture": FileKind("a picture that we saved", _is_picture),
    ".onnx": FileKind("one of our ONNX exports", _is_onnx),
    ".tflite": FileKind("one of our TFLite exports", partial(_is_signed, rb"....TFL3")),
    ".tosa": FileKind("a TOSA file", partial(_begins, rb"....TOSA")),
    ".zip": FileKind("one of our zipped nnpackages", _is_zipped_package),
}

_TENSOR_FILES = tuple(
    stem + rest for stem in ("input", "expected") for rest in (".h5", ".np[yz]", "_[0-9]*.npy")
)
FOLDER_KINDS = {
    "bundle": FolderKind(
        "a bundle",
        "bundle.json",
        ("bundle.json", "run", "model.bin", "weights.bin", "golden.bin", "example.c", "Makefile"),
    ),
    "golden": FolderKind(
        "goldens", "golden.json", ("golden.json", "calibration_[0-9]*.npz", *_TENSOR_FILES)
    ),
    "layers": FolderKind(
        "a dump of layers", "layers.json", ("layers.json", "[0-9][0-9][0-9][0-9]*_*.npy")
    ),
    "kernels": FolderKind("a listing of kernels", None, ()),
    "checkpoint": FolderKind(
        "a download",
        "model.safetensors",
        ("model.safetensors", "config.json", "preprocessor_config.json"),
    ),
    "nnpackage": FolderKind(
        "an nnpackage",
        "metadata/MANIFEST",
        ("metadata/MANIFEST", "model.tflite", "metadata/tc/input.h5", "metadata/tc/expected.h5"),
    ),
}


def export_kind(path: str | os.PathLike[str]) -> str:
    """Name the kind that an export to this path is of."""
    suffix = Path(path).suffix.lower()
    return "nnpackage" if suffix == ".nnpkg" else suffix
