"""Products of two activations. Each task packs what it needs of the right one into its scratch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from graph_examples.backends.copies import merge_axes
from graph_examples.backends.neon.planning.matrix import MatrixProduct
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan, Scratch
from graph_examples.backends.neon.planning.tasks import (
    NOWHERE,
    Address,
    Task,
    TaskGroup,
    call,
    split,
)
from graph_examples.backends.neon.planning.weighted import epilogue_emitter, epilogue_of
from graph_examples.backends.neon.routines.row_product import RowProduct
from graph_examples.codegen.vectors import LINE_BYTES, Element
from graph_examples.graph import Node, Shape, ops
from graph_examples.support.rounding import ceil_div

# Packing is done again by each task that shares a matrix, so those are few.
_TASKS_PER_THREAD = 2
_LEAST_BLOCK_TILES = 4
_MOST_UNPACKED_ROWS = 2


@dataclass(frozen=True)
class StoredMatrix:
    """How an operand lies: the strides along a product's depth, and along its rows or columns."""

    element: Element
    depth_stride: int
    line_stride: int


class ScratchProduct:
    """A `MatrixProduct` with the scratch memory to pack both its operands, `rows` at a time.

    For a row or two of floats, as in a decoder's step, it packs nothing.
    """

    def __init__(
        self,
        node: Node,
        matrix_product: MatrixProduct,
        operands: tuple[StoredMatrix, StoredMatrix],
        scratch: Scratch,
        rows: int,
    ) -> None:
        self._node, self.product, (self._left, self._right) = node, matrix_product, operands
        self.packs = rows > _MOST_UNPACKED_ROWS or not self._right.element.is_float
        self._panels = scratch.take(matrix_product.packed_bytes if self.packs else 0)
        self._rows = scratch.take(
            matrix_product.packs_left * (rows * matrix_product.pitch + LINE_BYTES)
        )
        self._partial = scratch.take(matrix_product.partial_bytes(rows))

    def pack(self, right: Address, panels: range, parameters: Address = NOWHERE) -> Task:
        if not self.packs:
            return []
        stored, places = self._right, {"parameters": parameters, "target": self._panels}
        strides = stored.depth_stride, stored.line_stride
        return list(
            self.product.packing_calls(
                self._node, panels, stored.element, strides, source=right, **places
            )
        )

    def multiply(
        self, left: Address, right: Address, rows: int, panels: range, output: Address
    ) -> Task:
        """Multiply some rows by panels of `right` that have been given to `pack`."""
        if not self.packs:
            return self._row_by_row(left, right, rows, panels, output)
        task: Task = []
        if self.product.packs_left:
            im2col = self.product.im2col(self._left.element, self._left.line_stride)
            task.append(call(im2col, self._node, source=left, rows=self._rows, first=0, count=rows))
            left = self._rows
        places = {"right": self._panels, "residual": NOWHERE, "partial": self._partial}
        task += self.product.calls(self._node, rows, panels, left=left, output=output, **places)
        return task

    def _row_by_row(
        self, left: Address, right: Address, rows: int, panels: range, output: Address
    ) -> Task:
        whole, stored, result = self.product, self._right, self.product.epilogue
        width = whole.tile.columns
        columns = range(whole.columns)[panels.start * width : panels.stop * width]
        elements = self._left.element, stored.element, result.element
        routine = RowProduct(
            whole.depth, len(columns), *elements, stored.depth_stride, stored.line_stride
        )
        return [
            call(
                routine,
                self._node,
                output=output + (row * result.pitch + columns.start * result.element.size),
                left=left + row * self._left.line_stride,
                right=right + columns.start * stored.line_stride,
            )
            for row in range(rows)
        ]


def row_blocks(rows: range, most: int) -> list[range]:
    """Cut rows into blocks of at most so many, as evenly as can be."""
    return [rows[part.start : part.stop] for part in split(len(rows), ceil_div(len(rows), most))]


def tasks_by_matrix(
    plan: GraphPlan,
    stack: Shape,
    walks: Sequence[tuple[Address, Sequence[int]]],
    cycles: float,
    work: Callable[[Sequence[Address], int], list[Task]],
) -> list[TaskGroup]:
    """Share a stack of matrices among tasks. Each operand walks it from a start, by strides.

    `work` is given where one matrix's operands lie, and cuts it into at most so many tasks.
    """
    (first, *others), strides = merge_axes(stack, *(own for _, own in walks))
    chunks = plan.chunks(first, cycles)
    wanted = plan.chunk_task_count(chunks, cycles, _TASKS_PER_THREAD)

    def tasks(images: range) -> Iterator[Task]:
        matrices = [
            [
                start + sum(map(int.__mul__, index, own))
                for (start, _), own in zip(walks, strides, strict=True)
            ]
            for index in product(images, *map(range, others))
        ]
        for run in split(len(matrices), wanted):
            parts = (work(matrices[index], ceil_div(wanted, len(matrices))) for index in run)
            for together in zip(*parts, strict=True):
                yield [each for part in together for each in part]

    return chunks.repeat(tasks)


class MatMulPlan(LayerPlan):
    def schedule(self) -> None:
        plan, node, (left, right), out = self.plan, self.node, self.node.inputs, self.node.output
        assert isinstance(node.op, ops.MatMul)
        (*stack, rows, columns), size = out.shape, out.dtype.itemsize
        epilogue = epilogue_of(node)
        strides = (plan.pitch(right), size)[:: -1 if node.op.transposed else 1]
        operands = (
            StoredMatrix(Element.of(left), size, plan.pitch(left)),
            StoredMatrix(Element.of(right), *strides),
        )
        matrix_product = MatrixProduct.plan(
            plan.machine,
            (rows, left.shape[-1], columns),
            operands[0].element,
            operands[1].element,
            epilogue_emitter(plan, epilogue, out),
            pitch=plan.pitch(left),
            has_parameters=not out.is_float,
        )
        tile, panels = matrix_product.tile, matrix_product.panels
        fitting = plan.machine.l2_bytes // 4 // (matrix_product.row_bytes * tile.rows)
        block = min(rows, tile.rows * max(fitting, _LEAST_BLOCK_TILES))
        packed = ScratchProduct(node, matrix_product, operands, Scratch(plan), block)
        parameters = NOWHERE if out.is_float else plan.constant(epilogue.parameter_rows())

        def work(places: Sequence[Address], parts: int) -> list[Task]:
            target, first, second = places
            across = min(parts, panels) if columns > rows else 1
            tasks = []
            for some, band in product(split(panels, across), split(rows, parts // across)):
                task = packed.pack(second, some, parameters)
                for run in row_blocks(band, block):
                    source, output = (
                        at + run.start * plan.pitch(t) for at, t in ((first, left), (target, out))
                    )
                    task += packed.multiply(source, second, len(run), some, output)
                tasks.append(task)
            return tasks

        walks = [
            (plan.address(t), plan.broadcast_strides(t, len(out.shape))[:-2])
            for t in (out, left, right)
        ]
        cycles = (
            out.size
            // (rows * columns)
            * (matrix_product.cycles(rows) + matrix_product.packed_bytes / 8)
        )
        kernel = f"pack + gemm {matrix_product.microkernel.name} {tile}"
        kernel = kernel if packed.packs else "row by matrix"
        plan.add(node, kernel, tasks_by_matrix(plan, tuple(stack), walks, cycles, work))
