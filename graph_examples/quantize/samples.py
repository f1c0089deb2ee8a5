"""The inputs that a model is calibrated on."""

import io
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from accessors.base import FilePath
from accessors.pictures import format_by_suffix, list_pictures, read_picture, seen_part
from graph_examples.frames.frame import Frame
from graph_examples.graph import Array
from graph_examples.model.description import Model
from graph_examples.model.feeding import picture_input, tensor_inputs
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
_GOLDEN_KEY = "calibration"
_MAX_COLLAGE_SIDE = 512
_MAX_CROP_ELEMENTS = 2**21  # Calibration keeps every layer of a sample, so large inputs get fewer.


def folder_samples(model: Model, folder: FilePath) -> list[list[Array]]:
    """Read a folder of .npy or .npz files, each the inputs of one run, or else of pictures."""
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder. Give a folder of pictures or .npy files.")
    inputs = model.graph.inputs
    files = sorted(Path(folder).rglob("[!.]*.*"))
    files = [path for path in files if "/." not in f"/{path.relative_to(folder)}"]
    tensors = [path for path in files if path.suffix.lower() in (".npy", ".npz")]
    if tensors and model.preprocessing and (picture := next(filter(format_by_suffix, files), None)):
        raise InputError(
            f"{folder} holds both tensors and pictures, such as {tensors[0].name} and "
            f"{picture.name}. Give a folder of one kind."
        )
    if not tensors and not model.preprocessing:
        raise InputError(
            f"{folder} holds no .npy or .npz files, and {model.name} takes no picture."
        )
    paths = tensors or list_pictures(folder)
    size = sum(tensor.nbytes for tensor in inputs) // (1 if tensors else inputs[0].shape[0])
    require_memory(f"Calibrating on {len(paths)} files", samples=size * len(paths))
    if tensors:
        return [tensor_inputs(path, inputs) for path in tensors]
    return _batched(model, paths, read_picture)


def picture_samples(
    model: Model, paths: Sequence[FilePath | Frame] = (), *, collages: bool = True
) -> list[list[Array]]:
    """Make samples from crops of a few of these pictures, evenly spread, or of the bundled one.

    If the pictures are too few, some samples are `collages` of them.
    """
    from graph_examples.quantize.collage import collage

    paths, tensor = paths or [sample_path(SAMPLE_IMAGE)], model.graph.inputs[0]
    count = min(len(_CROPS), max(2, _MAX_CROP_ELEMENTS * tensor.shape[0] // tensor.size))
    chosen = [index * len(paths) // count for index in range(count)]
    read = lru_cache(1)(lambda place: seen_part(paths[place]))
    distinct, side = len(set(chosen)), min(max(tensor.shape[1:]), _MAX_COLLAGE_SIDE)

    def picture_of(index: int) -> "Image":
        # The search for layers to widen judges on odd ones, which must look real.
        if collages and distinct < count and index and index % 2 == 0:
            return collage(read(chosen[index]), side, index)
        return _crop(read(chosen[index]), index)

    samples = _batched(model, range(count), picture_of)
    _warn_of_few(f"crops of {f'{distinct} pictures' if distinct > 1 else Path(str(paths[0])).name}")
    return samples


def single_sample(inputs: Sequence[Array], source: str) -> list[list[Array]]:
    """Make the only sample of one run's inputs, and warn of where they came from."""
    _warn_of_few(source)
    return [list(inputs)]


def calibration_files(model: Model) -> dict[str, bytes]:
    """Pack a model's samples as files for a golden's folder. golden.json must list their names."""
    files = {}
    for index, sample in enumerate(model.calibration):
        content = io.BytesIO()
        np.savez_compressed(content, *sample)
        files[f"{_GOLDEN_KEY}_{index}.npz"] = content.getvalue()
    return files


def golden_sample_files(input_file: FilePath) -> list[Path] | None:
    """List the samples that are kept beside a golden's input. None if the file is no golden's."""
    record = Path(input_file).with_name("golden.json")
    if not record.is_file():
        return None
    try:
        golden = json.loads(record.read_bytes())
        if Path(input_file).name not in golden["files"]:
            return None
        return [record.with_name(name) for name in golden.get(_GOLDEN_KEY) or ()]
    except (OSError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InputError(
            f"{record} should say what its model was calibrated on, but cannot be read ({error}). "
            f"Make the golden again, or give {option_name('calibration', 'DIR')}."
        ) from error


def _warn_of_few(source: str) -> None:
    warn(
        f"Calibrating on {source}, which may not suit other inputs. "
        f"Give {option_name('calibration', 'DIR')}."
    )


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
