"""Decodes picture files to 8-bit pixels."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from accessors.base import AccessorError, Array, FilePath, unreadable
from accessors.netpbm import read_binary_netpbm
from accessors.pixel_modes import scale_transparent_colour, to_rgb
from graph_examples.frames.fitting import rgb_pixels
from graph_examples.frames.frame import Frame
from graph_examples.support.notices import warn

if TYPE_CHECKING:
    from PIL.Image import Image
    from PIL.ImageFile import ImageFile

Interpolation = Literal["nearest", "linear", "bilinear", "bicubic"]
# A file, its content, a Pillow image, height × width × channel RGB pixels, or a frame.
Picture: TypeAlias = "FilePath | bytes | Image | Array | Frame"
MAX_IMAGE_PIXELS = 175_000_000
# Pillow knows more, but those have no signature, or (EPS) hand the file to another program.
_FORMATS = {
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "AVIF": (".avif",),
    "JPEG2000": (".jp2", ".j2k"),
    "QOI": (".qoi",),
    "ICO": (".ico",),
    "PSD": (".psd",),
    "DDS": (".dds",),
    "SGI": (".sgi",),
    "SUN": (".ras",),
    "PCX": (".pcx",),
    "TGA": (".tga",),
}
# A camera's raw file is a TIFF, of which Pillow would read only the thumbnail.
_RAW_SUFFIXES = (".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2")
_UNDECODED_SUFFIXES = (".heic", ".heif", ".hif", ".jxl", ".exr", ".hdr", ".svg", ".eps", ".dcm")
_UNDECODED_START = re.compile(rb"(?s)....ftyp(hei|hev|mif1|msf1)|\xff\x0a|....JXL |v/1\x01")
_SYSTEM_LITTER = re.compile(r"(?i)\._.*|\.DS_Store|__MACOSX|Thumbs\.db|desktop\.ini")
PICTURE_SUFFIXES = tuple(chain(*_FORMATS.values(), _RAW_SUFFIXES, _UNDECODED_SUFFIXES))
_KINDS = "PPM, JPEG, PNG, BMP, TIFF, WebP, AVIF or GIF"


class UndecodedPictureError(AccessorError):
    """A sound picture is in a format that we have no decoder for."""

    def __init__(self, path: FilePath) -> None:
        super().__init__(
            f"{path} is in a format that cannot be decoded. Convert it to PNG or JPEG."
        )


def format_by_suffix(path: FilePath) -> str | None:
    suffix = Path(path).suffix.lower()
    return next((name for name, suffixes in _FORMATS.items() if suffix in suffixes), None)


def list_pictures(folder: FilePath) -> list[Path]:
    """List the pictures in a folder and below it, through links, in order of their paths.

    A picture is told by its suffix or else its content. A warning names what is left out.
    """
    if not os.path.isdir(folder):
        raise AccessorError(f"{folder} is not a folder. Give a folder of {_KINDS} files.")
    found: list[Path] = []
    others: list[Path] = []
    try:
        for path in sorted(_walk(Path(folder), ())):
            (found if _is_picture(path) else others).append(path)
    except OSError as error:
        raise unreadable(error.filename or folder, error) from error
    if not found:
        raise AccessorError(f"{folder} holds no pictures. Give a folder of {_KINDS} files.")
    if others:
        more = f", and {len(others) - 1:,} more like it" if others[1:] else ""
        warn(f"Leaving out {others[0]}, which is hidden or no picture{more}.")
    return found


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Yield the files and the hidden folders. A link back to a folder above has nothing new."""
    real = folder.resolve()
    if any(one.is_relative_to(real) for one in above):
        return
    for path in folder.iterdir():
        if _SYSTEM_LITTER.fullmatch(path.name):
            continue
        if path.is_dir() and not path.name.startswith("."):
            yield from _walk(path, (*above, real))
        else:
            yield path


def _is_picture(path: Path) -> bool:
    from PIL import Image

    if path.name.startswith("."):
        return False
    if format_by_suffix(path):
        return True
    if not os.path.exists(path):
        raise AccessorError(f"{path} is a link that leads nowhere. Mend or remove it.")
    if not path.is_file():
        return False
    try:
        with warnings.catch_warnings(action="ignore"), _opened(path):
            return True
    except UndecodedPictureError:
        raise
    except Image.DecompressionBombError:
        return True
    except Exception as error:  # Pillow's decoders share no base class.
        if isinstance(error, OSError) and error.filename:
            raise
        return False


def _opened(path: FilePath, content: io.BytesIO | None = None) -> "ImageFile":
    """Open a picture by its content, and read only its header."""
    from PIL import Image, UnidentifiedImageError

    suffix, likely = Path(path).suffix.lower(), format_by_suffix(path)
    if suffix in _RAW_SUFFIXES:
        raise UndecodedPictureError(path)
    # With the likely format first, Pillow imports no other decoder. TGA has no signature.
    formats = sorted(_FORMATS, key=lambda name: name != likely)
    try:
        return Image.open(content or path, formats=formats if likely == "TGA" else formats[:-1])
    except (UnidentifiedImageError, SyntaxError):
        with content or open(path, "rb") as file:
            file.seek(0)
            if suffix in _UNDECODED_SUFFIXES or _UNDECODED_START.match(file.read(16)):
                raise UndecodedPictureError(path) from None
        raise


def as_picture(given: Picture) -> "Image":
    """Make upright RGB of any picture. Of a frame that is the whole, and not only its region."""
    from PIL import Image, ImageOps

    if isinstance(given, Frame):
        return Image.fromarray(rgb_pixels(given))
    if isinstance(given, str | os.PathLike):
        return read_picture(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return read_picture("The given content", io.BytesIO(given))
    if isinstance(given, Image.Image):
        return to_rgb(ImageOps.exif_transpose(given), "The given picture")
    pixels = np.asarray(given)
    has_channels = pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))
    if pixels.dtype != np.uint8 or not has_channels or not pixels.size:
        raise AccessorError(
            f"An array of {pixels.dtype} {pixels.shape} is no picture. Give uint8 pixels as "
            "height × width × channel, in RGB order."
        )
    picture = Image.fromarray(pixels.squeeze(2) if pixels.shape[2:] == (1,) else pixels)
    return to_rgb(picture, "The given array")


def seen_part(given: Picture) -> "Image":
    """Make RGB of what a model is shown: a whole picture, or a frame's region."""
    if not isinstance(given, Frame):
        return as_picture(given)
    x, y, width, height = given.region
    return as_picture(given).crop((x, y, x + width, y + height))


def as_frame(given: Picture, *, is_for_colour: bool = False) -> Frame:
    """Make a frame of any picture. RGB pixels stay where they are.

    For a model of colour pictures, an array that has the shape of NV12 is not taken for grey.
    """
    if isinstance(given, Frame):
        return given
    match given.shape if isinstance(given, np.ndarray) and given.dtype == np.uint8 else None:
        case (rows, columns, 3) if rows and columns:
            return Frame(given, columns, rows, "rgb")
        case (rows, columns) if is_for_colour and rows and rows % 3 == columns % 2 == 0:
            raise AccessorError(
                f"An array of {rows} × {columns} may be a grey picture or a YUV frame. Say which: "
                f"Frame(array, {columns}, {rows * 2 // 3}, 'nv12') or "
                f"Frame(array, {columns}, {rows}, 'grey')."
            )
    pixels = np.asarray(as_picture(given))
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else None
    return Frame(pixels, pixels.shape[1], len(pixels), "rgb", name=name)


def read_picture(path: FilePath, content: io.BytesIO | None = None) -> "Image":
    """Decode a picture to upright RGB, whatever its suffix, depth, colours and transparency."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = AccessorError(
        f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down first."
    )
    try:
        with warnings.catch_warnings(action="ignore"), _opened(path, content) as picture:
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise too_large
            if picture.fp and picture.format == "PPM":
                pixels = read_binary_netpbm(picture.fp)
                if pixels is not None:
                    return Image.fromarray(pixels).convert("RGB")
            scale_transparent_colour(picture)
            picture.filename = ""  # Or Pillow maps the file, and misreads a rotated grey TIFF.
            ImageOps.exif_transpose(picture, in_place=True)
            return to_rgb(picture, path)
    except (AccessorError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise AccessorError(
            f"{path} is not a picture. Give a {_KINDS} file. Raw pixels go in --frame, or a Frame."
        ) from error
    except Exception as error:  # Pillow's decoders share no base class.
        if isinstance(error, OSError) and error.filename:
            raise unreadable(path, error) from error
        raise AccessorError(
            f"{path} is a damaged or cut-off picture ({error}). Copy or save it again."
        ) from error


def to_pixels(values: Array) -> Array:
    pixels: Array = np.rint(np.nan_to_num(values)).clip(0, 255).astype(np.uint8)
    return pixels
