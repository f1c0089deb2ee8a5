"""Converters for nodes whose result is known before the run, and for the ends of 8-bit runs."""

import numpy as np

from graph_examples.formats.onnx.read.call import Call, Codes, Converter, Held, need
from graph_examples.formats.onnx.read.source import constant_of
from graph_examples.graph import Array, Constant, Quantization, Tensor, ops
from graph_examples.graph.type_rules import CODE_TYPES


def _known(call: Call, values: Constant | Array) -> Held:
    return Held.plain(Tensor.of(call.node.output[0], values))


def _constant(call: Call) -> Held:
    value = call.attribute("value")
    need(value is not None)
    return _known(call, constant_of(value).data)


def _constant_of_shape(call: Call) -> Held:
    value, shape = call.attribute("value"), call.results[0].shape
    filler = Constant.of(np.zeros(1, np.float32)) if value is None else constant_of(value).data
    need(np.prod(filler.shape) == 1)
    return _known(call, Constant.derive("fill", lambda v: np.full(shape, v), filler, shape=shape))


def _shape(call: Call) -> Held:
    axes = slice(call.attribute("start"), call.attribute("end"))
    return _known(call, np.array(call.held().shape[axes], np.int64))


def _size(call: Call) -> Held:
    return _known(call, np.array(call.held().tensor.size, np.int64))


def _grid(call: Call) -> tuple[Array, Array]:
    """The scales and zero points of a QuantizeLinear or DequantizeLinear."""
    need(not call.attribute("block_size", 0) and not call.attribute("precision", 0))
    call.settled("output_dtype", "saturate")
    scales = call.values(1).reshape(-1)
    zero_points = call.values(2).reshape(-1) if call.has(2) else np.zeros(scales.shape, int)
    need(scales.dtype == np.float32 and scales.shape == zero_points.shape and scales.size)
    return scales, zero_points


def _one_scale(call: Call) -> Quantization:
    scales, zero_points = _grid(call)
    need(scales.size == 1)
    call.settled("axis")
    return Quantization.per_tensor(scales[0], zero_points[0])


def _quantize(call: Call) -> Held:
    held = call.real()
    need(held.tensor.dtype == np.float32)
    typed = {"dtype": call.results[0].dtype, "quantization": _one_scale(call)}
    return Held(call.add(ops.Convert("even"), held.tensor, **typed), held.order)


def _dequantize(call: Call) -> Held:
    held = call.held()
    if held.tensor.constant:
        return _dequantize_constant(call)
    need(held.tensor.quantization == _one_scale(call))
    return Held(call.add(ops.Convert(), held.tensor, dtype=np.float32), held.order)


def _dequantize_constant(call: Call) -> Held:
    """Float values, made only if asked for, and a note of the codes for an integer layer."""
    codes, (scales, zero_points), axis = call.constant(0), _grid(call), call.attribute("axis", 1)
    spread = [1] * len(codes.shape)
    if scales.size > 1:
        need(-len(spread) <= axis < len(spread) and codes.shape[axis] == scales.size)
        spread[axis] = scales.size

    def dequantize(values: Array, factors: Array, zeros: Array) -> Array:
        return np.asarray((values.astype(np.int32) - zeros).astype(np.float32) * factors)

    grid = (Constant.of(array.reshape(spread)) for array in (scales, zero_points))
    held = _known(call, Constant.derive("dequantize", dequantize, codes, *grid, dtype=np.float32))
    usable = np.all(np.isfinite(scales) & (scales > 0) & (zero_points == zero_points[0]))
    if usable and codes.dtype in CODE_TYPES:
        tensor = Tensor.of(held.tensor.name, codes, Quantization(tuple(scales), zero_points[0]))
        along = axis % len(spread) if scales.size > 1 else None
        call.builder.codes[held.tensor] = Codes(tensor, along)
    return held


# These give constants without a run of ONNX Runtime.
SOURCES: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DequantizeLinear": _dequantize,
    "Shape": _shape,
    "Size": _size,
}
CONVERTERS: dict[str, Converter] = {"QuantizeLinear": _quantize}
