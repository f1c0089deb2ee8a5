"""Arithmetic, activations, normalisation and conversions. Those with no integer form use floats."""

import math
from functools import partial
from typing import Any

import numpy as np

from graph_examples.formats.tflite.read.reader import OperatorReader, Translation
from graph_examples.formats.tflite.subgraph import ACTIVATIONS, ELTWISE
from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError

_ACTIVATIONS = ACTIVATIONS | {
    "RELU_0_TO_1": ops.Activation("clamp", 1.0, 0.0),
    "ELU": ops.Activation("elu", 1.0),
    "SQUARE": ops.Activation("square"),
    "NEG": ops.Activation("linear", -1.0),
}
_SQRT = ACTIVATIONS["SQRT"]
_LEAST_NORM = 1e-6


def _eltwise(function: Any, layer: OperatorReader) -> Tensor:
    if function in ("add", "sub", "mul"):
        return layer.result(ops.Eltwise(function), *layer.inputs)
    return layer.activated(layer(ops.Eltwise(function), *map(layer.real, layer.inputs)))


def _activation(op: ops.Activation, layer: OperatorReader) -> Tensor:
    return layer.result(op, layer.x)


def _gelu(layer: OperatorReader) -> Tensor:
    if not layer.options["Approximate"]:
        return _activation(ops.Activation("gelu"), layer)
    return layer(ops.TanhGelu(), layer.real(layer.x))


def _squared_difference(layer: OperatorReader) -> Tensor:
    return layer(ops.Eltwise("sub", ops.Activation("square")), *map(layer.real, layer.inputs))


def _rsqrt(layer: OperatorReader) -> Tensor:
    root = layer(_SQRT, layer.real(layer.x))
    return layer(ops.Eltwise("div"), Tensor.of("one", np.ones(1, root.dtype)), root)


def _l2_normalization(layer: OperatorReader) -> Tensor:
    x = layer.real(layer.x)
    rows = layer.reshape(x, [-1, x.shape[-1], 1, 1])
    norms = layer(ops.Pool("l2", (x.shape[-1], 1)), rows)
    norms = layer.combine("max", layer.combine("mul", norms, math.sqrt(x.shape[-1])), _LEAST_NORM)
    return layer.activated(layer.reshape(layer.combine("div", rows, norms), x.shape))


def _lrn(layer: OperatorReader) -> Tensor:
    options, size = layer.options, 2 * layer.options["Radius"] + 1
    size = min(size, 2 * layer.x.shape[-1] - 1)  # A wider window meets no more channels.
    return layer(ops.Lrn(size, options["Alpha"] * size, options["Beta"], options["Bias"]), layer.x)


def _convert(layer: OperatorReader) -> Tensor:
    x = layer.x
    if x.constant and layer.out.is_float:
        return Tensor.of(x.name, layer.real(x).data.astype(layer.out.dtype))
    return layer.result(ops.Convert(), x)


def _cast(layer: OperatorReader) -> Tensor:
    if not layer.out.is_float or (layer.x.scale, layer.x.zero_point) != (1, 0):
        raise GraphError("only a cast from plain numbers to floats is supported")
    return _convert(layer)


TRANSLATIONS: dict[str, Translation] = {
    **{name: partial(_eltwise, function) for function, name in ELTWISE.items()},
    **{name: partial(_activation, op) for name, op in _ACTIVATIONS.items()},
    "LEAKY_RELU": lambda layer: _activation(
        ops.Activation("leaky_relu", layer.options["Alpha"]), layer
    ),
    "SOFTMAX": lambda layer: layer.result(ops.Softmax(layer.options["Beta"]), layer.x),
    "GELU": _gelu,
    "PRELU": lambda layer: layer(ops.PRelu(), *map(layer.real, layer.inputs)),
    "SQUARED_DIFFERENCE": _squared_difference,
    "RSQRT": _rsqrt,
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    "QUANTIZE": _convert,
    "DEQUANTIZE": _convert,
    "CAST": _cast,
}
