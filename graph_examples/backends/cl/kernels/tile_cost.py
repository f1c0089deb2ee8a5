"""Prices a tile of a matrix product, so that the cheapest can be chosen."""

from graph_examples.backends.cl.kernels.vectors import Lanes
from graph_examples.backends.cl.tiles import Family, Tile
from graph_examples.support.rounding import ceil_div

# Two multiply-adds start in each cycle and take four, so fewer sums than this leave gaps.
SUMS_IN_FLIGHT = 8


def tile_cost(matrices: int, rows: int, columns: int, tile: Tile, family: Family) -> float:
    """The time of one term of the sums in all tiles, those that overhang or stand idle included."""
    lanes = Lanes.fit(columns, tile.width, tile.vectors)
    pixels = min(tile.pixels, rows)
    items = matrices * lanes.tiles * ceil_div(rows, pixels)
    sums, loads = pixels * lanes.together, pixels + lanes.together
    if family.serial:
        return items * (max(sums, loads, SUMS_IN_FLIGHT) + 0.2 * loads + 0.3 * lanes.together)
    filters = lanes.together * lanes.width
    return max(items, family.min_items) * (pixels * filters + 2 * (pixels + filters))
