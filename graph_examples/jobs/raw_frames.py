"""The flags that describe a file of raw pixels, and the reading of it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from accessors.base import unreadable
from graph_examples.frames.frame import COLOURS, FORMATS, Frame
from graph_examples.support.errors import InputError
from graph_examples.support.options import choice, option, option_name, reads, whole_number

_DETAILS = ("frame_format", "frame_size", "frame_stride", "frame_region", "frame_colours")


def _whole_numbers(form: str, example: str) -> Callable[[str], tuple[int, ...]]:
    def parse(text: str) -> tuple[int, ...]:
        parts = re.split("[x,]", text.lower())
        if len(parts) != len(re.split("[x,]", form)):
            raise ValueError(f"'{text}' is not {form}, as in {example}")
        return tuple(map(whole_number(0), parts))

    return parse


@dataclass(frozen=True, kw_only=True)
class FrameOptions:
    frame: Sequence[str] = option(
        (), "a camera's raw frame; repeat for several", "FILE", collect=tuple, files=reads()
    )
    frame_format: str | None = option(
        None, ", ".join(FORMATS), "FORMAT", parse=choice([*FORMATS], {"gray": "grey"})
    )
    frame_size: tuple[int, int] | None = option(
        None, "its width and height", "WxH", parse=_whole_numbers("WxH", "1920x1080")
    )
    frame_stride: int | None = option(
        None, "the bytes from one row to the next", "BYTES", parse=whole_number(1)
    )
    frame_region: tuple[int, ...] | None = option(
        None, "the part to use", "X,Y,W,H", parse=_whole_numbers("X,Y,W,H", "0,0,640,480")
    )
    frame_colours: str | None = option(
        None, f"of YUV: {', '.join(COLOURS)}", "NAME", parse=choice([*COLOURS])
    )

    def read_frames(self) -> list[Frame]:
        """Read each file. Nothing in one tells its format or its size, so both must be given."""
        if not self.frame:
            if given := [name for name in _DETAILS if getattr(self, name)]:
                raise InputError(
                    f"{option_name(given[0])} describes a raw frame. Give {option_name('frame')}."
                )
            return []
        if not self.frame_format or not self.frame_size:
            raise InputError(
                f"{self.frame[0]} does not say what it holds. Give "
                f"{option_name('frame_format', 'nv12')} and "
                f"{option_name('frame_size', '1920x1080')}, or whatever the camera gives."
            )
        layout = *self.frame_size, self.frame_format, self.frame_stride, self.frame_region
        colours = self.frame_colours or "bt601"
        try:
            return [
                Frame(Path(p).read_bytes(), *layout, colours=colours, name=p) for p in self.frame
            ]
        except OSError as error:
            raise unreadable(error.filename, error) from error
