"""The flags that give a model its inputs."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from accessors import NumPyBinLoader
from accessors.arrays import is_array_file, load_tensors, read_header, without_leading_ones
from accessors.pictures import list_pictures, read_picture
from graph_examples.cli.flags import choice
from graph_examples.graph import Array, Layout, Shape
from graph_examples.support.errors import InputError
from graph_examples.support.notices import progress, warn
from graph_examples.support.samples import resolve
from graph_examples.zoo import feeding
from graph_examples.zoo.model import Model, Preprocessing


@dataclass(frozen=True)
class Inputs:
    """`arrays` feed one run. `pictures` may be more than the first batch, which they hold."""

    arrays: list[Array]
    source: Literal["pictures", "tensors", "golden", "random"]
    pictures: Sequence[str] = ()

    @property
    def for_calibration(self) -> str | list[Array] | None:
        """Golden inputs do not count: they must meet the model that their outputs came from."""
        if self.source == "pictures":
            return self.pictures[0]
        return self.arrays if self.source == "tensors" else None


def add_input_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("input (seeded random unless given)").add_argument
    add("--image", metavar="FILE", help="a picture, a folder of them, or a preprocessed .npy")
    add("--layout", type=choice(("NHWC", "NCHW")), help="the order of a .npy image: NHWC or NCHW")
    add(
        "--input",
        metavar="FILE",
        action="append",
        help="a tensor as the model takes it (.npy or .npz); repeat for several",
    )
    add("--load", metavar="FILE.h5", help="the inputs, in Samsung ONE's form")


def read_inputs(args: Namespace, model: Model) -> Inputs:
    given = [f"--{name}" for name in ("image", "input", "load") if getattr(args, name)]
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each give the input. Keep one.")
    tensors, image = model.graph.inputs, args.image
    if image and model.variant and not model.preprocessing and not is_array_file(image):
        warn(f"Ignoring {image}, as {model.name} takes no picture.")  # So does Compute Library.
        image = None
    if args.load:
        from graph_examples.formats.hdf5 import read_tensors

        return Inputs(read_tensors(args.load, tensors), "golden")
    if image and not is_array_file(image):
        return _pictures(image, model)
    if image and feeding.picture_layout(model.graph):
        return Inputs([_array_image(image, args.layout, model)], "tensors")
    paths = args.input or [path for path in [image or model.default_input] if path]
    if not paths:
        return Inputs(feeding.random_inputs(model), "random")
    wanted = [(tensor.shape, tensor.dtype) for tensor in tensors]
    if len(paths) == 1:
        return Inputs(load_tensors(paths[0], wanted), "tensors")
    if len(paths) != len(tensors):
        raise InputError(
            f"{model.name} takes {len(tensors)} input(s), but --input came {len(paths)} times. "
            f"Give, in order: {', '.join(tensor.name for tensor in tensors)}."
        )
    arrays = [load_tensors(path, [one])[0] for path, one in zip(paths, wanted, strict=True)]
    return Inputs(arrays, "tensors")


def picture_batch(model: Model, paths: Sequence[str]) -> list[Array]:
    return [feeding.picture_input(model, [read_picture(path) for path in paths])]


def _pictures(given: str, model: Model) -> Inputs:
    feeding.image_format(model)
    path, (tensor,) = resolve(given), model.graph.inputs
    paths = [str(found) for found in list_pictures(path)] if path.is_dir() else [str(path)]
    batch = tensor.shape[0]
    arrays = picture_batch(model, paths[:batch])
    for later in progress(paths[batch:], "Checking pictures"):
        read_picture(later)
    if model.variant is None and tensor.is_float and model.preprocessing == Preprocessing():
        warn(
            f"{model.name} gets RGB pixels of 0..255. If it was trained on others, "
            "give --mean, --deviation or --channel-order."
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
            f"{path} fits {view.shape} both as NCHW and as NHWC. Say which it is with --layout."
        )
    if layout and fitting and layout not in fitting:
        raise InputError(
            f"{path} has shape {read_header(path).shape}, which is {fitting[0]} for an input of "
            f"{view.shape} (NCHW), but --layout says {layout}. Give --layout={fitting[0]}."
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
