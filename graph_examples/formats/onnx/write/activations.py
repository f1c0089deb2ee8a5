"""Activation functions, in the forms that runtimes know how to fuse."""

import math

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.formats.onnx.axes import Order
from graph_examples.formats.onnx.write.draft import Draft
from graph_examples.graph import Node, Shape, ops
from graph_examples.graph.fixed_point import code_range

_PLAIN = {
    "relu": "Relu",
    "logistic": "Sigmoid",
    "soft_relu": "Softplus",
    "hard_swish": "HardSwish",
    "abs": "Abs",
    "sqrt": "Sqrt",
    "exp": "Exp",
}


def activate(draft: Draft, op: ops.Activation, x: str, dtype: DTypeLike) -> str:
    def number(value: float) -> str:
        return draft.literal(value, dtype)

    def times(name: str, factor: float) -> str:
        return name if factor == 1 else draft.emit("Mul", name, number(factor))

    match op.function:
        case "identity":
            return x
        case "clamp":
            return draft.emit("Clip", x, number(op.b), number(op.a))
        case "leaky_relu":
            return draft.emit("LeakyRelu", x, alpha=float(op.a))
        case "elu":
            return draft.emit("Elu", x, alpha=float(op.a))
        case "linear":
            return draft.emit("Add", times(x, op.a), number(op.b))
        case "tanh":
            return times(draft.emit("Tanh", times(x, op.b)), op.a)
        case "swish":
            return draft.emit("Mul", x, draft.emit("Sigmoid", times(x, op.a)))
        case "gelu":
            erf = draft.emit("Erf", draft.emit("Div", x, number(math.sqrt(2))))
            return times(draft.emit("Mul", x, draft.emit("Add", erf, number(1))), 0.5)
        case "square":
            return draft.emit("Mul", x, x)
    return draft.emit(_PLAIN[op.function], x)


def finish(draft: Draft, node: Node, y: str, order: Order, shape: Shape | None = None) -> None:
    """Apply the activation that a layer has fused, and record its output."""
    assert isinstance(node.op, ops.FusesActivation)
    out = node.output
    if out.is_float:
        draft.define(out, activate(draft, node.op.activation, y, out.dtype), order, shape)
        return
    # Quantise first: a clamp before the Q would keep runtimes from using an integer kernel.
    draft.define(out, y, order, shape)
    codes = np.iinfo(out.dtype)
    if code_range(node) != (codes.min, codes.max):
        clamped = activate(draft, node.op.activation, draft.real(out, order, shape), np.float32)
        draft.define(out, clamped, order, shape)
