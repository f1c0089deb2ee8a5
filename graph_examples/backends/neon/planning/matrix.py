"""Chooses register tiles and cache blocks for a matrix product, and packs weights to match."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from graph_examples.backends.neon.codegen.vectors import LINE_BYTES, pieces
from graph_examples.backends.neon.machine import Machine
from graph_examples.backends.neon.planning.plan import Address, Call, split
from graph_examples.backends.neon.routines import gemm_arm
from graph_examples.backends.neon.routines.epilogue import Epilogue
from graph_examples.backends.neon.routines.gemm import Gemm, steps_per_turn
from graph_examples.backends.neon.routines.schemes import MAX_HALF_TERMS, Scheme
from graph_examples.graph import Array, Node
from graph_examples.graph.sum_bounds import MAX_INT32_PRODUCTS
from graph_examples.support.rounding import ceil_div, round_up

_FMA_LATENCY = 4
_MOST_ROWS = {"neon": 9, "avx2": 12, "avx512": 14}
_MOST_VECTORS = 8


@dataclass(frozen=True)
class Tile:
    rows: int
    vectors: int

    def fits(self, machine: Machine, scheme: Scheme) -> bool:
        if machine.is_arm:
            return gemm_arm.registers_needed(self.rows, self.vectors) <= machine.registers
        product = scheme.name == "i16"  # It needs a register on its way to the sum.
        held = self.vectors if self.rows > 1 else 1
        return self.rows * self.vectors + held + 1 + product <= machine.registers

    def step_cycles(self, machine: Machine) -> float:
        """Whichever binds of multiplies, loads and latency, and a little for each load besides."""
        loads = self.vectors + self.rows / (4 if machine.is_arm else 1)
        multiplies = self.rows * self.vectors / machine.fma_per_cycle
        return max(multiplies, loads / machine.fma_per_cycle, _FMA_LATENCY) + (
            0.05 * self.vectors + 0.02 * loads
        )


def tile_heights(rows: int, tile: Tile) -> Counter[int]:
    """How many tiles of each height cover `rows` most evenly."""
    return Counter(len(part) for part in split(rows, ceil_div(rows, tile.rows)))


def product_cycles(machine: Machine, scheme: Scheme, tile: Tile, rows: int, columns: int) -> float:
    """For one step of the whole product."""
    panels = Counter(
        count for _, count in pieces(ceil_div(columns, scheme.columns(machine)), tile.vectors)
    )
    return sum(
        Tile(height, vectors).step_cycles(machine) * down * across
        for height, down in tile_heights(rows, tile).items()
        for vectors, across in panels.items()
    )


@cache
def best_tile(machine: Machine, scheme: Scheme, rows: int, columns: int) -> Tile:
    tiles = [
        Tile(height, vectors)
        for vectors in range(1, _MOST_VECTORS + 1)
        for height in range(min(rows, _MOST_ROWS[machine.isa]), 0, -1)
    ]
    sample = min(rows, 840)  # Any more rows would choose the same.
    return min(
        (tile for tile in tiles if tile.fits(machine, scheme)),
        key=lambda tile: product_cycles(machine, scheme, tile, sample, columns),
    )


@dataclass(frozen=True)
class Product:
    """Rows of `depth` operands, `pitch` apart, times the weights of `columns` filters."""

    machine: Machine
    scheme: Scheme
    tile: Tile
    depth: int
    columns: int
    pitch: int
    epilogue: Epilogue
    has_parameters: bool = True
    row_correction: bool = False

    @property
    def steps(self) -> int:
        return ceil_div(self.depth, self.scheme.depth)

    @property
    def panel_columns(self) -> int:
        return self.tile.vectors * self.scheme.columns(self.machine)

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.panel_columns)

    def _bytes(self, columns: int) -> int:
        padded = round_up(columns, self.scheme.columns(self.machine))
        weights = padded * self.steps * self.scheme.depth * np.dtype(self.scheme.weight).itemsize
        return weights + self.epilogue.parameter_bytes(padded) * self.has_parameters

    @cached_property
    def weights_bytes(self) -> int:
        return self._bytes(self.columns)

    @cached_property
    def _step_bytes(self) -> int:
        return self.tile.vectors * self.scheme.weight_bytes(self.machine)

    def _block(self, tiles: int) -> int:
        """The steps of a panel to take at a time."""
        most = self.machine.l1_bytes // 2 // self._step_bytes if tiles > 1 else self.steps
        if self.scheme.name == "f16":
            most = MAX_HALF_TERMS
        if self.epilogue.total_element == "i64":
            most = min(most, MAX_INT32_PRODUCTS // self.scheme.depth)
        if self.steps <= most:
            return self.steps
        blocks = ceil_div(self.steps, most)
        return round_up(ceil_div(self.steps, blocks), steps_per_turn(self.scheme))

    def cycles(self, rows: int) -> float:
        return self.steps * product_cycles(self.machine, self.scheme, self.tile, rows, self.columns)

    def partial_bytes(self, rows: int) -> int:
        return (8 if self.epilogue.total_element == "i64" else 4) * rows * self.panel_columns

    def calls(
        self,
        node: Node,
        rows: int,
        panels: range,
        *,
        source: Address,
        weights: Address,
        target: Address,
        residual: Address,
        partial: Address,
    ) -> Iterator[Call]:
        """The addresses are those of the first row, and of the first filter of all."""
        whole = self.columns // self.panel_columns
        for run in (range(panels.start, min(panels.stop, whole)), range(whole, panels.stop)):
            if run:
                first = run.start * self.panel_columns
                gemm, tail = _routine(self, rows, min(self.panel_columns, self.columns - first))
                column = first * self.epilogue.element.size
                addresses = source, weights + self._bytes(first), target + column, residual + column
                yield Call(gemm, (*addresses, partial, len(run), *tail), node)

    def pack(self, weights: Array, parameters: Array | None = None) -> Array:
        """Bytes from (..., columns, depth) weights and 32-bit (..., rows, columns) parameters."""
        scheme, lanes = self.scheme, self.scheme.columns(self.machine)
        matrices = weights.reshape(-1, self.columns, self.depth)
        packed = np.zeros((len(matrices), self.weights_bytes), np.uint8)
        for first, count in pieces(self.columns, self.panel_columns):
            padded = round_up(count, lanes)
            panel = np.zeros((len(matrices), padded, self.steps * scheme.depth), scheme.weight)
            panel[:, :count, : self.depth] = matrices[:, first : first + count]
            split_up = panel.reshape(len(matrices), -1, lanes, self.steps, scheme.depth)
            halves_apart = self.machine.is_arm and scheme.name == "i16"
            ordered = split_up.transpose((0, 3, 1, 4, 2) if halves_apart else (0, 3, 1, 2, 4))
            parts = [ordered]
            if parameters is not None:
                rows = parameters.reshape(len(matrices), -1, self.columns)
                own = rows[..., first : first + count]
                parts.insert(0, np.pad(own, ((0, 0), (0, 0), (0, padded - count))))
            start = self._bytes(first)
            for part in parts:
                content = np.ascontiguousarray(part).reshape(len(matrices), -1).view(np.uint8)
                packed[:, start : start + content.shape[1]] = content
                start += content.shape[1]
        return packed

    @property
    def recipe(self) -> str:
        """All that decides what `pack` gives."""
        return repr(replace(self, pitch=0, epilogue=Epilogue(0), tile=Tile(0, self.tile.vectors)))


@cache
def _routine(product: Product, rows: int, columns: int) -> tuple[Gemm, tuple[int, ...]]:
    """The routine for a block of rows, and its arguments from the prefetch's pace on."""
    heights = dict(sorted(tile_heights(rows, product.tile).items(), reverse=True))
    tiles = sum(heights.values())
    pace = ceil_div(steps_per_turn(product.scheme) * product._step_bytes, tiles)
    gemm = Gemm(
        product.scheme,
        product.steps,
        product._block(tiles),
        columns,
        tuple(heights),
        product.pitch,
        product.epilogue,
        product.has_parameters,
        product.row_correction,
        prefetches=ceil_div(pace, LINE_BYTES),
    )
    return gemm, (pace, *heights.values())
