"""Samsung ONE's tensor files: datasets /value/0, /value/1, …, and names as attributes of /name.

Images are NHWC in the file, so a tensor of layout NCHW is transposed on the way in and out.
"""

import io
import os
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from accessors.arrays import without_leading_ones
from graph_examples.graph import Array, Tensor
from graph_examples.graph.tensor import TO_NCHW, TO_NHWC
from graph_examples.support.errors import InputError
from graph_examples.support.files import write_bytes

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(path: str | os.PathLike[str]) -> bool:
    """By content; by suffix for a file that is damaged or absent, so that the error fits it."""
    try:
        with open(path, "rb") as file:
            if file.read(len(SIGNATURE)) == SIGNATURE:
                return True
    except OSError:
        pass
    return os.fspath(path).lower().endswith((".h5", ".hdf5"))


def encode_tensors(
    tensors: Sequence[Tensor], arrays: Sequence[Array], *, named: bool = True
) -> bytes:
    """Return a file's content. ONE's golden files are `named`, and its dumps are not."""
    import h5py

    content = io.BytesIO()
    with h5py.File(content, "w") as file:
        values = file.create_group("value")
        names = file.create_group("name") if named else None
        for index, (tensor, array) in enumerate(zip(tensors, arrays, strict=True)):
            stored = array.transpose(TO_NHWC) if _is_nchw(tensor) else array
            values.create_dataset(str(index), data=stored.astype(_stored_type(array.dtype)))
            if names is not None:
                name = tensor.name.replace("\0", "").encode(errors="replace").decode()
                names.attrs[str(index)] = name
    return content.getvalue()


def write_tensors(
    path: str | os.PathLike[str],
    tensors: Sequence[Tensor],
    arrays: Sequence[Array],
    *,
    named: bool = True,
) -> None:
    """Write `arrays`, which have the shapes and layouts of `tensors`."""
    write_bytes(path, encode_tensors(tensors, arrays, named=named))


def read_tensors(path: str | os.PathLike[str], tensors: Sequence[Tensor]) -> list[Array]:
    """Read one array for each of a model's inputs or outputs, in its shape and layout."""
    try:
        with open(path, "rb") as file:
            return decode_tensors(file, tensors, os.fspath(path))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def decode_tensors(source: BinaryIO, tensors: Sequence[Tensor], label: str) -> list[Array]:
    """Do as `read_tensors` does for an open file, which errors call `label`."""
    import h5py

    try:
        with h5py.File(source, "r") as file:
            values = _member(file, "value", h5py.Group, label)
            if len(values) != len(tensors):
                raise InputError(
                    f"{label} holds {len(values)} tensor(s), but the model has {len(tensors)} "
                    "there. Give the file that was made for this model."
                )
            return [
                _read(_member(values, str(index), h5py.Dataset, label), tensor, label)
                for index, tensor in enumerate(tensors)
            ]
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{label} is no HDF5 file, or is damaged or cut off. Copy or write it again."
        ) from error


def _member(group: Any, name: str, kind: type, label: str) -> Any:
    """Get a member that lies in the file itself, since links could lead to any file."""
    import h5py

    if isinstance(group.get(name, getlink=True), h5py.HardLink):
        member = group[name]
        outside = isinstance(member, h5py.Dataset) and (member.external or member.is_virtual)
        if isinstance(member, kind) and not outside:
            return member
    raise InputError(
        f"{label} holds no {kind.__name__.lower()} {group.name.rstrip('/')}/{name} of its own. "
        "Give a file in ONE's form, such as the golden command writes."
    )


def _read(dataset: Any, tensor: Tensor, label: str) -> Array:
    where = f"{dataset.name} in {label}"
    shape = _stored_shape(dataset, tensor)
    if dataset.shape is None or without_leading_ones(dataset.shape) != without_leading_ones(shape):
        order = " (NHWC)" if _is_nchw(tensor) else ""
        raise InputError(
            f"{where} has shape {dataset.shape}, but '{tensor.name}' needs {shape}{order}. "
            "Give the file that was made for this model and batch size."
        )
    found, wanted = dataset.dtype.name, tensor.dtype.name
    wrong_type = InputError(
        f"{where} has type {found}, but '{tensor.name}' is {wanted}. "
        "Give the file that was made for this model and --type."
    )
    # ONE keeps bool as uint8, and once kept uint8 as float32. Half precision loses nothing in F32.
    stand_in = {"bool": "uint8", "uint8": "float32", "float16": "float32"}.get(wanted)
    if found not in (wanted, stand_in):
        raise wrong_type
    array = np.asarray(dataset[()], found).reshape(shape)
    if not tensor.is_float and found != wanted:
        with np.errstate(invalid="ignore"):
            codes = array.astype(wanted)
        if not np.array_equal(codes, array):
            raise wrong_type
        array = codes
    return np.asarray(array.transpose(TO_NCHW) if _is_nchw(tensor) else array, order="C")


def _stored_shape(dataset: Any, tensor: Tensor) -> tuple[int, ...]:
    """Give the shape that a dataset must have. It may set the length of the tensor's open axes."""
    order = TO_NHWC if _is_nchw(tensor) else range(len(tensor.shape))
    shape = tuple(tensor.shape[axis] for axis in order)
    if not tensor.open_axes or dataset.ndim != len(shape):
        return shape
    if dataset.size > tensor.size and dataset.nbytes > dataset.id.get_storage_size():
        return shape  # A small file may claim any length.
    sizes = zip(order, dataset.shape, shape, strict=True)
    return tuple(found if axis in tensor.open_axes else size for axis, found, size in sizes)


def _is_nchw(tensor: Tensor) -> bool:
    return tensor.layout == "NCHW" and len(tensor.shape) == 4


def _stored_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "b":
        return np.dtype(np.uint8)
    return dtype.newbyteorder(">" if dtype.kind == "f" else "<")
