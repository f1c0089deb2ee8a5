"""Decodes picture files to 8-bit pixels, and resizes them."""

import io
import math
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from accessors.base import AccessorError, Array, FilePath, unreadable
from accessors.netpbm import read_binary_netpbm

if TYPE_CHECKING:
    from PIL.Image import Image

Interpolation = Literal["nearest", "bilinear", "bicubic"]
# A file, its content, a Pillow image, or height × width × channel RGB pixels.
Picture: TypeAlias = "FilePath | bytes | Image | Array"
MAX_IMAGE_PIXELS = 175_000_000
# Pillow knows more, but some of those (EPS) hand the file to another program.
_FORMATS = {
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
}
_KINDS = "PPM, JPEG, PNG, BMP, TIFF, WebP or GIF"
_MAX_RESIZED_PIXELS = 2**24
_BAR_GREY = (114,) * 3  # As in the training of YOLO.


def format_by_suffix(path: FilePath) -> str | None:
    suffix = Path(path).suffix.lower()
    return next((name for name, suffixes in _FORMATS.items() if suffix in suffixes), None)


def list_pictures(folder: FilePath) -> list[Path]:
    """The pictures in a folder and below it, by suffix, in order of their paths."""
    root = Path(folder)
    found = sorted(
        path
        for path in root.rglob("*")
        if format_by_suffix(path)
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
        and not path.is_dir()
    )
    if not found:
        cause = "holds no pictures" if root.is_dir() else "is not a folder"
        raise AccessorError(f"{folder} {cause}. Give a folder of {_KINDS} files.")
    return found


def as_picture(given: Picture) -> "Image":
    """Make upright RGB of a file, of a file's content, of a Pillow image or of pixels."""
    from PIL import Image, ImageOps

    if isinstance(given, str | os.PathLike):
        return read_picture(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return read_picture("The given content", io.BytesIO(given))
    if isinstance(given, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(given))
    pixels = np.asarray(given)
    has_channels = pixels.ndim == 2 or pixels.shape[2:] in ((1,), (3,), (4,))
    if pixels.dtype != np.uint8 or not has_channels or not pixels.size:
        raise AccessorError(
            f"An array of {pixels.dtype} {pixels.shape} is no picture. Give uint8 pixels as "
            "height × width × channel, in RGB order."
        )
    return Image.fromarray(pixels.squeeze(2) if pixels.shape[2:] == (1,) else pixels).convert("RGB")


def read_picture(path: FilePath, content: io.BytesIO | None = None) -> "Image":
    """Upright RGB, whatever the file's suffix, depth and colour space. Alpha is dropped."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = AccessorError(
        f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down first."
    )
    # With the likely format first, Pillow imports no other decoder.
    formats = sorted(_FORMATS, key=lambda name: name != format_by_suffix(path))
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(content or path, formats=formats) as picture,
        ):
            if picture.width * picture.height > MAX_IMAGE_PIXELS:
                raise too_large
            if picture.fp and picture.format == "PPM":
                pixels = read_binary_netpbm(picture.fp)
                if pixels is not None:
                    return Image.fromarray(pixels).convert("RGB")
            picture.filename = ""  # Or Pillow maps the file, and misreads a rotated grey TIFF.
            ImageOps.exif_transpose(picture, in_place=True)
            return _to_rgb(picture)
    except (AccessorError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise too_large from error
    except UnidentifiedImageError as error:
        raise AccessorError(f"{path} is not a picture. Give a {_KINDS} file.") from error
    except Exception as error:  # Pillow's decoders share no base class.
        if isinstance(error, OSError) and error.filename:
            raise unreadable(path, error) from error
        raise AccessorError(
            f"{path} is a damaged or cut-off picture ({error}). Copy or save it again."
        ) from error


def _to_rgb(picture: "Image") -> "Image":
    from PIL import Image

    if picture.mode.startswith(("I", "F")):
        # Pillow would clip deep grey values at 255 instead of scaling them.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        white = 65535 if picture.mode != "F" else 1 if values.max() <= 1 else 255
        picture = Image.fromarray(to_pixels(values * (255 / white)))
    elif picture.mode in ("CMYK", "LAB"):
        from PIL import ImageCms

        if profile := picture.info.get("icc_profile"):
            screen = ImageCms.createProfile("sRGB")
            converted = ImageCms.profileToProfile(
                picture, io.BytesIO(profile), screen, outputMode="RGB"
            )
            picture = converted or picture
    return picture.convert("RGB")


def to_pixels(values: Array) -> Array:
    pixels: Array = np.rint(np.nan_to_num(values)).clip(0, 255).astype(np.uint8)
    return pixels


class Placement(NamedTuple):
    """Where a whole picture lies, in the pixels of an input. A crop leaves it hanging over."""

    left: int
    top: int
    wide: int
    high: int


def place_picture(
    size: tuple[int, int], height: int, width: int, crop: float | None, letterbox: bool = False
) -> Placement:
    """Place a picture of this width and height as timm crops it, or as YOLO boxes it."""
    if letterbox:
        ratio = min(width / size[0], height / size[1])
        wide, high = (max(round(side * ratio), 1) for side in size)
        return Placement((width - wide) // 2, (height - high) // 2, wide, high)
    if crop is None:
        return Placement(0, 0, width, height)
    cover_width, cover_height = math.floor(width / crop), math.floor(height / crop)
    if width == height:
        wide, high = (int(cover_width * side / min(size)) for side in size)
    else:
        ratio = min(size[0] / cover_width, size[1] / cover_height)
        wide, high = (round(side / ratio) for side in size)
    return Placement(-round((wide - width) / 2), -round((high - height) / 2), wide, high)


def fit_picture(
    picture: "Image",
    height: int,
    width: int,
    crop: float | None,
    interpolation: Interpolation,
    letterbox: bool = False,
) -> "Image":
    """Stretch a picture, or resize it and cut out its centre, or fit it whole between grey bars."""
    from PIL import Image

    method = Image.Resampling[interpolation.upper()]
    left, top, wide, high = place_picture(picture.size, height, width, crop, letterbox)
    if letterbox:
        boxed = Image.new("RGB", (width, height), _BAR_GREY).convert(picture.mode)
        boxed.paste(picture.resize((wide, high), method), (left, top))
        return boxed
    window = (-left, -top, width - left, height - top)
    if wide * high <= _MAX_RESIZED_PIXELS or max(left, top) > 0:
        return picture.resize((wide, high), method).crop(window)
    # A thin strip would grow to gigabytes, so resize only the part that is kept.
    across, down = picture.width / wide, picture.height / high
    kept = (window[0] * across, window[1] * down, window[2] * across, window[3] * down)
    return picture.resize((width, height), method, kept)
