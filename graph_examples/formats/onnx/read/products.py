"""Converters for products of matrices, and spectra. A constant matrix makes a dense layer."""

import math
from string import ascii_letters

import numpy as np

from graph_examples.formats.onnx.axes import moved_last, natural
from graph_examples.formats.onnx.read.layers import zero_bias
from graph_examples.formats.onnx.read.reader import Converter, NodeReader, Permuted, need
from graph_examples.graph import Constant, Tensor, ops
from graph_examples.graph.ops.gather import take


def _dense(reader: NodeReader, x: Permuted, axis: int, weights: Tensor) -> Permuted:
    order = moved_last(x.order, axis)
    operands = reader.state.arranged(x, order), weights, zero_bias(reader, weights)
    return Permuted(reader.add(ops.Dense(), *operands), order)


def _product(reader: NodeReader, left: Permuted, right: Permuted) -> Permuted:
    """Multiply two stacks of matrices."""
    arranged, rank = reader.state.arranged, len(right.order)
    if right.tensor.constant and rank == 2:
        return _dense(reader, left, len(left.order) - 1, arranged(right, (1, 0)))
    if left.tensor.constant and len(left.order) == 2:
        return _dense(reader, right, rank - 2, arranged(left))
    transposed = right.order.index(rank - 2) > right.order.index(rank - 1)
    second = arranged(right, moved_last(natural(rank), rank - 2) if transposed else None)
    return Permuted.plain(reader.add(ops.MatMul(transposed, "single"), arranged(left), second))


def _mat_mul(reader: NodeReader) -> Permuted:
    left, right = reader.real(0), reader.real(1)
    if len(right.shape) == 1:
        right = reader.reshaped(right, (*right.shape, 1))
    if len(left.shape) == 1 and not (right.tensor.constant and len(right.shape) == 2):
        left = reader.reshaped(left, (1, *left.shape))
    y, shape = _product(reader, left, right), reader.results[0].shape
    return y if y.shape == shape else reader.reshaped(y, shape)


def _scaled(reader: NodeReader, x: Tensor, factor: float) -> Tensor:
    if factor == 1:
        return x
    if x.constant is None:
        return reader.steps(ops.Activation("linear", factor), x)
    return Tensor.of(x.name, Constant.derive(f"×{factor}", lambda v: v * factor, x.constant))


def _gemm(reader: NodeReader) -> Permuted:
    reader.settled("broadcast")
    x = reader.operand(0, (1, 0) if reader.attribute("transA", 0) else (0, 1))
    weights = reader.operand(1, (0, 1) if reader.attribute("transB", 0) else (1, 0))
    weights, outputs = _scaled(reader, weights, reader.attribute("alpha", 1)), weights.shape[:1]
    bias = reader.operand(2) if reader.has(2) else zero_bias(reader, weights)
    bias = _scaled(reader, bias, reader.attribute("beta", 1))
    if weights.constant and bias.constant and math.prod(bias.shape[:-1]) == 1:
        spread = Constant.derive("fill", lambda v: np.resize(v, outputs), bias.data, shape=outputs)
        return Permuted.plain(reader.add(ops.Dense(), x, weights, Tensor.of(bias.name, spread)))
    y = reader.state.arranged(_product(reader, Permuted.plain(x), Permuted(weights, (1, 0))))
    return Permuted.plain(reader.add(ops.Eltwise("add"), y, bias) if reader.has(2) else y)


def _subscripts(reader: NodeReader) -> tuple[list[str], str]:
    """Return a letter for each axis of each operand, and of the result."""
    equation = reader.attribute("equation").replace(" ", "")
    given, arrow, result = equation.partition("->")
    spare = "".join(letter for letter in ascii_letters if letter not in equation)
    terms = given.split(",")
    hidden = [
        len(reader.real(i).order) - len(term.replace("...", "")) for i, term in enumerate(terms)
    ]
    batch = spare[: max(hidden)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    terms = [t.replace("...", batch[len(batch) - n :]) for t, n in zip(terms, hidden, strict=True)]
    plain = len(terms) <= 2 and all(len(set(term)) == len(term) for term in terms)
    need(plain, f"equation={equation}")
    return terms, result.replace("...", batch)


def _einsum(reader: NodeReader) -> Permuted:
    terms, result = _subscripts(reader)
    operands = [reader.real(index) for index in range(len(terms))]
    for index, (term, x) in enumerate(zip(terms, operands, strict=True)):
        shared = result + "".join(terms[:index] + terms[index + 1 :])
        if own := tuple(place for place, axis in enumerate(x.order) if term[axis] not in shared):
            operands[index] = Permuted(reader.add(ops.Reduce("sum", own), x.tensor), x.order)
    sizes = [dict(zip(term, x.shape, strict=True)) for term, x in zip(terms, operands, strict=True)]

    def grouped(index: int, *groups: str) -> Permuted:
        """Give an operand one axis for each group of letters."""
        term, letters = terms[index], "".join(groups)
        order = tuple(map(term.index, [*letters, *(c for c in term if c not in letters)]))
        shape = tuple(math.prod(sizes[index][letter] for letter in group) for group in groups)
        return reader.reshaped(operands[index].transposed(order), shape)

    if len(terms) == 1:
        return grouped(0, *result)
    left, right = terms
    batch = "".join(letter for letter in result if letter in left and letter in right)
    rows = "".join(letter for letter in result if letter not in right)
    columns = "".join(letter for letter in result if letter not in left)
    depth = "".join(letter for letter in left if letter in right and letter not in result)
    y = _product(reader, grouped(0, *batch, rows, depth), grouped(1, *batch, depth, columns))
    letters, shape = batch + rows + columns, reader.results[0].shape
    y = reader.reshaped(y, tuple(shape[result.index(letter)] for letter in letters))
    return y.transposed(tuple(map(letters.index, result)))


def _spectrum(reader: NodeReader, signals: Tensor, length: int, onesided: int) -> Tensor:
    """Transform the last axis, and give each frequency its real and imaginary parts."""
    need(reader.choice("onesided", onesided, 0, 1), "both sides")
    both, rank = reader.add(ops.Fourier(length), signals), len(signals.shape)
    return reader.add(ops.Transpose((*range(rank - 1), rank, rank - 1)), both)


def _dft(reader: NodeReader) -> Permuted:
    shape = reader.real().shape
    need(shape[-1] == 1, "complex input")
    reader.choice("inverse", 0)
    axis = reader.setting("axis", 2, 1 if reader.state.opset < 20 else -2) % len(shape)
    order = (*(other for other in range(len(shape) - 1) if other != axis), axis, len(shape) - 1)
    x = reader.operand(0, order)
    length = reader.values(1).item() if reader.has(1) else shape[axis]
    return Permuted(_spectrum(reader, reader.steps.reshape(x, x.shape[:-1]), length, 0), order)


def _stft(reader: NodeReader) -> Permuted:
    (rows, samples, *parts), steps = reader.real().shape, reader.steps
    need(parts in ([], [1]), "complex input")
    length = reader.permuted(2).tensor.size if reader.has(2) else reader.values(3).item()
    starts = np.arange(reader.results[0].shape[1]) * reader.values(1).item()
    signals = steps.reshape(reader.operand(0), (rows, samples))
    frames = take(steps, signals, 1, starts[:, None] + np.arange(length))
    if reader.has(2):
        frames = steps.combine("mul", frames, reader.operand(2))
    return Permuted.plain(_spectrum(reader, frames, length, 1))


CONVERTERS: dict[str, Converter] = {
    "DFT": _dft,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "MatMul": _mat_mul,
    "STFT": _stft,
}
