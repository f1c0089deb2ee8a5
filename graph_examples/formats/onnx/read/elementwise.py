"""Converters for functions of each element, which keep whatever order of axes they are given."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from graph_examples.formats.onnx.axes import Order, broadcast, natural
from graph_examples.formats.onnx.read import patterns
from graph_examples.formats.onnx.read.call import Call, Converter, Held, need
from graph_examples.graph import Tensor, ops

_LARGEST = float(np.finfo(np.float32).max)


def common_order(operands: Sequence[Held], rank: int) -> Order:
    """That of the largest operand; among equals, one that a convolution has left channels-last."""
    whole = [held for held in operands if len(held.order) == rank and not held.tensor.constant]
    if not whole:
        return natural(rank)
    return max(whole, key=lambda held: (held.tensor.size, held.order != natural(rank))).order


def _apply(call: Call, held: Held, *functions: ops.Activation) -> Held:
    x = held.tensor
    for function in functions:
        x = call.add(function, x)
    return Held(x, held.order)


def _activation(describe: Callable[[Call], ops.Activation]) -> Converter:
    return lambda call: _apply(call, call.real(), describe(call))


def _fixed(function: ops.Function, a: float = 0.0, b: float = 0.0) -> Converter:
    return _activation(lambda call: ops.Activation(function, a, b))


def _with_alpha(function: ops.Function, default: float) -> Converter:
    return _activation(lambda call: ops.Activation(function, call.attribute("alpha", default)))


def _clip(call: Call) -> ops.Activation:
    low, high = call.setting("min", 1, -_LARGEST), call.setting("max", 2, _LARGEST)
    need(np.size(low) == np.size(high) == 1)
    low, high = (float(np.clip(np.ravel(bound)[0], -_LARGEST, _LARGEST)) for bound in (low, high))
    need(low <= high)
    return ops.RELU if (low, high) == (0, _LARGEST) else ops.Activation("clamp", high, low)


def _gelu(call: Call) -> ops.Activation:
    need(call.attribute("approximate", "none") == "none")
    return ops.Activation("gelu")


def _pow(call: Call) -> ops.Activation:
    need(math.prod(call.constant(1).shape) == 1 and call.values(1).item() == 2)
    return ops.Activation("square")


def _hard_sigmoid(call: Call) -> Held:
    line = ops.Activation("linear", call.attribute("alpha", 0.2), call.attribute("beta", 0.5))
    return _apply(call, call.real(), line, ops.Activation("clamp", 1.0, 0.0))


def _spread(call: Call, held: Held, order: Order) -> Tensor:
    own, shape = broadcast(held.shape, order)
    return call.builder.moved(call.builder.arranged(held, own), ops.Reshape(shape))


def _prelu(call: Call) -> Held:
    x, slope = call.real(0), call.real(1)
    if slope.tensor.constant and slope.tensor.size == 1:
        return _apply(call, x, ops.Activation("leaky_relu", call.values(1).item()))
    need(len(slope.order) <= len(x.order))
    if call.builder.opset < 7:  # Before broadcasting, there was one slope for each channel.
        need(slope.shape == x.shape[1:2])
        slope = call.reshaped(slope, slope.shape + (1,) * (len(x.shape) - 2))
    negative = call.add(ops.Activation("clamp", 0.0, -_LARGEST), x.tensor)
    scaled = call.add(ops.Eltwise("mul"), negative, _spread(call, slope, x.order))
    return Held(call.add(ops.Eltwise("add"), call.add(ops.RELU, x.tensor), scaled), x.order)


def _arithmetic(function: Literal["add", "sub", "mul", "div", "max", "min"]) -> Converter:
    def convert(call: Call) -> Held:
        operands = [call.real(index) for index in range(len(call.node.input))]
        if function == "mul" and (found := patterns.spelt_out_activation(call)):
            return _apply(call, *found)
        order = common_order(operands, len(call.results[0].shape))
        y, *others = (_spread(call, held, order) for held in operands)
        for other in others:
            y = call.add(ops.Eltwise(function), y, other)
        return Held(y, order)

    return convert


def _cast(call: Call) -> Held:
    call.settled("to", "saturate", "round_mode")
    held, dtype = call.held(), call.results[0].dtype
    if held.tensor.dtype == dtype:
        return held
    need(dtype.kind == "f")
    return Held(call.add(ops.Convert(), call.real().tensor, dtype=dtype), held.order)


CONVERTERS: dict[str, Converter] = {
    "Abs": _fixed("abs"),
    "Add": _arithmetic("add"),
    "Cast": _cast,
    "Clip": _activation(_clip),
    "Div": _arithmetic("div"),
    "Elu": _with_alpha("elu", 1.0),
    "Exp": _fixed("exp"),
    "Gelu": _activation(_gelu),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _fixed("hard_swish"),
    "LeakyRelu": _with_alpha("leaky_relu", 0.01),
    "Max": _arithmetic("max"),
    "Min": _arithmetic("min"),
    "Mul": _arithmetic("mul"),
    "Neg": _fixed("linear", -1.0),
    "Pow": _activation(_pow),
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
