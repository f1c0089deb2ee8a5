"""A model's inputs: their fixed shapes, their layout, and what 8-bit ones stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from graph_examples.formats.onnx.protos import declared_shape, numpy_type
from graph_examples.formats.onnx.read.source import Source
from graph_examples.graph import Layout, Quantization, Shape, Tensor
from graph_examples.graph.tensor import CODE_TYPES, TO_NCHW
from graph_examples.support.errors import InputError, OpenShapeError

InputShapes = Mapping[str | None, Sequence[int]]
_SCALE_FOLLOWS = ("QGemm", "QLinearAdd", "QLinearConv", "QLinearMatMul", "QLinearMul")
_PICTURE_CHANNELS = (1, 3, 4)


class RequestError(InputError):
    """The file is sound, but cannot be used as asked. The message follows the file's name."""


def element_type(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    dtype = numpy_type(value.type.tensor_type.elem_type)
    if dtype is None:
        raise RequestError(
            f"takes or gives '{value.name}', which is no tensor of plain numbers. Export it with "
            "float, integer or boolean tensors as its inputs and outputs."
        )
    return dtype


def input_values(source: Source) -> list[onnx.ValueInfoProto]:
    """List the inputs that the file has no values for."""
    graph = source.model.graph
    stored = {*source.constants, *(tensor.name for tensor in graph.initializer)}
    return [value for value in graph.input if value.name not in stored]


def open_axes(source: Source) -> list[tuple[int, ...] | None]:
    """List each input's axes that may have any size. None says that even its rank is open."""
    declared = (declared_shape(value.type) for value in input_values(source))
    return [
        None if axes is None else tuple(n for n, size in enumerate(axes) if isinstance(size, str))
        for axes in declared
    ]


def model_inputs(source: Source, given: InputShapes) -> list[Tensor]:
    graph, values = source.model.graph, input_values(source)
    dtypes = [element_type(value) for value in values]
    shapes = _fix_shapes({value.name: declared_shape(value.type) for value in values}, given)
    return [
        Tensor(
            name,
            shapes[name],
            dtype,
            _quantization(source, name) if dtype in CODE_TYPES else None,
            layout=_layout(graph, name, shapes[name]),
        )
        for name, dtype in zip((value.name for value in values), dtypes, strict=True)
    ]


def _fix_shapes(
    declared: Mapping[str, list[int | str] | None], given: InputShapes
) -> dict[str, Shape]:
    """Give every input a fixed shape.

    Axes of one name take one size, and an open first axis that nothing settles is 1.
    """
    shapes: dict[str, Shape] = {}
    sizes: dict[int | str, int] = {}
    for key, shape in given.items():
        name = _only_open_input(declared) if key is None else key
        if name not in declared:
            raise RequestError(f"has no input '{name}'. Its inputs are: {', '.join(declared)}.")
        axes = declared[name]
        fits = axes is None or (
            len(axes) == len(shape)
            and all(isinstance(a, str) or a == size for a, size in zip(axes, shape, strict=True))
        )
        if not fits or min(shape, default=0) < 0:
            raise RequestError(
                f"takes '{name}' in shape {_shown(axes)}, not {tuple(shape)}. "
                "Keep the fixed axes, and give each open one a size."
            )
        shapes[name] = tuple(shape)
        sizes.update((axis, size) for axis, size in zip(axes or (), shape, strict=False) if axis)
    for name, axes in declared.items():
        if name in shapes:
            continue
        known = [sizes.get(axis, axis) for axis in axes or ()]
        if axes is None or not all(isinstance(size, int) for size in known[1:]):
            raise OpenShapeError(
                f"leaves the shape of '{name}' open: {_shown(axes)}. "
                f"Fix it with --input-shape={name}:SIZE,SIZE,...",
                [size if isinstance(size, int) else None for size in known]
                if len(declared) == 1
                else [],
            )
        shapes[name] = tuple(size if isinstance(size, int) else 1 for size in known)
    return shapes


def _only_open_input(declared: Mapping[str, list[int | str] | None]) -> str:
    names = [n for n, axes in declared.items() if axes is None or str in map(type, axes)]
    if len(names := names or list(declared)) != 1:
        raise RequestError(
            f"has {len(declared)} inputs ({', '.join(declared)}). "
            "Name the one that the shape is for, as in --input-shape=NAME:SIZE,SIZE,..."
        )
    return names[0]


def _shown(axes: list[int | str] | None) -> str:
    return "any" if axes is None else f"({', '.join(str(a) or '?' for a in axes)})"


def _readers(graph: onnx.GraphProto, name: str) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.input[:1] == [name] and node.output]


def _layout(graph: onnx.GraphProto, name: str, shape: Shape) -> Layout | None:
    if len(shape) != 4:
        return None
    for node in _readers(graph, name):
        if node.op_type in ("Conv", "QLinearConv"):
            return "NCHW"
        if node.op_type == "Transpose" and any(tuple(a.ints) == TO_NCHW for a in node.attribute):
            return "NHWC"
    channels_last = shape[3] in _PICTURE_CHANNELS and shape[1] not in _PICTURE_CHANNELS
    return "NHWC" if channels_last else "NCHW"


def _quantization(source: Source, name: str) -> Quantization | None:
    """Find the quantisation of the first DequantizeLinear that an input reaches."""
    for node in source.model.graph.node:
        if node.input[:1] != [name] or not node.output:
            continue
        if node.op_type in ("Transpose", "Reshape"):
            name = node.output[0]
        elif node.op_type == "DequantizeLinear" or node.op_type in _SCALE_FOLLOWS:
            grid = [source.constants.get(operand) for operand in node.input[1:3] if operand]
            numbers = [tensor.values().item() for tensor in grid if tensor and tensor.size == 1]
            usable = grid and len(numbers) == len(grid) and 0 < numbers[0] < np.inf
            return Quantization.per_tensor(*numbers) if usable else None
    return None
