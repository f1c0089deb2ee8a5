"""Converters for LSTM and GRU. Each direction becomes one layer."""

from collections.abc import Callable

import numpy as np

from graph_examples.formats.composites import MAX_RECURRENT_STEPS
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Constant, Shape, Tensor, ops

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _LENGTHS, _HIDDEN, _CELL, _PEEPHOLES = range(1, 8)


def _part(reader: NodeReader, index: int, place: int, shape: Shape) -> Tensor:
    """Take one of the equal parts that lie one after another in a constant input."""
    name = f"{reader.name}/{index}.{place}"
    if not reader.has(index):
        return Tensor.of(name, np.zeros(shape, reader.real().tensor.dtype))
    whole = reader.constant(index)
    part = Constant.derive(
        f"part{place}", lambda v: v.reshape(-1, *shape)[place], whole, shape=shape
    )
    return Tensor.of(name, part)


def _recurrent(
    reader: NodeReader, layer: Callable[[bool], ops.Lstm | ops.Gru], functions: list[bytes]
) -> list[Permuted]:
    directions = _DIRECTIONS[reader.choice("direction", *_DIRECTIONS)]
    reader.choice("activations", functions * len(directions))
    reader.settled("hidden_size", "output_sequence")
    batch_first = reader.choice("layout", 0, 1)
    steps, order = reader.steps, (1, 0, 2) if batch_first else (0, 1, 2)
    x, (_, rows, size) = reader.operand(0, order), reader.constant(_RECURRENT_WEIGHTS).shape
    length, batch, features = x.shape
    need(length <= MAX_RECURRENT_STEPS, f"over {MAX_RECURRENT_STEPS} steps")
    need(not reader.has(_LENGTHS) or np.all(reader.values(_LENGTHS) == length), "sequence_lens")
    need(not (reader.has(_PEEPHOLES) and reader.values(_PEEPHOLES).any()), "peepholes")

    def state(index: int, place: int) -> Tensor:
        if not reader.has(index):
            return _part(reader, index, place, (batch, size))
        return steps.reshape(steps.cut(reader.operand(index, order), 0, place, 1), (batch, size))

    by_direction = []
    for place, reverse in enumerate(directions):
        op = layer(reverse)
        states = (_HIDDEN, _CELL) if isinstance(op, ops.Lstm) else (_HIDDEN,)
        y = reader.add(
            op,
            x,
            _part(reader, _WEIGHTS, place, (rows, features)),
            _part(reader, _BIASES, 2 * place, (rows,)),
            _part(reader, _RECURRENT_WEIGHTS, place, (rows, size)),
            _part(reader, _BIASES, 2 * place + 1, (rows,)),
            *(state(index, place) for index in states),
        )
        sequence = steps.reshape(steps.cut(y, 0, 0, length), (length, 1, batch, size))
        finals = [0 if reverse else length - 1, length][: len(states)]
        by_direction.append([sequence, *(steps.cut(y, 0, final, 1) for final in finals)])
    results = []
    for name, parts in zip(reader.node.output, zip(*by_direction, strict=True), strict=False):
        axis = len(parts[0].shape) - 3  # That of the directions, which the batch follows.
        y = steps(ops.Concat(axis), *parts) if len(parts) > 1 else parts[0]
        result = Permuted.plain(y)
        if batch_first:
            result = result.transposed((2, 0, 1, 3) if axis else order)
        if name:
            results.append(result)
    return results


def _lstm(reader: NodeReader) -> list[Permuted]:
    reader.choice("input_forget", 0)
    return _recurrent(reader, ops.Lstm, [b"Sigmoid", b"Tanh", b"Tanh"])


def _gru(reader: NodeReader) -> list[Permuted]:
    reset_after = bool(reader.attribute("linear_before_reset", 0))
    return _recurrent(reader, lambda reverse: ops.Gru(reverse, reset_after), [b"Sigmoid", b"Tanh"])


CONVERTERS: dict[str, Converter] = {"GRU": _gru, "LSTM": _lstm}
