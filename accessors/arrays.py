"""Reads .npy and .npz files, told apart by content.

Nothing is unpickled, and a header is checked against the file's size before anything is allocated.
"""

import io
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from accessors.base import AccessorError, Array, FilePath, Shape, unreadable

Item = TypeVar("Item")
MAX_ELEMENTS = 2**31 - 1
MAX_ARCHIVE_BYTES = 8 * 2**30
_MAX_HEADER_BYTES = 10_000
_CHUNK_BYTES = 2**24
_SAVE_AGAIN = "Save it again with numpy.save."
_LIKELY_ORDERS = {
    (2, 3, 1, 0): "TensorFlow's HWIO weights, where OIHW is needed",
    (0, 2, 3, 1): "channels last (NHWC or OHWI), where channels first is needed",
    (0, 3, 1, 2): "channels first (NCHW or OIHW), where channels last is needed",
    (1, 2, 0): "channels last (HWC), where channels first is needed",
    (2, 0, 1): "channels first (CHW), where channels last is needed",
    (1, 0): "a transposed matrix (TensorFlow stores dense weights as in × out)",
}


@dataclass(frozen=True)
class ArrayHeader:
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool = False


def is_array_file(path: FilePath) -> bool:
    """By content; by suffix for a file that is absent or damaged, so that the error fits it."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if file.read(6) == np.lib.format.MAGIC_PREFIX:
                    return True
    return os.fspath(path).lower().endswith((".npy", ".npz"))


def read_header(path: FilePath) -> ArrayHeader:
    """The shape and type of a file's only array, without reading its values."""
    return _only(path, [header for header, _ in _entries(path)])


def read_arrays(path: FilePath) -> list[Array]:
    """Every array of a file in stored order, each C-ordered and in native byte order."""
    return [_values(path, header, stream) for header, stream in _entries(path)]


def read_array(path: FilePath) -> Array:
    return _only(path, read_arrays(path))


def load_tensors(path: FilePath, wanted: Sequence[tuple[Shape, DTypeLike]]) -> list[Array]:
    """A file's arrays in order, as tensors of these shapes and types."""
    arrays = read_arrays(path)
    check_count(len(arrays), len(wanted), path)
    return [fit_array(array, *one, path) for array, one in zip(arrays, wanted, strict=True)]


def fit_array(array: Array, shape: Shape, dtype: DTypeLike, source: FilePath) -> Array:
    """`array` with this shape and type, or an error about `source` if that would misread it."""
    check_shape(array.shape, shape, source)
    check_type(array.dtype, dtype, source)
    with np.errstate(over="ignore"):
        fitted = array.astype(dtype, copy=False)
    if fitted.dtype != array.dtype:
        lost = np.isinf(fitted) != np.isinf(array) if array.dtype.kind == "f" else fitted != array
        if lost.any():
            raise AccessorError(
                f"{source} holds {array[lost].flat[0]}, which {fitted.dtype} cannot. "
                "Check that the file belongs to this model and type."
            )
    return fitted.reshape(shape)


def without_leading_ones(shape: Shape) -> Shape:
    return next((tuple(shape[axis:]) for axis, size in enumerate(shape) if size != 1), ())


def check_count(given: int, needed: int, source: FilePath) -> None:
    if given != needed:
        raise AccessorError(
            f"{source} holds {given} array(s), where {needed} belong. "
            "Give a .npy file for one tensor, or a .npz file that has them all in order."
        )


def check_shape(given: Shape, needed: Shape, source: FilePath) -> None:
    """Leading ones do not count; any other difference is an error that names its likely cause."""
    if without_leading_ones(given) != without_leading_ones(needed):
        raise AccessorError(
            f"{source} has shape {tuple(given)}, but {tuple(needed)} is needed. "
            + _likely_cause(tuple(given), tuple(needed))
        )


def check_type(given: DTypeLike, needed: DTypeLike, source: FilePath) -> None:
    """Any float serves for a float and any integer for an integer, but codes keep their sign."""
    have, want = np.dtype(given), np.dtype(needed)
    if (have.kind == "f") != (want.kind == "f") or {have.name, want.name} == {"int8", "uint8"}:
        raise AccessorError(
            f"{source} holds {have.name}, but {want.name} is needed. "
            "Check that the file belongs to this model and type."
        )


def _likely_cause(given: Shape, needed: Shape) -> str:
    core, given_core = without_leading_ones(needed), without_leading_ones(given)
    for order, cause in _LIKELY_ORDERS.items():
        full = (1,) * (len(order) - len(core)) + core
        stored = tuple(full[axis] for axis in order) if len(full) == len(order) else None
        if stored and without_leading_ones(stored) == given_core:
            return f"It looks like {cause}: transpose it."
    if math.prod(given) == math.prod(needed):
        return "It has the right number of values in another arrangement: transpose or reshape it."
    if len(needed) > 1 and given[-(len(needed) - 1) :] == needed[1:]:
        return "Only the first axis differs: check the batch size or the number of classes."
    return "Check that the file belongs to this model, variant and input size."


def _only(path: FilePath, found: list[Item]) -> Item:
    check_count(len(found), 1, path)
    return found[0]


def _entries(path: FilePath) -> Iterator[tuple[ArrayHeader, IO[bytes]]]:
    """Each array's header, and a stream that stands at its values until the next is asked for."""
    with _reading(path), open(path, "rb") as opened:
        file = opened if opened.seekable() else io.BytesIO(opened.read(MAX_ARCHIVE_BYTES))
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        if not is_archive:
            yield _header(path, file, size), file
            return
        import zipfile

        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
            if not members:
                raise AccessorError(f"{path} is an archive with no arrays in it. {_SAVE_AGAIN}")
            expanded = sum(member.file_size for member in members)
            if expanded > MAX_ARCHIVE_BYTES:
                raise AccessorError(
                    f"{path} expands to {expanded:,} bytes, past the limit of "
                    f"{MAX_ARCHIVE_BYTES:,}. Save only the arrays that the model needs."
                )
            for member in members:
                with archive.open(member) as stream:
                    yield _header(path, stream, member.file_size), stream


@contextmanager
def _reading(path: FilePath) -> Iterator[None]:
    try:
        yield
    except (AccessorError, MemoryError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise unreadable(path, error) from error
    except Exception as error:  # zipfile, its codecs and NumPy's header parser share no base class.
        raise AccessorError(f"{path} is a damaged .npy or .npz file. {_SAVE_AGAIN}") from error


def _header(path: FilePath, stream: IO[bytes], size: int) -> ArrayHeader:
    start = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    if not start.getvalue().startswith(np.lib.format.MAGIC_PREFIX):
        cause = "is not a .npy or .npz file" if size else "is empty"
        raise AccessorError(f"{path} {cause}. {_SAVE_AGAIN}")
    major, _ = np.lib.format.read_magic(start)
    parse = (
        np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    )
    with warnings.catch_warnings(action="ignore"):  # About headers that Python 2 wrote.
        shape, fortran_order, dtype = parse(start)
    if dtype.kind not in "fiub":
        held = "pickled Python objects, which are never loaded" if dtype.hasobject else dtype
        raise AccessorError(f"{path} holds {held}. Save a plain array of real numbers.")
    if min(shape, default=0) < 0 or math.prod(shape) > MAX_ELEMENTS:
        raise AccessorError(
            f"{path} claims shape {shape}, past the limit of {MAX_ELEMENTS:,} values. {_SAVE_AGAIN}"
        )
    needed, present = math.prod(shape) * dtype.itemsize, size - start.tell()
    if needed > present:
        raise AccessorError(
            f"{path} is cut off: shape {shape} takes {needed:,} bytes, and it has {present:,}. "
            "Copy or save it again."
        )
    stream.seek(start.tell())
    return ArrayHeader(shape, dtype, fortran_order)


def _values(path: FilePath, header: ArrayHeader, stream: Any) -> Array:
    with _reading(path):
        flat = np.empty(math.prod(header.shape), header.dtype)
        content = flat.view(np.uint8)
        for start in range(0, content.size, _CHUNK_BYTES):
            chunk = content[start : start + _CHUNK_BYTES]
            if stream.readinto(chunk) != chunk.size:
                raise EOFError
        shaped = flat.reshape(header.shape, order="F" if header.fortran_order else "C")
        return np.asarray(shaped, header.dtype.newbyteorder("="), order="C")
