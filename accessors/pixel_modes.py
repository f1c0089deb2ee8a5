"""Turns a picture of any depth, colour space and transparency into 8-bit RGB, as it is seen."""

import io
from typing import TYPE_CHECKING

import numpy as np

from accessors.base import AccessorError, Array, FilePath

if TYPE_CHECKING:
    from PIL.Image import Image

_BITS_TAG, _PHOTOMETRIC_TAG, _SAMPLE_FORMAT_TAG = 258, 262, 339  # TIFF's
_WHITE_IS_ZERO, _UNSIGNED = 0, (1,)
_OVERSHOOT = 0.1  # Resampling leaves floats a little beyond black and white.
_DARKEST = 1 / 8  # A picture whose brightest value is under this share of a scale is not on it.
_NEARLY_WHITE = 240


def to_rgb(picture: "Image", name: FilePath) -> "Image":
    """Convert a picture, which messages call `name`."""
    if picture.mode.startswith(("I", "F")):
        picture = _shallow_grey(picture, name)
    elif picture.mode in ("CMYK", "LAB") and (profile := picture.info.get("icc_profile")):
        from PIL import ImageCms

        screen = ImageCms.createProfile("sRGB")
        converted = ImageCms.profileToProfile(
            picture, io.BytesIO(profile), screen, outputMode="RGB"
        )
        picture = converted or picture
    return _on_background(picture) if picture.has_transparency_data else picture.convert("RGB")


def scale_transparent_colour(picture: "Image") -> None:
    """Give a PNG's transparent colour the 8 bits that Pillow will give its pixels."""
    key = picture.info.get("transparency")
    if picture.format != "PNG" or key is None:
        return
    stored = picture.tile[0].args  # type: ignore[attr-defined]
    if stored == "RGB;16B":
        picture.info["transparency"] = tuple(part >> 8 for part in key)
    elif (levels := {"L;2": 3, "L;4": 15}.get(stored)) and key <= levels:
        picture.info["transparency"] = key * 255 // levels


def _on_background(picture: "Image") -> "Image":
    """Lay a picture on white, or on black if all that it shows is white itself."""
    from PIL import Image

    picture = (picture.convert("LA") if picture.mode == "La" else picture).convert("RGBA")
    alpha = picture.getchannel("A")
    # Screenshots and frames often leave a fourth channel at zero, and mean nothing by it.
    if alpha.getextrema() in ((0, 0), (255, 255)):
        return picture.convert("RGB")
    on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
    if np.asarray(on_white).min() < _NEARLY_WHITE:
        return on_white.convert("RGB")
    return Image.alpha_composite(Image.new("RGBA", picture.size, "black"), picture).convert("RGB")


def _shallow_grey(picture: "Image", name: FilePath) -> "Image":
    """Scale deep grey to 8 bits. Pillow would clip it at 255."""
    from PIL import Image

    tags, values = getattr(picture, "tag_v2", {}), np.asarray(picture)
    if picture.mode == "I" and tags and tags.get(_SAMPLE_FORMAT_TAG, _UNSIGNED) == _UNSIGNED:
        values = values.view(np.uint32)  # Pillow has only signed ones.
    if picture.mode.startswith("I;16") or (picture.mode, picture.format) == ("I", "PPM"):
        white = 2 ** tags.get(_BITS_TAG, (16,))[0] - 1
    else:
        white = _white_level(values, tags.get(_BITS_TAG, (32,))[0], name)
    pixels = np.rint(values.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
    grey = Image.fromarray(255 - pixels if tags.get(_PHOTOMETRIC_TAG) == _WHITE_IS_ZERO else pixels)
    if (key := picture.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != key).convert("L"))
    return grey


def _white_level(values: Array, bits: int, name: FilePath) -> int:
    """Find the one usual scale that the values fit, for a type that states none."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind == "f":
        scales, slack = (1, 255, 65535), _OVERSHOOT
    else:
        full = 2 ** (bits - 1 if values.dtype.kind == "i" else bits) - 1
        scales, slack = (255, min(65535, full), full), 0
    for white in scales:
        is_bright_enough = white == scales[0] or high >= _DARKEST * white
        if is_bright_enough and low >= -slack * white and high <= (1 + slack) * white:
            return white
    raise AccessorError(
        f"{name} has grey values from {low:g} to {high:g}, and does not say which is white. "
        "Save it with 8 or 16 bits."
    )
