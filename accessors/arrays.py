"""Reads .npy and .npz files with NumPy, and checks that their arrays fit a tensor.

Nothing is unpickled, and a header that claims more than its file holds is refused.
"""

import io
import math
import os
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from accessors.base import AccessorError, Array, FilePath, Shape, unreadable
from graph_examples.support.limits import MAX_ARCHIVE_BYTES, MAX_TENSOR_ELEMENTS

_UNNAMED = ".npy"  # The key of the one array in such a file.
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


def is_array_file(path: FilePath) -> bool:
    """Tell an array file by its content, or by its suffix if it is absent or damaged."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                if file.read(6) == np.lib.format.MAGIC_PREFIX:
                    return True
    return os.fspath(path).lower().endswith((".npy", ".npz"))


def read_header(path: FilePath) -> ArrayHeader:
    """Return the shape and type of a file's only array. The values of a .npy are not read."""
    array = _only(path, [*_load(path, mmap_mode="r").values()])
    return ArrayHeader(array.shape, array.dtype)


def read_arrays(path: FilePath) -> list[Array]:
    """Read every array of a file in stored order, each C-ordered and in native byte order."""
    return [*map(_native, _load(path).values())]


def bind_arrays(
    path: FilePath, names: Sequence[str], aliases: Sequence[str | None] = ()
) -> list[Array]:
    """Read one array for each of a model's tensors: by name, or in order if no key is a name.

    A file that names them all may hold other arrays too. `aliases` gives each tensor a second name.
    """
    stored = _load(path)
    pairs = zip_longest(names, aliases)
    names = [alias if name not in stored and alias in stored else name for name, alias in pairs]
    missing = [name for name in names if name not in stored]
    if len(missing) == len(names):
        check_count(len(stored), len(names), path)
        return [*map(_native, stored.values())]
    if missing:
        raise AccessorError(
            f"{path} has the keys {', '.join(stored)}, and lacks {', '.join(missing)}. Key every "
            "array with its tensor's name, or save them all in order with no names."
        )
    return [_native(stored[name]) for name in names]


def array_names(path: FilePath) -> list[str]:
    """List the keys of a file's arrays."""
    return list(_load(path))


def read_array(path: FilePath) -> Array:
    """Read a file's only array."""
    return _only(path, read_arrays(path))


def fit_array(array: Array, shape: Shape, dtype: DTypeLike, source: FilePath) -> Array:
    """Give `array` this shape and type, or raise an error about `source` if that misreads it."""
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
            "Give a .npy file for one tensor, or a .npz file that has them all."
        )


def check_shape(given: Shape, needed: Shape, source: FilePath) -> None:
    """Refuse another shape, and name its likely cause. Leading ones do not count."""
    if without_leading_ones(given) != without_leading_ones(needed):
        raise AccessorError(
            f"{source} has shape {tuple(given)}, but {tuple(needed)} is needed. "
            + _likely_cause(tuple(given), tuple(needed))
        )


def check_type(given: DTypeLike, needed: DTypeLike, source: FilePath) -> None:
    """Refuse a float for an integer, an integer for a float, and codes of the other sign."""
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


def _native(array: Array) -> Array:
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def _only(path: FilePath, found: list[Array]) -> Array:
    check_count(len(found), 1, path)
    return found[0]


def _load(path: FilePath, mmap_mode: Literal["r"] | None = None) -> dict[str, Array]:
    try:
        # NumPy warns about headers that Python 2 wrote.
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            if not file.seekable():
                return _arrays(path, np.load(io.BytesIO(file.read(MAX_ARCHIVE_BYTES))))
            # Mapping checks the header against the file's size, and allocates nothing.
            loaded = np.load(path, mmap_mode="r")
            arrays = _arrays(path, loaded)
            if isinstance(loaded, np.memmap) and not mmap_mode:
                return {_UNNAMED: np.load(file)}
            return arrays
    except AccessorError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise unreadable(path, error) from error
    except MemoryError as error:
        raise AccessorError(f"{path} needs more memory than there is: {error}.") from error
    except Exception as error:  # zipfile, its codecs and NumPy's header parser share no base class.
        raise AccessorError(
            f"{path} is cut off or damaged, or is not a .npy or .npz file of plain numbers "
            f"(pickled objects are never loaded). {_SAVE_AGAIN}"
        ) from error


def _arrays(path: FilePath, loaded: Any) -> dict[str, Array]:
    """Unpack what np.load gave, within the limits."""
    arrays = {_UNNAMED: loaded} if isinstance(loaded, np.ndarray) else _members(path, loaded)
    for array in arrays.values():
        if array.dtype.kind not in "fiub":
            raise AccessorError(f"{path} holds {array.dtype}. Save a plain array of real numbers.")
        if array.size > MAX_TENSOR_ELEMENTS:
            raise AccessorError(
                f"{path} has shape {array.shape}, past the limit of {MAX_TENSOR_ELEMENTS:,} "
                "values. Save a smaller batch."
            )
    return arrays


def _members(path: FilePath, archive: Any) -> dict[str, Array]:
    with archive:
        members = [one for one in archive.zip.infolist() if one.filename.endswith(".npy")]
        if not members:
            raise AccessorError(f"{path} is an archive with no arrays in it. {_SAVE_AGAIN}")
        expanded = sum(member.file_size for member in members)
        if expanded > MAX_ARCHIVE_BYTES:
            raise AccessorError(
                f"{path} expands to {expanded:,} bytes, past the limit of "
                f"{MAX_ARCHIVE_BYTES:,}. Save only the arrays that the model needs."
            )
        return {
            member.filename.removesuffix(".npy"): np.lib.format.read_array(archive.zip.open(member))
            for member in members
        }
