"""Operators that make indices, or that pick, repeat and fill by them."""

from functools import partial

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.tflite.read.reader import OperatorReader, Translation, axis_of
from graph_examples.graph import Constant, Tensor, ops
from graph_examples.support.errors import GraphError


def _arg_extreme(smallest: bool, layer: OperatorReader) -> Tensor:
    shape = layer.x.shape
    axis = axis_of(layer.integers(1)[0], len(shape))
    places = layer(ops.ArgMax(axis, smallest), layer.x)
    return layer.reshape(places, shape[:axis] + shape[axis + 1 :])


def _gather(layer: OperatorReader) -> Tensor:
    x, places = layer.inputs
    axis, batch = axis_of(layer.options["Axis"], len(x.shape)), layer.options["BatchDims"]
    if batch < 0:
        batch += len(places.shape)
    if not batch:
        return layer(ops.Gather(axis), x, places)
    if axis != batch:
        raise GraphError("its axis must follow its batch axes")
    return layer(ops.GatherNd(batch), x, layer.reshape(places, (*places.shape, 1)))


def _look_up(layer: OperatorReader) -> Tensor:
    places, table = layer.inputs
    return layer(ops.Gather(), table, places)


def _filled(layer: OperatorReader, value: Tensor, shape: tuple[int, ...]) -> Tensor:
    if value.constant is None:
        return composites.tile(layer, value, shape)
    Tensor(layer.name, shape, value.dtype)  # Refuses a size beyond the limit.
    values = Constant.derive("fill", partial(np.full, shape), value.constant, shape=shape)
    return Tensor.of(layer.name, values, value.quantization)


def _zeros_like(layer: OperatorReader) -> Tensor:
    zero = Tensor.of(layer.name, np.zeros((), layer.x.dtype), layer.out.quantization)
    return _filled(layer, zero, layer.x.shape)


def _tile(layer: OperatorReader) -> Tensor:
    sizes = zip(layer.x.shape, layer.integers(1), strict=True)
    return composites.tile(layer, layer.x, tuple(size * times for size, times in sizes))


def _broadcast(layer: OperatorReader) -> Tensor:
    shape = tuple(layer.integers(1))
    if np.broadcast_shapes(layer.x.shape, shape) != shape:
        raise GraphError(f"its input does not broadcast to {shape}")
    return composites.tile(layer, layer.x, shape)


def _reverse(layer: OperatorReader) -> Tensor:
    shape = layer.x.shape
    axes = {axis_of(axis, len(shape)) for axis in layer.integers(1)}
    picked = [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(shape)]
    return composites.cut(layer, layer.x, picked)


def _range(layer: OperatorReader) -> Tensor:
    (start,), (end,), (step,) = map(layer.integers, range(3))
    Tensor(layer.name, (len(range(start, end, step)),), layer.out.dtype)  # Checks the size.
    return Tensor.of(layer.name, np.arange(start, end, step, dtype=layer.out.dtype))


def _one_hot(layer: OperatorReader) -> Tensor:
    places, _, on, off = layer.inputs
    axis, (depth,) = axis_of(layer.options["Axis"], len(places.shape) + 1), layer.integers(1)
    Tensor(layer.name, (places.size, depth), on.dtype)  # Checks the size.
    return composites.one_hot(layer, places, axis, depth, on, off)


def _running_sum(layer: OperatorReader) -> Tensor:
    axis, options = axis_of(layer.integers(1)[0], len(layer.x.shape)), layer.options
    return composites.running_sum(layer, layer.x, axis, options["Exclusive"], options["Reverse"])


TRANSLATIONS: dict[str, Translation] = {
    "ARG_MAX": partial(_arg_extreme, False),
    "ARG_MIN": partial(_arg_extreme, True),
    "TOPK_V2": lambda layer: composites.top_k(layer, layer.x, layer.integers(1)[0]),
    "GATHER": _gather,
    "GATHER_ND": lambda layer: layer(ops.GatherNd(), *layer.inputs),
    "EMBEDDING_LOOKUP": _look_up,
    "FILL": lambda layer: _filled(layer, layer.inputs[1], tuple(layer.integers(0))),
    "ZEROS_LIKE": _zeros_like,
    "TILE": _tile,
    "BROADCAST_TO": _broadcast,
    "REVERSE_V2": _reverse,
    "RANGE": _range,
    "ONE_HOT": _one_hot,
    "CUMSUM": _running_sum,
}
