"""How a picture becomes a network's input, and the accessor that loads pictures."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, get_args

import numpy as np

from accessors.base import AccessorError, Array
from accessors.pictures import Interpolation, Picture, as_frame, list_pictures
from accessors.preprocessors import MeanDeviationPreprocessor, Preprocessor
from graph_examples.frames.block import Filter, Fit
from graph_examples.frames.fitting import Fitting, Placement, fit_frame
from graph_examples.support.errors import NotApplicableError

_PIXEL_VALUES = np.arange(256, dtype=np.uint8)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """From a picture to the input: resize, crop, order the channels, (pixel − mean) / deviation.

    Pixels are 0..255. `mean` and `deviation` hold one value, or one a channel in tensor order.
    With a `crop` fraction, the short side is resized to size / crop and the centre is cut out, as
    timm does; `squash` resizes both sides so. A `letterbox` fits the whole picture between grey
    bars, or with `top_left` in that corner. Otherwise it is stretched. A `preprocessor` is any
    further function of the values.
    """

    bgr: bool = False
    mean: float | Sequence[float] = (0.0,)
    deviation: float | Sequence[float] = (1.0,)
    crop: float | None = None
    interpolation: Interpolation = "bilinear"
    letterbox: bool = False
    squash: bool = False
    top_left: bool = False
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
        fit = "letterbox" + " at the top left" * self.top_left if self.letterbox else "stretch"
        if self.crop:
            fit = f"{'stretch and crop' if self.squash else 'crop'} {self.crop:g}"
        mean, deviation = (
            ",".join(f"{value:.6g}" for value in np.ravel(values))
            for values in (self.mean, self.deviation)
        )
        order = "BGR" if self.bgr else "RGB"
        return f"{fit}, {self.interpolation}, {order}, mean {mean}, deviation {deviation}"

    def fill(self, tensor: Array, picture: Picture) -> None:
        """Write a picture into a CHW tensor, or into each row of an NCHW one."""
        if tensor.ndim not in (3, 4) or tensor.shape[-3] not in (1, 3):
            raise AccessorError(
                f"A picture cannot fill a tensor of shape {tensor.shape}. "
                "It must be NCHW, with 1 or 3 channels."
            )
        rows = tensor[None] if tensor.ndim == 3 else tensor
        first, frame = rows[0], as_frame(picture, is_for_colour=rows.shape[1] == 3)
        if self.is_affine:
            fit_frame(self.fitting(first.shape, first.dtype), frame, first)
        else:
            pixels = np.empty(first.shape, np.uint8)
            fit_frame(self._with_levels(first.shape), frame, pixels)
            first[...] = self._stored(pixels, first.dtype)
        rows[1:] = first

    @property
    def is_affine(self) -> bool:
        """Whether it has no function of the user's."""
        return isinstance(self.preprocessor, MeanDeviationPreprocessor | None)

    def fitting(self, shape: Sequence[int], dtype: np.dtype[Any]) -> Fitting:
        """Restate it for the host code, which has a table in place of any function.

        `shape` is the channels, height and width of the input.
        """
        if self.is_affine:
            levels = self._stored(np.tile(_PIXEL_VALUES, (shape[0], 1, 1)), dtype)[:, 0]
            return self._with_levels(shape, levels)
        with np.errstate(all="ignore"):
            flat = (
                self._stored(np.full(shape, value), dtype)[:, 0, 0].copy() for value in range(256)
            )
            levels = np.stack([*flat], axis=1)
        noise = np.random.default_rng(0).integers(256, size=shape)
        if not np.array_equal(
            self._stored(noise, dtype), np.take_along_axis(levels[:, None], noise, 2)
        ):
            raise NotApplicableError(
                "The preprocessor is no function of each value alone, so only Python can apply it."
            )
        return self._with_levels(shape, levels)

    def normalize(self, pixels: Array) -> Array:
        """Turn CHW pixels into the real values that the network was trained on."""
        values = MeanDeviationPreprocessor(self.mean, self.deviation)(pixels)
        return self.preprocessor(values) if self.preprocessor else values

    def place(self, size: tuple[int, int], height: int, width: int) -> Placement:
        """Say where a picture of this width and height lies in the input."""
        return self._with_levels((1, height, width)).place(size)

    def json(self) -> dict[str, Any]:
        """Give the settings that a file can hold."""
        names = ("bgr", "mean", "deviation", "crop", "interpolation", "letterbox")
        settings = {name: getattr(self, name) for name in names}
        return settings | {name: True for name in ("squash", "top_left") if getattr(self, name)}

    def _stored(self, pixels: Array, dtype: np.dtype[Any]) -> Array:
        """Turn CHW pixels into what an input of this type holds."""
        values = self.normalize(pixels.astype(np.float32))
        if dtype.kind in "iu":
            (scale, zero_point), codes = self.quantization or (1, 0), np.iinfo(dtype)
            steps = values / np.float32(scale)
            # Halves go away from zero, as in a model's own conversion of a float input.
            whole = np.trunc(steps.astype(np.float64) + np.copysign(0.5, steps))
            values = (whole + zero_point).clip(codes.min, codes.max)
        return np.asarray(values, dtype)

    def _with_levels(self, shape: Sequence[int], levels: Array | None = None) -> Fitting:
        """With no `levels`, the pixels stay as they are."""
        channels, height, width = shape
        fit = Fit.STRETCH
        if self.letterbox:
            fit = Fit.CORNER if self.top_left else Fit.LETTERBOX
        elif self.crop:
            fit = Fit.SQUASH if self.squash else Fit.CROP
        table = np.tile(_PIXEL_VALUES, (channels, 1)) if levels is None else levels
        method = Filter[self.interpolation.upper()]
        return Fitting(width, height, table, fit, self.crop or 1, method, self.bgr)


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
            self._format.fill(rows[row:end], picture)
        return bool(self.loaded)
