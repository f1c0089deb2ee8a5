"""Float layers that have no window, in TOSA's operators."""

import math
from collections.abc import Sequence

import numpy as np

from graph_examples.formats.tosa.program import Program, type_of
from graph_examples.formats.tosa.serializer import Value
from graph_examples.graph import Node, ops

_UNARY = {"logistic": "SIGMOID", "tanh": "TANH", "abs": "ABS", "exp": "EXP"}
_BINARY = {"add": "ADD", "sub": "SUB", "max": "MAXIMUM", "min": "MINIMUM"}


def compute(program: Program, node: Node, inputs: Sequence[Value]) -> Value:
    op, x = node.op, inputs[0]
    match op:
        case ops.Activation():
            return activate(program, op, x)
        case ops.Eltwise("mul" | "div"):
            factor = inputs[1] if op.function == "mul" else program.add("RECIPROCAL", inputs[1:])
            return activate(program, op.activation, program.multiply(x, factor))
        case ops.Eltwise(function, activation):
            return activate(program, activation, program.binary(_BINARY[function], x, inputs[1]))
        case ops.Softmax(beta):
            last, x = len(x.shape) - 1, program.cast(x, "FP32")  # A long FP16 sum drifts.
            below = program.binary("SUB", x, program.reduce("REDUCE_MAX", x, last))
            terms = program.add("EXP", [below if beta == 1 else program.multiply(below, beta)])
            total = program.reduce("REDUCE_SUM", terms, last)
            shares = program.multiply(terms, program.add("RECIPROCAL", [total]))
            return program.cast(shares, type_of(node.output))
        case ops.Lrn():
            return _lrn(program, op, x)
        case ops.Convert():
            return program.cast(x, type_of(node.output))
    raise AssertionError(f"{op.kind} was not lowered")


def activate(program: Program, op: ops.Activation, x: Value) -> Value:
    if op.bounds:
        return x if op == ops.IDENTITY else program.clamp(x, *op.bounds)
    if op.function == "sqrt":
        return program.add("RECIPROCAL", [program.add("RSQRT", [x])])
    if op.function == "gelu":
        error = program.add("ERF", [program.multiply(x, math.sqrt(0.5))])
        return program.multiply(program.multiply(x, 0.5), program.binary("ADD", error, 1))
    if op.function == "soft_relu":  # max(x, 0) + ln(1 + exp(−|x|)), which cannot overflow.
        small = program.add("EXP", [program.multiply(program.add("ABS", [x]), -1)])
        rest = program.add("LOG", [program.binary("ADD", small, 1)])
        return program.binary("ADD", activate(program, ops.RELU, x), rest)
    return program.add(_UNARY[op.function], [x])


def _lrn(program: Program, op: ops.Lrn, x: Value) -> Value:
    """The sums over neighbouring channels are a convolution along them, with a row of weights."""
    channels = x.shape[-1]
    squares = program.reshape(program.multiply(x, x), (1, x.size // channels, channels, 1))
    weights = program.constant(np.full((1, 1, op.size, 1), op.alpha / op.size), x.dtype)
    pads = (0, 0, op.size // 2, op.size // 2)
    bases = program.convolve(squares, weights, program.constant([op.kappa], x.dtype), pads=pads)
    return program.multiply(x, program.binary("POW", program.reshape(bases, x.shape), -op.beta))
