"""How a picture becomes a network's input, and the accessor that loads pictures."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, get_args

import numpy as np

from accessors.base import AccessorError, Array
from accessors.pictures import (
    Interpolation,
    Picture,
    Placement,
    as_picture,
    fit_picture,
    list_pictures,
    place_picture,
)
from accessors.preprocessors import MeanDeviationPreprocessor, Preprocessor

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """From a picture to the input: resize, crop, order the channels, (pixel − mean) / deviation.

    Pixels are 0..255. `mean` and `deviation` hold one value, or one a channel in tensor order.
    With a `crop` fraction, the short side is resized to size / crop and the centre is cut out, as
    timm does; `squash` resizes both sides so. A `letterbox` fits the whole picture between grey
    bars. Otherwise it is stretched. A `preprocessor` is any further function of the values.
    """

    bgr: bool = False
    mean: float | Sequence[float] = (0.0,)
    deviation: float | Sequence[float] = (1.0,)
    crop: float | None = None
    interpolation: Interpolation = "bilinear"
    letterbox: bool = False
    squash: bool = False
    preprocessor: Preprocessor | None = None
    quantization: tuple[float, int] | None = None  # The scale and zero point of an 8-bit input.

    def __post_init__(self) -> None:
        checked = MeanDeviationPreprocessor(self.mean, self.deviation)
        object.__setattr__(self, "mean", checked.mean)
        object.__setattr__(self, "deviation", checked.deviation)
        if self.letterbox and self.crop is not None:
            raise AccessorError("A letterbox keeps the whole picture, so it cannot have a crop.")
        is_fraction = isinstance(self.crop, int | float | np.floating) and 0.1 <= self.crop <= 1
        if self.crop is not None and not is_fraction:
            raise AccessorError(f"The crop is {self.crop}. Give a fraction from 0.1 to 1, or None.")
        if self.interpolation not in (known := get_args(Interpolation)):
            raise AccessorError(
                f"There is no interpolation '{self.interpolation}'. Choose from {', '.join(known)}."
            )

    def __str__(self) -> str:
        fit = "letterbox" if self.letterbox else "stretch"
        if self.crop:
            fit = f"{'stretch and crop' if self.squash else 'crop'} {self.crop:g}"
        mean, deviation = (
            ",".join(f"{value:.6g}" for value in np.ravel(values))
            for values in (self.mean, self.deviation)
        )
        order = "BGR" if self.bgr else "RGB"
        return f"{fit}, {self.interpolation}, {order}, mean {mean}, deviation {deviation}"

    def fill(self, tensor: Array, picture: "Image") -> None:
        """Write a picture into a CHW tensor, or into each row of an NCHW one."""
        if tensor.ndim not in (3, 4) or tensor.shape[-3] not in (1, 3):
            raise AccessorError(
                f"A picture cannot fill a tensor of shape {tensor.shape}. "
                "It must be NCHW, with 1 or 3 channels."
            )
        channels, height, width = tensor.shape[-3:]
        source = picture.convert("L") if channels == 1 else picture
        if self.squash:
            wide, high = self._resized(source.size, height, width)
            source = fit_picture(source, high, wide, None, self.interpolation)
        fitted = fit_picture(source, height, width, self.crop, self.interpolation, self.letterbox)
        planes = np.asarray(fitted).reshape(height, width, channels).transpose(2, 0, 1)
        values = self.normalize(
            np.asarray(planes[::-1] if self.bgr else planes, np.float32, order="C")
        )
        if tensor.dtype.kind in "iu":
            (scale, zero_point), codes = self.quantization or (1, 0), np.iinfo(tensor.dtype)
            steps = values / np.float32(scale)
            # Halves go away from zero, as in a model's own conversion of a float input.
            whole = np.trunc(steps.astype(np.float64) + np.copysign(0.5, steps))
            values = (whole + zero_point).clip(codes.min, codes.max)
        tensor[...] = values

    def normalize(self, pixels: Array) -> Array:
        """Turn CHW pixels into the real values that the network was trained on."""
        values = MeanDeviationPreprocessor(self.mean, self.deviation)(pixels)
        return self.preprocessor(values) if self.preprocessor else values

    def place(self, size: tuple[int, int], height: int, width: int) -> Placement:
        """Say where a picture of this width and height lies in the input."""
        resized = self._resized(size, height, width)
        return place_picture(resized, height, width, self.crop, self.letterbox)

    def json(self) -> dict[str, Any]:
        """Give the settings that a file can hold."""
        names = ("bgr", "mean", "deviation", "crop", "interpolation", "letterbox")
        settings = {name: getattr(self, name) for name in names}
        return settings | {"squash": True} if self.squash else settings

    def _resized(self, size: tuple[int, int], height: int, width: int) -> tuple[int, int]:
        if self.squash and self.crop:
            return math.floor(width / self.crop), math.floor(height / self.crop)
        return size


ImageFormat = Preprocessing  # Its name among the accessors.


class TakesPictures(Protocol):
    """Whatever knows how it wants its pictures, as a loaded model does."""

    @property
    def image_format(self) -> ImageFormat: ...


class ImageAccessor:
    """Loads a picture, a folder of them or a list, one to a row, and then ends the run.

    The last picture also fills the rows that are left over. `loaded` names the current rows.
    Given a model as its `image_format`, it follows that model's preprocessing.
    """

    def __init__(
        self,
        source: "Picture | Sequence[Picture]",
        image_format: ImageFormat | TakesPictures | None = None,
    ) -> None:
        self.loaded: Sequence[Picture] = ()
        self._pictures: Sequence[Picture]
        if isinstance(source, str | os.PathLike) and os.path.isdir(source):
            self._pictures = list_pictures(source)
        elif isinstance(source, Sequence) and not isinstance(source, str | bytes | bytearray):
            self._pictures = source
        else:
            self._pictures = [source]
        wanted = image_format or ImageFormat()
        self._format = wanted if isinstance(wanted, ImageFormat) else wanted.image_format
        self._next = 0

    def access_tensor(self, tensor: Array) -> bool:
        rows = tensor[None] if tensor.ndim == 3 else tensor
        self.loaded = self._pictures[self._next : self._next + len(rows)]
        self._next = self._next + len(self.loaded) if self.loaded else 0
        for row, picture in enumerate(self.loaded):
            end = row + 1 if row + 1 < len(self.loaded) else None
            self._format.fill(rows[row:end], as_picture(picture))
        return bool(self.loaded)
