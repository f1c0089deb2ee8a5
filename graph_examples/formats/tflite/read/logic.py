"""Comparisons, truth values and casts. Between layers, a truth value is an int32 0 or 1."""

from functools import partial
from typing import get_args

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.tflite.read.reader import OperatorReader, Translation
from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError

_BYTE_VALUES = 256


def _compare(relation: composites.Relation, layer: OperatorReader) -> Tensor:
    first, second = layer.inputs
    if first.quantization != second.quantization:  # LiteRT's fixed point decides near ties.
        raise GraphError("it compares codes of two quantisations")
    return composites.compare(layer, relation, layer.number(first), layer.number(second))


def _select(layer: OperatorReader) -> Tensor:
    condition, chosen, other = layer.inputs
    if layer.operator.name == "SELECT" and len(condition.shape) == 1:  # It picks whole rows.
        condition = layer.reshape(condition, (-1, *[1] * (len(chosen.shape) - 1)))
    return layer(ops.Select(), chosen, other, condition)


def _cast(layer: OperatorReader) -> Tensor:
    """Cast plain numbers. Plain bytes are held as codes of scale 1, so they pass through floats."""
    x, out = layer.x, layer.out
    if any((tensor.scale, tensor.zero_point) != (1, 0) for tensor in (x, out)):
        raise GraphError("only plain numbers can be cast, not codes")
    if x.constant:
        return Tensor.of(x.name, layer.number(x).data.astype(out.dtype), out.quantization)
    if out.is_float:
        return layer(ops.Cast("float32"), x) if x.is_index else layer.like(out, ops.Convert(), x)
    x = layer.number(x)
    if out.dtype == np.bool_:
        return composites.compare(layer, "not_equal", x, composites.constant_like(layer, x, 0))
    x = x if x.is_index else layer(ops.Cast("int32"), x)
    if not out.quantization:
        return x
    lowest = np.iinfo(out.dtype).min
    x = composites.combine(layer, "sub", x, lowest)
    x = layer(ops.IntegerEltwise("mod"), x, composites.constant_like(layer, x, _BYTE_VALUES))
    return layer(ops.Cast("float32"), composites.combine(layer, "add", x, lowest))


TRANSLATIONS: dict[str, Translation] = {
    **{name.upper(): partial(_compare, name) for name in get_args(composites.Relation)},
    "LOGICAL_AND": lambda layer: layer(ops.IntegerEltwise("min"), *layer.inputs),
    "LOGICAL_OR": lambda layer: layer(ops.IntegerEltwise("max"), *layer.inputs),
    "LOGICAL_NOT": lambda layer: composites.invert(layer, layer.x),
    "SELECT": _select,
    "SELECT_V2": _select,
    "CAST": _cast,
}
