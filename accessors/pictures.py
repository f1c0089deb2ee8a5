"""Decodes picture files to 8-bit pixels, and resizes them."""

import io
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from accessors.base import AccessorError, Array, FilePath, unreadable
from accessors.netpbm import read_binary_netpbm

if TYPE_CHECKING:
    from PIL.Image import Image

Interpolation = Literal["nearest", "bilinear", "bicubic"]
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


def read_picture(path: FilePath) -> "Image":
    """Upright RGB, whatever the file's suffix, depth and colour space. Alpha is dropped."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    too_large = AccessorError(
        f"{path} is past the limit of {MAX_IMAGE_PIXELS:,} pixels. Scale it down first."
    )
    # With the likely format first, Pillow imports no other decoder.
    formats = sorted(_FORMATS, key=lambda name: name != format_by_suffix(path))
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=formats) as picture:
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


def fit_picture(
    picture: "Image", height: int, width: int, crop: float | None, interpolation: Interpolation
) -> "Image":
    """Stretch; or, with a `crop` fraction, resize and cut out the centre as timm does."""
    from PIL import Image

    method = Image.Resampling[interpolation.upper()]
    if crop is None:
        return picture.resize((width, height), method)
    cover_width, cover_height = math.floor(width / crop), math.floor(height / crop)
    if width == height:
        short = min(picture.size)
        wide, high = (int(cover_width * side / short) for side in picture.size)
    else:
        ratio = min(picture.width / cover_width, picture.height / cover_height)
        wide, high = (round(side / ratio) for side in picture.size)
    left, top = round((wide - width) / 2), round((high - height) / 2)
    if wide * high <= _MAX_RESIZED_PIXELS or min(left, top) < 0:
        return picture.resize((wide, high), method).crop((left, top, left + width, top + height))
    # A thin strip would grow to gigabytes, so resize only the part that is kept.
    across, down = picture.width / wide, picture.height / high
    kept = (left * across, top * down, (left + width) * across, (top + height) * down)
    return picture.resize((width, height), method, kept)
