"""Arithmetic, activations, normalisation and conversions. Those with no integer form use floats."""

import math
from functools import partial, reduce
from typing import Any

from graph_examples.formats import composites
from graph_examples.formats.tflite.read.reader import OperatorReader, Translation
from graph_examples.formats.tflite.subgraph import ACTIVATIONS, INTEGER_ELTWISE, NAMED_ALIKE
from graph_examples.graph import Tensor, ops
from graph_examples.support.errors import GraphError

_ACTIVATIONS = ACTIVATIONS | {
    "RELU_0_TO_1": ops.Activation("clamp", 1.0, 0.0),
    "ELU": ops.Activation("elu", 1.0),
    "SQUARE": ops.Activation("square"),
    "NEG": ops.Activation("linear", -1.0),
}
_LEAST_NORM = 1e-6


def _eltwise(function: Any, layer: OperatorReader) -> Tensor:
    if not (layer.x.is_float or layer.x.quantization):
        return layer.activated(layer(ops.IntegerEltwise(function), *layer.inputs))
    if function == "mod":
        raise GraphError("it takes only integers")
    if function == "floor_div":
        quotient = layer(ops.Eltwise("div"), *map(layer.real, layer.inputs))
        return layer(ops.Activation("floor"), quotient)
    if function in ("add", "sub", "mul"):
        return layer.result(ops.Eltwise(function), *layer.inputs)
    return layer.activated(layer(ops.Eltwise(function), *map(layer.real, layer.inputs)))


def _activation(op: ops.Activation, layer: OperatorReader) -> Tensor:
    if layer.x.is_index and layer.operator.name in ("ABS", "NEG"):
        return (composites.absolute if op.function == "abs" else composites.negate)(layer, layer.x)
    return layer.result(op, layer.x)


def _in_floats(function: ops.Function, layer: OperatorReader) -> Tensor:
    return layer(ops.Activation(function), layer.real(layer.x))


def _add_all(layer: OperatorReader) -> Tensor:
    return reduce(partial(composites.combine, layer, "add"), map(layer.number, layer.inputs))


def _gelu(layer: OperatorReader) -> Tensor:
    if not layer.options["Approximate"]:
        return _activation(ops.Activation("gelu"), layer)
    return layer(ops.TanhGelu(), layer.real(layer.x))


def _squared_difference(layer: OperatorReader) -> Tensor:
    return layer(ops.Eltwise("sub", ops.Activation("square")), *map(layer.real, layer.inputs))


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
    if "Scales" in layer.options:
        return _convert_along_an_axis(layer)
    if x.constant and layer.out.is_float:
        return Tensor.of(x.name, layer.real(x).data.astype(layer.out.dtype))
    return layer.result(ops.Convert(), x)


def _convert_along_an_axis(layer: OperatorReader) -> Tensor:
    """Quantise or dequantise with a scale for each channel. The codes are held as plain bytes."""
    (scales, zero_points), x = layer.options["Scales"], layer.real(layer.x)
    if layer.out.is_float:
        return layer.combine("mul", layer.combine("sub", x, zero_points), scales)
    x = layer.combine("div", x, scales)
    # A tie rounds away from zero, before the zero point is added.
    size = layer(ops.Activation("floor"), layer.combine("add", composites.absolute(layer, x), 0.5))
    rounded = layer.combine("mul", size, layer(ops.Activation("sign"), x))
    return layer.like(layer.out, ops.Convert(), layer.combine("add", rounded, zero_points))


TRANSLATIONS: dict[str, Translation] = {
    **{name: partial(_eltwise, function) for function, name in INTEGER_ELTWISE.items()},
    **{name: partial(_activation, op) for name, op in _ACTIVATIONS.items()},
    "LEAKY_RELU": lambda layer: _activation(
        ops.Activation("leaky_relu", layer.options["Alpha"]), layer
    ),
    "SOFTMAX": lambda layer: layer.result(ops.Softmax(layer.options["Beta"]), layer.x),
    "GELU": _gelu,
    "PRELU": lambda layer: layer(ops.PRelu(), *map(layer.real, layer.inputs)),
    "SQUARED_DIFFERENCE": _squared_difference,
    **{function.upper(): partial(_in_floats, function) for function in NAMED_ALIKE},
    "POW": lambda layer: composites.power(layer, *map(layer.real, layer.inputs)),
    "ADD_N": _add_all,
    "LOG_SOFTMAX": lambda layer: composites.log_softmax(layer, layer.real(layer.x)),
    "L2_NORMALIZATION": _l2_normalization,
    "LOCAL_RESPONSE_NORMALIZATION": _lrn,
    "QUANTIZE": _convert,
    "DEQUANTIZE": _convert,
}
