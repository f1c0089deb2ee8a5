"""Fits frames to a model's input, by calling the host code."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from graph_examples.codegen.host import address_of, load_routines
from graph_examples.codegen.machine import Machine
from graph_examples.frames.block import (
    ARGUMENTS,
    HEAD_BYTES,
    LEVELS_AT,
    SHIFTED_PIXELS,
    Filter,
    Fit,
    Word,
)
from graph_examples.frames.frame import COLOURS, FORMATS, Frame

if TYPE_CHECKING:
    from graph_examples.codegen.function import Function

FRAME_ROUTINES = ("place", "weigh", "fit")
_FRAME_WORDS = struct.Struct(f"{Word.LEFT - Word.INPUT}q")
_FORMAT_NUMBERS = {name: number for number, name in enumerate(FORMATS)}
_COLOUR_NUMBERS = {name: number for number, name in enumerate(COLOURS)}


@dataclass(frozen=True)
class FrameCode:
    """The `FRAME_ROUTINES`. Sizes, formats and layouts reach them through the block."""

    is_linear: bool
    element_bytes: int

    def functions(self, machine: Machine) -> "list[Function]":
        from graph_examples.codegen.function import Function
        from graph_examples.codegen.values import Type
        from graph_examples.frames.geometry import emit_place, emit_weigh
        from graph_examples.frames.resampling import FIT_ARGUMENTS, BandFitter

        arguments = ARGUMENTS, ARGUMENTS, FIT_ARGUMENTS
        place, weigh, fit = map(Function, FRAME_ROUTINES, [machine] * 3, arguments)
        emit_place(place, self.is_linear)
        emit_weigh(weigh, self.is_linear)
        BandFitter(fit, self.is_linear, Type(f"i{8 * self.element_bytes}")).emit()
        return [place, weigh, fit]


class Placement(NamedTuple):
    """Where a whole picture lies, in the pixels of an input. A crop leaves it hanging over."""

    left: int
    top: int
    wide: int
    high: int


@dataclass(frozen=True, eq=False)
class Fitting:
    """How a model wants its pictures. `levels` has 256 values for each channel of its input."""

    width: int
    height: int
    levels: NDArray[Any]
    fit: Fit = Fit.STRETCH
    crop: float = 1
    filter: Filter = Filter.NEAREST
    is_bgr: bool = False
    is_planar: bool = True  # Whether the channels are the first axis, or else the last.

    @property
    def code(self) -> FrameCode:
        return FrameCode(self.filter == Filter.LINEAR, self.levels.itemsize)

    def head(self, strides: Sequence[int]) -> NDArray[np.uint8]:
        """Make the start of a block, for an input whose three axes have these strides."""
        channel_step, row_step, column_step = np.roll(strides, 0 if self.is_planar else 1).tolist()
        order = [0, 0, 0] if len(self.levels) == 1 else [2, 1, 0] if self.is_bgr else [0, 1, 2]
        head = np.zeros(HEAD_BYTES, np.uint8)
        words = head.view(np.int64)
        words[: Word.CROP] = self.width, self.height, len(self.levels) == 1, self.fit
        words.view(np.float64)[Word.CROP] = self.crop
        words[Word.FILTER : Word.RED_AT] = self.filter, row_step, column_step
        words[Word.RED_AT : Word.SHIFT] = [channel * channel_step for channel in order]
        words[Word.SHIFT] = self._shift() if (channel_step, column_step) == (1, 3) else -1
        levels = np.ascontiguousarray(self.levels[order]).reshape(-1).view(np.uint8)
        head[LEVELS_AT : LEVELS_AT + levels.size] = levels
        return head

    def place(self, size: tuple[int, int]) -> Placement:
        """Say where a picture of this width and height lies in the input."""
        words = self.head((0, 0, 0)).view(np.int64)
        words[Word.REGION_WIDTH], words[Word.REGION_HEIGHT] = size
        load_routines(self.code).entry("place")(address_of(words))
        return Placement(*words[Word.LEFT : Word.HIGH + 1].tolist())

    def _shift(self) -> int:
        """Find the one number that, added to any pixel's byte, gives its level. Or give -1."""
        if self.levels.shape != (3, 256) or self.levels.itemsize > 1 or self.width < SHIFTED_PIXELS:
            return -1
        shifts = self.levels.view(np.uint8) - np.arange(256, dtype=np.uint8)
        return int(shifts[0, 0]) if (shifts == shifts[0, 0]).all() else -1


class FrameInput(NamedTuple):
    """A frame that a program is to fit to one of its inputs."""

    frame: Frame
    fitting: Fitting


class Fitter:
    """Holds the block of one input. It keeps the taps for as long as the region keeps its size."""

    def __init__(self, fitting: Fitting, strides: Sequence[int], threads: int = 1) -> None:
        self._threads = threads
        self.routines = load_routines(fitting.code)
        self.fit_address = self.routines.address("fit")
        self.words = fitting.head(strides).view(np.int64)
        self._size: tuple[int, ...] = ()

    def aim(self, frame: Frame, address: int) -> None:
        """Ready the block for `fit` to write a frame to the input at `address`."""
        kind = _FORMAT_NUMBERS[frame.format], _COLOUR_NUMBERS[frame.colours]
        words = address, address_of(frame.data), *kind, frame.stride, frame.height, *frame.region
        _FRAME_WORDS.pack_into(self.words.data, 8 * Word.INPUT, *words)
        if frame.region[2:] != self._size:
            self._size = ()
            self.routines.entry("place")(address_of(self.words))
            shared, scratch = self.words[[Word.SHARED_BYTES, Word.SCRATCH_BYTES]].tolist()
            head = self.words[: HEAD_BYTES // 8]
            self.words = np.zeros((shared + self._threads * scratch) // 8, np.int64)
            self.words[: len(head)], self.address = head, address_of(self.words)
            self.routines.entry("weigh")(self.address)
            self._size = frame.region[2:]


def fit_frame(fitting: Fitting, frame: Frame, planes: NDArray[Any]) -> None:
    """Write a frame into a view of channels × height × width, on the calling thread."""
    if not planes.flags.writeable:
        raise ValueError("assignment destination is read-only")
    assert planes.shape == (len(fitting.levels), fitting.height, fitting.width)
    assert planes.dtype == fitting.levels.dtype
    if planes.size:
        fitter = Fitter(replace(fitting, is_planar=True), planes.strides)
        fitter.aim(frame, address_of(planes))
        fitter.routines.call("fit", fitter.address, 0, 1, 0)


def rgb_pixels(frame: Frame) -> NDArray[np.uint8]:
    """Convert a whole frame, whatever its region, to height × width × RGB."""
    pixels = np.empty((frame.height, frame.width, 3), np.uint8)
    size = frame.width, frame.height
    whole = Frame(frame.data, *size, frame.format, frame.stride, colours=frame.colours)
    levels = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
    fit_frame(Fitting(*size, levels), whole, pixels.transpose(2, 0, 1))
    return pixels
