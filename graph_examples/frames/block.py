"""The block of memory that describes one frame's way into an input.

It has 64-bit words, then the levels, then the taps of each column and of each row, and last a
scratch for each thread. Only two words are addresses, so the block can move, and go to a GPU.

A level is what the input holds for a pixel's value, in one channel. The taps of a column or a row
are 32-bit numbers: its first source pixel within the region, how many it reads, and their weights.
"""

from enum import IntEnum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graph_examples.codegen.values import Value


class Word(IntEnum):
    # The model's.
    INPUT_WIDTH = 0
    INPUT_HEIGHT = auto()
    IS_GREY = auto()
    FIT = auto()
    CROP = auto()  # A double.
    FILTER = auto()
    ROW_STEP = auto()  # This and the next four are in the input's bytes.
    COLUMN_STEP = auto()
    RED_AT = auto()
    GREEN_AT = auto()
    BLUE_AT = auto()
    SHIFT = auto()  # What makes a byte of the input when added to a pixel's, or -1 for the levels.
    # The frame's.
    INPUT = auto()
    DATA = auto()
    FORMAT = auto()
    COLOURS = auto()
    STRIDE = auto()
    FRAME_HEIGHT = auto()
    REGION_X = auto()
    REGION_Y = auto()
    REGION_WIDTH = auto()
    REGION_HEIGHT = auto()
    # What `place` gives. The resized region lies here in the input, and a crop hangs over.
    LEFT = auto()
    TOP = auto()
    WIDE = auto()
    HIGH = auto()
    FIRST_COLUMN = auto()  # The part of the input that it covers.
    FIRST_ROW = auto()
    COLUMNS = auto()
    ROWS = auto()
    COLUMN_TAPS = auto()  # The weights that each has room for.
    ROW_TAPS = auto()
    ROW_TABLE = auto()  # Where the rows' taps start. The columns' follow the head.
    SHARED_BYTES = auto()  # All before the scratches.
    SCRATCH_BYTES = auto()


class Fit(IntEnum):
    STRETCH = 0
    CROP = auto()  # Resizes until the input covers its fraction of the short side, as timm does.
    SQUASH = auto()  # The same of both sides.
    LETTERBOX = auto()
    CORNER = auto()  # A letterbox with bars only below and to the right, as YOLOX's.


class Filter(IntEnum):
    """The first three are Pillow's, of which two widen as they shrink. The last is OpenCV's."""

    NEAREST = 0
    BILINEAR = auto()
    BICUBIC = auto()
    LINEAR = auto()


LEVELS_AT = 8 * len(Word)
HEAD_BYTES = LEVELS_AT + 3 * 256 * 8  # With room for levels of any type.
TAP_HEADER = 2
BAR_GREY = 114  # As in the training of YOLO.
PILLOW_BITS, OPENCV_BITS = 22, 11  # Of the weights.
LUMA_WEIGHTS = (19595, 38470, 7471)  # Pillow's grey, in 16 bits.
SHIFTED_PIXELS = 16  # `SHIFT` serves so many at once, and so needs an input that is as wide.
ARGUMENTS = tuple(word.name.lower() for word in Word)


def read(block: "Value", word: int) -> "Value":
    """Emit the load of a word."""
    f = block.function
    return f.load(block + 8 * word, f.index(0).type)
