"""Dynamically quantised layers, as ONNX Runtime's own quantiser spells them where it can.

Weights are written as uint8, since int8 ones saturate its sums on x86-64 without VNNI.
"""

import math
from typing import Any

import numpy as np
import onnx

from graph_examples.formats.lowering.retype import recoded
from graph_examples.formats.onnx import row_scales
from graph_examples.formats.onnx.axes import Order, moved_last
from graph_examples.formats.onnx.write.activations import epilogue
from graph_examples.formats.onnx.write.builder import OnnxBuilder
from graph_examples.graph import Array, Constant, Node, Shape, ops
from graph_examples.graph.ops.dynamic import filter_scales, span_count
from graph_examples.graph.sum_bounds import MAX_INT32_PRODUCTS
from graph_examples.graph.tensor import TO_NCHW


def has_writer(node: Node) -> bool:
    """Whether integer operators can compute a dynamic layer. The others are decomposed."""
    op, (x, weights) = node.op, node.inputs[:2]
    if weights.is_float or weights.size // weights.shape[0] > MAX_INT32_PRODUCTS:
        return False
    if not isinstance(op, ops.Conv | ops.Dense) or not op.dynamic:
        return False
    return span_count(op.dynamic, x.shape) == 1 or (op.dynamic == "row" and _is_matrix(node))


def _is_matrix(node: Node) -> bool:
    return not isinstance(node.op, ops.Conv) or ops.is_pointwise(node.op, node.inputs[1].shape)


def write(builder: OnnxBuilder, node: Node, op: ops.Op) -> None:
    """Write a layer for which `has_writer` holds."""
    assert isinstance(op, ops.Conv | ops.Dense)
    x, weights, bias = node.inputs[:3]
    codes, scales, filters = recoded(weights, np.uint8), filter_scales(weights), weights.shape[0]
    zero_point = builder.literal(codes.zero_point, np.uint8)
    order: Order
    by_filter: Shape
    if isinstance(op, ops.Conv) and not _is_matrix(node):
        order, shape, by_filter = TO_NCHW, None, (filters, 1, 1)
        kernel = builder.constant(codes.data.transpose(*TO_NCHW), weights.name)
        operands = builder.real(x, order), kernel, _scales(builder, scales, by_filter), zero_point
        window: dict[str, Any] = {"strides": op.stride, "pads": op.pads, "dilations": op.dilation}
        y = _with_one_scale(builder, "ConvInteger", *operands, group=op.groups, **window)
    else:
        rows, by_filter, matrix = math.prod(x.shape[:-1]), (filters,), codes.data
        order, shape = moved_last(builder.order(x), len(x.shape) - 1), (rows, filters)
        if x in builder.flattened:
            image, lying = builder.flattened[x]
            matrix = matrix.reshape(filters, *image[1:]).transpose(*lying)
        columns = builder.constant(
            matrix.reshape(filters, x.shape[-1]).transpose(1, 0), weights.name
        )
        source = builder.real(x, order, (rows, x.shape[-1]))
        operands = source, columns, _scales(builder, scales, by_filter), zero_point
        if op.dynamic == "row":
            y = _with_row_scales(builder, *operands)
        else:
            y = _with_one_scale(builder, "MatMulInteger", *operands)
    shifts = bias.data.astype(np.float32).reshape(*by_filter)
    y = builder.emit("Add", y, builder.constant(shifts, bias.name))
    if node.residual:
        y = builder.emit("Add", y, builder.real(node.residual, order, shape))
    epilogue(builder, node, y, order, shape)


def _scales(builder: OnnxBuilder, scales: Array, shape: Shape) -> str:
    return builder.constant(Constant.of(scales.reshape(shape)), "scales")


def _with_one_scale(
    builder: OnnxBuilder, op_type: str, x: str, weights: str, scales: str, zero: str, **window: Any
) -> str:
    codes = builder.emit("DynamicQuantizeLinear", x)
    step, zero_point = (builder.unique(f"{codes}/{part}") for part in ("scale", "zero_point"))
    builder.nodes[-1].output.extend([step, zero_point])
    sums = builder.emit(op_type, codes, weights, zero_point, zero, **window)
    real = builder.emit("Cast", sums, to=onnx.TensorProto.FLOAT)
    return builder.emit("Mul", real, builder.emit("Mul", step, scales))


def _with_row_scales(builder: OnnxBuilder, *operands: str) -> str:
    function = row_scales.row_scales_function(builder.opsets[""])
    if function not in builder.embedded.functions:
        builder.embedded.functions.append(function)
    builder.opsets[row_scales.DOMAIN] = 1
    return builder.emit(row_scales.NAME, *operands, domain=row_scales.DOMAIN)
