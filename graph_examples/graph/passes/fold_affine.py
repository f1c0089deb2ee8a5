"""Folds batch norm, scale, bias and linear activations into the weights before them."""

from dataclasses import replace

import numpy as np

from graph_examples.graph import ops
from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.graph import Graph, Node
from graph_examples.graph.ops.dynamic import filter_scales
from graph_examples.graph.rewrite import Steps, merging, rewrite
from graph_examples.graph.tensor import Quantization, Tensor
from graph_examples.graph.verify import graph_pass


@graph_pass
def fold_affine(graph: Graph) -> Graph:
    return rewrite(graph, [_as_affine, merging(_fold, ops.Affine)])


def _as_affine(steps: Steps, node: Node) -> Node | None:
    """Restate a multiply or add by one constant for each channel."""
    op, out = node.op, node.output
    if not out.is_float or not out.shape:
        return None

    def filled(value: float) -> Constant:
        return Constant.of(np.full(out.shape[-1], value, np.float32))

    if isinstance(op, ops.Activation) and op.function == "linear":
        x, scale, shift, activation = node.inputs[0], filled(op.a), filled(op.b), ops.IDENTITY
    elif isinstance(op, ops.Eltwise) and op.function in ("add", "mul"):
        x, operand = sorted(node.inputs, key=lambda tensor: tensor.constant is not None)
        per_channel = operand.size == (operand.shape or (1,))[-1]
        if operand.constant is None or not per_channel or x.shape != out.shape:
            return None
        spread = Constant.derive(
            "spread",
            lambda values: np.broadcast_to(values.reshape(-1), out.shape[-1:]),
            operand.constant,
            shape=out.shape[-1:],
        )
        scale, shift = (spread, filled(0)) if op.function == "mul" else (filled(1), spread)
        activation = op.activation
    else:
        return None
    parameters = Tensor.of(f"{node.name}/scale", scale), Tensor.of(f"{node.name}/shift", shift)
    return replace(node, op=ops.Affine(activation), inputs=(x, *parameters))


def _fold(layer: Node, affine: Node) -> Node | None:
    op = layer.op
    assert isinstance(affine.op, ops.Affine)
    if isinstance(op, ops.Weighted | ops.Affine) and op.activation == ops.IDENTITY:
        op = replace(op, activation=affine.op.activation)
    elif not (isinstance(op, ops.LayerNorm) and affine.op.activation == ops.IDENTITY):
        return None
    if layer.residual:
        return None
    x, weights, bias = layer.inputs
    scale, shift = (tensor.data for tensor in affine.inputs[1:])
    # A float32 layer may store its constants in half, which would round what is folded into them.
    filters, offsets = (t.data.astype(np.promote_types(t.dtype, x.dtype)) for t in (weights, bias))
    if not weights.quantization:
        weights = Tensor.of(
            weights.name, Constant.derive("scale filters", _scale_filters, filters, scale)
        )
    elif quantization := _scaled_steps(weights, scale.load()):
        weights = replace(weights, quantization=quantization)
    else:
        return None
    shifted = Constant.derive("scale and shift", _scale_and_shift, offsets, scale, shift)
    return replace(layer, op=op, inputs=(x, weights, Tensor.of(bias.name, shifted)))


def _scaled_steps(weights: Tensor, factors: Array) -> Quantization | None:
    """Fold factors into the scales of a dynamic layer's codes, if those stay positive."""
    with np.errstate(all="ignore"):
        scales = filter_scales(weights) * factors.astype(np.float32)
    is_sound = (np.isfinite(scales) & (scales > 0)).all()
    return Quantization(tuple(scales), weights.zero_point) if is_sound else None


def _scale_filters(weights: Array, scale: Array) -> Array:
    return np.asarray(weights * scale.reshape(-1, *[1] * (weights.ndim - 1)))


def _scale_and_shift(bias: Array, scale: Array, shift: Array) -> Array:
    return np.asarray(bias.astype(np.float64) * scale + shift)
