"""Reads a model's inputs from pictures, tensor files or arrays, or makes them up."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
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
from accessors.pictures import as_frame, list_pictures
from graph_examples.frames.frame import Frame
from graph_examples.graph import Array, Graph, Layout, Shape, Tensor
from graph_examples.jobs.options import ModelOptions, picture_files
from graph_examples.jobs.raw_frames import FrameOptions
from graph_examples.model import feeding
from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import Model
from graph_examples.runtime.feeds import in_order
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import choice, option, option_name, reads
from graph_examples.support.samples import resolve


@dataclass(frozen=True, kw_only=True)
class InputOptions(FrameOptions):
    """Says where a model's inputs come from. With none given, they are `default_inputs`."""

    image: Sequence[Any] = option(
        (),
        "a picture, a folder of them, or a preprocessed .npy; repeat for several",
        "FILE",
        collect=tuple,
        files=picture_files,
        takes_objects=True,
    )
    layout: Layout | None = option(
        None, "the order of a .npy image: NHWC or NCHW", parse=choice(get_args(Layout))
    )
    input: Sequence[Any] = option(
        (),
        "a tensor as the model takes it (.npy or .npz), also beside a picture; repeat for several",
        "FILE",
        collect=tuple,
        files=reads(),
        takes_objects=True,
    )
    load: str | None = option(None, "the inputs, in Samsung ONE's form", "FILE.h5", files=reads())

    def __post_init__(self) -> None:
        if isinstance(self.image, str):
            object.__setattr__(self, "image", (self.image,))

    @property
    def given(self) -> list[str]:
        """The names of the options that give an input."""
        return [name for name in ("image", "frame", "input", "load") if getattr(self, name)]

    @cached_property
    def pictures(self) -> "list[str | Frame]":
        """The paths of `image`, and frames of its other pictures or of `frame`."""
        if self.image and self.frame:
            raise _given_twice(self)
        images = (x if isinstance(x, str) else as_frame(x, is_for_colour=True) for x in self.image)
        return [*images, *self.read_frames()]

    @property
    def picture_names(self) -> list[str]:
        return [*map(str, self.pictures)]

    @property
    def input_files(self) -> list[str]:
        """Those of `input` that are paths. A program may give arrays instead."""
        return [one for one in self.input if isinstance(one, str)]


@dataclass(frozen=True)
class Inputs:
    """The arrays of one run, and where they came from. Of a folder, they hold the first batch."""

    arrays: list[Array]
    source: Literal["pictures", "tensors", "golden", "random"]
    pictures: Sequence[str | Frame] = ()  # Those of the first picture input,
    further_pictures: Sequence[Sequence[str | Frame]] = ()  # and as many for each of the others.
    picture_place: int = 0  # Among the arrays.
    expected: Sequence[Array] | None = None  # The outputs that go with an nnpackage's own input.
    expected_file: str | None = None
    is_of_folder: bool = False  # Whether it is one batch of several pictures.
    own_sizes: bool = False  # Whether each picture runs at its own size.

    @property
    def picture_shape(self) -> Shape:
        """The shape of the first picture input, whose first axis is the batch."""
        return self.arrays[self.picture_place].shape

    @property
    def rows(self) -> int | None:
        """How many of the first rows are worth showing. The rest repeat a picture, or are noise."""
        if self.pictures:
            return min(len(self.pictures), self.picture_shape[0])
        return 1 if self.source == "random" else None

    def to_predict(self, model: Model) -> list[str | Frame | Array]:
        """Give the arguments of `Session.predict` for the first pictures."""
        places = feeding.picture_inputs(model.graph)
        others = (array for place, array in enumerate(self.arrays) if place not in places)
        return [*(each[0] for each in (self.pictures, *self.further_pictures)), *others]

    def batches(self, model: Model) -> Iterator["Inputs"]:
        """Yield the inputs of each run that it takes to see every picture, beginning with these."""
        if not self.pictures:
            yield self
            return
        size = self.picture_shape[0]
        for start in range(0, len(self.pictures), size):
            lists = [one[start : start + size] for one in (self.pictures, *self.further_pictures)]
            arrays = list(self.arrays)
            for place, paths in zip(feeding.picture_inputs(model.graph), lists, strict=True):
                if start:
                    arrays[place] = feeding.picture_input(
                        model, paths, place, own_size=self.own_sizes
                    )
            is_of_folder, first = len(self.pictures) > 1, self.picture_place
            yield Inputs(arrays, "pictures", lists[0], lists[1:], first, is_of_folder=is_of_folder)


def require_input_files(options: InputOptions) -> None:
    """Refuse a missing file at once, so that a mistyped name need not wait for a download."""
    if options.load and len(options.given) > 1:
        raise _given_twice(options)
    images = [resolve(one) for one in options.pictures if isinstance(one, str)]
    require_files(*images, *options.input_files, options.load)


def _given_twice(options: InputOptions) -> InputError:
    names = " and ".join(map(option_name, options.given))
    return InputError(f"{names} each give the input. Keep one.")


def require_files(*paths: FilePath | None) -> None:
    """Refuse the first of these files or folders that is not there."""
    for path in filter(None, paths):
        try:
            os.stat(path)
        except OSError as error:
            raise unreadable(path, error) from error


def read_inputs(options: InputOptions, model: Model) -> Inputs:
    """Read the inputs in the shapes and types that `model` takes."""
    tensors, images = model.graph.inputs, options.picture_names
    are_arrays = all(map(_is_array_file, options.pictures))
    if not are_arrays and model.variant and not model.preprocessing:  # As Compute Library does.
        warn(f"Ignoring {', '.join(images)}, as {model.name} takes no picture.")
        images = []
    if options.load:
        from graph_examples.formats.hdf5 import read_tensors

        return Inputs(read_tensors(options.load, tensors), "golden")
    if images and not are_arrays:
        return _pictures(options, model)
    places = feeding.picture_inputs(model.graph)
    if images and len(images) == len(places) and (options.input or len(places) == len(tensors)):
        pairs = zip(images, places, strict=True)
        arrays = [_array_image(path, options.layout, model.graph, place) for path, place in pairs]
        others = read_other_inputs(options, model)
        return Inputs(feeding.in_input_order(model.graph, arrays, others), "tensors")
    if images and options.input:
        raise _given_twice(options)
    given = options.input or images or [*filter(None, [model.default_input])]
    if not given:
        return Inputs(default_inputs(model), "random")
    return Inputs(_tensors(given, tensors, model, "image" if images else "input"), "tensors")


def read_other_inputs(options: InputOptions, model: Model) -> list[Array]:
    """Read the inputs that a model takes beside its pictures."""
    tensors = feeding.other_inputs(model.graph)
    if options.input and not tensors:
        raise _given_twice(options)
    if tensors and not options.input:
        wanted = ", ".join(f"'{x.alias or x.name}' ({x.dtype} {x.shape})" for x in tensors)
        raise InputError(
            f"Beside a picture, {model.name} takes {wanted}. Give {option_name('input')} for "
            f"each, or {option_name('fixed_inputs')}."
        )
    return _tensors(options.input, tensors, model, "input") if tensors else []


def _tensors(
    given: Sequence[Any], tensors: Sequence[Tensor], model: Model, flag: str
) -> list[Array]:
    """Read these inputs from arrays, from one file that has them all, or from a file for each."""
    if not all(isinstance(one, str) for one in given):
        arrays = zip(in_order(tensors, given), tensors, strict=True)
        return [fit_array(array, x.shape, x.dtype, x.name) for array, x in arrays]
    if len(given) == 1:
        return feeding.tensor_inputs(given[0], tensors, model.fixed_inputs)
    if len(given) != len(tensors):
        beside = " beside its picture" * (len(tensors) < len(model.graph.inputs))
        raise InputError(
            f"{model.name} takes {len(tensors)} input(s){beside}, but {option_name(flag)} names "
            f"{len(given)} files. Give, in order: {', '.join(tensor.name for tensor in tensors)}."
        )
    return [feeding.tensor_inputs(path, [x])[0] for path, x in zip(given, tensors, strict=True)]


def packaged_inputs(path: str, options: ModelOptions) -> Inputs | None:
    """Read an nnpackage's own test case. Other model files have none."""
    from graph_examples.formats import read_goldens

    goldens = read_goldens(path, options.input_shapes, options.signature)
    if goldens is None:
        return None
    file = f"{path.rstrip('/')}/metadata/tc/expected.h5"
    return Inputs(list(goldens.inputs), "golden", expected=goldens.outputs, expected_file=file)


@contextmanager
def blaming_size(picture: str | Frame) -> Iterator[None]:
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
    pictures = options.pictures
    if not pictures or _is_array_file(pictures[0]) or len(axes) != 4 or axes[0] not in (None, 1):
        return None
    _, _, width, height = as_frame(_listed(pictures[0])[0]).region
    match axes[1:]:
        case [1 | 3 as channels, None, None]:
            return 1, channels, height, width
        case [None, None, 1 | 3 as channels]:
            return 1, height, width, channels
    return None


def shape_for_tensor(options: InputOptions, axes: Sequence[int | None]) -> Shape | None:
    """Give a model's only input the shape of the one tensor in a file, if that fits its axes."""
    paths = options.input_files
    if not axes or options.pictures or len(paths) != 1 or len(array_names(paths[0])) != 1:
        return None
    shape = read_header(paths[0]).shape
    fits = len(shape) == len(axes) and all(a in (None, n) for a, n in zip(axes, shape, strict=True))
    return shape if fits else None


def _pictures(options: InputOptions, model: Model) -> Inputs:
    model.image_format  # noqa: B018 (It refuses a model that cannot be given pictures.)
    graph, lists = model.graph, _picture_lists(options.pictures, model)
    others = read_other_inputs(options, model)
    places, batch = feeding.picture_inputs(graph), feeding.picture_tensor(graph).shape[0]
    pairs = zip(lists, places, strict=True)
    arrays = [feeding.picture_input(model, paths[:batch], place) for paths, place in pairs]
    unread = dict.fromkeys(path for paths in lists for path in paths[batch:])
    for later in progress(unread, "Checking pictures"):
        as_frame(later)
    arrays = feeding.in_input_order(graph, arrays, others)
    return Inputs(arrays, "pictures", lists[0], lists[1:], places[0])


def _is_array_file(given: str | Frame) -> bool:
    return isinstance(given, str) and is_array_file(given)


def _listed(given: str | Frame) -> list[str | Frame]:
    if isinstance(given, Frame):
        return [given]
    path = resolve(given)
    return [*map(str, list_pictures(path) if path.is_dir() else [path])]


def _picture_lists(images: Sequence[str | Frame], model: Model) -> list[list[str | Frame]]:
    """List as many pictures for each picture input: a folder's in order, or one over again."""
    lists = [*map(_listed, images)]
    tensors = [model.graph.inputs[place] for place in feeding.picture_inputs(model.graph)]
    if len(tensors) == 1:
        return [[path for paths in lists for path in paths]]
    if len(lists) != len(tensors):
        raise InputError(
            f"{model.name} takes {len(tensors)} pictures, and got {len(lists)}. Give "
            f"{option_name('image')} for each, in order: {', '.join(x.name for x in tensors)}."
        )
    most = max(map(len, lists))
    for image, paths in zip(images, lists, strict=True):
        if len(paths) != most and isinstance(image, str) and os.path.isdir(image):
            raise InputError(
                f"{image} has {len(paths)} picture(s), and another folder {most}. They are paired "
                "in the order of their paths, so give folders with as many."
            )
    return [paths * (most // len(paths)) for paths in lists]


def _array_image(path: str, layout: Layout | None, graph: Graph, place: int) -> Array:
    array = feeding.blank_input(graph.inputs[place])
    view = feeding.as_nchw(graph, array, place)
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
