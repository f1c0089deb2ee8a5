"""Describes a layer's epilogue: all that happens between its sums and the store of its output."""

from dataclasses import dataclass

import numpy as np

from graph_examples.backends.common.zero_points import centred_weights
from graph_examples.graph import Array, Constant, Node, Tensor, fixed_point, ops
from graph_examples.graph.ops.dynamic import filter_scales
from graph_examples.graph.sum_bounds import needs_wide_sums


@dataclass(frozen=True)
class Requantization:
    """How a node's integer results become its output's codes, apart from the factors' values.

    A result is rescaled, moved by `zero_point`, and clamped to `low`..`high`.
    """

    zero_point: int
    low: int
    high: int
    rounding: ops.Rounding
    enlarges: bool  # Some factor is 1 or more.
    wide: bool  # The results need 64 bits.

    @staticmethod
    def of(node: Node) -> "Requantization":
        wide = needs_wide_sums(node)
        rescale = fixed_point.output_rescale(node, wide=wide)
        low, high = fixed_point.code_range(node)
        enlarges = bool(rescale.exponent.max() > 0)
        return Requantization(node.output.zero_point, low, high, rescale.rounding, enlarges, wide)


@dataclass(frozen=True)
class Epilogue:
    """A weighted layer adds its bias and its residual, and then activates or requantises.

    `parameters` hold a 32-bit value for each filter: "bias", and for integers the "multiplier" and
    the "exponent" of `fixed_point.Rescale`. An integer layer's clamp is in its `requantization`.

    A dynamic layer sums codes from a "bias" of zeros. It takes off its input's zero point times
    each filter's "weight_sum", multiplies by the input's step and the "scale", and adds the
    "shift". Those two are floats, held as their bits.
    """

    parameters: dict[str, Constant]
    residual: Tensor | None = None
    activation: ops.Activation = ops.IDENTITY
    requantization: Requantization | None = None

    @staticmethod
    def of(node: Node) -> "Epilogue":
        """Describe a node's epilogue. A product of two activations has only a bias of zeros."""
        if isinstance(node.op, ops.Weighted):
            bias, residual, activation = node.operand("bias"), node.residual, node.op.activation
        else:
            zeros = np.zeros(node.output.shape[-1], np.int32)
            bias, residual, activation = Tensor.of("bias", zeros), None, ops.IDENTITY
        if ops.dynamic_span(node.op):
            return Epilogue(
                _dynamic_parameters(node.operand("weights"), bias), residual, activation
            )
        if node.output.is_float:
            return Epilogue({"bias": bias.data.astype(np.float32)}, residual, activation)
        requantization = Requantization.of(node)
        rescale = fixed_point.output_rescale(node, wide=requantization.wide)
        parameters = {
            "bias": bias.data,
            "multiplier": Constant.of(np.broadcast_to(rescale.multiplier, bias.shape)),
            "exponent": Constant.of(np.broadcast_to(rescale.exponent, bias.shape)),
        }
        return Epilogue(parameters, residual, requantization=requantization)

    def parameter_rows(self) -> Constant:
        """All the parameters as one matrix, with a row for each in order."""
        rows = list(self.parameters.values())
        shape = len(rows), *rows[0].shape
        return Constant.derive("stack", lambda *values: np.stack(values), *rows, shape=shape)


def _dynamic_parameters(weights: Tensor, bias: Tensor) -> dict[str, Constant]:
    def totals(centred: Array) -> Array:
        return np.asarray(centred.reshape(len(centred), -1).sum(axis=1, dtype=np.int32))

    def bits(floats: Constant) -> Constant:
        return Constant.derive("bits", lambda v: v.view(np.int32), floats, dtype=np.int32)

    centred = centred_weights(weights)
    return {
        "bias": Constant.of(np.zeros(bias.shape, np.int32)),
        "weight_sum": Constant.derive("totals", totals, centred, shape=bias.shape, dtype=np.int32),
        "scale": bits(Constant.of(filter_scales(weights))),
        "shift": bits(bias.data.astype(np.float32)),
    }
