"""Chooses a matrix product's microkernel and register tile, by the costs in the records."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from graph_examples.backends.neon.microkernels import candidates
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel
from graph_examples.backends.neon.planning.tasks import even_sizes
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.vectors import pieces
from graph_examples.graph import Tensor
from graph_examples.support.rounding import ceil_div

_MOST_ROWS_PRICED = 840  # Any more would choose the same.
# To start a vector of sums afresh, when its total is in memory and when that is in a register.
_BLOCK_CYCLES, _RUN_CYCLES = 4, 1.2


@dataclass(frozen=True)
class RegisterTile:
    """The sums that a microkernel keeps in registers."""

    microkernel: GemmMicrokernel
    rows: int
    vectors: int

    @property
    def columns(self) -> int:
        return self.vectors * self.microkernel.columns

    @property
    def step_bytes(self) -> int:
        """What one step takes of a panel."""
        return self.vectors * self.microkernel.right_bytes

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"

    def step_cycles(self, machine: Machine, rows: int, columns: int) -> float:
        """The cost of one step in all the tiles of a product, its smaller last ones included."""
        kernel = self.microkernel
        widths = Counter(n for _, n in pieces(ceil_div(columns, kernel.columns), self.vectors))
        return sum(
            kernel.step_cycles(machine, height, vectors) * down * across
            for height, down in tile_heights(rows, self.rows).items()
            for vectors, across in widths.items()
        )


def tile_heights(rows: int, tallest: int) -> dict[int, int]:
    """How many tiles of each height cover `rows` most evenly, the lower first."""
    return even_sizes(rows, ceil_div(rows, tallest))


def best_tile(
    machine: Machine, dtype: str, wide: bool, shape: tuple[int, int, int], weights: Tensor | None
) -> RegisterTile:
    """The cheapest tile of any microkernel for a left operand of `dtype`, and for `wide` sums."""
    rows, depth, columns = min(shape[0], _MOST_ROWS_PRICED), *shape[1:]

    def cycles(tile: RegisterTile) -> float:
        kernel = tile.microkernel
        blocks, runs = (ceil_div(depth, n or depth) for n in (kernel.most_terms, kernel.run_terms))
        restarts: float = _BLOCK_CYCLES * (blocks - 1)
        if kernel.run_terms:  # An in-order core waits as long for either kind of loop to start.
            restarts += runs * (_BLOCK_CYCLES if machine.in_order else _RUN_CYCLES)
        steps = ceil_div(depth, kernel.depth) * tile.step_cycles(machine, rows, columns)
        return steps + restarts * rows * ceil_div(columns, kernel.columns)

    kernels = candidates(GemmMicrokernel, machine, dtype)
    usable = (kernel for kernel in kernels if not (wide and kernel.keeps_zero_points))
    tiles = sorted((_best_tile_of(kernel, machine, rows, columns) for kernel in usable), key=cycles)
    return next(
        tile
        for tile in tiles
        if not (takes := tile.microkernel.takes_weights) or (weights and takes(weights))
    )


@cache
def _best_tile_of(
    kernel: GemmMicrokernel, machine: Machine, rows: int, columns: int
) -> RegisterTile:
    tiles = (
        RegisterTile(kernel, height, vectors)
        for vectors in range(1, kernel.limits.vectors + 1)
        for height in range(min(rows, kernel.limits.rows), 0, -1)
        if kernel.limits.registers(machine, height, vectors) <= machine.registers
    )
    return min(tiles, key=lambda tile: tile.step_cycles(machine, rows, columns))
