"""8-bit layers in TOSA's integer operators, with the arithmetic of `graph.fixed_point`."""

from collections.abc import Sequence

import numpy as np

from graph_examples.formats.tosa.program import Program, type_of
from graph_examples.formats.tosa.serializer import ROUNDINGS, Value
from graph_examples.graph import Node, Tensor, fixed_point, fixed_softmax, ops
from graph_examples.graph.fixed_point import Rescale

_FAR_STEPS = 512  # Beyond every code, whatever the zero point.


def compute(program: Program, node: Node, inputs: Sequence[Value]) -> Value:
    op, x, source, out = node.op, inputs[0], node.inputs[0], node.output
    match op:
        case ops.Convert() if source.is_float:
            steps = program.multiply(program.cast(x, "FP32"), 1 / out.scale)
            whole = program.cast(program.clamp(steps, -_FAR_STEPS, _FAR_STEPS), "INT32")
            return _rescale(program, whole, Rescale.of(1), target=out)
        case ops.Convert() if out.is_float:
            steps = program.cast(_centred(program, x, source), "FP32")
            return program.cast(program.multiply(steps, source.scale), type_of(out))
        case ops.Convert():
            return _rescale(program, x, fixed_point.output_rescale(node), source, out)
        case ops.Eltwise("mul"):
            first, second = map(_centred, [program] * 2, inputs, node.inputs)
            return requantize(program, node, program.multiply(first, second))
        case ops.Eltwise(function):
            headroom = Rescale.of(2**fixed_point.ADD_HEADROOM_BITS)
            operands = zip(inputs, node.inputs, fixed_point.operand_rescales(node), strict=True)
            first, second = (
                _rescale(program, _rescale(program, value, headroom, tensor), rescale)
                for value, tensor, rescale in operands
            )
            return requantize(program, node, program.binary(function.upper(), first, second))
        case ops.Activation():
            from_lowest_code = np.roll(fixed_point.activation_table(node), 128)
            return program.add("TABLE", [x, program.constant(from_lowest_code, "INT8")])
        case ops.Pool():
            rows = program.reduce("REDUCE_SUM", _centred(program, x, source), 1)
            return requantize(program, node, program.reduce("REDUCE_SUM", rows, 2))
        case ops.Softmax():
            return _rescale(program, _softmax(program, node, x), Rescale.of(1), target=out)
    raise AssertionError(f"{op.kind} has no integer form")


def requantize(program: Program, node: Node, sums: Value) -> Value:
    codes = _rescale(program, sums, fixed_point.output_rescale(node), target=node.output)
    bounds = fixed_point.code_range(node)
    return codes if bounds == (-128, 127) else program.clamp(codes, *bounds)


def _centred(program: Program, x: Value, tensor: Tensor) -> Value:
    return _rescale(program, x, Rescale.of(1), tensor)


def _rescale(
    program: Program,
    x: Value,
    rescale: Rescale,
    source: Tensor | None = None,
    target: Tensor | None = None,
) -> Value:
    """`source` and `target` are the 8-bit tensors at each end. None stands for plain int32."""
    operands = [
        x,
        program.constant(rescale.multiplier, "INT32"),
        program.constant(31 - rescale.exponent, "INT8"),
        *(
            program.constant([end.zero_point], "INT8") if end else program.constant([0], "INT32")
            for end in (source, target)
        ),
    ]
    # The two roundings differ only in a shift to the right, and the double one is an extension.
    rounding = ROUNDINGS[rescale.rounding if rescale.exponent.min() < 0 else "single"]
    unsigned = (end is not None and end.dtype.kind == "u" for end in (source, target))
    scale32, per_channel = True, len(rescale.multiplier) > 1
    dtype = "INT8" if target else "INT32"
    return program.add("RESCALE", operands, scale32, rounding, per_channel, *unsigned, dtype=dtype)


def _softmax(program: Program, node: Node, x: Value) -> Value:
    """`fixed_softmax.normalise`, step by step."""
    binary, multiply = program.binary, program.multiply

    def filled(value: int) -> Value:
        return program.constant([value], "INT32")

    def shift_right(value: Value, bits: Value | int, rounded: bool) -> Value:
        return binary("ARITHMETIC_RIGHT_SHIFT", value, bits, rounded)

    last = len(x.shape) - 1
    largest = program.cast(program.reduce("REDUCE_MAX", x, last), "INT32")
    distances = program.reshape(binary("SUB", largest, program.cast(x, "INT32")), (1, x.size))
    table = program.constant(fixed_softmax.exponentials(node).reshape(1, -1, 1), "INT32")
    terms = program.add("GATHER", [table, distances], shape=(1, x.size, 1))
    terms = program.reshape(terms, x.shape)
    bits = fixed_softmax.SUM_INTEGER_BITS
    total = program.reduce("REDUCE_SUM", shift_right(terms, bits, True), last)
    leading_zeros = program.add("CLZ", [total])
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
