"""3×3 convolutions through Winograd's transform: one matrix product for each point of a tile."""

from functools import cached_property

import numpy as np

from graph_examples.backends.common.window import axes_of
from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.planning.tasks import NOWHERE, Address, RoutineCall, call
from graph_examples.backends.neon.planning.transformed import (
    Planes,
    TransformedPlan,
    may_transform,
    plane_element,
)
from graph_examples.backends.neon.routines.winograd import (
    DirectTile,
    InputTransform,
    OutputTransform,
    matrices,
)
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Array, Constant, Node
from graph_examples.support.rounding import ceil_div

_LEAST_CHANNELS = 8
# The sides of output tiles, by the planes' type. The last loses a digit, and so needs fast math.
_SIZES = {"float32": (2, 4, 6), "float16": (2, 4)}


def winograd_offers(plan: GraphPlan, node: Node) -> list[TransformedPlan]:
    """Offer a layer for each output tile that the node may use."""
    if not may_transform(plan, node) or node.inputs[0].shape[3] < _LEAST_CHANNELS:
        return []
    if any((axis.kernel, axis.stride, axis.dilation) != (3, 1, 1) for axis in axes_of(node)):
        return []
    sizes = _SIZES[plane_element(plan, node).dtype]
    allowed = sizes if plan.settings.fast_math else sizes[:-1]
    return [_WinogradPlan(plan, node, size) for size in allowed]


class _WinogradPlan(TransformedPlan):
    def __init__(self, plan: GraphPlan, node: Node, size: int) -> None:
        self.size = size
        _, height, width, self.filters = node.output.shape
        super().__init__(
            plan,
            node,
            f"winograd {size}x{size}",
            points=(size + 2) ** 2,
            image_tiles=ceil_div(height, size) * ceil_div(width, size),
            depth=node.inputs[0].shape[3],
            filters=self.filters,
        )
        self._direct = None
        self.can_overwrite_residual = self.element.dtype != "float16"
        if self.element.dtype == "float16":
            x = node.inputs[0]
            self._direct = DirectTile(x.shape[3], plan.pitch(x), 2 * self.product.columns)
            self.weights_bytes += 9 * x.shape[3] * self._direct.taps_pitch

    def transform_input(self, tiles: range, planes: Planes) -> RoutineCall:
        plan, x = self.plan, self.node.inputs[0]
        shape = self.size, *self.axes, x.shape[3], self.element, planes.plane, planes.pitch
        return call(
            InputTransform(*shape, Element.of(x), plan.pitch(x)),
            self.node,
            planes=planes.address,
            first=tiles.start,
            count=len(tiles),
            input=plan.address(x),
            zeros=self._zeros,
        )

    def transform_output(self, tiles: range, planes: Planes, spare: Address) -> RoutineCall:
        shape = self.size, *self.axes, self.filters, self.element, planes.plane, planes.pitch
        return call(
            OutputTransform(*shape, self.emitter, self._direct),
            self.node,
            planes=planes.address,
            first=tiles.start,
            count=len(tiles),
            output=self.plan.address(self.node.output),
            residual=self.residual_at(0),
            bias=self.bias,
            spare=spare,
            input=self.plan.address(self.node.inputs[0]) if self._direct else NOWHERE,
            taps=self._taps if self._direct else NOWHERE,
        )

    def pack(self, weights: Array) -> Array:
        product, side = self.product, matrices(self.size).filters
        taps = np.zeros((9, product.columns, product.depth), np.float32)
        taps[:, : len(weights)] = weights.reshape(len(weights), 9, -1).swapaxes(0, 1)
        # Packing only reorders, so the nine taps are packed and then combined.
        packed = product.pack(taps).view(self.element.dtype).astype(np.float32, copy=False)
        combined = np.kron(side, side).astype(np.float32) @ packed
        with np.errstate(over="ignore"):  # The output transform notices.
            return np.asarray(combined, self.element.dtype)

    @cached_property
    def _taps(self) -> Address:
        """The weights as `DirectTile` reads them."""
        weights, columns = self.node.inputs[1], self.product.columns

        def by_tap(values: Array) -> Array:
            return np.pad(values.reshape(self.filters, -1).T, ((0, 0), (0, columns - self.filters)))

        shape = weights.size // self.filters, columns
        return self.plan.constant(
            Constant.derive(f"by tap {columns}", by_tap, weights.data, shape=shape)
        )

    @cached_property
    def _zeros(self) -> Address:
        return self.plan.constant(Constant.of(np.zeros(self.product.depth, np.float32)))
