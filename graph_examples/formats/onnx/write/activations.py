"""Activation functions, in the forms that runtimes know how to fuse."""

import math

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.formats.onnx.axes import Order
from graph_examples.formats.onnx.write.builder import OnnxBuilder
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
    "log": "Log",
    "erf": "Erf",
    "reciprocal": "Reciprocal",
    "sin": "Sin",
    "cos": "Cos",
    "floor": "Floor",
    "ceil": "Ceil",
    "round": "Round",
    "sign": "Sign",
}


def activate(builder: OnnxBuilder, op: ops.Activation, x: str, dtype: DTypeLike) -> str:
    def number(value: float) -> str:
        return builder.literal(value, dtype)

    def times(name: str, factor: float) -> str:
        return name if factor == 1 else builder.emit("Mul", name, number(factor))

    match op.function:
        case "identity":
            return x
        case "clamp":
            return builder.emit("Clip", x, number(op.b), number(op.a))
        case "leaky_relu":
            return builder.emit("LeakyRelu", x, alpha=float(op.a))
        case "elu":
            return builder.emit("Elu", x, alpha=float(op.a))
        case "linear":
            return builder.emit("Add", times(x, op.a), number(op.b))
        case "tanh":
            return times(builder.emit("Tanh", times(x, op.b)), op.a)
        case "swish":
            return builder.emit("Mul", x, builder.emit("Sigmoid", times(x, op.a)))
        case "gelu":
            erf = builder.emit("Erf", builder.emit("Div", x, number(math.sqrt(2))))
            return times(builder.emit("Mul", x, builder.emit("Add", erf, number(1))), 0.5)
        case "square":
            return builder.emit("Mul", x, x)
        case "rsqrt":
            return builder.emit("Reciprocal", builder.emit("Sqrt", x))
        case "pow":
            return builder.emit("Pow", x, number(op.a))
    return builder.emit(_PLAIN[op.function], x)


def epilogue(
    builder: OnnxBuilder, node: Node, y: str, order: Order, shape: Shape | None = None
) -> None:
    """Apply the activation that a layer has fused, and record its output."""
    assert isinstance(node.op, ops.FusesActivation)
    out = node.output
    if out.is_float:
        builder.define(out, activate(builder, node.op.activation, y, out.dtype), order, shape)
        return
    # Quantise first: a clamp before the Q would keep runtimes from using an integer kernel.
    builder.define(out, y, order, shape)
    codes = np.iinfo(out.dtype)
    if code_range(node) != (codes.min, codes.max):
        clamped = activate(builder, node.op.activation, builder.real(out, order, shape), np.float32)
        builder.define(out, clamped, order, shape)
