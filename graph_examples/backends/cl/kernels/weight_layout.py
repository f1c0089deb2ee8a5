"""Lays weights out in the order in which work-items load them."""

import math
from dataclasses import dataclass

import numpy as np

from graph_examples.backends.cl.kernels.vectors import Access, DType, Lanes
from graph_examples.graph import Array, Constant, Shape
from graph_examples.support.rounding import ceil_div


@dataclass(frozen=True)
class WeightLayout:
    """Each tile of filters reads its weights as one stream, `piece` elements at a load.

    The stream holds taps and input channels in the weights' own order, and within each of those
    the tile's filters. `run` input channels stay together, for a dot product. The tiles of a
    panel take turns piece by piece, so that neighbouring work-items load neighbouring addresses.
    """

    shape: Shape  # Of the OHWI weights.
    groups: int
    lanes: Lanes
    dtype: DType
    piece: int
    neighbours: int  # The most tiles in a panel.
    run: int = 1

    @property
    def panels(self) -> int:
        """In each group."""
        return ceil_div(self.lanes.tiles, self.neighbours)

    @property
    def panel_tiles(self) -> int:
        return ceil_div(self.lanes.tiles, self.panels)

    @property
    def stream_length(self) -> int:
        return math.prod(self.shape[1:]) * self.lanes.together * self.lanes.width

    @property
    def access(self) -> Access:
        return Access(self.dtype, self.piece)

    def stream_start(self, panel: str, tile: str) -> str:
        """The offset of the stream of a tile of a panel, which counts through all groups."""
        return f"({panel}) * {self.distance(self.stream_length)} + ({tile}) * {self.piece}"

    def distance(self, elements: int) -> int:
        """How far a pointer moves to skip that many elements of its stream, in whole pieces."""
        return elements * self.panel_tiles

    @property
    def image_shape(self) -> Shape:
        """The rows and columns of the weights as an image, and the elements of a texel."""
        columns = self.groups * self.lanes.tiles * self.lanes.together
        return math.prod(self.shape[1:]) // self.run, columns, self.lanes.width * self.run

    def pack_image(self, weights: Constant) -> Constant:
        """A texel is one vector of filters. Neighbouring tiles have neighbouring columns."""
        channels = self.lanes.channels(self.lanes.tiles).reshape(-1, self.lanes.together, 4)

        def arrange(values: Array) -> Array:
            filters = values.reshape(self.groups, self.lanes.length, -1, self.run)[:, channels]
            by_row = filters.transpose(4, 2, 0, 1, 3, 5)  # Then vector, group, tile, lane, run.
            return np.ascontiguousarray(by_row, self.dtype).reshape(self.image_shape)

        name = f"image {self!r}"
        return Constant.derive(name, arrange, weights, shape=self.image_shape, dtype=self.dtype)

    def pack(self, weights: Constant) -> Constant:
        tiles = self.panels * self.panel_tiles
        channels = self.lanes.channels(tiles)

        def arrange(values: Array) -> Array:
            filters = values.reshape(self.groups, self.lanes.length, -1, self.run)
            streams = filters[:, channels].swapaxes(2, 3)
            pieces = streams.reshape(self.groups * self.panels, self.panel_tiles, -1, self.piece)
            return np.ascontiguousarray(pieces.swapaxes(1, 2), self.dtype)

        size = self.groups * tiles * self.stream_length
        return Constant.derive(repr(self), arrange, weights, shape=(size,), dtype=self.dtype)
