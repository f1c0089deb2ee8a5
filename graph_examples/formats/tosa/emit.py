"""The nodes of a lowered graph as TOSA operators."""

import math
from collections.abc import Callable
from typing import Any

from graph_examples.formats.lowering.rules import is_depthwise
from graph_examples.formats.lowering.windows import margins, rescales
from graph_examples.formats.tosa import floats, integers
from graph_examples.formats.tosa.builder import TosaBuilder, accumulator, type_of
from graph_examples.formats.tosa.serializer import PROPAGATE_NAN, TosaValue
from graph_examples.graph import Graph, Node, Shape, Tensor, ops
from graph_examples.graph.fixed_point import to_codes


def emit(graph: Graph) -> bytes:
    builder = TosaBuilder()
    values = {t: builder.declare(t.name, t.shape, type_of(t)) for t in graph.inputs}

    def value(tensor: Tensor) -> TosaValue:
        if tensor not in values:
            values[tensor] = builder.constant(tensor.values(), type_of(tensor))
        return values[tensor]

    for node in graph.nodes:
        builder.scope = node.name
        roles = zip(node.op.operands_of(len(node.inputs)), node.inputs, strict=True)
        inputs = [value(tensor) for operand, tensor in roles if not operand.parameter]
        values[node.output] = _WRITERS[type(node.op)](builder, node, node.op, *inputs)
    outputs = [builder.add("IDENTITY", [value(t)], name=t.name) for t in graph.outputs]
    return builder.serialize([*map(value, graph.inputs)], outputs)


def has_writer(node: Node) -> bool:
    """Whether TOSA has operators for the node, once it is unfused and padded."""
    op = node.op
    if isinstance(op, ops.Activation) and node.output.is_float:
        return op.function not in floats.MISSING
    if isinstance(op, ops.ArgMax):
        return not (op.smallest or op.last or node.inputs[0].is_index)
    if isinstance(op, ops.Cast):  # Indices may stay int32, but a model's input or output may not.
        return node.inputs[0].is_index and node.output.is_float
    return type(op) in _WRITERS and not (isinstance(op, ops.Pool) and op.function == "l2")


def _compute(builder: TosaBuilder, node: Node, op: ops.Op, *inputs: TosaValue) -> TosaValue:
    in_floats = node.inputs[0].is_float and node.output.is_float
    return (floats.compute if in_floats else integers.compute)(builder, node, inputs)


def _pads(node: Node) -> Shape:
    rows, columns = margins(node)
    return *rows, *columns


def _weighted(
    builder: TosaBuilder, node: Node, op: ops.Conv | ops.Dense, x: TosaValue
) -> TosaValue:
    (source, weights, bias), out = node.inputs, node.output
    filters = weights.values()
    if isinstance(op, ops.Dense):
        rows = x.size // x.shape[-1]
        x, filters = builder.reshape(x, (rows, 1, 1, x.shape[-1])), filters[:, None, None]
        window: dict[str, Any] = {"shape": (rows, 1, 1, out.shape[-1])}
    else:
        window = {
            "shape": out.shape,
            "pads": _pads(node),
            "stride": op.stride,
            "dilation": op.dilation,
        }
    if is_depthwise(node):
        window["operator"] = "DEPTHWISE_CONV2D"
        filters = filters.transpose(1, 2, 0, 3).reshape(*weights.shape[1:3], x.shape[3], -1)
    sums = builder.convolve(
        x,
        builder.constant(filters, x.dtype),
        builder.constant(bias.values(), x.dtype if out.is_float else "INT32"),
        zero_points=(source.zero_point, weights.zero_point),
        **window,
    )
    if out.is_float:
        return builder.reshape(floats.activate(builder, op.activation, sums), out.shape)
    return builder.reshape(integers.requantize(builder, node, sums), out.shape)


def _matmul(builder: TosaBuilder, node: Node, op: ops.MatMul, *inputs: TosaValue) -> TosaValue:
    out, operands = node.output, []
    for x in inputs:
        whole = (*out.shape[:-2], *x.shape[-2:])
        operands.append(
            builder.reshape(builder.spread(x, whole), (math.prod(whole[:-2]), *whole[-2:]))
        )
    first, second = operands
    if op.transposed:
        count, columns, depth = second.shape
        second = builder.add("TRANSPOSE", [second], (0, 2, 1), shape=(count, depth, columns))
    zeros = (builder.constant([x.zero_point], first.dtype) for x in node.inputs)
    shape, wide = (first.shape[0], *out.shape[-2:]), "FP32" if out.is_float else "INT32"
    sums = builder.add("MATMUL", [first, second, *zeros], shape=shape, dtype=wide)
    y = (
        builder.cast(sums, first.dtype)
        if out.is_float
        else integers.requantize(builder, node, sums)
    )
    return builder.reshape(y, out.shape)


def _gather(
    builder: TosaBuilder, node: Node, op: ops.Gather, x: TosaValue, places: TosaValue
) -> TosaValue:
    length, outer = x.shape[op.axis], math.prod(x.shape[: op.axis])
    inner, places = x.size // (outer * length), builder.reshape(places, (1, places.size))
    signs = builder.binary("ARITHMETIC_RIGHT_SHIFT", places, 31, False)
    places = builder.binary("SUB", places, builder.multiply(signs, length))
    places = builder.binary("MINIMUM", builder.binary("MAXIMUM", places, 0), length - 1)
    operands = (
        builder.reshape(x, (outer, length, inner)),
        builder.spread(places, (outer, places.size)),
    )
    y = builder.add("GATHER", operands, shape=(outer, places.size, inner))
    return builder.reshape(y, node.output.shape)


def _arg_max(builder: TosaBuilder, node: Node, op: ops.ArgMax, x: TosaValue) -> TosaValue:
    shape = x.shape[: op.axis] + x.shape[op.axis + 1 :]
    y = builder.add("ARGMAX", [x], op.axis, PROPAGATE_NAN, shape=shape, dtype="INT32")
    return builder.reshape(y, node.output.shape)


def _cast(builder: TosaBuilder, node: Node, op: ops.Cast, x: TosaValue) -> TosaValue:
    return builder.cast(x, type_of(node.output))


def _pool(builder: TosaBuilder, node: Node, op: ops.Pool, x: TosaValue) -> TosaValue:
    if rescales(node):
        return _compute(builder, node, op, x)
    window, shape = (op.kernel, op.stride, _pads(node)), node.output.shape
    if op.function == "max":
        return builder.add("MAX_POOL2D", [x], *window, PROPAGATE_NAN, shape=shape)
    zero = builder.constant([0], x.dtype)  # The codes are averaged as they are, as LiteRT does.
    return builder.add("AVG_POOL2D", [x, zero, zero], *window, accumulator(x), shape=shape)


def _reshape(builder: TosaBuilder, node: Node, op: ops.Reshape, x: TosaValue) -> TosaValue:
    return builder.reshape(x, op.to)


def _transpose(builder: TosaBuilder, node: Node, op: ops.Transpose, x: TosaValue) -> TosaValue:
    return builder.add("TRANSPOSE", [x], tuple(op.order), shape=node.output.shape)


def _concat(builder: TosaBuilder, node: Node, op: ops.Concat, *parts: TosaValue) -> TosaValue:
    return builder.add("CONCAT", parts, op.axis, shape=node.output.shape)


def _slice(builder: TosaBuilder, node: Node, op: ops.Slice, x: TosaValue) -> TosaValue:
    return builder.with_shapes("SLICE", x, op.starts, op.sizes, shape=node.output.shape)


def _pad(builder: TosaBuilder, node: Node, op: ops.Pad, x: TosaValue) -> TosaValue:
    out = node.output
    value = to_codes([op.value], out) if out.quantization else [op.rounded(out.dtype)]
    filler = builder.constant(value, x.dtype)
    amounts = builder.constant([width for pair in op.widths for width in pair], "SHAPE")
    return builder.add("PAD", [x, amounts, filler], shape=out.shape)


def _upsample(builder: TosaBuilder, node: Node, op: ops.Upsample, x: TosaValue) -> TosaValue:
    (batch, height, width, channels), (down, across) = x.shape, op.factors
    x = builder.reshape(x, (batch * height, 1, width, channels))
    tiled = (batch * height, down, width, channels * across)
    x = builder.with_shapes("TILE", x, (1, down, 1, across), shape=tiled)
    return builder.reshape(x, node.output.shape)


# Each takes the builder, the node, its operator, and the operands that are not parameters.
_WRITERS: dict[type[ops.Op], Callable[..., TosaValue]] = {
    ops.Activation: _compute,
    ops.ArgMax: _arg_max,
    ops.Cast: _cast,
    ops.Concat: _concat,
    ops.Conv: _weighted,
    ops.Convert: _compute,
    ops.Dense: _weighted,
    ops.Eltwise: _compute,
    ops.Gather: _gather,
    ops.Lrn: _compute,
    ops.MatMul: _matmul,
    ops.Pad: _pad,
    ops.Pool: _pool,
    ops.Reshape: _reshape,
    ops.Slice: _slice,
    ops.Softmax: _compute,
    ops.Transpose: _transpose,
    ops.Upsample: _upsample,
}
