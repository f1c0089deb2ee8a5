"""Frozen descriptions of the decoders, from which their routines are generated.

Each has a routine `decode`, which writes a record of doubles for each answer and counts them.
Masks and segments also have `draw`, which writes pixels. All take the words of `ARGUMENTS`, as
`c/library/decoder.c` lays them out too.
"""

import math
import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from accessors.base import Array
from accessors.decoding.tables import Output, Table
from graph_examples.codegen.host import address_of, load_routines

if TYPE_CHECKING:
    from graph_examples.codegen.function import Function
    from graph_examples.codegen.machine import Machine


class View(NamedTuple):
    """Where a frame's region lies in the input's pixels, and where it lies in the frame."""

    left: int
    top: int
    wide: int
    high: int
    x: int
    y: int
    width: int
    height: int

    @staticmethod
    def whole(width: int, height: int) -> "View":
        """Stand for the input's own pixels."""
        return View(0, 0, width, height, 0, 0, width, height)


ARGUMENTS = ("work", "records", "pixels", "min_score", "image", *View._fields, "outputs")
BOX_FIELDS = 7  # A detection's class, score, corners and angle. Key points or coefficients follow.
LANES = 8  # On every machine, so that all add in the same order and give the same bits.

Coding = Literal[
    "centre",  # A centre and a size.
    "corners",  # Left, top, right and bottom.
    "corners_yx",  # Top, left, bottom and right.
    "yolov3",  # An offset in the cell, and the logarithm of the size in anchors.
    "yolov5",  # Half of each: the offset from half a cell before, and the size's root.
    "yolox",  # An offset in the cell, and the logarithm of the size in cells.
    "distances",  # From the cell's centre to each side, in cells or as logits of their number.
    "priors",  # Caffe's offsets from a prior box.
]


@dataclass(frozen=True)
class Level:
    """Candidates that are stored alike, with a row in each table."""

    boxes: Table
    scores: Table  # A column for each class, or one beside `ids`.
    objectness: Table | None = None  # A factor of each score.
    ids: Table | None = None
    images: Table | None = None  # Where the rows of a whole batch are mixed.
    extras: Table | None = None  # An angle, key points, a mask's coefficients, or prior boxes.
    grid: tuple[int, int] = (1, 1)  # The columns and rows of cells.
    anchor: tuple[int, int] = (1, 1)


@dataclass(frozen=True)
class Detector:
    """A detector's head, and how its makers choose among its boxes."""

    size: tuple[int, int]  # The input's width and height.
    levels: tuple[Level, ...]
    coding: Coding = "centre"
    unit: Literal["pixels", "fractions", "either"] = "pixels"
    activation: Literal["logistic", "softmax"] | None = None
    background: int | None = None  # A class that is no object.
    otherwise: Level | None = None  # Stands in for the only level if its ids are not whole.
    count: Table | None = None  # Of the rows that are filled.
    is_rotated: bool = False
    keypoints: tuple[int, int] = (0, 0)  # Their number, and the values of each.
    keypoints_in_cells: bool = False
    prototypes: Table | None = None  # Of masks.
    min_score: float = 0.25
    score_floor: float = 0  # What no lower minimum gets past.
    each_class: bool = False  # Whether a box stands for each class that passes, or for its best.
    most_of_class: int | None = None  # Candidates, before suppression.
    overlap: float | None = None  # Of a better box, which suppresses. None suppresses nothing.
    across_classes: bool = False  # Whether a box of another class suppresses too.
    counts_edges: bool = False  # Whether overlaps take a box's last pixel to be inside it.
    most: int = 300
    # Some makers undo a letterbox as if its size had not been rounded to pixels. They take the
    # picture to lie in the centre, in the corner, or after half of the real bars.
    unrounded: Literal["centre", "corner", "bars"] | None = None
    is_caffes: bool = False  # Whether boxes come by class and hang over the edge.

    @property
    def own_view(self) -> View:
        return View.whole(*self.size)

    @property
    def rows(self) -> int:
        return sum(level.boxes.rows for level in self.levels)

    @property
    def images(self) -> float:
        """Count the images that all its tables have room for."""
        parts = (part for owner in (self, *self.levels) for part in vars(owner).values())
        tables = (part for part in parts if isinstance(part, Table) and part.image_step)
        return min((table.output.shape[0] for table in tables), default=math.inf)

    @property
    def classes(self) -> int | None:
        """Count the classes, unless the rows name their own."""
        level = self.levels[0]
        return None if level.ids else level.scores.columns - (self.activation == "softmax")

    @property
    def record_size(self) -> int:
        return BOX_FIELDS + (self.prototypes.columns if self.prototypes else 3 * self.keypoints[0])

    @property
    def rivals(self) -> int:
        """Count the boxes that may suppress a later one, with room for a vector's overhang."""
        return (self.rows if self.is_rotated else self.most) + LANES

    @property
    def work(self) -> dict[str, int]:
        """Give the words of each part of the working memory."""
        columns = self.levels[0].scores.columns
        cells = self.prototypes.rows + self.prototypes.output.grid[0] if self.prototypes else 0
        return {
            "heap": self.rows * (columns if self.each_class else 1),
            "passed": self.rows,
            "rivals": 4 * self.rivals,
            "tallies": columns,
            "logits": cells // 2 + 2 * LANES,
        }

    def functions(self, machine: "Machine") -> "list[Function]":
        from accessors.decoding import detect, instances

        drawing = [instances.draw(self, machine)] if self.prototypes else []
        return [detect.decode(self, machine), *drawing]


@dataclass(frozen=True)
class Classifier:
    """Records of a class and its stored score, best first. A tie goes to the lower class."""

    scores: Table  # One row for each image.
    most: int = 5
    record_size = 2
    own_view = View.whole(0, 0)

    @staticmethod
    def of(output: Output, classes: int, most: int = 5) -> "Classifier":
        # Without the batch and the scale, more models share the code.
        plain = Output(output.index, (1, classes), output.dtype)
        return Classifier(plain.table(), most)

    @property
    def work(self) -> dict[str, int]:
        return {}

    def functions(self, machine: "Machine") -> "list[Function]":
        from accessors.decoding import classes

        return [classes.decode_top(self, machine)]


@dataclass(frozen=True)
class Segmenter:
    """Records of a class and its share of the region, largest first.

    Several planes hold each class's score. One holds classes, or one class's probability or logit.
    """

    size: tuple[int, int]
    planes: Table
    record_size = 2

    @property
    def own_view(self) -> View:
        """Count each cell as a pixel."""
        return View(0, 0, *self.size, 0, 0, *self.planes.output.grid)

    @property
    def most(self) -> int:
        return self.planes.columns if self.planes.columns > 1 else 2**16

    @property
    def work(self) -> dict[str, int]:
        width, height = self.planes.output.grid
        cells = math.ceil(self.planes.rows / 2)
        return {"classes": cells, "across": width, "down": height, "tallies": self.most}

    def functions(self, machine: "Machine") -> "list[Function]":
        from accessors.decoding import classes

        return [classes.decode_segments(self, machine), classes.draw_segments(self, machine)]


Decoder = Detector | Classifier | Segmenter


class LoadedDecoder:
    """A decoder's routines in this process. What `decode` gives lasts until its next call."""

    def __init__(self, decoder: Decoder) -> None:
        self._routines = load_routines(decoder)
        self._decode: Callable[[Any], int] = self._routines.entry("decode")
        self._records = np.empty((decoder.most, decoder.record_size))
        self._work = np.empty(sum(decoder.work.values()), np.int64)

    def decode(
        self, outputs: Sequence[Array], image: int, view: View, min_score: float = 0
    ) -> tuple[Array, Array]:
        """Give one image's records, and the working memory that masks need.

        The outputs must be contiguous, and have the shapes and types that were described.
        """
        work, records = self._work, self._records
        count = self._decode(_arguments(work, records, None, min_score, image, view, outputs))
        return records[:count], work

    def mask(
        self, outputs: Sequence[Array], image: int, view: View, work: Array, record: Array
    ) -> tuple[tuple[int, int], Array]:
        """Give the first pixel of a detection's box, and the mask's pixels over that box."""
        left, top, right, bottom = map(math.ceil, record[2:6].tolist())
        pixels = np.empty((max(bottom - top, 0), max(right - left, 0)), bool)
        self._draw(_arguments(work, record, pixels, 0, image, view, outputs))
        return (left, top), pixels

    def class_map(self, classes: Array, view: View) -> Array:
        """Spread a segmenter's cells, with which its working memory starts, over a region."""
        pixels = np.empty((view.height, view.width), np.int32)
        self._draw(_arguments(classes, None, pixels, 0, 0, view, ()))
        return pixels

    def _draw(self, arguments: Any) -> None:
        self._routines.entry("draw")(arguments)


def _arguments(
    work: Array,
    records: Array | None,
    pixels: Array | None,
    min_score: float,
    image: int,
    view: View,
    outputs: Sequence[Array],
) -> bytes:
    places = [0 if x is None else address_of(x) for x in (work, records, pixels, *outputs)]
    return struct.pack(f"3qd{9 + len(outputs)}q", *places[:3], min_score, image, *view, *places[3:])
