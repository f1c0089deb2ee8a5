"""Tells what a model file is from its first bytes, and refuses one whose name says otherwise."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from graph_examples.support.errors import InputError
from graph_examples.support.limits import MAX_MODEL_BYTES, megabytes, require_memory

SUFFIXES = {
    ".onnx": "ONNX",
    ".tflite": "TFLite",
    ".tosa": "TOSA",
    ".nnpkg": "nnpackage",
    ".zip": "nnpackage",
}
_HEAD_BYTES = 64
_SIGNATURES = (
    (4, b"TFL3", "TFLite"),
    (4, b"TOSA", "TOSA"),
    (4, b"CIR0", "Circle"),
    (4, b"ORTM", "ORT"),
    (0, b"PK\x03\x04", "nnpackage"),
    (0, b"PK\x05\x06", "nnpackage"),
    (0, b"version https://git-lfs", "LFS"),
    (0, b"<", "HTML"),
    (0, b"\x08", "ONNX"),  # Protobuf has no signature, but writers put the IR version first.
)
_UNREADABLE = {
    "TOSA": "is a TOSA file, which can be written but not read. Give the model it was made from.",
    "Circle": "is a Circle model, which cannot be read. Give the TFLite file it was made from.",
    "ORT": "is in ONNX Runtime's own format. Give the .onnx file that it was made from.",
    "LFS": "is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.",
    "HTML": "is a web page, not a model. Download the raw file.",
}


def identify(path: Path) -> str:
    """Tell whether a path holds ONNX, TFLite or an nnpackage."""
    with reading(path):
        if path.is_dir():
            return "nnpackage"
        file_size(path)
        with open(path, "rb") as file:
            head = file.read(_HEAD_BYTES)
    return identify_content(head, str(path), SUFFIXES.get(path.suffix.lower()))


def identify_content(content: bytes, source: str, claimed: str | None) -> str:
    """Tell a model's format from its first bytes.

    `claimed` is the format that the file's name or its package gives it, if any.
    """
    if not content:
        raise InputError(f"{source} is empty. Download or export the model again.")
    found = next((kind for at, mark, kind in _SIGNATURES if content.startswith(mark, at)), None)
    if found in _UNREADABLE:
        raise InputError(f"{source} {_UNREADABLE[found]}")
    if found and claimed and found != claimed:
        suffix = next(suffix for suffix, kind in SUFFIXES.items() if kind == found)
        raise InputError(
            f"{source} is labelled {claimed}, but its content looks like {found}. "
            f"Give it the suffix {suffix} if that is right, or else fetch the model again."
        )
    if found or claimed == "ONNX":
        return found or "ONNX"
    raise InputError(
        f"{source} is no {claimed or 'ONNX, TFLite or nnpackage'} model, or is cut off or "
        "damaged. Check the path, or fetch the model again."
    )


def read_whole(path: Path, limit: int = MAX_MODEL_BYTES) -> bytes:
    with reading(path):
        check_size(str(path), file_size(path), limit)
        return path.read_bytes()


def check_size(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source} takes {megabytes(size)}, and the limit is {megabytes(limit)}.")
    require_memory(f"Reading {source}", content=size)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def file_size(path: Path) -> int:
    with reading(path):
        status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is not a regular file. Save the model to one, and give that.")
    return status.st_size
