"""The inputs that a model is calibrated on."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accessors.arrays import load_tensors
from accessors.base import FilePath
from accessors.pictures import list_pictures, read_picture
from graph_examples.graph import Array
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_input, random_inputs
from graph_examples.support.errors import InputError
from graph_examples.support.limits import require_memory
from graph_examples.support.notices import progress, warn
from graph_examples.support.options import option_name
from graph_examples.support.samples import SAMPLE_IMAGE, sample_path

if TYPE_CHECKING:
    from PIL.Image import Image

# Left, top, right and bottom, as fractions. Every other one is mirrored.
_CROPS = (
    (0, 0, 1, 1), (0, 0, 1, 1), (0, 0, 0.75, 0.75), (0.25, 0, 1, 0.75),
    (0, 0.25, 0.75, 1), (0.25, 0.25, 1, 1), (0.15, 0.15, 0.85, 0.85), (0.25, 0.25, 0.75, 0.75),
)  # fmt: skip
_MAX_CROP_ELEMENTS = 2**21  # Calibration keeps every layer of a sample, so large inputs get fewer.


def folder_samples(model: Model, folder: FilePath) -> list[list[Array]]:
    """Read a folder of .npy or .npz files, each the inputs of one run, or else of pictures."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder of pictures or .npy files.")
    inputs = model.graph.inputs
    tensors = sorted(Path(folder).glob("[!.]*.[nN][pP][yYzZ]"))
    if not tensors and not model.preprocessing:
        raise InputError(
            f"{folder} holds no .npy or .npz files, and {model.name} takes no picture."
        )
    paths = tensors or list_pictures(folder)
    size = sum(tensor.nbytes for tensor in inputs) // (1 if tensors else inputs[0].shape[0])
    require_memory(f"Calibrating on {len(paths)} files", samples=size * len(paths))
    if tensors:
        return [load_tensors(path, [(t.shape, t.dtype) for t in inputs]) for path in tensors]
    return _batched(model, paths, read_picture)


def default_samples(
    model: Model, given: FilePath | Sequence[Array] | None = None
) -> list[list[Array]]:
    """Make samples from the run's own tensors, or from crops of its picture or the bundled one."""
    if isinstance(given, list | tuple):
        source, samples = "the input alone", [list(given)]
    elif model.preprocessing:
        path: Any = given or sample_path(SAMPLE_IMAGE)
        picture = read_picture(path)
        count = max(
            2, _MAX_CROP_ELEMENTS * model.graph.inputs[0].shape[0] // model.graph.inputs[0].size
        )
        source = f"crops of {Path(path).name}"
        samples = _batched(model, range(len(_CROPS))[:count], lambda index: _crop(picture, index))
    else:
        source, samples = "random values", [random_inputs(model)]
    warn(
        f"Calibrating on {source}, which may not suit other inputs. "
        f"Give {option_name('calibration', 'DIR')}."
    )
    return samples


def _batched(
    model: Model, items: Sequence[Any], picture_of: Callable[[Any], "Image"]
) -> list[list[Array]]:
    batch = model.graph.inputs[0].shape[0]
    return [
        [picture_input(model, [picture_of(item) for item in items[start : start + batch]])]
        for start in progress(range(0, len(items), batch), "Reading samples")
    ]


def _crop(picture: "Image", index: int) -> "Image":
    from PIL import ImageOps

    sizes = picture.size * 2
    left, top, right, bottom = (
        int(at * size) for at, size in zip(_CROPS[index], sizes, strict=True)
    )
    cropped = picture.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    return ImageOps.mirror(cropped) if index % 2 else cropped
