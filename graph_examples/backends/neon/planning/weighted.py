"""What every weighted layer's lowering needs: its epilogue, and that epilogue's parameters."""

import numpy as np

from graph_examples.backends.neon.codegen.integers import Requantizer
from graph_examples.backends.neon.codegen.vectors import Element
from graph_examples.backends.neon.planning.plan import NOWHERE, Address, Plan
from graph_examples.backends.neon.routines.epilogue import Epilogue
from graph_examples.graph import Array, Constant, Node, fixed_point, ops
from graph_examples.graph.sum_bounds import needs_wide_sums


def epilogue_of(plan: Plan, node: Node) -> Epilogue:
    assert isinstance(node.op, ops.Weighted)
    out = node.output
    if not out.is_float:
        return Epilogue(plan.pitch(out), Element.of(out), requantizer=Requantizer.of(node))
    residual_pitch = plan.pitch(node.inputs[3]) if len(node.inputs) > 3 else None
    return Epilogue(plan.pitch(out), Element.of(out), node.op.activation, residual_pitch)


def residual_at(plan: Plan, node: Node, pixel: int) -> Address:
    if len(node.inputs) < 4:
        return NOWHERE
    return plan.address(node.inputs[3]) + pixel * plan.pitch(node.inputs[3])


def parameters_of(node: Node) -> Constant:
    """Rows of 32-bit values, one for each filter, as `Epilogue` reads them."""
    bias = node.inputs[2].data
    if node.output.is_float:
        return bias.astype(np.float32).reshape(1, *bias.shape)
    rescale = fixed_point.output_rescale(node, wide=needs_wide_sums(node))
    scales = np.broadcast_to([rescale.multiplier, rescale.exponent], (2, *bias.shape))

    def stack(*rows: Array) -> Array:
        return np.vstack(rows)

    return Constant.derive("stack", stack, bias, Constant.of(scales), shape=(3, *bias.shape))


def centred_weights(node: Node) -> Constant:
    """The weights, less their zero point if they are codes."""
    weights = node.inputs[1]
    if weights.is_float:
        return weights.data
    zero_point = weights.zero_point
    return Constant.derive(
        f"minus {zero_point}",
        lambda w: w.astype(np.int16) - zero_point,
        weights.data,
        dtype=np.int16,
    )
