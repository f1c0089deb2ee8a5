"""8-bit layers in TOSA's integer operators, with the arithmetic of `graph.fixed_point`."""

from collections.abc import Sequence

import numpy as np

from graph_examples.formats.tosa.builder import TosaBuilder, type_of
from graph_examples.formats.tosa.serializer import ROUNDINGS, TosaValue
from graph_examples.graph import Node, Tensor, fixed_point, fixed_softmax, ops
from graph_examples.graph.fixed_point import Rescale

_FAR_STEPS = 512  # Beyond every code, whatever the zero point.


def compute(builder: TosaBuilder, node: Node, inputs: Sequence[TosaValue]) -> TosaValue:
    op, x, source, out = node.op, inputs[0], node.inputs[0], node.output
    match op:
        case ops.Convert() if source.is_float:
            steps = builder.multiply(builder.cast(x, "FP32"), 1 / out.scale)
            whole = builder.cast(builder.clamp(steps, -_FAR_STEPS, _FAR_STEPS), "INT32")
            return _rescale(builder, whole, Rescale.of(1), target=out)
        case ops.Convert() if out.is_float:
            steps = builder.cast(_centred(builder, x, source), "FP32")
            return builder.cast(builder.multiply(steps, source.scale), type_of(out))
        case ops.Convert():
            return _rescale(builder, x, fixed_point.output_rescale(node), source, out)
        case ops.Eltwise("mul"):
            first, second = map(_centred, [builder] * 2, inputs, node.inputs)
            return requantize(builder, node, builder.multiply(first, second))
        case ops.Eltwise(function):
            headroom = Rescale.of(2**fixed_point.ADD_HEADROOM_BITS)
            operands = zip(inputs, node.inputs, fixed_point.operand_rescales(node), strict=True)
            first, second = (
                _rescale(builder, _rescale(builder, value, headroom, tensor), rescale)
                for value, tensor, rescale in operands
            )
            return requantize(builder, node, builder.binary(function.upper(), first, second))
        case ops.Activation():
            from_lowest_code = np.roll(fixed_point.activation_table(node), 128)
            return builder.add("TABLE", [x, builder.constant(from_lowest_code, "INT8")])
        case ops.Pool():
            rows = builder.reduce("REDUCE_SUM", _centred(builder, x, source), 1)
            return requantize(builder, node, builder.reduce("REDUCE_SUM", rows, 2))
        case ops.Softmax():
            return _rescale(builder, _softmax(builder, node, x), Rescale.of(1), target=out)
    raise AssertionError(f"{op.kind} has no integer form")


def requantize(builder: TosaBuilder, node: Node, sums: TosaValue) -> TosaValue:
    codes = _rescale(builder, sums, fixed_point.output_rescale(node), target=node.output)
    bounds = fixed_point.code_range(node)
    return codes if bounds == (-128, 127) else builder.clamp(codes, *bounds)


def _centred(builder: TosaBuilder, x: TosaValue, tensor: Tensor) -> TosaValue:
    return _rescale(builder, x, Rescale.of(1), tensor)


def _rescale(
    builder: TosaBuilder,
    x: TosaValue,
    rescale: Rescale,
    source: Tensor | None = None,
    target: Tensor | None = None,
) -> TosaValue:
    """Add a RESCALE.

    `source` and `target` are the 8-bit tensors before and after. None stands for plain int32.
    """
    operands = [
        x,
        builder.constant(rescale.multiplier, "INT32"),
        builder.constant(31 - rescale.exponent, "INT8"),
        *(
            builder.constant([side.zero_point], "INT8") if side else builder.constant([0], "INT32")
            for side in (source, target)
        ),
    ]
    # The two roundings differ only in a shift to the right, and the double one is an extension.
    rounding = ROUNDINGS[rescale.rounding if rescale.exponent.min() < 0 else "single"]
    unsigned = (side is not None and side.dtype.kind == "u" for side in (source, target))
    scale32, per_channel = True, len(rescale.multiplier) > 1
    dtype = "INT8" if target else "INT32"
    return builder.add("RESCALE", operands, scale32, rounding, per_channel, *unsigned, dtype=dtype)


def _softmax(builder: TosaBuilder, node: Node, x: TosaValue) -> TosaValue:
    """Follow `fixed_softmax.normalise`, step by step."""
    binary, multiply = builder.binary, builder.multiply

    def filled(value: int) -> TosaValue:
        return builder.constant([value], "INT32")

    def shift_right(value: TosaValue, bits: TosaValue | int, rounded: bool) -> TosaValue:
        return binary("ARITHMETIC_RIGHT_SHIFT", value, bits, rounded)

    last = len(x.shape) - 1
    largest = builder.cast(builder.reduce("REDUCE_MAX", x, last), "INT32")
    distances = builder.reshape(binary("SUB", largest, builder.cast(x, "INT32")), (1, x.size))
    table = builder.constant(fixed_softmax.exponentials(node).reshape(1, -1, 1), "INT32")
    terms = builder.add("GATHER", [table, distances], shape=(1, x.size, 1))
    terms = builder.reshape(terms, x.shape)
    bits = fixed_softmax.SUM_INTEGER_BITS
    total = builder.reduce("REDUCE_SUM", shift_right(terms, bits, True), last)
    leading_zeros = builder.add("CLZ", [total])
    half = binary("LOGICAL_LEFT_SHIFT", total, binary("SUB", leading_zeros, 1))
    slope = multiply(half, fixed_softmax.NEWTON_SLOPE, 31)
    estimate = binary("ADD", slope, fixed_softmax.NEWTON_OFFSET)
    for _ in range(fixed_softmax.NEWTON_STEPS):
        error = binary("SUB", filled(2**29), multiply(half, estimate, 31))
        estimate = binary("ADD", estimate, multiply(multiply(estimate, error, 31), 4))
    halves = (binary("MINIMUM", estimate, most) for most in (2**30, 2**30 - 1))
    shares = multiply(terms, binary("ADD", next(halves), next(halves)), 31)
    # In two shifts, since one may not exceed 31 bits.
    coarse = shift_right(shares, binary("SUB", filled(bits + 23 - 8), leading_zeros), False)
    return shift_right(coarse, 8, True)
