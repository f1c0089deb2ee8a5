"""Wide 1×1 convolutions through one level of Strassen's algorithm, which saves an eighth.

It adds unrelated channels and pixels together, so a loud channel drowns a quiet one and a NaN
reaches another pixel. That is why it needs fast math.
"""

import numpy as np

from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.planning.tasks import Address, RoutineCall, call
from graph_examples.backends.neon.planning.transformed import (
    Planes,
    TransformedPlan,
    may_transform,
    plane_element,
)
from graph_examples.backends.neon.routines.strassen import WEIGHT_SUMS, InputSums, OutputSums
from graph_examples.codegen.vectors import FLOAT32, Element
from graph_examples.graph import Array, Node, ops
from graph_examples.support.rounding import ceil_div

_LEAST_VECTORS = 32  # Of channels and of filters. Below it the sums cost as much as they save.


def strassen_offers(plan: GraphPlan, node: Node) -> list[TransformedPlan]:
    if not plan.settings.fast_math or not may_transform(plan, node):
        return []
    if (
        not isinstance(node.op, ops.Conv)
        or any(node.op.pads)
        or plane_element(plan, node) != FLOAT32
    ):
        return []
    filters, height, width, channels = node.inputs[1].shape
    lanes = plan.machine.lanes
    halves = all(n % (2 * lanes) == 0 and n >= _LEAST_VECTORS * lanes for n in (filters, channels))
    return [_StrassenPlan(plan, node)] if halves and height == width == 1 else []


class _StrassenPlan(TransformedPlan):
    def __init__(self, plan: GraphPlan, node: Node) -> None:
        _, height, width, filters = node.output.shape
        super().__init__(
            plan,
            node,
            "strassen",
            points=7,
            image_tiles=ceil_div(height * width, 2),
            depth=node.inputs[0].shape[3] // 2,
            filters=filters // 2,
        )

    def transform_input(self, tiles: range, planes: Planes) -> RoutineCall:
        plan, x = self.plan, self.node.inputs[0]
        shape = *self.axes, self.product.depth, planes.plane, planes.pitch
        return call(
            InputSums(*shape, Element.of(x), plan.pitch(x)),
            self.node,
            planes=planes.address,
            first=tiles.start,
            count=len(tiles),
            input=plan.address(x),
        )

    def transform_output(self, tiles: range, planes: Planes, spare: Address) -> RoutineCall:
        shape = *self.axes, self.product.columns, planes.plane, planes.pitch
        return call(
            OutputSums(*shape, self.emitter),
            self.node,
            planes=planes.address,
            first=tiles.start,
            count=len(tiles),
            output=self.plan.address(self.node.output),
            residual=self.residual_at(0),
            bias=self.bias,
        )

    def pack(self, weights: Array) -> Array:
        product = self.product
        blocks = weights.reshape(2, product.columns, 2, product.depth).transpose(2, 0, 1, 3)
        signs = np.zeros((7, 4), np.float32)
        for row, formula in zip(signs, WEIGHT_SUMS, strict=True):
            row[np.abs(formula) - 1] = np.sign(formula)
        return np.asarray(signs @ product.pack(blocks).view(np.float32))
