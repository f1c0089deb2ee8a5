"""The operators that compute."""

import math

import numpy as np
import onnx

from graph_examples.formats.lowering.retype import recoded
from graph_examples.formats.onnx.axes import Order, broadcast, moved_last, natural, permute
from graph_examples.formats.onnx.write.activations import activate, finish
from graph_examples.formats.onnx.write.draft import Draft
from graph_examples.graph import Constant, Node, Quantization, Tensor, ops
from graph_examples.graph.tensor import TO_NCHW

_EPSILON = 2.0**-10  # So that (1 − ε) + ε is exactly 1, even in float16.
_BELOW_ANY_CODE = 256  # In steps.


def _real_type(tensor: Tensor) -> np.dtype[np.floating]:
    return tensor.dtype if tensor.is_float else np.dtype(np.float32)


def _parameters(draft: Draft, node: Node, arranged: Constant, axis: int = 0) -> tuple[str, str]:
    """A layer's weights, given in ONNX's order with the filters along `axis`, and its bias."""
    x, weights, bias = node.inputs[:3]
    if weights.quantization is None:
        return (
            draft.constant(arranged.astype(x.dtype), weights.name),
            draft.constant(bias.data.astype(x.dtype), bias.name),
        )
    products = Quantization(tuple(x.scale * scale for scale in weights.quantization.scales))
    codes = Tensor.of(weights.name, arranged, weights.quantization)
    return (
        draft.parameter(
            recoded(codes, np.uint8) if weights in draft.unsigned_weights else codes, axis
        ),
        draft.parameter(Tensor.of(bias.name, bias.data, products)),
    )


def conv(draft: Draft, node: Node, op: ops.Conv) -> None:
    x, weights, _, *residual = node.inputs
    y = draft.emit(
        "Conv",
        draft.real(x, TO_NCHW),
        *_parameters(draft, node, weights.data.transpose(*TO_NCHW)),
        kernel_shape=weights.shape[1:3],
        strides=op.stride,
        pads=op.pads,
        dilations=op.dilation,
        group=op.groups,
    )
    for tensor in residual:
        y = draft.emit("Add", y, draft.real(tensor, TO_NCHW))
    finish(draft, node, y, TO_NCHW)


def conv_transpose(draft: Draft, node: Node, op: ops.ConvTranspose) -> None:
    x, weights, _ = node.inputs
    extension = [max(-pad, 0) for pad in op.pads[2:]]
    source = draft.real(x, TO_NCHW)
    # ONNX extends by less than a stride, so rows of zeros on the input make up the rest.
    zeros = [extra // stride for extra, stride in zip(extension, op.stride, strict=True)]
    if any(zeros):
        source = draft.emit("Pad", source, draft.literal([0] * 6 + zeros))
    y = draft.emit(
        "ConvTranspose",
        source,
        *_parameters(draft, node, weights.data.transpose(3, 0, 1, 2), axis=1),
        kernel_shape=weights.shape[1:3],
        strides=op.stride,
        pads=[max(pad, 0) for pad in op.pads],
        output_padding=[extra % stride for extra, stride in zip(extension, op.stride, strict=True)],
    )
    finish(draft, node, y, TO_NCHW)


def dense(draft: Draft, node: Node, op: ops.Dense) -> None:
    x, weights, _ = node.inputs
    matrix, rows = weights.data, math.prod(x.shape[:-1])
    if x in draft.flattened:
        shape, order = draft.flattened[x]
        matrix = matrix.reshape(weights.shape[0], *shape[1:]).transpose(*order)
    order = moved_last(draft.order(x), len(x.shape) - 1)
    y = draft.emit(
        "Gemm",
        draft.real(x, order, (rows, x.shape[-1])),
        *_parameters(draft, node, matrix.reshape(*weights.shape)),
        transB=1,
    )
    finish(draft, node, y, order, (rows, weights.shape[0]))


def pool(draft: Draft, node: Node, op: ops.Pool) -> None:
    (x,), out = node.inputs, node.output
    y = draft.real(x, TO_NCHW)
    if op.function == "l2":
        y = draft.emit("Mul", y, y)
    # Runtimes disagree on ceil_mode, so the overhang is written as padding.
    pads = list(op.pads)
    for i in (0, 1):
        needed = (out.shape[1 + i] - 1) * op.stride[i] + op.kernel[i] - x.shape[1 + i] - pads[i]
        if not needed <= pads[2 + i] < op.kernel[i]:
            pads[2 + i] = max(needed, 0)
    window = {"kernel_shape": op.kernel, "strides": op.stride, "pads": pads}
    if op.function == "max":
        y = draft.emit("MaxPool", y, **window)
    elif op.kernel == x.shape[1:3] and not any(pads):
        y = draft.emit("GlobalAveragePool", y)
    elif op.exclude_padding or not any(op.pads):
        y = draft.emit("AveragePool", y, count_include_pad=0, **window)
    else:
        y = draft.emit("AveragePool", y, count_include_pad=1, **window)
        rows, columns = (op.counts(i, x.shape[1 + i], out.shape[1 + i]) for i in (0, 1))
        counts = np.outer(rows, columns)
        if counts.min() < math.prod(op.kernel):
            y = draft.emit("Mul", y, draft.literal(math.prod(op.kernel) / counts, _real_type(x)))
    draft.define(out, draft.emit("Sqrt", y) if op.function == "l2" else y, TO_NCHW)


def eltwise(draft: Draft, node: Node, op: ops.Eltwise) -> None:
    rank = len(node.output.shape)
    whole = [t for t in node.inputs if len(t.shape) == rank and not t.constant]
    order = draft.order(max(whole, key=lambda t: t.size)) if whole else natural(rank)
    operands = [
        draft.real(t, shape=()) if t.constant and t.size == 1 and whole
        else draft.real(t, *broadcast(t.shape, order))
        for t in node.inputs
    ]  # fmt: skip
    finish(draft, node, draft.emit(op.function.capitalize(), *operands), order)


def affine(draft: Draft, node: Node, op: ops.Affine) -> None:
    x, *parameters = node.inputs
    order = draft.order(x)
    normalises = order == TO_NCHW
    shape = x.shape[-1:] if normalises else broadcast(x.shape[-1:], order)[1]
    scale, shift = (
        draft.constant(t.data.astype(x.dtype).reshape(*shape), t.name) for t in parameters
    )
    if normalises:
        mean, variance = (draft.literal(np.full(shape, v), x.dtype) for v in (0, 1 - _EPSILON))
        operands = draft.real(x, order), scale, shift, mean, variance
        y = draft.emit("BatchNormalization", *operands, epsilon=_EPSILON)
    else:
        y = draft.emit("Add", draft.emit("Mul", draft.real(x, order), scale), shift)
    finish(draft, node, y, order)


def activation(draft: Draft, node: Node, op: ops.Activation) -> None:
    (x,) = node.inputs
    order = draft.order(x)
    draft.define(node.output, activate(draft, op, draft.real(x, order), _real_type(x)), order)


def lrn(draft: Draft, node: Node, op: ops.Lrn) -> None:
    (x,) = node.inputs
    order: Order = TO_NCHW
    shape = None
    if len(x.shape) != 4:
        order, shape = natural(len(x.shape)), (x.size // x.shape[-1], x.shape[-1], 1, 1)
    numbers = {"alpha": float(op.alpha), "beta": float(op.beta), "bias": float(op.kappa)}
    y = draft.emit("LRN", draft.real(x, order, shape), size=op.size, **numbers)
    draft.define(node.output, y, order, shape)


def softmax(draft: Draft, node: Node, op: ops.Softmax) -> None:
    (x,) = node.inputs
    order = draft.order(x)
    y = draft.real(x, order)
    if op.beta != 1:
        y = draft.emit("Mul", y, draft.literal(op.beta, _real_type(x)))
    draft.define(node.output, draft.emit("Softmax", y, axis=order.index(len(order) - 1)), order)


def yolo(draft: Draft, node: Node, op: ops.Yolo) -> None:
    (x,) = node.inputs
    order = draft.order(x)
    is_size = op.is_size(x.shape[-1])
    mask = draft.literal(is_size.reshape(permute((*[1] * (len(order) - 1), -1), order)), bool)
    y = draft.real(x, order)
    draft.define(node.output, draft.emit("Where", mask, y, draft.emit("Sigmoid", y)), order)


def convert(draft: Draft, node: Node, op: ops.Convert) -> None:
    (x,), out = node.inputs, node.output
    order = draft.order(x)
    y = draft.real(x, order)
    if _real_type(x) != _real_type(out):
        y = draft.emit("Cast", y, to=onnx.helper.np_dtype_to_tensor_dtype(_real_type(out)))
    if out.quantization and _follows_float_weights(draft, x):
        # ONNX Runtime rounds a layer's float weights to 8 bits if it finds a DQ before it and a Q
        # after it. This step keeps them apart, and changes no code.
        y = draft.emit("Max", y, draft.literal(-_BELOW_ANY_CODE * out.scale, np.float32))
    draft.define(out, y, order)


def _follows_float_weights(draft: Draft, x: Tensor) -> bool:
    """Whether `x` is a float layer's result, but for steps that a quantisation can move across."""
    while x.is_float and (node := draft.producers.get(x)):
        if not isinstance(node.op, ops.Movement | ops.Pool | ops.Activation):
            return isinstance(node.op, ops.Weighted)
        x = node.inputs[0]
    return False
