"""Wide 1×1 convolutions through one level of Strassen's algorithm, which saves an eighth.

It adds unrelated channels and pixels together, so a loud channel drowns a quiet one and a NaN
reaches another pixel. That is why it needs fast math.
"""

import numpy as np

from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.planning import weighted
from graph_examples.backends.neon.planning.plan import Address, Call, Plan
from graph_examples.backends.neon.planning.transformed import (
    Planes,
    TransformedLayer,
    may_transform,
)
from graph_examples.backends.neon.routines.strassen import WEIGHT_SUMS, InputSums, OutputSums
from graph_examples.graph import Array, Node, ops
from graph_examples.support.rounding import ceil_div

_LEAST_VECTORS = 32  # Of channels and of filters. Below it the sums cost as much as they save.


def strassen_offers(plan: Plan, node: Node) -> list[TransformedLayer]:
    if not plan.settings.fast_math or not may_transform(plan, node):
        return []
    if not isinstance(node.op, ops.Conv) or any(node.op.pads):
        return []
    filters, height, width, channels = node.inputs[1].shape
    lanes = plan.machine.lanes
    halves = all(n % (2 * lanes) == 0 and n >= _LEAST_VECTORS * lanes for n in (filters, channels))
    return [_StrassenLayer(plan, node)] if halves and height == width == 1 else []


class _StrassenLayer(TransformedLayer):
    def __init__(self, plan: Plan, node: Node) -> None:
        batch, height, width, filters = node.output.shape
        pairs, depth = batch * ceil_div(height * width, 2), node.inputs[0].shape[3] // 2
        super().__init__(
            plan, node, "strassen", points=7, tiles=pairs, depth=depth, filters=filters // 2
        )

    def spread(self, tiles: range, planes: Planes) -> Call:
        plan, x = self.plan, self.node.inputs[0]
        shape = *self.axes, self.product.depth, planes.plane, planes.pitch
        routine = InputSums(*shape, Element.of(x), plan.pitch(x))
        return Call(routine, (planes.address, tiles.start, len(tiles), plan.address(x)), self.node)

    def collect(self, tiles: range, planes: Planes, spare: Address) -> Call:
        plan, node = self.plan, self.node
        shape = *self.axes, self.product.columns, planes.plane, planes.pitch
        routine = OutputSums(*shape, weighted.epilogue_of(plan, node))
        places = plan.address(node.output), weighted.residual_at(plan, node, 0), self.bias
        return Call(routine, (planes.address, tiles.start, len(tiles), *places), node)

    def pack(self, weights: Array) -> Array:
        product = self.product
        blocks = weights.reshape(2, product.columns, 2, product.depth).transpose(2, 0, 1, 3)
        signs = np.zeros((7, 4), np.float32)
        for row, formula in zip(signs, WEIGHT_SUMS, strict=True):
            row[np.abs(formula) - 1] = np.sign(formula)
        return np.asarray(signs @ product.pack(blocks).view(np.float32))
