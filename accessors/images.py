"""The image loader."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, get_args

import numpy as np

from accessors.base import AccessorError, Array
from accessors.pictures import Interpolation, Picture, as_picture, fit_picture, list_pictures
from accessors.preprocessors import Preprocessor

if TYPE_CHECKING:
    from PIL.Image import Image


@dataclass(frozen=True, kw_only=True)
class ImageFormat:
    """How a network wants its pictures. Without `crop` or `letterbox`, they are stretched."""

    bgr: bool = False
    preprocessor: Preprocessor | None = None
    crop: float | None = None
    interpolation: Interpolation = "bilinear"
    letterbox: bool = False

    def __post_init__(self) -> None:
        if self.letterbox and self.crop is not None:
            raise AccessorError("A letterbox keeps the whole picture, so it cannot have a crop.")
        if self.crop is not None and not 0.1 <= self.crop <= 1:
            raise AccessorError(f"The crop is {self.crop}. Give a fraction from 0.1 to 1, or None.")
        if self.interpolation not in (known := get_args(Interpolation)):
            raise AccessorError(
                f"There is no interpolation '{self.interpolation}'. Choose from {', '.join(known)}."
            )

    def fill(self, tensor: Array, picture: "Image") -> None:
        """Write a picture into a CHW tensor, or into each row of an NCHW one.

        An integer tensor takes the preprocessed values as its codes.
        """
        if tensor.ndim not in (3, 4) or tensor.shape[-3] not in (1, 3):
            raise AccessorError(
                f"A picture cannot fill a tensor of shape {tensor.shape}. "
                "It must be NCHW, with 1 or 3 channels."
            )
        channels, height, width = tensor.shape[-3:]
        source = picture.convert("L") if channels == 1 else picture
        fitted = fit_picture(source, height, width, self.crop, self.interpolation, self.letterbox)
        planes = np.asarray(fitted).reshape(height, width, channels).transpose(2, 0, 1)
        values = np.asarray(planes[::-1] if self.bgr else planes, np.float32, order="C")
        if self.preprocessor:
            values = self.preprocessor(values)
        if tensor.dtype.kind in "iu":
            codes = np.iinfo(tensor.dtype)
            values = np.rint(values).clip(codes.min, codes.max)
        tensor[...] = values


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
