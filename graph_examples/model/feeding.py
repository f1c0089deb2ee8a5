"""Makes a model's inputs, from pictures, from tensor files or from seeded noise."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from accessors import RandomAccessor
from accessors.arrays import array_names, bind_arrays, fit_array
from accessors.base import FilePath
from graph_examples.graph import Array, Graph, Layout, Tensor
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.guards import input_bounds
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.model.description import Model, Preprocessing
from graph_examples.support.errors import InputError
from graph_examples.support.limits import require_memory
from graph_examples.support.options import option_name

if TYPE_CHECKING:
    from PIL.Image import Image


def picture_layout(graph: Graph) -> Layout | None:
    """Give the order of the graph's only input, if that can hold grey or colour pictures."""
    if len(graph.inputs) != 1 or len(graph.inputs[0].shape) != 4:
        return None
    tensor = graph.inputs[0]
    channels: dict[Layout, int] = {"NCHW": tensor.shape[1], "NHWC": tensor.shape[3]}
    fitting = [layout for layout, count in channels.items() if count in (1, 3)]
    return tensor.layout if tensor.layout in fitting else next(iter(fitting), None)


def input_size(graph: Graph) -> tuple[int, int]:
    """Give the width and height of the picture that a graph takes."""
    shape = graph.inputs[0].shape
    return (shape[2], shape[1]) if picture_layout(graph) == "NHWC" else (shape[3], shape[2])


def blank_input(tensor: Tensor) -> Array:
    require_memory(f"Input '{tensor.name}' of shape {tensor.shape}", values=tensor.nbytes)
    return np.zeros(tensor.shape, tensor.dtype)


def as_nchw(graph: Graph, array: Array) -> Array:
    """View the graph's picture input in the order that accessors expect."""
    return array.transpose(TO_NCHW) if picture_layout(graph) == "NHWC" else array


def from_codes(given: Preprocessing, tensor: Tensor) -> Preprocessing:
    """Restate preprocessing that gives an 8-bit input's codes as giving what those stand for."""
    mean = np.add(given.mean, np.multiply(given.deviation, tensor.zero_point))
    deviation = np.divide(given.deviation, tensor.scale)
    return replace(given, mean=mean.tolist(), deviation=deviation.tolist())


def raw_pixels(tensor: Tensor) -> Preprocessing:
    """Give an integer input the pixels themselves as its codes, as TFLite's own examples do."""
    return from_codes(Preprocessing(mean=128 if tensor.dtype == np.int8 else 0), tensor)


def picture_input(model: Model, pictures: Sequence["Image"], *, own_size: bool = False) -> Array:
    """Make the input from one picture a row, over again if the batch is larger."""
    wanted, tensor = model.image_format, model.graph.inputs[0]
    if own_size:
        batch, *_, last = tensor.shape
        size = pictures[0].size[::-1]
        is_nhwc = picture_layout(model.graph) == "NHWC"
        tensor = replace(
            tensor, shape=(batch, *size, last) if is_nhwc else (*tensor.shape[:2], *size)
        )
    array = blank_input(tensor)
    if not 0 < len(pictures) <= len(array):
        raise InputError(f"{model.name} takes 1 to {len(array)} picture(s), not {len(pictures)}.")
    for row, picture in enumerate(pictures):
        wanted.fill(as_nchw(model.graph, array)[row :: len(pictures)], picture)
    return array


def tensor_inputs(
    path: FilePath, tensors: Sequence[Tensor], fixed: Mapping[int, Tensor] | None = None
) -> list[Array]:
    """Read a .npy or .npz file as these inputs. It may hold the `fixed` ones too, unchanged."""
    if fixed:
        keys, everything = array_names(path), list(tensors)
        is_named = any(x.name in keys or x.alias in keys for x in tensors)
        for place, x in sorted(fixed.items()):
            if (x.name in keys or x.alias in keys) if is_named else len(keys) > len(tensors):
                everything.insert(place, x)
        return without_fixed(tensor_inputs(path, everything), everything, path)
    arrays = bind_arrays(
        path, [tensor.name for tensor in tensors], [tensor.alias for tensor in tensors]
    )
    pairs = zip(arrays, tensors, strict=True)
    return [fit_array(array, tensor.shape, tensor.dtype, path) for array, tensor in pairs]


def without_fixed(
    arrays: Sequence[Array], tensors: Sequence[Tensor], path: FilePath
) -> list[Array]:
    """Drop the arrays of the inputs that are constants, which they must agree with."""
    pairs = list(zip(arrays, tensors, strict=True))
    for array, tensor in pairs:
        if tensor.constant and not np.array_equal(array, tensor.values()):
            given, fixed = (
                np.array2string(x.squeeze(), threshold=8) for x in (array, tensor.values())
            )
            raise InputError(
                f"{path} gives '{tensor.name}' as {given}, but {option_name('fixed_inputs')} makes "
                f"it {fixed}. Change one of them."
            )
    return [array for array, tensor in pairs if not tensor.constant]


def retyped_inputs(arrays: Sequence[Array], given: Graph, wanted: Graph) -> list[Array]:
    """Restate the inputs of one graph in the types that another form of it takes."""
    retyped = []
    for array, old, new in zip(arrays, given.inputs, wanted.inputs, strict=True):
        if (old.dtype, old.quantization) != (new.dtype, new.quantization):
            array = to_codes(old.real(array), new) if new.quantization else old.real(array)
        retyped.append(array)
    return retyped


def random_inputs(model: Model, seed: int = 0) -> list[Array]:
    """Make seeded inputs: any 8-bit code, preprocessed pixels, floats in [0, 1), or 0 and 1."""
    arrays = [blank_input(tensor) for tensor in model.graph.inputs]
    for index, array in enumerate(arrays):
        if array.dtype in (np.int8, np.uint8):
            codes = np.iinfo(array.dtype)
            RandomAccessor(codes.min, codes.max, seed + index).access_tensor(array)
        elif model.preprocessing:
            RandomAccessor(0, 255, seed).access_tensor(array)
            for row in as_nchw(model.graph, array):
                row[...] = model.preprocessing.normalize(row)
        else:
            RandomAccessor(0, 1, seed + index).access_tensor(array)
    for tensor, (low, high) in input_bounds(model.graph).items():  # A table may have one entry.
        array = arrays[model.graph.inputs.index(tensor)]
        array.clip(low, high, out=array)
    return arrays
