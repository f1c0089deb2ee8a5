"""UNIDIRECTIONAL_SEQUENCE_LSTM, in floats and in 8 bits.

The 8-bit form has LiteRT's arithmetic to the bit. Its sums are whole numbers that float32 holds
exactly, so a float layer makes them, and the rest is int32.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from graph_examples.formats.tflite.read.reader import OperatorReader
from graph_examples.graph import Array, Constant, Tensor, fixed_lstm, ops
from graph_examples.graph.fixed_lstm import HIGHEST, LOWEST
from graph_examples.graph.fixed_point import Rescale
from graph_examples.graph.ops.base import require
from graph_examples.graph.ops.integer import IntegerArithmetic
from graph_examples.graph.rewrite import Steps

HIDDEN, CELL = 18, 19  # The operands that are variables.
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = 1, 5, 12  # Each is the first of four gates'.
_GATES = (0, 3, 1, 2)  # The file's places of the gates, in the order of `ops.Lstm`.
_EXTRAS = (9, 10, 11, 16, 17, 20, 21, 22, 23)  # Peepholes, a projection and layer norms.
_TANH = 4
_MAX_STEPS = 512
_GATE_BITS = 3  # Before the point, in a gate's sum.
_EXACT_TERMS = 2**24 // (128 * 256)  # So many products of codes add up exactly in float32.


def initial_state(declared: Tensor) -> Tensor:
    """Make a variable's first value, which is zero. An 8-bit hidden state is held as floats."""
    dtype = np.float32 if declared.is_float or declared.quantization else np.int32
    return Tensor.of(declared.name, np.zeros(declared.shape, dtype))


def sequence_lstm(layer: OperatorReader) -> tuple[Tensor, Tensor, Tensor]:
    """Return the result, and the next hidden state and cell."""
    is_plain = not any(map(layer.optional, _EXTRAS)) and layer.inputs[_WEIGHTS] is not None
    require(is_plain, "it has peepholes, a projection, layer norms or no input gate")
    require(layer.options["FusedActivationFunction"] == _TANH, "its activation is not tanh")
    swap = ops.Transpose((0, 1, 2) if layer.options["TimeMajor"] else (1, 0, 2))
    x = layer(swap, layer.x)
    require(x.shape[0] <= _MAX_STEPS, f"it has over {_MAX_STEPS} steps")
    results, hidden, cell = (_in_floats if x.is_float else _in_codes)(layer, x)
    return layer(swap, results), hidden, cell


def _stacked(layer: OperatorReader, first: int) -> Constant:
    parts = [layer.inputs[first + gate].data for gate in _GATES]
    require(len({part.shape for part in parts}) == 1, "its gates differ in size")
    shape = (4 * parts[0].shape[0], *parts[0].shape[1:])
    return Constant.derive("stack", lambda *arrays: np.concatenate(arrays), *parts, shape=shape)


def _in_floats(layer: OperatorReader, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    weights, bias, recurrent = (
        Tensor.of(f"{layer.name}/{first}", _stacked(layer, first))
        for first in (_WEIGHTS, _BIASES, _RECURRENT_WEIGHTS)
    )
    no_bias = Tensor.of(f"{layer.name}/zeros", np.zeros(bias.shape, np.float32))
    op, length = ops.Lstm(cell_clip=layer.options["CellClip"]), x.shape[0]
    rows = layer(op, x, weights, bias, recurrent, no_bias, layer.inputs[HIDDEN], layer.inputs[CELL])
    hidden, cell = (
        layer.reshape(layer.cut(rows, 0, row, 1), rows.shape[1:]) for row in (length - 1, length)
    )
    return layer.cut(rows, 0, 0, length), hidden, cell


def _in_codes(layer: OperatorReader, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    hidden, cell, stored = layer.inputs[HIDDEN], layer.inputs[CELL], layer.operator.inputs[HIDDEN]
    cell_scale, intermediates = layer.options["CellScale"], layer.options["Intermediates"]
    weights = [layer.inputs[place] for place in range(_WEIGHTS, _RECURRENT_WEIGHTS + 4)]
    is_int8 = all(tensor.dtype == np.int8 for tensor in (x, stored, layer.out, *weights))
    require(is_int8 and len(intermediates) == 5, "it is not int8 with five intermediate tensors")
    cell_bits = 15 + round(math.log2(cell_scale))
    require(0 <= cell_bits <= 5, "its cell's range is not from 1 to 32")
    (length, batch, _), size = x.shape, hidden.shape[-1]
    fits = hidden.shape == cell.shape == (batch, size) and weights[0].shape[0] == size
    require(fits and cell.is_index, "its state does not fit its input")
    most = int(min(layer.options["CellClip"] / cell_scale, HIGHEST))
    output = intermediates[4]
    agree = output.zero_point == stored.zero_point == layer.out.zero_point
    require(agree, "its output and its hidden state have different zero points")

    def factors(first: int, operand: Tensor) -> Array:
        scales = np.array([layer.inputs[first + gate].scale for gate in _GATES], np.float32)
        return np.repeat(scales * np.float32(operand.scale) * 2 ** (15 - _GATE_BITS), size)

    whole = _Integers(layer.graph, layer.name)
    codes = layer.real(layer.reshape(x, (length * batch, -1)))
    codes = layer(ops.Activation("round"), layer(ops.Activation("linear", 1 / x.scale), codes))
    driven = whole.products(codes, _stacked(layer, _WEIGHTS))
    driven = whole.apply("add", driven, Tensor.of(f"{layer.name}/bias", _stacked(layer, _BIASES)))
    driven = whole.clamped(whole.rescaled(driven, factors(_WEIGHTS, x)), LOWEST, HIGHEST)
    recurrent, results = _stacked(layer, _RECURRENT_WEIGHTS), []
    for time in range(length):
        step = _Integers(layer.graph, f"{layer.name}/step{time}")
        sums = step.products(hidden, recurrent)
        sums = step.rescaled(sums, factors(_RECURRENT_WEIGHTS, stored))
        sums = step.apply("add", sums, step.cut(driven, 0, time * batch, batch))
        sums = step.clamped(sums, LOWEST, HIGHEST)
        gates = step.looked_up(step.cut(sums, 1, 0, 3 * size), "logistic", _GATE_BITS)
        admit, emit, keep = (step.cut(gates, 1, gate * size, size) for gate in range(3))
        news = step.looked_up(step.cut(sums, 1, 3 * size, size), "tanh", _GATE_BITS)
        news = step.shifted(step.apply("mul", admit, news), 15 + cell_bits)
        cell = step.apply("add", step.shifted(step.apply("mul", keep, cell), 15), news)
        cell = step.clamped(cell, -most, most) if most > 0 else step.clamped(cell, LOWEST, HIGHEST)
        shown = step.apply("mul", emit, step.looked_up(cell, "tanh", cell_bits))
        shown = step.rescaled(shown, np.float32(2.0**-30 / output.scale))
        shown = step.clamped(shown, -128 - output.zero_point, 127 - output.zero_point)
        results.append(hidden := step(ops.Cast("float32"), shown))
    rows = layer.reshape(layer(ops.Concat(0), *results), (length, batch, size))
    reals = layer(ops.Activation("linear", layer.out.scale), rows)
    return layer.like(layer.out, ops.Convert(), reals), hidden, cell


@cache
def _table(function: str, integer_bits: int) -> Constant:
    make = fixed_lstm.tanh_table if function == "tanh" else fixed_lstm.logistic_table
    recipe = f"{function} of Q{integer_bits}"
    return Constant.derive(recipe, lambda: make(integer_bits), shape=(2**16,), dtype=np.int32)


class _Integers(Steps):
    """Fixed-point arithmetic, spelt in int32 steps."""

    def apply(self, function: IntegerArithmetic, x: Tensor, other: Tensor | ArrayLike) -> Tensor:
        if not isinstance(other, Tensor):
            other = Tensor.of(f"{self.name}/constant", np.asarray(other, np.int32))
        return self(ops.IntegerEltwise(function), x, other, label=function)

    def total(self, terms: Sequence[Tensor | ArrayLike], first: Tensor) -> Tensor:
        for term in terms:
            first = self.apply("add", first, term)
        return first

    def clamped(self, x: Tensor, low: ArrayLike, high: ArrayLike) -> Tensor:
        return self.apply("min", self.apply("max", x, low), high)

    def looked_up(self, x: Tensor, function: str, integer_bits: int) -> Tensor:
        table = Tensor.of(function, _table(function, integer_bits))
        return self(ops.Gather(0), table, self.apply("sub", x, LOWEST), label=function)

    def products(self, codes: Tensor, weights: Constant) -> Tensor:
        """Multiply codes less their zero point, which are held as floats, by 8-bit weights."""
        rows, features = weights.shape
        require(features == codes.shape[1], "its weights do not fit its input")
        no_bias, sums = Tensor.of(f"{self.name}/zeros", np.zeros(rows, np.float32)), []
        for start in range(0, features, _EXACT_TERMS):
            count = min(features - start, _EXACT_TERMS)
            part = Tensor.of(f"{self.name}/weights", _columns(weights, start, count))
            dense = self(ops.Dense(), self.cut(codes, 1, start, count), part, no_bias)
            sums.append(self(ops.Cast("int32"), dense))
        return self.total(sums[1:], sums[0])

    def shifted(self, x: Tensor, bits: ArrayLike) -> Tensor:
        """Divide by 2^bits, with ties away from zero."""
        half = np.left_shift(1, bits) >> 1
        nudge = self.clamped(x, -np.minimum(half, 1), 0)
        return self.apply("floor_div", self.total([nudge, half], x), np.left_shift(1, bits))

    def rescaled(self, x: Tensor, factor: ArrayLike) -> Tensor:
        """Do the work of `Rescale.apply` for values of up to 30 bits, in pieces of 15."""
        rescale, unit = Rescale.of(factor), 2**15
        left, right = np.maximum(rescale.exponent, 0), np.maximum(-rescale.exponent, 0)
        require(max(*left, *right) < 30, "its scales are too far apart")
        if left.any():  # What is cut off here is far beyond 16 bits in any case.
            x = self.apply("mul", self.clamped(x, -(2**29 >> left), 2**29 >> left), 1 << left)
        upper, lower = np.divmod(rescale.multiplier, unit)
        high = self.apply("floor_div", self.apply("add", x, unit // 2), unit)
        low = self.apply("sub", x, self.apply("mul", high, unit))
        carry = self.apply("floor_div", self.apply("mul", low, lower), unit)
        # The last term rounds the halving that follows.
        terms = self.apply("mul", high, lower), self.apply("mul", low, upper), unit
        carry = self.apply("floor_div", self.total(terms, carry), unit)
        doubled = self.apply("add", self.apply("mul", high, upper), carry)
        return self.shifted(self.apply("floor_div", doubled, 2), right)


def _columns(weights: Constant, start: int, count: int) -> Constant:
    columns, shape = np.s_[:, start : start + count], (weights.shape[0], count)
    return Constant.derive(str(columns), lambda v: v[columns], weights, shape=shape, dtype="f4")
