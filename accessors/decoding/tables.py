"""Where a decoder's values lie among a network's outputs."""

import math
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Output:
    """One of a network's outputs. A value stands for scale · (value − zero_point)."""

    index: int
    shape: tuple[int, ...]
    dtype: str = "float32"
    scale: float = 1.0
    zero_point: int = 0
    channels_last: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def largest(self) -> float:
        """The largest real value that it can hold."""
        if self.dtype not in ("int8", "uint8"):
            return math.inf
        return (np.iinfo(self.dtype).max - self.zero_point) * self.scale

    @property
    def grid(self) -> tuple[int, int]:
        """The width and height of an output that has planes."""
        height, width = self.shape[1:3] if self.channels_last else self.shape[-2:]
        return width, height

    def table(self, columns: int | None = None) -> "Table":
        """View each image's values as rows, which by default lie along the last axis."""
        size, columns = math.prod(self.shape[1:]), columns or self.shape[-1]
        return Table(self, size // max(columns, 1), columns, columns, 1, size)

    def planes(self) -> "Table":
        """View each image's planes as a row for each cell, and a column for each plane."""
        if self.channels_last and self.rank == 4:
            return self.table()
        return self.table(math.prod(self.grid)).transposed()


@dataclass(frozen=True)
class Table:
    """Rows and columns of an output. The steps and the start count elements."""

    output: Output
    rows: int
    columns: int
    row_step: int
    column_step: int
    image_step: int
    start: int = 0

    def cut(self, first: int, count: int | None = None) -> "Table":
        """Take some columns, or all from `first` on."""
        count = self.columns - first if count is None else count
        return replace(self, columns=count, start=self.start + first * self.column_step)

    def some_rows(self, first: int, count: int) -> "Table":
        return replace(self, rows=count, start=self.start + first * self.row_step)

    def transposed(self) -> "Table":
        return Table(
            self.output,
            *(self.columns, self.rows, self.column_step, self.row_step),
            *(self.image_step, self.start),
        )
