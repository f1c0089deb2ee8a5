"""Converters for functions of each element, which keep whatever order of axes they are given."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graph_examples.formats.onnx.axes import Order, broadcast, natural
from graph_examples.formats.onnx.read import patterns
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Tensor, ops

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


def _clip(reader: NodeReader) -> ops.Activation:
    low, high = reader.setting("min", 1, -_LARGEST), reader.setting("max", 2, _LARGEST)
    need(np.size(low) == np.size(high) == 1)
    low, high = (float(np.clip(np.ravel(bound)[0], -_LARGEST, _LARGEST)) for bound in (low, high))
    need(low <= high)
    return ops.RELU if (low, high) == (0, _LARGEST) else ops.Activation("clamp", high, low)


def _gelu(reader: NodeReader) -> Permuted:
    forms = {"none": ops.Activation("gelu"), "tanh": ops.TanhGelu()}
    approximation = reader.attribute("approximate", "none")
    need(approximation in forms)
    return _apply(reader, reader.real(), forms[approximation])


def _pow(reader: NodeReader) -> Permuted:
    need(math.prod(reader.constant(1).shape) == 1)
    power = reader.values(1).item()
    need(power in (2, 3))
    x = reader.real()
    square = _apply(reader, x, ops.Activation("square"))
    if power == 2:
        return square
    return Permuted(reader.add(ops.Eltwise("mul"), square.tensor, x.tensor), x.order)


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


def _arithmetic(function: ops.Arithmetic) -> Converter:
    def convert(reader: NodeReader) -> Permuted:
        operands = [reader.real(index) for index in range(len(reader.node.input))]
        if function == "mul" and (found := patterns.spelt_out_activation(reader)):
            return _apply(reader, *found)
        order = common_order(operands, len(reader.results[0].shape))
        y, *others = (_spread(reader, permuted, order) for permuted in operands)
        for other in others:
            y = reader.add(ops.Eltwise(function), y, other)
        return Permuted(y, order)

    return convert


def _cast(reader: NodeReader) -> Permuted:
    reader.settled("to", "saturate", "round_mode")
    permuted, dtype = reader.permuted(), reader.results[0].dtype
    if permuted.tensor.dtype == dtype:
        return permuted
    need(dtype.kind == "f")
    return Permuted(reader.add(ops.Convert(), reader.real().tensor, dtype=dtype), permuted.order)


CONVERTERS: dict[str, Converter] = {
    "Abs": _fixed("abs"),
    "Add": _arithmetic("add"),
    "Cast": _cast,
    "Clip": _activation(_clip),
    "Div": _arithmetic("div"),
    "Elu": _with_alpha("elu", 1.0),
    "Exp": _fixed("exp"),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _fixed("hard_swish"),
    "LeakyRelu": _with_alpha("leaky_relu", 0.01),
    "Max": _arithmetic("max"),
    "Min": _arithmetic("min"),
    "Mul": _arithmetic("mul"),
    "Neg": _fixed("linear", -1.0),
    "Pow": _pow,
    "PRelu": _prelu,
    "Relu": _fixed("relu"),
    "Sigmoid": _fixed("logistic"),
    "Softplus": _fixed("soft_relu"),
    "Sqrt": _fixed("sqrt"),
    "Sub": _arithmetic("sub"),
    "Sum": _arithmetic("add"),
    "Swish": _with_alpha("swish", 1.0),
    "Tanh": _fixed("tanh", 1.0, 1.0),
}
