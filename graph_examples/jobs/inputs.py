"""Reads a model's inputs from pictures, tensor files or seeded noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from accessors import NumPyBinLoader
from accessors.arrays import is_array_file, load_tensors, read_header, without_leading_ones
from accessors.pictures import list_pictures, read_picture
from graph_examples.graph import Array, Layout, Shape
from graph_examples.jobs.options import picture_files
from graph_examples.model import feeding
from graph_examples.model.description import Model
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import choice, option, option_name, reads
from graph_examples.support.samples import resolve


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Says where a model's inputs come from. With no file, they are seeded noise."""

    image: str | None = option(
        None, "a picture, a folder of them, or a preprocessed .npy", "FILE", files=picture_files
    )
    layout: Layout | None = option(
        None, "the order of a .npy image: NHWC or NCHW", parse=choice(get_args(Layout))
    )
    input: Sequence[str] = option(
        (),
        "a tensor as the model takes it (.npy or .npz); repeat for several",
        "FILE",
        collect=tuple,
        files=reads(),
    )
    load: str | None = option(None, "the inputs, in Samsung ONE's form", "FILE.h5", files=reads())

    @property
    def given(self) -> list[str]:
        """The names of the options that give an input."""
        return [name for name in ("image", "input", "load") if getattr(self, name)]


@dataclass(frozen=True)
class Inputs:
    """The arrays of one run, and where they came from. Of a folder, they hold the first batch."""

    arrays: list[Array]
    source: Literal["pictures", "tensors", "golden", "random"]
    pictures: Sequence[str] = ()

    @property
    def for_calibration(self) -> str | list[Array] | None:
        """The input to calibrate on. Goldens are none: they need the model that made them."""
        if self.source == "pictures":
            return self.pictures[0]
        return self.arrays if self.source == "tensors" else None


def read_stored_inputs(options: InputOptions, stored: Model) -> Inputs | None:
    """Read the inputs of a model that is still to be converted.

    Returns None for tensor files that may hold 8-bit codes, which have no scale until then.
    """
    try:
        return read_inputs(options, stored)
    except InputError:
        takes_codes = stored.precision.io_type not in (None, "F32") and stored.data_type == "F32"
        if takes_codes and (options.input or options.load):
            return None
        raise


def read_inputs(options: InputOptions, model: Model) -> Inputs:
    """Read the inputs in the shapes and types that `model` takes."""
    if len(options.given) > 1:
        names = " and ".join(map(option_name, options.given))
        raise InputError(f"{names} each give the input. Keep one.")
    tensors, image = model.graph.inputs, options.image
    if image and model.variant and not model.preprocessing and not is_array_file(image):
        warn(f"Ignoring {image}, as {model.name} takes no picture.")  # So does Compute Library.
        image = None
    if options.load:
        from graph_examples.formats.hdf5 import read_tensors

        return Inputs(read_tensors(options.load, tensors), "golden")
    if image and not is_array_file(image):
        return _pictures(image, model)
    if image and feeding.picture_layout(model.graph):
        return Inputs([_array_image(image, options.layout, model)], "tensors")
    paths = options.input or [path for path in [image or model.default_input] if path]
    if not paths:
        return Inputs(feeding.random_inputs(model), "random")
    wanted = [(tensor.shape, tensor.dtype) for tensor in tensors]
    if len(paths) == 1:
        return Inputs(load_tensors(paths[0], wanted), "tensors")
    if len(paths) != len(tensors):
        raise InputError(
            f"{model.name} takes {len(tensors)} input(s), but {option_name('input')} names "
            f"{len(paths)} files. Give, in order: {', '.join(tensor.name for tensor in tensors)}."
        )
    arrays = [load_tensors(path, [one])[0] for path, one in zip(paths, wanted, strict=True)]
    return Inputs(arrays, "tensors")


def picture_batch(model: Model, paths: Sequence[str]) -> list[Array]:
    return [feeding.picture_input(model, [read_picture(path) for path in paths])]


def _pictures(given: str, model: Model) -> Inputs:
    model.image_format  # noqa: B018 (It refuses a model that takes no picture.)
    path, (tensor,) = resolve(given), model.graph.inputs
    paths = [str(found) for found in list_pictures(path)] if path.is_dir() else [str(path)]
    batch = tensor.shape[0]
    arrays = picture_batch(model, paths[:batch])
    for later in progress(paths[batch:], "Checking pictures"):
        read_picture(later)
    if tensor.is_float and not model.knows_pixels:
        warn(
            f"{model.name} gets RGB pixels of 0..255. If it was trained on others, "
            f"give {', '.join(map(option_name, ('mean', 'deviation', 'channel_order')))}."
            + f" YOLO takes {option_name('deviation', 255)}."
            * (model.task == "detect")
        )
    return Inputs(arrays, "pictures", paths)


def _array_image(path: str, layout: Layout | None, model: Model) -> Array:
    array = feeding.blank_input(model.graph.inputs[0])
    view = feeding.as_nchw(model.graph, array)
    fitting = _layouts_that_fit(read_header(path).shape, view.shape)
    if view.shape[1] == 1 and fitting:
        layout = fitting[0]  # With one channel, both orders hold the same values.
    if layout is None and len(fitting) > 1:
        raise InputError(
            f"{path} fits {view.shape} both as NCHW and as NHWC. "
            f"Say which it is with {option_name('layout')}."
        )
    if layout and fitting and layout not in fitting:
        raise InputError(
            f"{path} has shape {read_header(path).shape}, which is {fitting[0]} for an input of "
            f"{view.shape} (NCHW), and not {layout}. Give {option_name('layout', fitting[0])}."
        )
    NumPyBinLoader(path, layout or next(iter(fitting), "NHWC")).access_tensor(view)
    return array


def _layouts_that_fit(stored: Shape, nchw: Shape) -> list[Layout]:
    batch, channels, height, width = nchw
    rows: dict[Layout, Shape] = {
        "NHWC": (height, width, channels),
        "NCHW": (channels, height, width),
    }
    return [
        layout
        for layout, row in rows.items()
        if without_leading_ones(stored) in map(without_leading_ones, (row, (batch, *row)))
    ]
