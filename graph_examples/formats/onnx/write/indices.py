"""The operators that make or take plain integers."""

import numpy as np
import onnx

from graph_examples.formats.onnx.axes import natural
from graph_examples.formats.onnx.write.builder import OnnxBuilder
from graph_examples.graph import Constant, Node, ops

_INT32 = onnx.TensorProto.INT32
_COMPARISONS = {"equal": "Equal", "less": "Less", "less_equal": "LessOrEqual"}


def _define(builder: OnnxBuilder, node: Node, y: str) -> None:
    builder.define(node.output, y, natural(len(node.output.shape)))


def cast(builder: OnnxBuilder, node: Node, op: ops.Cast) -> None:
    (x,), to = node.inputs, onnx.helper.np_dtype_to_tensor_dtype(node.output.dtype)
    order = builder.order(x)
    builder.define(node.output, builder.emit("Cast", builder.real(x, order), to=to), order)


def compare(builder: OnnxBuilder, node: Node, op: ops.Compare) -> None:
    truth = builder.emit(_COMPARISONS[op.function], *map(builder.real, node.inputs))
    _define(builder, node, builder.emit("Cast", truth, to=_INT32))


def arg_max(builder: OnnxBuilder, node: Node, op: ops.ArgMax) -> None:
    (x,), name = node.inputs, "ArgMin" if op.smallest else "ArgMax"
    order = builder.order(x)
    places = builder.emit(
        name, builder.real(x, order), axis=order.index(op.axis), select_last_index=int(op.last)
    )
    builder.define(node.output, builder.emit("Cast", places, to=_INT32), order)


def gather(builder: OnnxBuilder, node: Node, op: ops.Gather) -> None:
    x, indices = node.inputs
    low, high = -x.shape[op.axis], x.shape[op.axis] - 1
    if indices.constant:
        inside = Constant.derive(f"clip {low}", lambda at: at.clip(low, high), indices.constant)
        places = builder.constant(inside, indices.name)
    else:
        raised = builder.emit("Max", builder.real(indices), builder.literal(low, np.int32))
        places = builder.emit("Min", raised, builder.literal(high, np.int32))
    _define(builder, node, builder.emit("Gather", builder.real(x), places, axis=op.axis))


def arithmetic(builder: OnnxBuilder, node: Node, op: ops.IntegerEltwise) -> None:
    first, second = map(builder.real, node.inputs)
    divisor = node.inputs[1]
    if op.function not in ("div", "floor_div", "mod"):
        y = builder.emit(op.function.capitalize(), first, second)
    elif divisor.constant and not np.isin(divisor.values(), (0, -1)).any():
        y = _divide(builder, op, first, second)
    else:  # A processor traps on a division by 0, and of the lowest number by −1.
        emit = builder.emit
        zero, minus_one, one = (builder.literal(number, np.int32) for number in (0, -1, 1))
        traps = emit("Or", emit("Equal", second, zero), emit("Equal", second, minus_one))
        y = _divide(builder, op, first, emit("Where", traps, one, second))
        y = emit("Mul", y, emit("Where", traps, second, one))
    _define(builder, node, y)


def _divide(builder: OnnxBuilder, op: ops.IntegerEltwise, first: str, second: str) -> str:
    emit = builder.emit
    if op.function != "floor_div":
        return emit(op.function.capitalize(), first, second)
    quotient = emit("Div", first, second)
    # Where the quotient was rounded up, it and the modulus overshoot by one divisor.
    restored = emit("Add", emit("Mul", quotient, second), emit("Mod", first, second))
    return emit("Sub", quotient, emit("Div", emit("Sub", restored, first), second))
