"""A matrix product: its microkernel, register tile and cache blocks, and both operands' packing.

It knows nothing of layers. The left operand is rows, which im2col may have to lay out first. The
right one is panels, packed from a constant by `pack` or at run time by `packing_calls`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from graph_examples.backends.common.window import ONE_PIXEL, WindowAxis
from graph_examples.backends.common.zero_points import ZeroPoints
from graph_examples.backends.neon.microkernels.record import GemmMicrokernel
from graph_examples.backends.neon.planning.plan import spread_pitch
from graph_examples.backends.neon.planning.tasks import Address, RoutineCall, call
from graph_examples.backends.neon.planning.tiles import RegisterTile, best_tile, tile_heights
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.backends.neon.routines.gemm import Gemm, GemmSizes
from graph_examples.backends.neon.routines.im2col import Im2col
from graph_examples.backends.neon.routines.pack import PackPanels
from graph_examples.codegen.machine import Machine
from graph_examples.codegen.vectors import LINE_BYTES, Element, pieces
from graph_examples.graph import Array, Node, Tensor
from graph_examples.graph.sum_bounds import FLOAT_RUN, MAX_FLOAT_PRODUCTS
from graph_examples.support.rounding import ceil_div, round_up

# Shallower tiles are over so soon that working out their rows' addresses would show.
_LEAST_SHARED_DEPTH = 48


@dataclass(frozen=True)
class MatrixProduct:
    """Rows of `depth` terms, `pitch` apart, times a matrix of `columns`, through an epilogue."""

    machine: Machine
    tile: RegisterTile
    depth: int
    columns: int
    pitch: int
    packs_left: bool  # The rows are those that `im2col` writes.
    zero_points: ZeroPoints
    epilogue: EpilogueEmitter
    has_parameters: bool

    @staticmethod
    def plan(
        machine: Machine,
        shape: tuple[int, int, int],
        left: Element,
        right: Element,
        epilogue: EpilogueEmitter,
        *,
        pitch: int | None,
        has_parameters: bool = True,
        weights: Tensor | None = None,
    ) -> "MatrixProduct":
        """Choose how to multiply a `shape` of rows, depth and columns.

        `pitch` is that of the left operand's rows, or None if they are windows of an image.
        `weights` are the right operand, if that is a constant.
        """
        _, depth, columns = shape
        wide = epilogue.total_element == "i64"
        tile = best_tile(machine, left.dtype, wide, shape, weights)
        kernel = tile.microkernel
        zero_points = ZeroPoints.of(left, right, kernel.left.dtype, kernel.right.dtype)
        corrects = bool(zero_points.row_factor)
        packs_left = pitch is None or kernel.left.dtype != left.dtype or corrects
        if pitch is None or packs_left:
            row_bytes = round_up(depth, kernel.depth) * kernel.left.size + 4 * corrects
            pitch = spread_pitch(round_up(row_bytes, machine.vector_bytes))
        return MatrixProduct(
            machine, tile, depth, columns, pitch, packs_left, zero_points, epilogue, has_parameters
        )

    @property
    def microkernel(self) -> GemmMicrokernel:
        return self.tile.microkernel

    @property
    def steps(self) -> int:
        return ceil_div(self.depth, self.microkernel.depth)

    @property
    def is_long(self) -> bool:
        """Whether one running float32 sum would round too much."""
        return self.microkernel.sums.element == "float" and self.depth > MAX_FLOAT_PRODUCTS

    @property
    def row_bytes(self) -> int:
        """What the microkernel reads of each row."""
        return self.steps * self.microkernel.left_bytes

    @property
    def panels(self) -> int:
        return ceil_div(self.columns, self.tile.columns)

    @cached_property
    def packed_bytes(self) -> int:
        """The size of all the panels."""
        return self._packed_bytes(self.columns)

    def cycles(self, rows: int) -> float:
        return self.steps * self.tile.step_cycles(self.machine, rows, self.columns)

    def partial_bytes(self, rows: int) -> int:
        """The scratch memory that `calls` needs for so many rows."""
        return (8 if self.epilogue.total_element == "i64" else 4) * rows * self.tile.columns

    def calls(
        self,
        node: Node,
        rows: int,
        panels: range,
        *,
        left: Address,
        right: Address,
        output: Address,
        residual: Address,
        partial: Address,
    ) -> Iterator[RoutineCall]:
        """Multiply some rows by some panels. Addresses are of the first row, and of column 0."""
        for first, columns, count in self._runs(panels):
            gemm, numbers = _routine(self, rows, columns)
            offset = first * self.epilogue.element.size
            yield call(
                gemm,
                node,
                left=left,
                right=right + self._packed_bytes(first),
                output=output + offset,
                residual=residual + offset,
                partial=partial,
                panels=count,
                **numbers,
            )

    def im2col(
        self, element: Element, pitch: int, axes: tuple[WindowAxis, WindowAxis] | None = None
    ) -> Im2col:
        """The routine that packs the left operand: an image's windows, or else plain rows."""
        down, across = axes or (ONE_PIXEL, ONE_PIXEL)
        channels = self.depth // (down.kernel * across.kernel)
        rows = Element(self.microkernel.left.dtype), self.pitch
        correction = self.zero_points.row_factor, self.row_bytes
        return Im2col(down, across, channels, element, pitch, *rows, *correction)

    def pack(self, centred: Array, parameters: Array | None = None) -> Array:
        """Pack (..., columns, depth) values, less their zero point, as bytes for each matrix.

        `parameters` are the epilogue's, as (..., rows, columns).
        """
        kernel, lanes, run = self.microkernel, self.microkernel.columns, self.microkernel.right.run
        matrices = centred.reshape(-1, self.columns, self.depth)
        if parameters is not None:
            parameters = parameters.reshape(len(matrices), -1, self.columns).copy()
            parameters[:, 0] = self.zero_points.folded_bias(parameters[:, 0], matrices)
        matrices = self.zero_points.weight_codes(matrices)
        packed = np.zeros((len(matrices), self.packed_bytes), np.uint8)
        for first, count in pieces(self.columns, self.tile.columns):
            padded = round_up(count, lanes)
            panel = np.zeros((len(matrices), padded, self.steps * kernel.depth), kernel.right.dtype)
            panel[:, :count, : self.depth] = matrices[:, first : first + count]
            runs = panel.reshape(len(matrices), -1, lanes, self.steps, kernel.depth // run, run)
            for lane in range(lanes) if kernel.run_at else ():
                order = [term // run for _, term in kernel.right_order[lane * run :: lanes * run]]
                runs[:, :, lane] = runs[:, :, lane][..., order, :]
            parts = [runs.transpose(0, 3, 1, 4, 2, 5)]
            if parameters is not None:
                own = parameters[..., first : first + count]
                parts.insert(0, np.pad(own, ((0, 0), (0, 0), (0, padded - count))))
            start = self._packed_bytes(first)
            for part in parts:
                content = np.ascontiguousarray(part).reshape(len(matrices), -1).view(np.uint8)
                packed[:, start : start + content.shape[1]] = content
                start += content.shape[1]
        return packed

    @property
    def recipe(self) -> str:
        """All that decides what `pack` gives."""
        panel = self.microkernel, self.tile.vectors, self.has_parameters
        return repr((*panel, self.depth, self.columns, self.zero_points))

    def packing_calls(
        self,
        node: Node,
        panels: range,
        element: Element,
        strides: tuple[int, int],
        *,
        source: Address,
        parameters: Address,
        target: Address,
    ) -> Iterator[RoutineCall]:
        """Pack some panels at run time, into the `packed_bytes` at `target`.

        `strides` lead from `source` along the depth and along the columns. `parameters` holds the
        epilogue's, as (rows, columns).
        """
        head = self.epilogue.parameter_rows * self.has_parameters, 4 * self.columns
        for first, columns, count in self._runs(panels):
            shape = self.depth, columns, element, *strides
            yield call(
                PackPanels(self.microkernel, *shape, self.zero_points, *head),
                node,
                source=source + first * strides[1],
                parameters=parameters + 4 * first,
                target=target + self._packed_bytes(first),
                panels=count,
            )

    def _runs(self, panels: range) -> Iterator[tuple[int, int, int]]:
        """The whole panels and then a narrower last one, as first column, width and number."""
        width = self.tile.columns
        whole = self.columns // width
        for run in (range(panels.start, min(panels.stop, whole)), range(whole, panels.stop)):
            if run:
                yield run.start * width, min(width, self.columns - run.start * width), len(run)

    def _packed_bytes(self, columns: int) -> int:
        kernel = self.microkernel
        vectors = ceil_div(columns, kernel.columns)
        head = self.epilogue.parameter_bytes(vectors * kernel.columns) * self.has_parameters
        return head + vectors * self.steps * kernel.right_bytes


def _block_steps(product: MatrixProduct, tiles: int) -> int:
    """The steps of a panel to take at a time: what stays in L1, and what the sums can hold."""
    kernel, steps = product.microkernel, product.steps
    most = product.machine.l1_bytes // 2 // product.tile.step_bytes if tiles > 1 else steps
    if kernel.sums.element != product.epilogue.total_element:
        most = min(most, kernel.most_terms // (kernel.depth * kernel.unroll) * kernel.unroll)
    if product.is_long:  # As many terms in a block as there are blocks gives the least error.
        most = min(most, max(FLOAT_RUN, math.isqrt(steps)))
    if steps <= most:
        return steps
    return round_up(ceil_div(steps, ceil_div(steps, most)), kernel.unroll)


@cache
def _routine(
    product: MatrixProduct, rows: int, columns: int
) -> tuple[Gemm, dict[str, int | tuple[int, ...]]]:
    """The routine for a block of rows, and those of its arguments that the block settles."""
    kernel, epilogue, steps = product.microkernel, product.epilogue, product.steps
    heights = dict(reversed(tile_heights(rows, product.tile.rows).items()))
    tiles, iteration_bytes = sum(heights.values()), kernel.unroll * product.tile.step_bytes
    prefetch_stride = ceil_div(iteration_bytes, tiles)
    lines = ceil_div(prefetch_stride, LINE_BYTES)
    sizes = GemmSizes(steps, _block_steps(product, tiles), product.pitch, epilogue.pitch)
    is_shared = epilogue.is_general and product.depth >= _LEAST_SHARED_DEPTH
    if epilogue.is_general:  # Then little else sets routines apart, so keep to a few forms.
        if tiles > 1:
            tallest = min(min(heights) + 1, product.tile.rows)
            heights = {h: heights.get(h, 0) for h in (tallest, tallest - 1) if h}
        few, most = (ceil_div(iteration_bytes, share * LINE_BYTES) for share in (4, 1))
        lines = 1 if product.machine.is_arm else few if lines <= few else most
    if rows == 1 and not product.machine.is_arm:
        lines = 0  # The weights are then one stream, which the hardware follows better alone.
    gemm = Gemm(
        kernel,
        None if is_shared else sizes,
        sizes.block >= steps,
        steps % kernel.unroll,
        columns,
        tuple(heights),
        replace(epilogue, pitch=0),
        product.has_parameters,
        row_correction=bool(product.zero_points.row_factor),
        prefetch_lines=lines,
        restarts_sums=product.is_long,
    )
    shared = sizes._asdict() if is_shared else {}
    counts = tuple(heights.values())
    return gemm, {"prefetch_stride": prefetch_stride, "tile_counts": counts, **shared}
