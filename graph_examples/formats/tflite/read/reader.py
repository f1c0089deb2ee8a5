"""What the translation of one TFLite operator works with."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graph_examples.formats.tflite.subgraph import FUSED_ACTIVATIONS, Operator
from graph_examples.graph import Array, Constant, Graph, Tensor, ops
from graph_examples.graph.rewrite import Steps
from graph_examples.graph.tensor import INDEX_TYPE
from graph_examples.support.errors import GraphError

HELD_AS_INDEX = (np.dtype(np.int64), np.dtype(np.bool_))  # Layers see these as int32.
_MAX_SHAPE_VALUES = 4096
_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": lambda first, second: (first - np.fmod(first, second)) // second,
    "floor_div": np.floor_divide,
    "mod": np.mod,
    "max": np.maximum,
    "min": np.minimum,
}


class OperatorReader(Steps):
    """Translates one operator of the file into steps of our graph.

    `inputs` are tensors of the graph. `out` is the file's record of the first output.
    """

    def __init__(self, graph: Graph, name: str, operator: Operator, inputs: Sequence[Any]) -> None:
        super().__init__(graph, name)
        self.operator = operator
        self.options = operator.options
        self.inputs = inputs
        self.out = operator.outputs[0]

    def __call__(self, op: ops.Op, *inputs: Tensor, label: str = "", **typed: Any) -> Tensor:
        """Add a step. Rearranged weights and arithmetic on shapes become constants instead."""
        x = inputs[0]
        if x.constant and isinstance(op, ops.Reshape):
            return Tensor.of(x.name, x.constant.reshape(*op.shape(x.shape)), x.quantization)
        known = all(tensor.constant and _holds_sizes(tensor) for tensor in inputs)
        if known and (values := _evaluate(op, inputs)) is not None:
            return Tensor.of(self.name, values)
        if x.constant and isinstance(op, ops.Transpose) and op.shape(x.shape):
            return Tensor.of(x.name, x.constant.transpose(*op.order), x.quantization)
        return super().__call__(op, *map(_narrowed, inputs), label=label, **typed)

    def number(self, x: Tensor) -> Tensor:
        """Dequantise codes, and leave floats and plain integers as they are."""
        return self.real(x) if x.quantization else _narrowed(x)

    def real(self, x: Tensor) -> Tensor:
        if x.constant is None or x.quantization is None:
            return super().real(x)
        values = Constant.derive(f"dequantise {x.quantization}", x.real, x.constant, dtype="f4")
        return Tensor.of(x.name, values)

    def relabelled(self, x: Tensor, like: Tensor) -> Tensor:
        """Return the same codes, with the quantisation of `like`."""
        if not x.quantization or x.dtype != like.dtype or x.quantization == like.quantization:
            return x
        if x.constant:
            return replace(x, quantization=like.quantization)
        shift = (x.zero_point - like.zero_point) * like.scale
        return self.like(like, ops.Activation("linear", like.scale / x.scale, shift), x)

    @property
    def x(self) -> Tensor:
        first: Tensor = self.inputs[0]
        return first

    def optional(self, index: int) -> Tensor | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def integers(self, index: int) -> list[int]:
        """Read the values of an input that gives sizes, axes or positions."""
        tensor = self.inputs[index]
        if tensor.constant is None or not _holds_sizes(tensor):
            raise GraphError(f"input {index} must be a few constant integers")
        return [int(value) for value in tensor.values().reshape(-1)]

    def pairs(self, index: int) -> tuple[ops.Pair, ...]:
        values = self.integers(index)
        return tuple(zip(values[::2], values[1::2], strict=True))

    def result(self, op: ops.Op, *inputs: Tensor) -> Tensor:
        """Add a step with the output's quantisation, and then the operator's fused activation."""
        fused = self.fused
        if isinstance(op, ops.FusesActivation) and fused.bounds:
            return self.like(self.out, replace(op, activation=fused), *inputs)
        return self.activated(self.like(self.out, op, *inputs))

    def activated(self, y: Tensor) -> Tensor:
        if self.fused == ops.IDENTITY:
            return y
        if y.is_float or y.quantization:
            return self(self.fused, y)
        low, high = np.clip(self.fused.bounds or (), -(2**31), 2**31 - 1).astype(INDEX_TYPE)
        y = self(ops.IntegerEltwise("max"), y, Tensor.of("low", np.asarray(low)))
        return self(ops.IntegerEltwise("min"), y, Tensor.of("high", np.asarray(high)))

    @property
    def fused(self) -> ops.Activation:
        code = self.options.get("FusedActivationFunction", 0)
        if not 0 <= code < len(FUSED_ACTIVATIONS):
            raise GraphError(
                f"fused activation {code} is none of NONE, RELU, RELU_N1_TO_1 and RELU6"
            )
        activation: ops.Activation = FUSED_ACTIVATIONS[code]
        return activation


Translation = Callable[[OperatorReader], Tensor | list[Tensor]]


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise GraphError(f"there is no axis {axis}")
    return axis % rank


def _holds_sizes(tensor: Tensor) -> bool:
    return tensor.dtype in (np.int32, np.int64) and tensor.size <= _MAX_SHAPE_VALUES


def _narrowed(x: Tensor) -> Tensor:
    """Give a constant of plain integers or truth values the type that layers compute with."""
    if x.constant is None or x.dtype not in HELD_AS_INDEX:
        return x
    values = x.values()
    if not np.array_equal(values, narrow := values.astype(INDEX_TYPE)):
        raise GraphError("it has a constant beyond 32 bits")
    return Tensor.of(x.name, narrow)


def _evaluate(op: ops.Op, inputs: Sequence[Tensor]) -> Array | None:
    """Work out a step on sizes, if it is of the kinds that compute shapes."""
    if math.prod(op.shape(*(tensor.shape for tensor in inputs))) > _MAX_SHAPE_VALUES:
        return None
    values = [tensor.values() for tensor in inputs]
    match op:
        case ops.Slice(starts, sizes, steps):
            axes = zip(starts, sizes, steps, strict=True)
            return values[0][tuple(slice(at, at + size * step, step) for at, size, step in axes)]
        case ops.Concat(axis):
            return np.concatenate(values, axis)
        case ops.Gather(axis):
            return np.asarray(np.take(values[0], values[1], axis))
        case ops.IntegerEltwise(function):
            with np.errstate(divide="raise", over="ignore"):
                return np.asarray(_ARITHMETIC[function](*values))
    return None
