"""Converters for nodes whose result is known before the run, and for QDQ's two nodes."""

import numpy as np

from graph_examples.formats.onnx.read.reader import Codes, Converter, NodeReader, Permuted, need
from graph_examples.formats.onnx.read.source import constant_of
from graph_examples.graph import Array, Constant, Quantization, Tensor, ops
from graph_examples.graph.tensor import CODE_TYPES


def _known(reader: NodeReader, values: Constant | Array) -> Permuted:
    return Permuted.plain(Tensor.of(reader.node.output[0], values))


def _constant(reader: NodeReader) -> Permuted:
    for kind in ("float", "floats", "int", "ints"):
        if (numbers := reader.attribute(f"value_{kind}")) is not None:
            return _known(reader, np.array(numbers, reader.results[0].dtype))
    value = reader.attribute("value")
    need(value is not None)
    return _known(reader, constant_of(value).data)


def _constant_of_shape(reader: NodeReader) -> Permuted:
    value, shape = reader.attribute("value"), reader.results[0].shape
    filler = Constant.of(np.zeros(1, np.float32)) if value is None else constant_of(value).data
    need(np.prod(filler.shape) == 1)
    return _known(reader, Constant.derive("fill", lambda v: np.full(shape, v), filler, shape=shape))


def _shape(reader: NodeReader) -> Permuted:
    axes = slice(reader.attribute("start"), reader.attribute("end"))
    return _known(reader, np.array(reader.permuted().shape[axes], np.int64))


def _size(reader: NodeReader) -> Permuted:
    return _known(reader, np.array(reader.permuted().tensor.size, np.int64))


def _grid(reader: NodeReader) -> tuple[Array, Array]:
    """Read the scales and zero points of a QuantizeLinear or DequantizeLinear."""
    reader.choice("block_size", 0)
    reader.choice("precision", 0)
    reader.settled("output_dtype", "saturate")
    scales = reader.values(1).reshape(-1)
    zero_points = reader.values(2).reshape(-1) if reader.has(2) else np.zeros(scales.shape, int)
    need(scales.dtype == np.float32 and scales.shape == zero_points.shape and scales.size)
    return scales, zero_points


def _one_scale(reader: NodeReader) -> Quantization:
    scales, zero_points = _grid(reader)
    need(scales.size == 1, "several scales")
    reader.settled("axis")
    return Quantization.per_tensor(scales[0], zero_points[0])


def _quantize(reader: NodeReader) -> Permuted:
    permuted = reader.real()
    need(permuted.tensor.dtype == np.float32)
    typed = {"dtype": reader.results[0].dtype, "quantization": _one_scale(reader)}
    return Permuted(reader.add(ops.Convert("even"), permuted.tensor, **typed), permuted.order)


def _dequantize(reader: NodeReader) -> Permuted:
    permuted = reader.permuted()
    if permuted.tensor.constant:
        return _dequantize_constant(reader)
    grid = _one_scale(reader)
    if permuted.tensor.quantization is None:  # Plain bytes, such as those of a node on `cpu`.
        x = reader.steps(ops.Cast("float32"), permuted.tensor)
        centred = reader.steps.combine("sub", x, grid.zero_point)
        return Permuted(reader.steps.combine("mul", centred, grid.scale), permuted.order)
    need(permuted.tensor.quantization == grid, "another scale than its codes were made with")
    return Permuted(reader.add(ops.Convert(), permuted.tensor, dtype=np.float32), permuted.order)


def _dequantize_constant(reader: NodeReader) -> Permuted:
    """Dequantise a constant on demand, and note its codes for an integer layer."""
    codes, (scales, zero_points), axis = (
        reader.constant(0),
        _grid(reader),
        reader.attribute("axis", 1),
    )
    spread = [1] * len(codes.shape)
    if scales.size > 1:
        need(-len(spread) <= axis < len(spread) and codes.shape[axis] == scales.size)
        spread[axis] = scales.size

    def dequantize(values: Array, factors: Array, zeros: Array) -> Array:
        return np.asarray((values.astype(np.int32) - zeros).astype(np.float32) * factors)

    grid = (Constant.of(array.reshape(spread)) for array in (scales, zero_points))
    permuted = _known(
        reader, Constant.derive("dequantize", dequantize, codes, *grid, dtype=np.float32)
    )
    usable = np.all(np.isfinite(scales) & (scales > 0) & (zero_points == zero_points[0]))
    if usable and codes.dtype in CODE_TYPES:
        tensor = Tensor.of(permuted.tensor.name, codes, Quantization(tuple(scales), zero_points[0]))
        along = axis % len(spread) if scales.size > 1 else None
        reader.state.codes[permuted.tensor] = Codes(tensor, along)
    return permuted


# These give constants without a run of ONNX Runtime.
SOURCES: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DequantizeLinear": _dequantize,
    "Shape": _shape,
    "Size": _size,
}
CONVERTERS: dict[str, Converter] = {"QuantizeLinear": _quantize}
