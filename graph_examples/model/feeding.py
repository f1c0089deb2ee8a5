"""Makes a model's inputs, from pictures, from tensor files or from seeded noise."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from accessors import RandomAccessor
from accessors.arrays import array_names, bind_arrays, fit_array
from accessors.base import FilePath
from accessors.pictures import Picture, as_frame
from graph_examples.frames.fitting import Fitting
from graph_examples.graph import Array, Graph, Layout, Shape, Tensor
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.guards import input_bounds
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.model.description import Model, Preprocessing
from graph_examples.support.errors import InputError
from graph_examples.support.limits import require_memory
from graph_examples.support.options import option_name
from graph_examples.support.samples import resolve

# A transformer's masks and caches may have a picture's shape, and so may a recurrent state.
_NO_PICTURE = re.compile(r"(?i)mask(?!ed)|past|cache|state")
_LEAST_SIDE = 4


def picture_inputs(graph: Graph) -> list[int]:
    """List the places of the inputs that take pictures, which all share one preprocessing.

    Such an input has four axes, and one or three channels. Among several inputs it also has a
    picture's type, name and least size, and a grey one beside a colour one is no picture.
    """
    found = [place for place, tensor in enumerate(graph.inputs) if _layout(tensor)]
    if len(graph.inputs) == 1:
        return found
    found = [place for place in found if _is_like_picture(graph.inputs[place])]
    most = max((_planar_shape(graph.inputs[place])[1] for place in found), default=0)
    return [place for place in found if _planar_shape(graph.inputs[place])[1] == most]


def picture_tensor(graph: Graph) -> Tensor:
    """Give the first input that takes a picture, which is the one that the answers are about."""
    return graph.inputs[picture_inputs(graph)[0]]


def picture_layout(graph: Graph, place: int | None = None) -> Layout | None:
    """Give the order of the first picture input, or of the one at `place`, if there is one."""
    places = [one for one in picture_inputs(graph) if place in (None, one)]
    return _layout(graph.inputs[places[0]]) if places else None


def input_size(graph: Graph) -> tuple[int, int]:
    """Give the width and height of the first picture that a graph takes."""
    _, _, height, width = _planar_shape(picture_tensor(graph))
    return width, height


def input_channels(graph: Graph) -> int:
    return _planar_shape(picture_tensor(graph))[1]


def located(picture: Picture) -> Picture:
    """Let a bare name stand for the sample of that name, if no file has it."""
    return resolve(picture) if isinstance(picture, str) else picture


def _layout(tensor: Tensor) -> Layout | None:
    if len(tensor.shape) != 4:
        return None
    channels: dict[Layout, int] = {"NCHW": tensor.shape[1], "NHWC": tensor.shape[3]}
    fitting = [layout for layout, count in channels.items() if count in (1, 3)]
    return tensor.layout if tensor.layout in fitting else next(iter(fitting), None)


def _planar_shape(tensor: Tensor) -> Shape:
    is_nhwc = _layout(tensor) == "NHWC"
    return tuple(tensor.shape[axis] for axis in TO_NCHW) if is_nhwc else tensor.shape


def _is_like_picture(tensor: Tensor) -> bool:
    holds_pixels = tensor.is_float or tensor.dtype in (np.uint8, np.int8)
    is_large = min(_planar_shape(tensor)[2:]) >= _LEAST_SIDE
    return holds_pixels and is_large and not _NO_PICTURE.search(f"{tensor.name} {tensor.alias}")


def blank_input(tensor: Tensor) -> Array:
    require_memory(f"Input '{tensor.name}' of shape {tensor.shape}", values=tensor.nbytes)
    return np.zeros(tensor.shape, tensor.dtype)


def as_nchw(graph: Graph, array: Array, place: int | None = None) -> Array:
    """View the first picture input, or the one at `place`, in the order that accessors expect."""
    return array.transpose(TO_NCHW) if picture_layout(graph, place) == "NHWC" else array


def from_codes(given: Preprocessing, tensor: Tensor) -> Preprocessing:
    """Restate preprocessing that gives an 8-bit input's codes as giving what those stand for."""
    mean = np.add(given.mean, np.multiply(given.deviation, tensor.zero_point))
    deviation = np.divide(given.deviation, tensor.scale)
    return replace(given, mean=mean.tolist(), deviation=deviation.tolist())


def raw_pixels(tensor: Tensor) -> Preprocessing:
    """Give an integer input the pixels themselves as its codes, as TFLite's own examples do."""
    return from_codes(Preprocessing(mean=128 if tensor.dtype == np.int8 else 0), tensor)


def _for_tensor(wanted: Preprocessing, tensor: Tensor) -> Preprocessing:
    return replace(wanted, quantization=(tensor.scale, tensor.zero_point))


def fittings(model: Model) -> dict[int, Fitting]:
    """Say how frames reach each picture input, by its place, or refuse a model that takes none."""
    wanted, found = model.image_format, {}
    for place in picture_inputs(model.graph):
        tensor = model.graph.inputs[place]
        fitting = _for_tensor(wanted, tensor).fitting(_planar_shape(tensor)[1:], tensor.dtype)
        found[place] = replace(fitting, is_planar=_layout(tensor) == "NCHW")
    return found


def picture_input(
    model: Model, pictures: Sequence[Picture], place: int | None = None, *, own_size: bool = False
) -> Array:
    """Make the first picture input, or the one at `place`, from one picture a row.

    They come over again if the batch is larger.
    """
    tensor = picture_tensor(model.graph) if place is None else model.graph.inputs[place]
    wanted = _for_tensor(model.image_format, tensor)
    if own_size:
        batch, *_, last = tensor.shape
        size = as_frame(pictures[0]).region[:1:-1]
        is_nhwc = _layout(tensor) == "NHWC"
        tensor = replace(
            tensor, shape=(batch, *size, last) if is_nhwc else (*tensor.shape[:2], *size)
        )
    array = blank_input(tensor)
    if not 0 < len(pictures) <= len(array):
        raise InputError(f"{model.name} takes 1 to {len(array)} picture(s), not {len(pictures)}.")
    for row, picture in enumerate(pictures):
        wanted.fill(as_nchw(model.graph, array, place)[row :: len(pictures)], picture)
    return array


def other_inputs(graph: Graph) -> list[Tensor]:
    """List the inputs that take no picture."""
    places = picture_inputs(graph)
    return [tensor for place, tensor in enumerate(graph.inputs) if place not in places]


def in_input_order(graph: Graph, pictures: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """Merge the arrays of the picture inputs with those of the other inputs."""
    arrays = list(others)
    for place, array in zip(picture_inputs(graph), pictures, strict=True):
        arrays.insert(place, array)
    return arrays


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
        elif model.preprocessing and index in picture_inputs(model.graph):
            RandomAccessor(0, 255, seed + index).access_tensor(array)
            for row in as_nchw(model.graph, array, index):
                row[...] = model.preprocessing.normalize(row)
        else:
            RandomAccessor(0, 1, seed + index).access_tensor(array)
    for tensor, (low, high) in input_bounds(model.graph).items():  # A table may have one entry.
        array = arrays[model.graph.inputs.index(tensor)]
        array.clip(low, high, out=array)
    return arrays
