"""A camera's frame, and the formats that it may have."""

import operator
from collections.abc import Sequence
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


class Frame:
    """A camera's frame. It reads `data`, which is any buffer of bytes, where that lies.

    `stride` is the bytes from one row to the next, and I420's chroma rows have half of it.
    `region` is the x, y, width and height of the part that a model sees. `colours` says how YUV
    stands for colours. Alpha is ignored. `name` is what results call the frame.
    """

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
        self.format, self.colours = _known(format, FORMATS), _known(colours, COLOURS)
        self.width, self.height = _whole_numbers("width and height", (width, height), 2)
        self.data, self.name = _as_bytes(data), name
        row_bytes = self.width * FORMATS[self.format].pixel_bytes
        (self.stride,) = _whole_numbers("stride", [stride or row_bytes], 1)
        whole = 0, 0, self.width, self.height
        self.region = Region(*_whole_numbers("region", whole if region is None else region, 4))
        self._require_shape(row_bytes)
        self._require_length(row_bytes)

    def __repr__(self) -> str:
        return self.name or f"<{self.width}x{self.height} {self.format} frame>"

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

    def _require_length(self, row_bytes: int) -> None:
        """Allow for a last row that lacks its padding."""
        rows = self.height * 3 // 2 if FORMATS[self.format].shares_rows else self.height
        padding = (self.stride - row_bytes) // (2 if self.format == "i420" else 1)
        if not 0 <= rows * self.stride - self.data.size <= padding:
            raise InputError(
                f"{self.name or 'The frame'} has {self.data.size:,} bytes, but "
                f"{self.width}x{self.height} in {self.format} with a stride of {self.stride} takes "
                f"{rows * self.stride:,}. Check its size, format and stride."
            )


def _known(name: str, known: dict[str, Any]) -> str:
    if (lower := str(name).lower()) not in known:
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


def _as_bytes(data: Any) -> NDArray[np.uint8]:
    try:
        array = data if isinstance(data, np.ndarray) else np.asarray(memoryview(data).cast("B"))
    except TypeError:
        array = None
    if array is None or array.dtype != np.uint8:
        kind = f"an array of {data.dtype}" if isinstance(data, np.ndarray) else type(data).__name__
        raise InputError(f"A frame's data must be bytes or an array of uint8, not {kind}.")
    return array.ravel()
