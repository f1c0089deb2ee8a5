"""What the planners of weighted layers share: the layer's epilogue, placed in the plan's memory."""

from graph_examples.backends.common.epilogue import Epilogue
from graph_examples.backends.common.window import ConvGeometry
from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.planning.plan import GraphPlan, LayerPlan
from graph_examples.backends.neon.planning.tasks import NOWHERE, Address
from graph_examples.backends.neon.routines.epilogue import EpilogueEmitter
from graph_examples.backends.neon.routines.float_math import FloatEpilogue
from graph_examples.backends.neon.routines.integer_math import IntegerEpilogue
from graph_examples.graph import Node, Tensor


def epilogue_emitter(plan: GraphPlan, epilogue: Epilogue, output: Tensor) -> EpilogueEmitter:
    residual_pitch = plan.pitch(epilogue.residual) if epilogue.residual else None
    layout = plan.pitch(output), Element.of(output), residual_pitch
    if epilogue.requantization:
        return IntegerEpilogue(*layout, requantization=epilogue.requantization)
    return FloatEpilogue(*layout, epilogue.activation)


class WeightedPlan(LayerPlan):
    """A convolution or a dense layer."""

    def __init__(self, plan: GraphPlan, node: Node) -> None:
        super().__init__(plan, node)
        self.conv, self.epilogue = ConvGeometry.of(node), Epilogue.of(node)
        self.emitter = epilogue_emitter(plan, self.epilogue, node.output)

    def residual_at(self, pixel: int) -> Address:
        plan, residual = self.plan, self.epilogue.residual
        return plan.address(residual) + pixel * plan.pitch(residual) if residual else NOWHERE
