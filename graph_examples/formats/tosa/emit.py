"""The nodes of a lowered graph as TOSA operators."""

from collections.abc import Sequence
from typing import Any

from graph_examples.formats.lowering.rules import is_depthwise
from graph_examples.formats.lowering.windows import margins, rescales
from graph_examples.formats.tosa import floats, integers
from graph_examples.formats.tosa.program import Program, accumulator, type_of
from graph_examples.formats.tosa.serializer import PROPAGATE_NAN, Value
from graph_examples.graph import Graph, Node, Shape, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.support.errors import InputError


def emit(graph: Graph) -> bytes:
    program = Program()
    values = {t: program.declare(t.name, t.shape, type_of(t)) for t in graph.inputs}

    def value(tensor: Tensor) -> Value:
        if tensor not in values:
            values[tensor] = program.constant(tensor.values(), type_of(tensor))
        return values[tensor]

    for node in graph.nodes:
        program.scope = node.name
        if isinstance(node.op, ops.Conv | ops.Dense):
            values[node.output] = _weighted(program, node, node.op, value(node.inputs[0]))
        else:
            values[node.output] = _layer(program, node, [*map(value, node.inputs)])
    outputs = [program.add("IDENTITY", [value(t)], name=t.name) for t in graph.outputs]
    return program.serialize([*map(value, graph.inputs)], outputs)


def _layer(program: Program, node: Node, inputs: Sequence[Value]) -> Value:
    if isinstance(node.op, ops.DetectionOutput):
        raise InputError(f"TOSA has no operator like '{node.name}'. End the graph at that layer.")
    if isinstance(node.op, ops.Movement):
        return _move(program, node, inputs)
    if isinstance(node.op, ops.Pool) and not rescales(node):
        return _pool(program, node, node.op, inputs[0])
    in_floats = node.inputs[0].is_float and node.output.is_float
    return (floats.compute if in_floats else integers.compute)(program, node, inputs)


def _pads(node: Node) -> Shape:
    rows, columns = margins(node)
    return *rows, *columns


def _weighted(program: Program, node: Node, op: ops.Conv | ops.Dense, x: Value) -> Value:
    (source, weights, bias), out = node.inputs, node.output
    filters = weights.values()
    if isinstance(op, ops.Dense):
        rows = x.size // x.shape[-1]
        x, filters = program.reshape(x, (rows, 1, 1, x.shape[-1])), filters[:, None, None]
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
    sums = program.convolve(
        x,
        program.constant(filters, x.dtype),
        program.constant(bias.values(), x.dtype if out.is_float else "INT32"),
        zero_points=(source.zero_point, weights.zero_point),
        **window,
    )
    if out.is_float:
        return program.reshape(floats.activate(program, op.activation, sums), out.shape)
    return program.reshape(integers.requantize(program, node, sums), out.shape)


def _pool(program: Program, node: Node, op: ops.Pool, x: Value) -> Value:
    window, shape = (op.kernel, op.stride, _pads(node)), node.output.shape
    if op.function == "max":
        return program.add("MAX_POOL2D", [x], *window, PROPAGATE_NAN, shape=shape)
    zero = program.constant([0], x.dtype)  # The codes are averaged as they are, as LiteRT does.
    return program.add("AVG_POOL2D", [x, zero, zero], *window, accumulator(x), shape=shape)


def _move(program: Program, node: Node, inputs: Sequence[Value]) -> Value:
    x, out = inputs[0], node.output
    match node.op:
        case ops.Transpose(order):
            return program.add("TRANSPOSE", [x], tuple(order), shape=out.shape)
        case ops.Concat(axis):
            return program.add("CONCAT", inputs, axis, shape=out.shape)
        case ops.Slice(starts, sizes):
            return program.with_shapes("SLICE", x, starts, sizes, shape=out.shape)
        case ops.Pad(widths, real):
            filler = program.constant([real] if out.is_float else to_codes([real], out), x.dtype)
            amounts = program.constant([width for pair in widths for width in pair], "SHAPE")
            return program.add("PAD", [x, amounts, filler], shape=out.shape)
        case ops.Upsample((down, across)):
            batch, height, width, channels = x.shape
            x = program.reshape(x, (batch * height, 1, width, channels))
            tiled = (batch * height, down, width, channels * across)
            x = program.with_shapes("TILE", x, (1, down, 1, across), shape=tiled)
    return program.reshape(x, out.shape)
