"""The operators that compute."""

import math

import numpy as np
import onnx

from graph_examples.formats.lowering.retype import recoded
from graph_examples.formats.onnx.axes import Order, broadcast, moved_last, natural, permute
from graph_examples.formats.onnx.write.activations import activate, epilogue
from graph_examples.formats.onnx.write.builder import OnnxBuilder
from graph_examples.graph import Constant, Node, Quantization, Tensor, ops
from graph_examples.graph.tensor import TO_NCHW

_EPSILON = 2.0**-10  # So that (1 − ε) + ε is exactly 1, even in float16.
_BELOW_ANY_CODE = 256  # In steps.


def _real_type(tensor: Tensor) -> np.dtype[np.floating]:
    return tensor.dtype if tensor.is_float else np.dtype(np.float32)


def _parameters(
    builder: OnnxBuilder, node: Node, arranged: Constant, axis: int = 0
) -> tuple[str, str]:
    """Write a layer's bias and its weights, `arranged` with the filters along `axis`."""
    x, weights, bias = map(node.operand, ("x", "weights", "bias"))
    if weights.quantization is None:
        return (
            builder.constant(arranged.astype(x.dtype), weights.name),
            builder.constant(bias.data.astype(x.dtype), bias.name),
        )
    products = Quantization(tuple(x.scale * scale for scale in weights.quantization.scales))
    codes = Tensor.of(weights.name, arranged, weights.quantization)
    return (
        builder.parameter(
            recoded(codes, np.uint8) if weights in builder.unsigned_weights else codes, axis
        ),
        builder.parameter(Tensor.of(bias.name, bias.data, products)),
    )


def conv(builder: OnnxBuilder, node: Node, op: ops.Conv) -> None:
    x, weights = node.operand("x"), node.operand("weights")
    y = builder.emit(
        "Conv",
        builder.real(x, TO_NCHW),
        *_parameters(builder, node, weights.data.transpose(*TO_NCHW)),
        kernel_shape=weights.shape[1:3],
        strides=op.stride,
        pads=op.pads,
        dilations=op.dilation,
        group=op.groups,
    )
    if node.residual:
        y = builder.emit("Add", y, builder.real(node.residual, TO_NCHW))
    epilogue(builder, node, y, TO_NCHW)


def conv_transpose(builder: OnnxBuilder, node: Node, op: ops.ConvTranspose) -> None:
    x, weights, _ = node.inputs
    extension = [max(-pad, 0) for pad in op.pads[2:]]
    source = builder.real(x, TO_NCHW)
    # ONNX extends by less than a stride, so rows of zeros on the input make up the rest.
    zeros = [extra // stride for extra, stride in zip(extension, op.stride, strict=True)]
    if any(zeros):
        source = builder.emit("Pad", source, builder.literal([0] * 6 + zeros))
    grouped = weights.data.reshape(op.groups, weights.shape[0] // op.groups, *weights.shape[1:])
    shape = x.shape[3], grouped.shape[1], *weights.shape[1:3]
    y = builder.emit(
        "ConvTranspose",
        source,
        *_parameters(builder, node, grouped.transpose(0, 4, 1, 2, 3).reshape(*shape), axis=1),
        dilations=op.dilation,
        group=op.groups,
        kernel_shape=weights.shape[1:3],
        strides=op.stride,
        pads=[max(pad, 0) for pad in op.pads],
        output_padding=[extra % stride for extra, stride in zip(extension, op.stride, strict=True)],
    )
    epilogue(builder, node, y, TO_NCHW)


def dense(builder: OnnxBuilder, node: Node, op: ops.Dense) -> None:
    x, weights = node.operand("x"), node.operand("weights")
    matrix, rows = weights.data, math.prod(x.shape[:-1])
    if x in builder.flattened:
        shape, order = builder.flattened[x]
        matrix = matrix.reshape(weights.shape[0], *shape[1:]).transpose(*order)
    order = moved_last(builder.order(x), len(x.shape) - 1)
    y = builder.emit(
        "Gemm",
        builder.real(x, order, (rows, x.shape[-1])),
        *_parameters(builder, node, matrix.reshape(*weights.shape)),
        transB=1,
    )
    if node.residual:
        y = builder.emit("Add", y, builder.real(node.residual, order, (rows, weights.shape[0])))
    epilogue(builder, node, y, order, (rows, weights.shape[0]))


def matmul(builder: OnnxBuilder, node: Node, op: ops.MatMul) -> None:
    first, second = node.inputs
    *leading, rows, columns = natural(len(second.shape))
    order = (*leading, columns, rows) if op.transposed else None
    y = builder.emit("MatMul", builder.real(first), builder.real(second, order))
    builder.define(node.output, y, natural(len(node.output.shape)))


def layer_norm(builder: OnnxBuilder, node: Node, op: ops.LayerNorm) -> None:
    x, *parameters = node.inputs
    order = moved_last(builder.order(x), len(x.shape) - 1)
    scale, shift = (builder.constant(t.data.astype(x.dtype), t.name) for t in parameters)
    operands = builder.real(x, order), scale, shift
    y = builder.emit("LayerNormalization", *operands, epsilon=float(op.epsilon))
    builder.define(node.output, y, order)


def pool(builder: OnnxBuilder, node: Node, op: ops.Pool) -> None:
    (x,), out = node.inputs, node.output
    y = builder.real(x, TO_NCHW)
    if op.function == "l2":
        y = builder.emit("Mul", y, y)
    # Runtimes disagree on ceil_mode, so the overhang is written as padding.
    pads = list(op.pads)
    for i in (0, 1):
        needed = (out.shape[1 + i] - 1) * op.stride[i] + op.kernel[i] - x.shape[1 + i] - pads[i]
        if not needed <= pads[2 + i] < op.kernel[i]:
            pads[2 + i] = max(needed, 0)
    window = {"kernel_shape": op.kernel, "strides": op.stride, "pads": pads}
    if op.function == "max":
        y = builder.emit("MaxPool", y, **window)
    elif op.kernel == x.shape[1:3] and not any(pads):
        y = builder.emit("GlobalAveragePool", y)
    elif op.exclude_padding or not any(op.pads):
        y = builder.emit("AveragePool", y, count_include_pad=0, **window)
    else:
        y = builder.emit("AveragePool", y, count_include_pad=1, **window)
        rows, columns = (op.counts(i, x.shape[1 + i], out.shape[1 + i]) for i in (0, 1))
        counts = np.outer(rows, columns)
        if counts.min() < math.prod(op.kernel):
            y = builder.emit(
                "Mul", y, builder.literal(math.prod(op.kernel) / counts, _real_type(x))
            )
    builder.define(out, builder.emit("Sqrt", y) if op.function == "l2" else y, TO_NCHW)


def is_plain_resize(node: Node, op: ops.Resize) -> bool:
    """Whether a resize is bilinear, and its sizes alone say where it samples."""
    ratios = np.divide(op.size, node.inputs[0].shape[1:3], dtype=np.float32)
    in_every_opset = op.coordinates not in ("half_pixel_symmetric", "tf_half_pixel_for_nn")
    exact = op.scales in (None, tuple(ratios.tolist())) and not op.coarse
    return op.method == "linear" and in_every_opset and exact


def resize(builder: OnnxBuilder, node: Node, op: ops.Resize) -> None:
    sizes = builder.literal(permute(node.output.shape, TO_NCHW))
    operands = builder.real(node.inputs[0], TO_NCHW), "", "", sizes
    y = builder.emit(
        "Resize", *operands, mode="linear", coordinate_transformation_mode=op.coordinates
    )
    builder.define(node.output, y, TO_NCHW)


def eltwise(builder: OnnxBuilder, node: Node, op: ops.Eltwise) -> None:
    rank = len(node.output.shape)
    whole = [t for t in node.inputs if len(t.shape) == rank and not t.constant]
    order = builder.order(max(whole, key=lambda t: t.size)) if whole else natural(rank)
    operands = [
        builder.real(t, shape=()) if t.constant and t.size == 1 and whole
        else builder.real(t, *broadcast(t.shape, order))
        for t in node.inputs
    ]  # fmt: skip
    epilogue(builder, node, builder.emit(op.function.capitalize(), *operands), order)


def affine(builder: OnnxBuilder, node: Node, op: ops.Affine) -> None:
    x, *parameters = node.inputs
    order = builder.order(x)
    normalises = order == TO_NCHW
    shape = x.shape[-1:] if normalises else broadcast(x.shape[-1:], order)[1]
    scale, shift = (
        builder.constant(t.data.astype(x.dtype).reshape(*shape), t.name) for t in parameters
    )
    if normalises:
        mean, variance = (builder.literal(np.full(shape, v), x.dtype) for v in (0, 1 - _EPSILON))
        operands = builder.real(x, order), scale, shift, mean, variance
        y = builder.emit("BatchNormalization", *operands, epsilon=_EPSILON)
    else:
        y = builder.emit("Add", builder.emit("Mul", builder.real(x, order), scale), shift)
    epilogue(builder, node, y, order)


def activation(builder: OnnxBuilder, node: Node, op: ops.Activation) -> None:
    (x,) = node.inputs
    order = builder.order(x)
    builder.define(node.output, activate(builder, op, builder.real(x, order), _real_type(x)), order)


def lrn(builder: OnnxBuilder, node: Node, op: ops.Lrn) -> None:
    (x,) = node.inputs
    order: Order = TO_NCHW
    shape = None
    if len(x.shape) != 4:
        order, shape = natural(len(x.shape)), (x.size // x.shape[-1], x.shape[-1], 1, 1)
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.kappa)}
    y = builder.emit("LRN", builder.real(x, order, shape), size=op.size, **numbers)
    builder.define(node.output, y, order, shape)


def softmax(builder: OnnxBuilder, node: Node, op: ops.Softmax) -> None:
    (x,) = node.inputs
    order = builder.order(x)
    y = builder.real(x, order)
    if op.beta != 1:
        y = builder.emit("Mul", y, builder.literal(op.beta, _real_type(x)))
    builder.define(node.output, builder.emit("Softmax", y, axis=order.index(len(order) - 1)), order)


def yolo(builder: OnnxBuilder, node: Node, op: ops.Yolo) -> None:
    (x,) = node.inputs
    order = builder.order(x)
    is_size = op.is_size(x.shape[-1])
    mask = builder.literal(is_size.reshape(permute((*[1] * (len(order) - 1), -1), order)), bool)
    y = builder.real(x, order)
    builder.define(node.output, builder.emit("Where", mask, y, builder.emit("Sigmoid", y)), order)


def convert(builder: OnnxBuilder, node: Node, op: ops.Convert) -> None:
    (x,), out = node.inputs, node.output
    order = builder.order(x)
    y = builder.real(x, order)
    if _real_type(x) != _real_type(out):
        y = builder.emit("Cast", y, to=onnx.helper.np_dtype_to_tensor_dtype(_real_type(out)))
    if out.quantization and _follows_float_weights(builder, x):
        # ONNX Runtime rounds a layer's float weights to 8 bits if it finds a DQ before it and a Q
        # after it. This step keeps them apart, and changes no code.
        y = builder.emit("Max", y, builder.literal(-_BELOW_ANY_CODE * out.scale, np.float32))
    builder.define(out, y, order)


def _follows_float_weights(builder: OnnxBuilder, x: Tensor) -> bool:
    """Whether `x` is a float layer's result, but for steps that a quantisation can move across."""
    while x.is_float and (node := builder.producers.get(x)):
        if not isinstance(node.op, ops.Movement | ops.Pool | ops.Activation):
            return isinstance(node.op, ops.Weighted)
        x = node.inputs[0]
    return False
