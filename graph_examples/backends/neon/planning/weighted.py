"""What the planners of weighted layers share: the layer's epilogue, placed in the plan's memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graph_examples.backends.common.epilogue import Epilogue
from graph_examples.backends.common.window import ConvGeometry
from graph_examples.backends.neon.arithmetic.integers import Shrinking
from graph_examples.backends.neon.planning.code_maps import CodeMap
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.tasks import NOWHERE, Address, Task
from graph_examples.backends.neon.routines.dynamic import DynamicEpilogue
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.backends.neon.routines.float_math import FloatEpilogue
from graph_examples.backends.neon.routines.integer_math import IntegerEpilogue, ShrinkingEpilogue
from graph_examples.codegen.vectors import Element
from graph_examples.graph import Constant, Node, Tensor


def epilogue_of(node: Node) -> Epilogue:
    """The node's epilogue, with the parameters of a `ShrinkingEpilogue` if that can do its work."""
    epilogue = Epilogue.of(node)
    how = epilogue.requantization
    if how is None or how.wide:
        return epilogue
    multiplier, exponent = (epilogue.parameters[name].load() for name in ("multiplier", "exponent"))
    exponent = np.where(multiplier == 0, np.int32(-1), exponent)
    if exponent.max() >= 0:
        return epilogue

    def filled(value: int, dtype: str) -> Constant:
        return Constant.of(
            np.full(4 * exponent.size // np.dtype(dtype).itemsize, value, dtype).view(np.int32)
        )

    rows = {"exponent": Constant.of(exponent), "zero point": filled(how.zero_point, "int16")}
    if how.high - how.low < 255:
        dtype = node.output.dtype.name
        rows |= {"low": filled(how.low, dtype), "high": filled(how.high, dtype)}
    return replace(epilogue, parameters=epilogue.parameters | rows)


def epilogue_emitter(plan: GraphPlan, epilogue: Epilogue, output: Tensor) -> EpilogueEmitter:
    residual_pitch = plan.pitch(epilogue.residual) if epilogue.residual else None
    layout = plan.pitch(output), Element.of(output), residual_pitch
    if (how := epilogue.requantization) is None:
        kind = DynamicEpilogue if "scale" in epilogue.parameters else FloatEpilogue
        return kind(*layout, epilogue.activation)
    if "zero point" not in epilogue.parameters:
        return IntegerEpilogue(*layout, requantization=how)
    shrinking = Shrinking(how.rounding, how.rounding == "double" and how.low < how.zero_point)
    clamps, element = "low" in epilogue.parameters, Element(output.dtype.name)
    return ShrinkingEpilogue(plan.pitch(output), element, shrinking=shrinking, clamps=clamps)


class WeightedPlan(LayerPlan):
    """A convolution or a dense layer."""

    followers: Sequence[CodeMap] = ()

    def __init__(self, plan: GraphPlan, node: Node) -> None:
        super().__init__(plan, node)
        self.conv, self.epilogue = ConvGeometry.of(node), epilogue_of(node)
        self.emitter = epilogue_emitter(plan, self.epilogue, node.output)

    def residual_at(self, pixel: int) -> Address:
        plan, residual = self.plan, self.epilogue.residual
        return plan.address(residual) + pixel * plan.pitch(residual) if residual else NOWHERE

    def follow(self, pixels: range, filters: range, block: Address) -> Task:
        """The followers' calls for a block of the output, which lies at `block`."""
        return [each.call(self.plan, pixels, filters, block) for each in self.followers]
