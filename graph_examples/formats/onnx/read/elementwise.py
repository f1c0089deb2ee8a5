"""Converters for functions of each element, which keep whatever order of axes they are given."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graph_examples.formats import composites
from graph_examples.formats.onnx.axes import Order, broadcast, natural
from graph_examples.formats.onnx.read import patterns
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Tensor, ops
from graph_examples.graph.rewrite import Steps

_LARGEST = float(np.finfo(np.float32).max)


def common_order(operands: Sequence[Permuted], rank: int) -> Order:
    """Choose the order of the largest operand; among equals, one that is channels-last."""
    whole = [
        permuted
        for permuted in operands
        if len(permuted.order) == rank and not permuted.tensor.constant
    ]
    if not whole:
        return natural(rank)
    return max(
        whole, key=lambda permuted: (permuted.tensor.size, permuted.order != natural(rank))
    ).order


def _apply(reader: NodeReader, permuted: Permuted, *functions: ops.Op) -> Permuted:
    x = permuted.tensor
    for function in functions:
        x = reader.add(function, x)
    return Permuted(x, permuted.order)


def _activation(describe: Callable[[NodeReader], ops.Activation]) -> Converter:
    return lambda reader: _apply(reader, reader.real(), describe(reader))


def _fixed(function: ops.Function, a: float = 0.0, b: float = 0.0) -> Converter:
    return _activation(lambda reader: ops.Activation(function, a, b))


def _with_alpha(function: ops.Function, default: float) -> Converter:
    return _activation(lambda reader: ops.Activation(function, reader.attribute("alpha", default)))


def _clip(reader: NodeReader) -> Permuted:
    x = reader.number()
    bounds = {index: reader.number(index).tensor for index in (1, 2) if reader.has(index)}
    need(all(bound.size == 1 for bound in bounds.values()))
    if x.tensor.is_float and all(bound.constant for bound in bounds.values()):
        given = reader.setting("min", 1, -_LARGEST), reader.setting("max", 2, _LARGEST)
        low, high = (float(np.clip(np.ravel(bound)[0], -_LARGEST, _LARGEST)) for bound in given)
        need(low <= high, "min above max")
        is_relu = (low, high) == (0, _LARGEST)
        return _apply(reader, x, ops.RELU if is_relu else ops.Activation("clamp", high, low))
    y = x.tensor
    for index, bound in bounds.items():
        y = composites.combine(reader.steps, "max" if index == 1 else "min", y, bound)
    return Permuted(y, x.order)


def _gelu(reader: NodeReader) -> Permuted:
    forms = {"none": ops.Activation("gelu"), "tanh": ops.TanhGelu()}
    return _apply(reader, reader.real(), forms[reader.choice("approximate", *forms)])


def _pow(reader: NodeReader) -> Permuted:
    reader.real()
    order, (base, exponent) = broadcast_operands(reader)
    need(any(x.constant and x.size == 1 for x in (base, exponent)), "many exponents")
    return Permuted(composites.power(reader.steps, base, exponent), order)


def _of_numbers(function: Callable[[Steps, Tensor], Tensor]) -> Converter:
    def convert(reader: NodeReader) -> Permuted:
        x = reader.number()
        return Permuted(function(reader.steps, x.tensor), x.order)

    return convert


def _hard_sigmoid(reader: NodeReader) -> Permuted:
    line = ops.Activation("linear", reader.attribute("alpha", 0.2), reader.attribute("beta", 0.5))
    return _apply(reader, reader.real(), line, ops.Activation("clamp", 1.0, 0.0))


def _spread(reader: NodeReader, permuted: Permuted, order: Order) -> Tensor:
    own, shape = broadcast(permuted.shape, order)
    return reader.state.moved(reader.state.arranged(permuted, own), ops.Reshape(shape))


def _prelu(reader: NodeReader) -> Permuted:
    x, slope = reader.real(0), reader.real(1)
    if slope.tensor.constant and slope.tensor.size == 1:
        return _apply(reader, x, ops.Activation("leaky_relu", reader.values(1).item()))
    need(len(slope.order) <= len(x.order))
    if reader.state.opset < 7:  # Before broadcasting, there was one slope for each channel.
        need(slope.shape == x.shape[1:2])
        slope = reader.reshaped(slope, slope.shape + (1,) * (len(x.shape) - 2))
    return Permuted(reader.add(ops.PRelu(), x.tensor, _spread(reader, slope, x.order)), x.order)


def broadcast_operands(reader: NodeReader) -> tuple[Order, list[Tensor]]:
    """Return an order for the result, and all the inputs in it, as floats or int32."""
    operands = [reader.number(index) for index in range(len(reader.node.input))]
    order = common_order(operands, len(reader.results[0].shape))
    return order, [_spread(reader, permuted, order) for permuted in operands]


def _arithmetic(function: ops.Arithmetic) -> Converter:
    def convert(reader: NodeReader) -> Permuted:
        if function == "mul" and (found := patterns.spelt_out_activation(reader)):
            return _apply(reader, *found)
        order, (y, *others) = broadcast_operands(reader)
        for other in others:
            y = composites.combine(reader.steps, function, y, other)
        return Permuted(y, order)

    return convert


def _mean(reader: NodeReader) -> Permuted:
    total = _arithmetic("add")(reader)
    assert isinstance(total, Permuted)
    return _apply(reader, total, ops.Activation("linear", 1 / len(reader.node.input)))


def _mod(reader: NodeReader) -> Permuted:
    order, (x, divisor) = broadcast_operands(reader)
    need(x.is_index, "float input")
    if not reader.attribute("fmod", 0):
        return Permuted(reader.add(ops.IntegerEltwise("mod"), x, divisor), order)
    combine = partial(composites.combine, reader.steps)
    return Permuted(combine("sub", x, combine("mul", combine("div", x, divisor), divisor)), order)


CONVERTERS: dict[str, Converter] = {
    "Abs": _of_numbers(composites.absolute),
    "Add": _arithmetic("add"),
    "And": _arithmetic("min"),
    "Ceil": _fixed("ceil"),
    "Clip": _clip,
    "Cos": _fixed("cos"),
    "Div": _arithmetic("div"),
    "Elu": _with_alpha("elu", 1.0),
    "Erf": _fixed("erf"),
    "Exp": _fixed("exp"),
    "Floor": _fixed("floor"),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _fixed("hard_swish"),
    "LeakyRelu": _with_alpha("leaky_relu", 0.01),
    "Log": _fixed("log"),
    "Max": _arithmetic("max"),
    "Mean": _mean,
    "Min": _arithmetic("min"),
    "Mod": _mod,
    "Mul": _arithmetic("mul"),
    "Neg": _of_numbers(composites.negate),
    "Or": _arithmetic("max"),
    "Pow": _pow,
    "PRelu": _prelu,
    "Reciprocal": _fixed("reciprocal"),
    "Relu": _fixed("relu"),
    "Round": _fixed("round"),
    "Sigmoid": _fixed("logistic"),
    "Sign": _fixed("sign"),
    "Sin": _fixed("sin"),
    "Softplus": _fixed("soft_relu"),
    "Sqrt": _fixed("sqrt"),
    "Sub": _arithmetic("sub"),
    "Sum": _arithmetic("add"),
    "Swish": _with_alpha("swish", 1.0),
    "Tanh": _fixed("tanh", 1.0, 1.0),
}
