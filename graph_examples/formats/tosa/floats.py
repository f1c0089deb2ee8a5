"""Float layers that have no window, in TOSA's operators."""

import math
from collections.abc import Sequence

import numpy as np

from graph_examples.formats.tosa.builder import TosaBuilder, type_of
from graph_examples.formats.tosa.serializer import TosaValue
from graph_examples.graph import Node, ops

# TOSA's POW takes no negative base.
MISSING = ("pow", "round", "sign")
_BINARY = {"add": "ADD", "sub": "SUB", "max": "MAXIMUM", "min": "MINIMUM"}


def compute(builder: TosaBuilder, node: Node, inputs: Sequence[TosaValue]) -> TosaValue:
    op, x = node.op, inputs[0]
    match op:
        case ops.Activation():
            return activate(builder, op, x)
        case ops.Eltwise("mul" | "div"):
            factor = inputs[1] if op.function == "mul" else builder.add("RECIPROCAL", inputs[1:])
            return activate(builder, op.activation, builder.multiply(x, factor))
        case ops.Eltwise(function, activation):
            return activate(builder, activation, builder.binary(_BINARY[function], x, inputs[1]))
        case ops.Softmax(beta):
            last, x = len(x.shape) - 1, builder.cast(x, "FP32")  # A long FP16 sum is inexact.
            below = builder.binary("SUB", x, builder.reduce("REDUCE_MAX", x, last))
            terms = builder.add("EXP", [below if beta == 1 else builder.multiply(below, beta)])
            total = builder.reduce("REDUCE_SUM", terms, last)
            shares = builder.multiply(terms, builder.add("RECIPROCAL", [total]))
            return builder.cast(shares, type_of(node.output))
        case ops.Lrn():
            return _lrn(builder, op, x)
        case ops.Convert():
            return builder.cast(x, type_of(node.output))
    raise AssertionError(f"{op.kind} was not lowered")


def activate(builder: TosaBuilder, op: ops.Activation, x: TosaValue) -> TosaValue:
    if op.bounds:
        return x if op == ops.IDENTITY else builder.clamp(x, *op.bounds)
    if op.function == "sqrt":
        return builder.add("RECIPROCAL", [builder.add("RSQRT", [x])])
    if op.function == "gelu":
        error = builder.add("ERF", [builder.multiply(x, math.sqrt(0.5))])
        return builder.multiply(builder.multiply(x, 0.5), builder.binary("ADD", error, 1))
    if op.function == "soft_relu":  # max(x, 0) + ln(1 + exp(−|x|)), which cannot overflow.
        small = builder.add("EXP", [builder.multiply(builder.add("ABS", [x]), -1)])
        rest = builder.add("LOG", [builder.binary("ADD", small, 1)])
        return builder.binary("ADD", activate(builder, ops.RELU, x), rest)
    return builder.add("SIGMOID" if op.function == "logistic" else op.function.upper(), [x])


def _lrn(builder: TosaBuilder, op: ops.Lrn, x: TosaValue) -> TosaValue:
    """Normalise, with a convolution along the channels for the sums of their squares."""
    channels = x.shape[-1]
    squares = builder.reshape(builder.multiply(x, x), (1, x.size // channels, channels, 1))
    weights = builder.constant(np.full((1, 1, op.size, 1), op.alpha / op.size), x.dtype)
    pads = (0, 0, op.size // 2, op.size // 2)
    bases = builder.convolve(squares, weights, builder.constant([op.kappa], x.dtype), pads=pads)
    return builder.multiply(x, builder.binary("POW", builder.reshape(bases, x.shape), -op.beta))
