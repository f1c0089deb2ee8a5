"""Converters for layers with weights or windows."""

import math
from typing import Literal

import numpy as np

from graph_examples.formats.onnx.axes import Order, moved_last, natural
from graph_examples.formats.onnx.read.call import Call, Converter, Held, need
from graph_examples.graph import Constant, Shape, Tensor, ops
from graph_examples.graph.tensor import TO_NHWC

_MAX_STEP = 1024  # Kernels may size their buffers by strides, dilations and pads.


def _planar(shape: Shape) -> Shape:
    """A signal is an image of one row."""
    need(len(shape) in (3, 4))
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def _image(call: Call, index: int = 0, order: Order = TO_NHWC) -> Tensor:
    held = call.real(index)
    held = held if len(held.order) == 4 else call.reshaped(held, _planar(held.shape))
    return call.builder.arranged(held, order)


def _result(call: Call, image: Tensor) -> Held:
    held, shape = Held(image, TO_NHWC), call.results[0].shape
    return held if len(shape) == 4 else call.reshaped(held, (*held.shape[:2], held.shape[3]))


def _pair(call: Call, name: str, default: int = 1) -> ops.Pair:
    axes = len(call.held().order) - 2
    values = call.attribute(name, [default] * axes)
    need(len(values) == axes and (name == "kernel_shape" or max(values) <= _MAX_STEP))
    return default if axes == 1 else values[0], values[-1]


def _pads(call: Call, reach: ops.Pair, stride: ops.Pair) -> ops.Pads:
    mode, pads = call.attribute("auto_pad", "NOTSET"), call.attribute("pads", [0] * 4)
    if len(call.held().order) == 3 and len(pads) == 2:
        pads = [0, pads[0], 0, pads[1]]
    need(len(pads) == 4 and (mode == "NOTSET" or not any(pads)))
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        ends = (_planar(shape)[2:] for shape in (call.held().shape, call.results[0].shape))
        sizes = zip(*ends, reach, stride, strict=True)
        totals = [(out - 1) * step + width - size for size, out, width, step in sizes]
        need(min(totals) >= 0 or call.node.op_type == "Conv")
        before = [(max(total, 0) + (mode == "SAME_LOWER")) // 2 for total in totals]
        pads = before + [max(total, 0) - pad for total, pad in zip(totals, before, strict=True)]
    else:
        need(mode in ("NOTSET", "VALID"))
    need(max(pads) <= _MAX_STEP)
    return pads[0], pads[1], pads[2], pads[3]


def _bias(call: Call, weights: Tensor) -> Tensor:
    if call.has(2):
        return call.operand(2)
    return Tensor.of(f"{call.name}/bias", np.zeros(weights.shape[0], weights.dtype))


def _filters(call: Call, order: Order) -> Tensor:
    kernel = call.constant(1).shape[2:]
    need(len(kernel) == len(call.held().order) - 2)
    need(tuple(call.attribute("kernel_shape", kernel)) == kernel)
    return _image(call, 1, order)


def _conv(call: Call) -> Held:
    x, weights = _image(call), _filters(call, TO_NHWC)
    stride, dilation = _pair(call, "strides"), _pair(call, "dilations")
    height, width = ((weights.shape[1 + i] - 1) * dilation[i] + 1 for i in (0, 1))
    pads, groups = _pads(call, (height, width), stride), call.attribute("group", 1)
    op = ops.Conv(stride, pads, dilation, groups, rounding="single")
    return _result(call, call.add(op, x, weights, _bias(call, weights)))


def _conv_transpose(call: Call) -> Held:
    x, weights = _image(call), _filters(call, (1, 2, 3, 0))
    need(call.attribute("group", 1) == 1 and _pair(call, "dilations") == (1, 1))
    stride, extension = _pair(call, "strides"), _pair(call, "output_padding", 0)
    sizes = _planar(call.results[0].shape)[2:]
    # What the padding takes off the whole result, at both ends together.
    cut = [(x.shape[1 + i] - 1) * stride[i] + weights.shape[1 + i] - sizes[i] for i in (0, 1)]
    mode = call.attribute("auto_pad", "NOTSET")
    if call.attribute("output_shape") or mode in ("SAME_UPPER", "SAME_LOWER"):
        need(not any(call.attribute("pads", ())))
        totals = (max(total + extra, 0) for total, extra in zip(cut, extension, strict=True))
        top, left = ((total + (mode != "SAME_UPPER")) // 2 for total in totals)
    else:
        need(mode == "NOTSET" or (mode == "VALID" and "pads" not in call.unread))
        top, left, _, _ = _pads(call, (1, 1), stride)
    need(max(map(abs, cut)) <= 2 * _MAX_STEP)
    op = ops.ConvTranspose(stride, (top, left, cut[0] - top, cut[1] - left), rounding="single")
    return _result(call, call.add(op, x, weights, _bias(call, weights)))


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return tensor
    return Tensor.of(tensor.name, Constant.derive(f"×{factor}", lambda v: v * factor, tensor.data))


def _gemm(call: Call) -> Held:
    need(len(call.held().order) == len(call.constant(1).shape) == 2)
    call.settled("broadcast")
    x = call.operand(0, (1, 0) if call.attribute("transA", 0) else (0, 1))
    weights = call.operand(1, (0, 1) if call.attribute("transB", 0) else (1, 0))
    bias, outputs = _bias(call, weights), weights.shape[:1]
    need(bias.constant and bias.shape in ((), (1,), (1, 1), outputs, (1, *outputs)))
    spread = Constant.derive("fill", lambda v: np.resize(v, outputs), bias.data, shape=outputs)
    weights = _scaled(weights, call.attribute("alpha", 1))
    bias = _scaled(Tensor.of(bias.name, spread), call.attribute("beta", 1))
    return Held.plain(call.add(ops.Dense(), x, weights, bias))


def _mat_mul(call: Call) -> Held:
    need(len(call.constant(1).shape) == 2 and call.held().order)
    order = moved_last(call.held().order, len(call.held().order) - 1)
    weights = call.operand(1, (1, 0))
    return Held(call.add(ops.Dense(), call.operand(0, order), weights, _bias(call, weights)), order)


def _batch_norm(call: Call) -> Held:
    need(not call.attribute("training_mode", 0) and call.attribute("spatial", 1))
    need(call.attribute("is_test", call.builder.opset > 6) and len(call.held().order) > 1)
    call.settled("momentum")
    gain, offset, mean, variance = (call.constant(index) for index in range(1, 5))
    need(gain.shape == offset.shape == mean.shape == variance.shape == call.held().shape[1:2])
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance.load().astype(np.float64) + call.attribute("epsilon", 1e-5))
        scale = gain.load() / deviation
        parameters = [
            Tensor.of(f"{call.name}/{name}", values.astype(np.float32))
            for name, values in (("scale", scale), ("shift", offset.load() - mean.load() * scale))
        ]
    order = moved_last(call.held().order, 1)
    return Held(call.add(ops.Affine(), call.operand(0, order), *parameters), order)


def _pool(function: Literal["max", "avg"]) -> Converter:
    def convert(call: Call) -> Held:
        x, kernel, stride = _image(call), _pair(call, "kernel_shape"), _pair(call, "strides")
        need(_pair(call, "dilations") == (1, 1))
        call.settled("storage_order")
        pads, ceil = _pads(call, kernel, stride), bool(call.attribute("ceil_mode", 0))
        exclude_padding = function == "avg" and not call.attribute("count_include_pad", 0)
        if ceil and (function == "max" or exclude_padding or not any(pads)):
            # As padding, since ONNX drops a last window that would start beyond the image.
            sizes = _planar(call.results[0].shape)[2:]
            ends = [(sizes[i] - 1) * stride[i] + kernel[i] for i in (0, 1)]
            bottom, right = (max(ends[i] - x.shape[1 + i] - pads[i], 0) for i in (0, 1))
            pads, ceil, exclude_padding = (*pads[:2], bottom, right), False, function == "avg"
        op = ops.Pool(function, kernel, stride, pads, ceil, exclude_padding)
        return _result(call, call.add(op, x))

    return convert


def _reduce(function: Literal["max", "avg"]) -> Converter:
    """Over two axes of four, or one of three. A global pool takes them to be the last."""

    def convert(call: Call) -> Held:
        held, rank = call.real(), len(call.held().order)
        given = range(2, rank) if "Pool" in call.node.op_type else call.setting("axes", 1, ())
        need(rank in (3, 4) and np.ndim(given) == 1)
        axes = sorted({axis % rank for axis in given})
        need(len(axes) == rank - 2)
        call.settled("keepdims", "noop_with_empty_axes")
        if rank == 3:
            # Along the innermost axis, as in a layer norm, the transposes would cost more.
            need("Pool" in call.node.op_type or axes[0] != held.order[-1])
            held = call.reshaped(held, (*held.shape[: axes[0]], 1, *held.shape[axes[0] :]))
            axes.append(axes[0] + 1)
        first, last = (axis for axis in natural(4) if axis not in axes)
        x = call.builder.arranged(held, order := (first, *axes, last))
        pooled = Held(call.add(ops.Pool(function, (x.shape[1], x.shape[2])), x), order)
        result = call.results[0].shape
        return pooled if len(result) == 4 else call.reshaped(pooled, result)

    return convert


def _lrn(call: Call) -> Held:
    numbers = (call.attribute(*pair) for pair in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)))
    return _result(call, call.add(ops.Lrn(call.attribute("size"), *numbers), _image(call)))


def _softmax(call: Call) -> Held:
    held, is_old = call.real(), call.builder.opset < 13
    shape, axis = held.shape, call.attribute("axis", 1 if is_old else -1)
    need(-len(shape) <= axis < len(shape))
    axis %= len(shape)
    if is_old and math.prod(shape[axis + 1 :]) > 1:  # It spans all the axes from this one on.
        rows = call.reshaped(held, (math.prod(shape[:axis]), math.prod(shape[axis:])))
        y = call.add(ops.Softmax(), call.builder.arranged(rows))
        return call.reshaped(Held.plain(y), shape)
    order = moved_last(held.order, axis)
    return Held(call.add(ops.Softmax(), call.operand(0, order)), order)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _pool("avg"),
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": _reduce("avg"),
    "GlobalMaxPool": _reduce("max"),
    "LRN": _lrn,
    "MatMul": _mat_mul,
    "MaxPool": _pool("max"),
    "ReduceMax": _reduce("max"),
    "ReduceMean": _reduce("avg"),
    "Softmax": _softmax,
}
