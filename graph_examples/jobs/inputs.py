"""Reads a model's inputs from pictures, tensor files or arrays, or makes them up."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, get_args

from accessors import NumPyBinLoader
from accessors.arrays import (
    array_names,
    fit_array,
    is_array_file,
    read_header,
    without_leading_ones,
)
from accessors.base import FilePath, unreadable
from accessors.pictures import list_pictures, read_picture
from graph_examples.graph import Array, Layout, Shape
from graph_examples.jobs.options import ModelOptions, picture_files
from graph_examples.model import feeding
from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import Model
from graph_examples.runtime.feeds import in_order
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import choice, option, option_name, reads
from graph_examples.support.samples import resolve


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """Says where a model's inputs come from. With none given, they are `default_inputs`."""

    image: str | None = option(
        None, "a picture, a folder of them, or a preprocessed .npy", "FILE", files=picture_files
    )
    layout: Layout | None = option(
        None, "the order of a .npy image: NHWC or NCHW", parse=choice(get_args(Layout))
    )
    input: Sequence[Any] = option(
        (),
        "a tensor as the model takes it (.npy or .npz); repeat for several",
        "FILE",
        collect=tuple,
        files=reads(),
        takes_objects=True,
    )
    load: str | None = option(None, "the inputs, in Samsung ONE's form", "FILE.h5", files=reads())

    @property
    def given(self) -> list[str]:
        """The names of the options that give an input."""
        return [name for name in ("image", "input", "load") if getattr(self, name)]

    @property
    def input_files(self) -> list[str]:
        """Those of `input` that are paths. A program may give arrays instead."""
        return [one for one in self.input if isinstance(one, str)]


@dataclass(frozen=True)
class Inputs:
    """The arrays of one run, and where they came from. Of a folder, they hold the first batch."""

    arrays: list[Array]
    source: Literal["pictures", "tensors", "golden", "random"]
    pictures: Sequence[str] = ()
    expected: Sequence[Array] | None = None  # The outputs that go with an nnpackage's own input.
    expected_file: str | None = None
    is_of_folder: bool = False  # Whether it is one batch of several pictures.
    own_sizes: bool = False  # Whether each picture runs at its own size.

    @property
    def rows(self) -> int | None:
        """How many of the first rows are worth showing. The rest repeat a picture, or are noise."""
        if self.pictures:
            return min(len(self.pictures), len(self.arrays[0]))
        return 1 if self.source == "random" else None

    def batches(self, model: Model) -> Iterator["Inputs"]:
        """Yield the inputs of each run that it takes to see every picture, beginning with these."""
        if not self.pictures:
            yield self
            return
        size = len(self.arrays[0])
        for start in range(0, len(self.pictures), size):
            paths = self.pictures[start : start + size]
            arrays = _picture_batch(model, paths, self.own_sizes) if start else self.arrays
            yield Inputs(arrays, "pictures", paths, is_of_folder=len(self.pictures) > 1)


def require_input_files(options: InputOptions) -> None:
    """Refuse a missing file at once, so that a mistyped name need not wait for a download."""
    if len(options.given) > 1:
        names = " and ".join(map(option_name, options.given))
        raise InputError(f"{names} each give the input. Keep one.")
    require_files(options.image and resolve(options.image), *options.input_files, options.load)


def require_files(*paths: FilePath | None) -> None:
    """Refuse the first of these files or folders that is not there."""
    for path in filter(None, paths):
        try:
            os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from error


def read_inputs(options: InputOptions, model: Model) -> Inputs:
    """Read the inputs in the shapes and types that `model` takes."""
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
    if len(options.input_files) < len(options.input):
        given = zip(in_order(tensors, options.input), tensors, strict=True)
        return Inputs([fit_array(a, t.shape, t.dtype, t.name) for a, t in given], "tensors")
    paths = options.input or [path for path in [image or model.default_input] if path]
    if not paths:
        return Inputs(default_inputs(model), "random")
    if len(paths) == 1:
        return Inputs(feeding.tensor_inputs(paths[0], tensors, model.fixed_inputs), "tensors")
    if len(paths) != len(tensors):
        raise InputError(
            f"{model.name} takes {len(tensors)} input(s), but {option_name('input')} names "
            f"{len(paths)} files. Give, in order: {', '.join(tensor.name for tensor in tensors)}."
        )
    pairs = zip(paths, tensors, strict=True)
    return Inputs([feeding.tensor_inputs(path, [tensor])[0] for path, tensor in pairs], "tensors")


def packaged_inputs(path: str, options: ModelOptions) -> Inputs | None:
    """Read an nnpackage's own test case. Other model files have none."""
    from graph_examples.formats import read_goldens

    goldens = read_goldens(path, options.input_shapes, options.signature)
    if goldens is None:
        return None
    file = f"{path.rstrip('/')}/metadata/tc/expected.h5"
    return Inputs(list(goldens.inputs), "golden", expected=goldens.outputs, expected_file=file)


def _picture_batch(model: Model, paths: Sequence[str], own_size: bool = False) -> list[Array]:
    return [feeding.picture_input(model, [*map(read_picture, paths)], own_size=own_size)]


@contextmanager
def blaming_size(picture: str | None) -> Iterator[None]:
    """Explain the failure of a model to take a picture at its own size."""
    try:
        yield
    except InputError as error:
        raise InputError(
            f"{error} This is at the own size of {picture}. To resize each picture to a size that "
            f"the model takes, give {option_name('input_shapes')}."
        ) from error


def shape_for_picture(options: InputOptions, axes: Sequence[int | None]) -> Shape | None:
    """Give an input whose height and width are open those of the first picture, if there is one."""
    if (
        not options.image
        or is_array_file(options.image)
        or len(axes) != 4
        or axes[0] not in (None, 1)
    ):
        return None
    path = resolve(options.image)
    width, height = read_picture(list_pictures(path)[0] if path.is_dir() else path).size
    match axes[1:]:
        case [1 | 3 as channels, None, None]:
            return 1, channels, height, width
        case [None, None, 1 | 3 as channels]:
            return 1, height, width, channels
    return None


def shape_for_tensor(options: InputOptions, axes: Sequence[int | None]) -> Shape | None:
    """Give a model's only input the shape of the one tensor in a file, if that fits its axes."""
    paths = options.input_files
    if not axes or len(paths) != 1 or len(array_names(paths[0])) != 1:
        return None
    shape = read_header(paths[0]).shape
    fits = len(shape) == len(axes) and all(a in (None, n) for a, n in zip(axes, shape, strict=True))
    return shape if fits else None


def _pictures(given: str, model: Model) -> Inputs:
    model.image_format  # noqa: B018 (It refuses a model that cannot be given pictures.)
    path, (tensor,) = resolve(given), model.graph.inputs
    paths = [str(found) for found in list_pictures(path)] if path.is_dir() else [str(path)]
    batch = tensor.shape[0]
    arrays = _picture_batch(model, paths[:batch])
    for later in progress(paths[batch:], "Checking pictures"):
        read_picture(later)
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
