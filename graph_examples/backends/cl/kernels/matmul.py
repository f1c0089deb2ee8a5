"""The product of two activations, with a tile of sums held in registers.

Neither operand can be packed beforehand. A vector unit wants the second one's columns side by side,
and a dot product wants its terms side by side. An operand that lies otherwise is copied first, as
is one that a GPU could not load in aligned vectors.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

from graph_examples.backends.cl.kernels import arithmetic
from graph_examples.backends.cl.kernels.elementwise import copy
from graph_examples.backends.cl.kernels.long_sums import Carry
from graph_examples.backends.cl.kernels.source import (
    C_TYPES,
    Kernel,
    block,
    kernel_over,
    steps_along,
    whole,
)
from graph_examples.backends.cl.kernels.tile_cost import tile_cost
from graph_examples.backends.cl.kernels.vectors import (
    Access,
    Lanes,
    lanes_of,
    register_type,
    suffix,
)
from graph_examples.backends.cl.tiles import Family, Features, Tile, precision_of
from graph_examples.backends.copies import Copy, Walk, broadcast, merge_axes
from graph_examples.graph import Node, Tensor, ops
from graph_examples.graph.sum_bounds import MAX_FLOAT_PRODUCTS
from graph_examples.graph.views import View
from graph_examples.support.rounding import ceil_div, round_up

# The totals that make up for the zero points take the registers of a second vector of sums.
_DOT_TILE = Tile(4, 1, 4, 16)
_MAX_DEPTH = 4


@dataclass(frozen=True)
class _Matrices:
    """An operand, where it lies."""

    tensor: Tensor
    view: View

    def access(self, *steps: int) -> Access:
        return Access.of(self.view, *steps)

    def is_aligned(self, multiple: int) -> bool:
        """Whether every row starts and ends at a multiple of so many elements."""
        return self.access(self.tensor.shape[-1]).multiple % multiple == 0


def matmul(
    node: Node, views: Mapping[Tensor, View], family: Family, features: Features
) -> list[Kernel]:
    assert isinstance(node.op, ops.MatMul)
    first, second, out = (_Matrices(t, views[t]) for t in (*node.inputs, node.output))
    dots = features.dot and family.dot_products and not node.output.is_float
    tile = _DOT_TILE if dots else _choose_tile(node.output, family)
    multiple = 1 if family.serial else tile.depth
    by_rows = dots or (family.scalar and (node.op.transposed or not second.is_aligned(tile.width)))
    first, before = _staged(first, False, multiple, dots, family)
    swap = by_rows != node.op.transposed
    second, after = _staged(second, swap, multiple if by_rows else 1, dots, family)
    form = _DotProduct if dots else _RowProduct if by_rows else _ColumnProduct
    *_, rows, columns = node.output.shape
    lanes = Lanes.fit(columns, tile.width, tile.vectors)
    emitter = form(node, first, second, out, lanes, min(tile.pixels, rows), tile.depth)
    return [*before, *after, emitter.kernel(family)]


def _choose_tile(out: Tensor, family: Family) -> Tile:
    """Halves and codes are widened as they load, so on a GPU they take the tiles of floats."""
    *batch, rows, columns = out.shape
    tiles = family.gemm[precision_of(out.dtype) if family.serial else "f32"]
    best = min(
        (tile for tile in tiles if tile.pixels > 1 or family.serial),
        key=lambda tile: tile_cost(math.prod(batch), rows, columns, tile, family),
    )
    return replace(best, depth=min(best.depth, _MAX_DEPTH))


def _staged(
    operand: _Matrices, swap: bool, multiple: int, fill: bool, family: Family
) -> tuple[_Matrices, list[Kernel]]:
    """The operand in aligned rows, transposed if `swap`. `fill` pads them with real zeros."""
    tensor, view = operand.tensor, operand.view
    if not swap and operand.is_aligned(multiple):
        return operand, []
    shape, strides = tensor.shape, view.strides(tensor.shape)
    if swap:
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (shape, strides))
    length = round_up(shape[-1], multiple)
    padded = Tensor("staged", (*shape[:-1], length), tensor.dtype, tensor.quantization)
    target = Walk(padded, 0, whole(padded).strides(padded.shape))
    pieces = [Copy(shape, Walk(view.storage, view.offset, strides), target)]
    if fill and (spare := length - shape[-1]):
        pieces.append(
            Copy((*shape[:-1], spare), tensor.zero_point, replace(target, offset=shape[-1]))
        )
    kernels = [replace(copy(piece, family), label="stage") for piece in pieces]
    return _Matrices(padded, whole(padded)), kernels


@dataclass(frozen=True)
class _ColumnProduct:
    """Multiplies by (…, K, N): each term adds a multiple of a vector of columns to the sums."""

    node: Node
    first: _Matrices
    second: _Matrices
    out: _Matrices
    lanes: Lanes
    rows: int
    depth: int

    def kernel(self, family: Family) -> Kernel:
        *batch, rows, _ = self.out.tensor.shape
        terms, lanes = self._terms, self.lanes
        walks = [
            broadcast(x.tensor, x.view, (*batch, *x.tensor.shape[-2:]))
            for x in (self.first, self.second, self.out)
        ]
        sizes, strides = merge_axes(tuple(batch), *(walk.strides[:-2] for walk in walks))
        left, right, result = (
            " + ".join(f"i{n} * {step}" for n, step in enumerate(own)) for own in strides
        )
        body = [
            "// The last tile is moved back, and stores only the rows that are its own.",
            f"const int row = min(band * {self.rows}, {rows - self.rows});",
            self.first.access().pointer("a", f"in0 + ({left} + row * {self.first.view.pitch})"),
        ]
        for v in range(lanes.together):
            start = f"in1 + ({right} + c{v} * {self._column_step})"
            body.append(f"const int c{v} = {lanes.start(self._number(v))};")
            body.append(self.second.access().pointer(f"b{v}", start))
        sums = [f"s{p}_{v}" for p, v in self._cells()]
        carry = Carry(sums, self._kind(lanes.width), terms, MAX_FLOAT_PRODUCTS)
        products = steps_along(terms, self.depth, lambda depth: self._step(depth) + carry.step())
        body += [*self._begin(), *carry.begin(), *products, *carry.finish(), *self._store(result)]
        axes = {f"i{n}": size for n, size in enumerate(sizes)}
        axes |= {"band": ceil_div(rows, self.rows), "tile": lanes.tiles}
        arguments = {"in0": self.first.view, "in1": self.second.view, "y": self.out.view}
        columns = lanes.together * lanes.width
        label = f"matmul {self.rows}×{columns}{self._label}"
        return kernel_over(
            label, axes, body, arguments, family, work=2 * self.rows * columns * terms
        )

    @property
    def _label(self) -> str:
        return ""

    @property
    def _terms(self) -> int:
        return self.node.inputs[0].shape[-1]

    @property
    def _column_step(self) -> int:
        return 1

    def _kind(self, width: int) -> str:
        return register_type(self.out.tensor.dtype, width)

    def _number(self, v: int) -> str:
        return f"tile * {self.lanes.together} + {v}"

    def _cells(self) -> Iterator[tuple[int, int]]:
        return product(range(self.rows), range(self.lanes.together))

    def _begin(self) -> list[str]:
        return [f"{self._kind(self.lanes.width)} s{p}_{v} = 0;" for p, v in self._cells()]

    def _load_terms(self, name: str, operand: _Matrices, pointer: str, row: int, depth: int) -> str:
        """Declare `name` as the next terms of the row so many below `pointer`."""
        access = operand.access(depth)
        address = access.past(pointer, row * operand.view.pitch)
        value = access.load(address, depth, operand.tensor.zero_point)
        return f"const {self._kind(depth)} {name} = {value};"

    def _step(self, depth: int) -> list[str]:
        lines = [self._load_terms(f"x{p}", self.first, "a", p, depth) for p in range(self.rows)]
        for v in range(self.lanes.together):
            lines += self._multiply(v, depth)
        return [*lines, f"a += {depth};"]

    def _multiply(self, v: int, depth: int) -> list[str]:
        """Add the terms x0, x1… to one vector of each row's sums, and move `b<v>` on."""
        width, pitch, lines = self.lanes.width, self.second.view.pitch, []
        access = self.lanes.access(self.second.view)
        for d in range(depth):
            value = access.load(
                access.past(f"b{v}", d * pitch), width, self.second.tensor.zero_point
            )
            lines.append(f"const {self._kind(width)} w{v}_{d} = {value};")
            lines += [
                f"s{p}_{v} += {lanes_of(f'x{p}', depth, [d])} * w{v}_{d};" for p in range(self.rows)
            ]
        return [*lines, f"b{v} += {depth * pitch};"]

    def _result(self, p: int, v: int) -> str:
        return f"s{p}_{v}"

    def _store(self, matrix: str) -> list[str]:
        out, lanes, lines = self.out, self.lanes, []
        rows, access = out.tensor.shape[-2], lanes.access(out.view)
        finish = [] if out.tensor.is_float else arithmetic.requantize(self.node, lanes.width)
        for p, v in self._cells():
            address = f"y + ({matrix} + (row + {p}) * {out.view.pitch} + c{v})"
            lines += block(
                f"if (row != {rows - self.rows})" if p < -rows % self.rows else "",
                [f"{self._kind(lanes.width)} v = {self._result(p, v)};", *finish],
                lanes.store(access, "v", address, self._number(v)),
            )
        return lines


class _RowProduct(_ColumnProduct):
    """Multiplies by (…, N, K), one lane at a time. That costs a scalar GPU nothing."""

    @property
    def _column_step(self) -> int:
        return self.second.view.pitch

    def _multiply(self, v: int, depth: int) -> list[str]:
        lines = []
        for lane in range(self.lanes.width):
            column = f"w{v}_{lane}"
            lines.append(self._load_terms(column, self.second, f"b{v}", lane, depth))
            for p in range(self.rows):
                total = lanes_of(f"s{p}_{v}", self.lanes.width, [lane])
                lines.append(self._add_terms(total, f"x{p}", column, depth))
        return [*lines, f"b{v} += {depth};"]

    def _add_terms(self, total: str, row: str, column: str, depth: int) -> str:
        pairs = ((lanes_of(x, depth, [d]) for x in (row, column)) for d in range(depth))
        return " ".join(f"{total} += {a} * {b};" for a, b in pairs)


class _DotProduct(_RowProduct):
    """Takes four-way dot products of raw codes, and makes up for the zero points at the end.

        Σ (x − zx)(w − zw)  =  Σ x·w  −  zw · Σ x  −  zx · (Σ w − K · zw)

    K is at most 2¹⁵, so no sum of these terms in their order leaves 32 bits.
    """

    @property
    def _label(self) -> str:
        return " dot"

    @property
    def _terms(self) -> int:
        """With the padding, which adds nothing."""
        return self.first.tensor.shape[-1]

    def _begin(self) -> list[str]:
        totals = [f"int row{p} = 0;" for p in range(self.rows)]
        return [*super()._begin(), *totals, f"{self._kind(self.lanes.width)} columns = 0;"]

    def _load_terms(self, name: str, operand: _Matrices, pointer: str, row: int, depth: int) -> str:
        access, quads = operand.access(depth), depth // 4
        value = access.load_quads(access.past(pointer, row * operand.view.pitch), quads)
        total = f"row{row}" if pointer == "a" else lanes_of("columns", self.lanes.width, [row])
        ones = f"((uint{suffix(quads)})0x01010101u)"
        tally = self._add_terms(total, name, ones, depth)
        return f"const uint{suffix(quads)} {name} = {value}; {tally}"

    def _add_terms(self, total: str, row: str, column: str, depth: int) -> str:
        add, quads = f"add_dot_{C_TYPES[self.out.tensor.dtype.name]}", depth // 4
        pairs = ((lanes_of(x, quads, [q]) for x in (row, column)) for q in range(quads))
        return " ".join(f"{total} = {add}({total}, {a}, {b});" for a, b in pairs)

    def _result(self, p: int, v: int) -> str:
        zx, zw = self.first.tensor.zero_point, self.second.tensor.zero_point
        return f"s{p}_{v} - ({zw}) * row{p} - ({zx}) * (columns - ({self._terms * zw}))"
