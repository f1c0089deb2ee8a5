"""Binary PPM and PGM files, whose header Pillow has already accepted.

Pillow takes the second byte of a header's last CRLF for a pixel, which swaps the colours, and needs
seconds for each megapixel unless the maxval is 255.
"""

import re
from typing import IO

import numpy as np

from accessors.base import Array

_MAX_HEADER_BYTES = 2**16
_GAP = rb"(?:\s|#[^\r\n]*+)++"
_HEADER = re.compile(rb"P([56])" + (_GAP + rb"([0-9]+)") * 3 + rb"(?=[\s#])")
_REST_OF_LINE = re.compile(rb"[ \t]*(?:#[^\r\n]*)?\r?\n")


def read_binary_netpbm(file: IO[bytes]) -> Array | None:
    """Pixels of 0..255, as HW or HWC. None for a file of any other kind."""
    file.seek(0)
    start = file.read(_MAX_HEADER_BYTES)
    if not (header := _HEADER.match(start)):
        return None
    kind, width, height, maxval = map(int, header.groups())
    shape = (height, width, 3) if kind == 6 else (height, width)
    dtype = np.dtype(">u2" if maxval > 255 else "u1")
    size = int(np.prod(shape)) * dtype.itemsize
    content = memoryview(start + file.read(size))[header.end() :]
    values = content[_padding(content, size) :][:size]
    if len(values) < size:
        raise EOFError(f"{size - len(values):,} bytes are missing")
    samples = np.frombuffer(values, dtype).reshape(shape)
    if maxval == 255:
        return samples
    scaled = np.rint(np.arange(256**dtype.itemsize) / maxval * 255).clip(0, 255)
    pixels: Array = scaled.astype(np.uint8)[samples]
    return pixels


def _padding(content: memoryview, size: int) -> int:
    """The bytes between the maxval and the pixels: one by the standard, more if there is room."""
    spare = max(len(content) - size, 0)
    before, after = bytes(content[:spare]), bytes(content[size + 1 :])
    if after.strip() and re.fullmatch(_GAP + rb"(?<=\s)", before):
        return spare  # The file ends in pixels, so what is spare lies before them.
    line = _REST_OF_LINE.match(before)
    return line.end() if line else 1
