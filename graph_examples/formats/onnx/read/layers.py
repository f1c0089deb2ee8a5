"""Converters for layers with weights or windows."""

from typing import Literal

import numpy as np

from graph_examples.formats.onnx.axes import Order, moved_last
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Shape, Tensor, ops
from graph_examples.graph.tensor import TO_NHWC

_MAX_STEP = 1024  # Kernels may size their buffers by strides, dilations and pads.


def _planar(shape: Shape) -> Shape:
    """Return a shape as an image's: a signal is an image of one row."""
    need(len(shape) in (3, 4), f"{len(shape)} axes")
    return shape if len(shape) == 4 else (*shape[:2], 1, shape[2])


def _image(reader: NodeReader, index: int = 0, order: Order = TO_NHWC) -> Tensor:
    permuted = reader.movable() if reader.node.op_type == "MaxPool" else reader.real(index)
    permuted = (
        permuted if len(permuted.order) == 4 else reader.reshaped(permuted, _planar(permuted.shape))
    )
    return reader.state.arranged(permuted, order)


def _result(reader: NodeReader, image: Tensor) -> Permuted:
    permuted, shape = Permuted(image, TO_NHWC), reader.results[0].shape
    return (
        permuted
        if len(shape) == 4
        else reader.reshaped(permuted, (*permuted.shape[:2], permuted.shape[3]))
    )


def _pair(reader: NodeReader, name: str, default: int = 1) -> ops.Pair:
    axes = len(reader.permuted().order) - 2
    values = reader.attribute(name, [default] * axes)
    need(len(values) == axes and (name == "kernel_shape" or max(values) <= _MAX_STEP))
    return default if axes == 1 else values[0], values[-1]


def _pads(reader: NodeReader, reach: ops.Pair, stride: ops.Pair) -> ops.Pads:
    mode, pads = reader.attribute("auto_pad", "NOTSET"), reader.attribute("pads", [0] * 4)
    if len(reader.permuted().order) == 3 and len(pads) == 2:
        pads = [0, pads[0], 0, pads[1]]
    need(len(pads) == 4 and (mode == "NOTSET" or not any(pads)))
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        axes = list(zip(_planar(reader.permuted().shape)[2:], reach, stride, strict=True))
        # Where a pool's last window stops short of the edge, ONNX Runtime shifts them all.
        covers = all((size - 1) % step < width for size, width, step in axes)
        need(covers or reader.node.op_type == "Conv", f"auto_pad={mode}")
        before, after = zip(*(ops.same_padding(*axis) for axis in axes), strict=True)
        pads = before + after if mode == "SAME_UPPER" else after + before
    else:
        need(mode in ("NOTSET", "VALID"))
    need(max(pads) <= _MAX_STEP)
    return pads[0], pads[1], pads[2], pads[3]


def zero_bias(reader: NodeReader, weights: Tensor) -> Tensor:
    """Make the bias of a layer that has none."""
    return Tensor.of(f"{reader.name}/bias", np.zeros(weights.shape[0], weights.dtype))


def _bias(reader: NodeReader, weights: Tensor) -> Tensor:
    return reader.operand(2) if reader.has(2) else zero_bias(reader, weights)


def _filters(reader: NodeReader, order: Order) -> Tensor:
    kernel = reader.constant(1).shape[2:]
    need(len(kernel) == len(reader.permuted().order) - 2)
    need(tuple(reader.attribute("kernel_shape", kernel)) == kernel)
    return _image(reader, 1, order)


def _conv(reader: NodeReader) -> Permuted:
    x, weights = _image(reader), _filters(reader, TO_NHWC)
    stride, dilation = _pair(reader, "strides"), _pair(reader, "dilations")
    height, width = ((weights.shape[1 + i] - 1) * dilation[i] + 1 for i in (0, 1))
    pads, groups = _pads(reader, (height, width), stride), reader.attribute("group", 1)
    op = ops.Conv(stride, pads, dilation, groups, rounding="single")
    return _result(reader, reader.add(op, x, weights, _bias(reader, weights)))


def _conv_transpose(reader: NodeReader) -> Permuted:
    x, groups, dilation = _image(reader), reader.attribute("group", 1), _pair(reader, "dilations")
    weights, moved = _filters(reader, (1, 2, 3, 0)), reader.state.moved
    if groups > 1:  # The file has the groups along the inputs, and we have them along the filters.
        filters, height, width, inputs = weights.shape
        weights = moved(weights, ops.Reshape((filters, height, width, groups, inputs // groups)))
        weights = moved(weights, ops.Transpose((3, 0, 1, 2, 4)))
        weights = moved(weights, ops.Reshape((groups * filters, height, width, inputs // groups)))
    reach = [(weights.shape[1 + i] - 1) * dilation[i] + 1 for i in (0, 1)]
    stride, extension = _pair(reader, "strides"), _pair(reader, "output_padding", 0)
    sizes = _planar(reader.results[0].shape)[2:]
    # What the padding takes off the whole result, at both ends together.
    cut = [(x.shape[1 + i] - 1) * stride[i] + reach[i] - sizes[i] for i in (0, 1)]
    mode = reader.attribute("auto_pad", "NOTSET")
    if reader.attribute("output_shape") or mode in ("SAME_UPPER", "SAME_LOWER"):
        need(not any(reader.attribute("pads", ())))
        totals = (max(total + extra, 0) for total, extra in zip(cut, extension, strict=True))
        top, left = ((total + (mode != "SAME_UPPER")) // 2 for total in totals)
    else:
        need(mode == "NOTSET" or (mode == "VALID" and "pads" not in reader.unread))
        top, left, _, _ = _pads(reader, (1, 1), stride)
    need(max(map(abs, cut)) <= 2 * _MAX_STEP)
    pads = top, left, cut[0] - top, cut[1] - left
    op = ops.ConvTranspose(stride, pads, rounding="single", dilation=dilation, groups=groups)
    return _result(reader, reader.add(op, x, weights, _bias(reader, weights)))


def _batch_norm(reader: NodeReader) -> Permuted:
    reader.choice("training_mode", 0)
    reader.choice("spatial", 1)
    need(reader.attribute("is_test", reader.state.opset > 6) and len(reader.permuted().order) > 1)
    reader.settled("momentum")
    gain, offset, mean, variance = (reader.constant(index) for index in range(1, 5))
    need(gain.shape == offset.shape == mean.shape == variance.shape == reader.permuted().shape[1:2])
    with np.errstate(all="ignore"):
        deviation = np.sqrt(variance.load().astype(np.float64) + reader.attribute("epsilon", 1e-5))
        scale = gain.load() / deviation
        parameters = [
            Tensor.of(f"{reader.name}/{name}", values.astype(np.float32))
            for name, values in (("scale", scale), ("shift", offset.load() - mean.load() * scale))
        ]
    order = moved_last(reader.permuted().order, 1)
    return Permuted(reader.add(ops.Affine(), reader.operand(0, order), *parameters), order)


def _pool(function: Literal["max", "avg"]) -> Converter:
    def convert(reader: NodeReader) -> Permuted:
        x, kernel, stride = _image(reader), _pair(reader, "kernel_shape"), _pair(reader, "strides")
        need(_pair(reader, "dilations") == (1, 1), "dilations")
        need(len(reader.results) == 1, "indices as output")
        reader.settled("storage_order")
        pads, ceil = _pads(reader, kernel, stride), bool(reader.attribute("ceil_mode", 0))
        exclude_padding = function == "avg" and not reader.attribute("count_include_pad", 0)
        if ceil and (function == "max" or exclude_padding or not any(pads)):
            # As padding, since ONNX drops a last window that would start beyond the image.
            sizes = _planar(reader.results[0].shape)[2:]
            ends = [(sizes[i] - 1) * stride[i] + kernel[i] for i in (0, 1)]
            bottom, right = (max(ends[i] - x.shape[1 + i] - pads[i], 0) for i in (0, 1))
            pads, ceil, exclude_padding = (*pads[:2], bottom, right), False, function == "avg"
        op = ops.Pool(function, kernel, stride, pads, ceil, exclude_padding)
        return _result(reader, reader.add(op, x))

    return convert


def _lrn(reader: NodeReader) -> Permuted:
    numbers = (reader.attribute(*pair) for pair in (("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)))
    return _result(reader, reader.add(ops.Lrn(reader.attribute("size"), *numbers), _image(reader)))


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _pool("avg"),
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "LRN": _lrn,
    "MaxPool": _pool("max"),
}
