"""Attention, one head and one block of queries at a time, so that the scores never leave the cache.

A task packs its head's keys and values from where they lie. Each block of queries then goes through
both products and the softmax between them, and into the head's columns of the output.
"""

from collections.abc import Sequence

import numpy as np

from graph_examples.backends.neon.planning.matrix import MatrixProduct
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan, Scratch, spread_pitch
from graph_examples.backends.neon.planning.products import (
    ScratchProduct,
    StoredMatrix,
    row_blocks,
    tasks_by_matrix,
)
from graph_examples.backends.neon.planning.tasks import Address, RoutineCall, Task, call, split
from graph_examples.backends.neon.routines.elementwise import Elementwise
from graph_examples.backends.neon.routines.float_math import FloatEpilogue, FloatFormula
from graph_examples.backends.neon.routines.normalize import ROWS_AT_ONCE, FloatSoftmax
from graph_examples.codegen.vectors import FLOAT32, LINE_BYTES, Element
from graph_examples.graph import Constant, Node, ops
from graph_examples.support.rounding import round_up

_LEAST_BLOCK_ROWS = 28  # So that each panel, once in L1, serves a few tiles.
_SOFTMAX_CYCLES = 10  # For each vector.


class AttentionPlan(LayerPlan):
    def __init__(self, plan: GraphPlan, node: Node) -> None:
        super().__init__(plan, node)
        assert isinstance(node.op, ops.Attention)
        self._op, (query, key, value, *masks), out = node.op, node.inputs, node.output
        self._mask = masks[0] if masks else None
        self._queries, self._keys = query.shape[1], key.shape[1]
        self._pitch = spread_pitch(round_up(4 * self._keys, LINE_BYTES))
        self._block = min(
            self._queries, max(plan.machine.l1_bytes // self._pitch, _LEAST_BLOCK_ROWS)
        )
        scratch, element = Scratch(plan), Element.of(out)
        self._scores = scratch.take(self._block * self._pitch)
        self._terms = scratch.take(ROWS_AT_ONCE * self._pitch)

        def prepared(
            depth: int, columns: int, left: StoredMatrix, right: StoredMatrix, to: FloatEpilogue
        ) -> ScratchProduct:
            """A product in float32. Halves are widened as they are packed."""
            pitch = left.line_stride if left.element == FLOAT32 else None
            shape = self._block, depth, columns
            product = MatrixProduct.plan(
                plan.machine, shape, FLOAT32, FLOAT32, to, pitch=pitch, has_parameters=False
            )
            return ScratchProduct(node, product, (left, right), scratch, self._block)

        self._scoring = prepared(
            query.shape[2] // node.op.heads,
            self._keys,
            StoredMatrix(element, element.size, plan.pitch(query)),
            StoredMatrix(element, element.size, plan.pitch(key)),
            FloatEpilogue(self._pitch),
        )
        self._mixing = prepared(
            self._keys,
            out.shape[2] // node.op.heads,
            StoredMatrix(FLOAT32, 4, self._pitch),
            StoredMatrix(element, plan.pitch(value), element.size),
            FloatEpilogue(plan.pitch(out), element),
        )

    def schedule(self) -> None:
        plan, node, heads = self.plan, self.node, self._op.heads
        walks: list[tuple[Address, Sequence[int]]] = [
            (plan.address(t), (plan.strides(t)[0], t.shape[2] // heads * t.dtype.itemsize))
            for t in (node.output, *node.inputs[:3])
        ]
        if self._mask:
            walks.append((plan.address(self._mask), plan.broadcast_strides(self._mask, 4)[:2]))
        first, second = self._scoring.product, self._mixing.product
        softmax = _SOFTMAX_CYCLES * self._queries * self._keys / plan.machine.lanes
        batch = node.output.shape[0]
        cycles = (
            batch * heads * (first.cycles(self._queries) + softmax + second.cycles(self._queries))
        )
        step = tasks_by_matrix(plan, (batch, heads), walks, cycles, self._head)
        method = f"{first.tile}, {second.tile}" if self._scoring.packs else "row by matrix"
        plan.add(node, f"attention {method}", step)

    def _head(self, places: Sequence[Address], parts: int) -> list[Task]:
        plan, node, (output, query, key, value, *masks) = self.plan, self.node, places
        scoring, mixing, scores = self._scoring, self._mixing, self._scores
        keys, values = range(scoring.product.panels), range(mixing.product.panels)
        rate = 1.0 if masks else self._op.scale
        softmax = FloatSoftmax(self._keys, FLOAT32, self._pitch, self._pitch, rate)
        tasks = []
        for band in split(self._queries, parts):
            task = scoring.pack(key, keys) + mixing.pack(value, values)
            for rows in row_blocks(band, self._block):
                source = query + rows.start * plan.pitch(node.inputs[0])
                task += scoring.multiply(source, key, len(rows), keys, scores)
                task += [self._masking(mask, rows) for mask in masks]
                task.append(
                    call(
                        softmax,
                        node,
                        output=scores,
                        input=scores,
                        rows=len(rows),
                        table=self._terms,
                    )
                )
                target = output + rows.start * plan.pitch(node.output)
                task += mixing.multiply(scores, value, len(rows), values, target)
            tasks.append(task)
        return tasks

    def _masking(self, mask: Address, rows: range) -> RoutineCall:
        """Scale a block of scores, and add its rows of a head's mask."""
        assert self._mask
        own, strides = (self._pitch, 4), self.plan.broadcast_strides(self._mask, 4)[2:]
        elements = FLOAT32, FLOAT32, FLOAT32, Element.of(self._mask)
        routine = Elementwise(
            FloatFormula("affine"), (self._keys,), elements, (own, own, (0, 0), strides)
        )
        return call(
            routine,
            self.node,
            output=self._scores,
            input0=self._scores,
            input1=self.plan.constant(Constant.of(np.array([self._op.scale], np.float32))),
            input2=mask + rows.start * strides[0],
            length=len(rows),
        )
