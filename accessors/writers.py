"""Accessors that save or print a tensor. A file appears whole or not at all, in its old mode."""

import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from accessors.base import AccessorError, Array, FilePath
from accessors.pictures import format_by_suffix, to_pixels
from graph_examples.support.errors import InputError
from graph_examples.support.files import write_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

_WRITTEN_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "TIFF", "WEBP", "GIF")


def save_arrays(path: FilePath, arrays: Sequence[Array]) -> None:
    """Write the arrays in order to a .npz file, or the only one to a file of any other name."""
    _write(path, encode_arrays(path, arrays))


def encode_arrays(path: FilePath, arrays: Sequence[Array]) -> bytes:
    """Make the content that `save_arrays` gives a file of this name."""
    content = io.BytesIO()
    if Path(path).suffix.lower() == ".npz":
        np.savez(content, *arrays)
    else:
        (array,) = arrays
        np.save(content, array)
    return content.getvalue()


def picture_format(path: FilePath) -> str:
    """Pillow's name for the format that a file's suffix asks for."""
    name = format_by_suffix(path)
    if name not in _WRITTEN_FORMATS:
        raise AccessorError(
            f"Cannot tell how to write {path}. End it in .png, .jpg, .ppm, .bmp, .tiff or .webp."
        )
    return str(name)


def save_picture(path: FilePath, picture: "Image") -> None:
    """Save a picture, with our name where its format has room, which tells it from a user's."""
    from PIL.PngImagePlugin import PngInfo

    from graph_examples.support.output_kinds import WRITER

    text = PngInfo()
    text.add_text("Software", WRITER)
    signatures: dict[str, dict[str, Any]] = {
        "PNG": {"pnginfo": text},
        "JPEG": {"comment": WRITER},
        "GIF": {"comment": WRITER},
        "TIFF": {"software": WRITER},
        "WEBP": {"xmp": f'<x:xmpmeta xmlns:x="adobe:ns:meta/" x:xmptk="{WRITER}"/>'.encode()},
    }
    content, name = io.BytesIO(), picture_format(path)
    picture.save(content, name, **signatures.get(name, {}))
    _write(path, content.getvalue())


def to_picture(planes: Array, black: float = 0, white: float = 255, bgr: bool = False) -> "Image":
    """The picture in a CHW tensor whose values run from `black` to `white`."""
    from PIL import Image

    if planes.ndim != 3 or len(planes) not in (1, 3):
        raise AccessorError(
            f"A tensor of shape {planes.shape} is no picture. It needs 1 or 3 channels, then "
            "height and width."
        )
    pixels = to_pixels((planes.astype(np.float32) - black) * (255 / (white - black)))
    if len(pixels) == 1:
        return Image.fromarray(pixels[0]).convert("RGB")
    return Image.fromarray((pixels[::-1] if bgr else pixels).transpose(1, 2, 0))


def _write(path: FilePath, content: bytes) -> None:
    try:
        write_bytes(path, content)
    except InputError as error:
        raise AccessorError(str(error)) from error


class SaveNumPyAccessor:
    """Saves the latest tensor to a .npy or .npz file."""

    def __init__(self, path: FilePath) -> None:
        self._path = path

    def access_tensor(self, tensor: Array) -> bool:
        save_arrays(self._path, [tensor])
        return True


class PPMWriter:
    """Writes each picture that it meets to `<name>0.ppm`, `<name>1.ppm` and so on."""

    def __init__(
        self, name: FilePath, black: float = 0, white: float = 255, bgr: bool = False
    ) -> None:
        self._name, self._black, self._white, self._bgr = os.fspath(name), black, white, bgr
        self._written = 0

    def access_tensor(self, tensor: Array) -> bool:
        for planes in tensor if tensor.ndim == 4 else [tensor]:
            picture = to_picture(planes, self._black, self._white, self._bgr)
            save_picture(f"{self._name}{self._written}.ppm", picture)
            self._written += 1
        return True


class PrintAccessor:
    """Prints every element."""

    def access_tensor(self, tensor: Array) -> bool:
        print(np.array2string(tensor, threshold=sys.maxsize))
        return True
