"""A camera's frame, and the formats that it may have."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graph_examples.support.errors import InputError


class PixelFormat(NamedTuple):
    pixel_bytes: int  # In the first plane.
    shares_columns: bool = False  # Two neighbours have one chroma sample,
    shares_rows: bool = False  # and so have two rows, in planes that follow the first.


# In the order of the C's `ge_format`.
FORMATS = {
    "nv12": PixelFormat(1, True, True),
    "nv21": PixelFormat(1, True, True),
    "i420": PixelFormat(1, True, True),
    "yuyv": PixelFormat(2, True),
    "rgb": PixelFormat(3),
    "bgr": PixelFormat(3),
    "rgba": PixelFormat(4),
    "grey": PixelFormat(1),
}
COLOUR_BITS = 20


class ColourMatrix(NamedTuple):
    """From YUV to RGB, with factors in fixed point."""

    black: int
    luma: int
    red_v: int
    green_u: int
    green_v: int
    blue_u: int


def _matrix(black: int, *factors: float) -> ColourMatrix:
    return ColourMatrix(black, *(round(factor * 2**COLOUR_BITS) for factor in factors))


# In the order of the C's `ge_colours`. The first has OpenCV's digits, and so gives its very pixels.
COLOURS = {
    "bt601": ColourMatrix(16, 1220542, 1673527, -409993, -852492, 2116026),
    "bt709": _matrix(16, 255 / 219, 1.792741, -0.213249, -0.532909, 2.112402),
    "bt601-full": _matrix(0, 1, 1.402, -0.344136, -0.714136, 1.772),
    "bt709-full": _matrix(0, 1, 1.5748, -0.187324, -0.468124, 1.8556),
}


class Region(NamedTuple):
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True, eq=False)
class _Layout:
    """All of a frame but its data."""

    width: int
    height: int
    format: str
    stride: int
    region: Region
    colours: str
    name: str | None

    def _require_shape(self, row_bytes: int) -> None:
        form, size = FORMATS[self.format], f"{self.width}x{self.height}"
        if min(self.width, self.height) < 1:
            raise InputError(f"A frame cannot be {size}. Give its width and height in pixels.")
        if (form.shares_columns and self.width % 2) or (form.shares_rows and self.height % 2):
            sides = "width and height" if form.shares_rows else "width"
            raise InputError(
                f"A frame in {self.format} has an even {sides}, so it cannot be {size}. "
                "Give its whole size, and a region for a part of it."
            )
        if self.stride < row_bytes:
            raise InputError(
                f"The stride is {self.stride}, but a row of {self.width} pixels in {self.format} "
                f"takes {row_bytes} bytes. Give the bytes from one row to the next."
            )
        if self.format == "i420" and self.stride % 2:
            raise InputError(f"The stride of i420 is even, so it cannot be {self.stride}.")
        x, y, width, height = self.region
        if not (0 <= x < x + width <= self.width and 0 <= y < y + height <= self.height):
            raise InputError(
                f"The region {x},{y},{width},{height} is no part of a frame of {size}. "
                "Give its x, y, width and height."
            )

    def _require_length(self, row_bytes: int, size: int) -> None:
        """Allow for a last row that lacks its padding."""
        rows = self.height * 3 // 2 if FORMATS[self.format].shares_rows else self.height
        padding = (self.stride - row_bytes) // (2 if self.format == "i420" else 1)
        if not 0 <= rows * self.stride - size <= padding:
            raise InputError(
                f"{self.name or 'The frame'} has {size:,} bytes, but "
                f"{self.width}x{self.height} in {self.format} with a stride of {self.stride} takes "
                f"{rows * self.stride:,}. Check its size, format and stride."
            )

    def _require_rows(self, shape: tuple[int, ...]) -> None:
        """Catch what has the right length: a swapped width and height, or channels that lead."""
        if len(shape) > 1 and self.stride not in accumulate(shape[::-1], operator.mul):
            raise InputError(
                f"An array of shape {shape} has no rows of {self.stride} bytes, as "
                f"{self.width}x{self.height} in {self.format} has. Give the width before the "
                "height, and pixels as height × width × channel or as a flat array."
            )


class Frame(_Layout):
    """A camera's frame. It reads `data`, which is any buffer of bytes, where that lies.

    `stride` is the bytes from one row to the next, and I420's chroma rows have half of it.
    `region` is the x, y, width and height of the part that a model sees. `colours` says how YUV
    stands for colours. Alpha is ignored. `name` is what results call the frame.
    """

    data: NDArray[np.uint8]

    def __init__(
        self,
        data: Any,
        width: int,
        height: int,
        format: str,
        stride: int | None = None,
        region: Sequence[int] | None = None,
        *,
        colours: str = "bt601",
        name: str | None = None,
    ) -> None:
        array = _as_array(data)
        try:
            part = region if region is None else tuple(region)
            checked = _layout(width, height, format, stride, part, colours, array.shape, name)
        except TypeError as error:
            raise InputError(
                f"A frame's size, stride and region are whole numbers: {error}."
            ) from error
        vars(self).update(checked, data=array.ravel())

    def __setattr__(self, name: str, value: object) -> None:
        """Refuse, since the code that reads the pixels trusts what was checked."""
        raise AttributeError(f"A frame's {name} cannot change. Make a new Frame of the same data.")

    def __repr__(self) -> str:
        return self.name or f"<{self.width}x{self.height} {self.format} frame>"


@lru_cache(maxsize=64, typed=True)  # A camera's frames are all alike, and a small model is quick.
def _layout(
    width: int,
    height: int,
    format: str,
    stride: int | None,
    region: Sequence[int] | None,
    colours: str,
    shape: tuple[int, ...],
    name: str | None,
) -> dict[str, object]:
    """Check the description of a frame whose array has this shape, and give its fields."""
    format, colours = _known(format, FORMATS), _known(colours, COLOURS)
    width, height = _whole_numbers("width and height", (width, height), 2)
    row_bytes = width * FORMATS[format].pixel_bytes
    (stride,) = _whole_numbers("stride", [stride or row_bytes], 1)
    part = (0, 0, width, height) if region is None else _whole_numbers("region", region, 4)
    layout = _Layout(width, height, format, stride, Region(*part), colours, name)
    layout._require_shape(row_bytes)
    layout._require_length(row_bytes, math.prod(shape))
    layout._require_rows(tuple(side for side in shape if side != 1))
    return vars(layout)


def _known(name: str, known: dict[str, Any]) -> str:
    if (lower := str(name).lower().replace("gray", "grey")) not in known:
        raise InputError(f"A frame cannot be in '{name}'. Choose from {', '.join(known)}.")
    return lower


def _whole_numbers(what: str, given: Sequence[int], count: int) -> list[int]:
    try:
        numbers = [*map(operator.index, given)]
    except TypeError:
        numbers = []
    if len(numbers) != count:
        raise InputError(f"A frame's {what} must be {count} whole number(s), not {given!r}.")
    return numbers


def _as_array(data: Any) -> NDArray[np.uint8]:
    try:
        array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data).cast("B"))
    except TypeError:
        array = None
    if array is None or array.dtype != np.uint8:
        kind = f"an array of {data.dtype}" if isinstance(data, np.ndarray) else type(data).__name__
        raise InputError(f"A frame's data must be bytes or an array of uint8, not {kind}.")
    return array
