"""Reads the outputs that a run should give from a file, and guesses why they do not match."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from accessors import compare
from accessors.arrays import bind_arrays, check_shape, check_type
from graph_examples.check.rounding import Arithmetic
from graph_examples.check.verdict import Verdict
from graph_examples.graph import Array, Graph, Tensor, ops
from graph_examples.graph.lengths import open_axes, open_outputs, output_lengths
from graph_examples.graph.origins import Origin, origins
from graph_examples.graph.tensor import TO_NCHW
from graph_examples.model.description import Model
from graph_examples.support.errors import InputError
from graph_examples.support.options import option_name

_NEAR = 0.5  # The relative L2 error of outputs that are wrong, but not unrelated.
_EXPLAINED = 0.05  # A cause must leave no more than this share of the error.


@dataclass(frozen=True)
class Reference:
    """The outputs that a run should give, and the name of the file or the target that gave them."""

    name: str
    arrays: Sequence[Array]
    is_packaged: bool = False  # An nnpackage's own test, of the model as it is stored.
    arithmetic: Arithmetic | None = None  # That of the target. Nobody knows a file's.
    rows: int | None = None  # How many pictures of a folder it has a row for.
    note: str | None = None  # What was done to the file's values.
    preprocessing: str | None = None  # Ours, in words.


def read_reference(
    path: str, model: Model, *, rows: int | None = None, may_be_nhwc: bool = False
) -> Reference:
    """Read a .npy, .npz or .h5 file for a model in its final type.

    `rows` is the number of pictures, if the file has a row for each of a folder's.
    """
    from graph_examples.formats.hdf5 import is_hdf5, read_tensors

    graph, found, note = model.graph, origins(model.graph), None
    if is_hdf5(path) and os.path.exists(path):
        axes = open_axes(graph)
        arrays = read_tensors(path, [replace(t, open_axes=axes[t]) for t in graph.outputs])
    else:
        names, aliases = [t.name for t in graph.outputs], [t.alias for t in graph.outputs]
        arrays = bind_arrays(path, names, aliases)
    if may_be_nhwc and arrays[0].ndim > 2 and arrays[0].shape[-1:] == graph.outputs[0].shape[1:2]:
        arrays[0] = arrays[0].reshape(-1, *arrays[0].shape[-3:]).transpose(TO_NCHW)
    sized_by_data, lengths = open_outputs(graph), output_lengths(graph)
    for index, (tensor, array) in enumerate(zip(graph.outputs, arrays, strict=True)):
        if tensor in lengths and not rows:
            array = arrays[index] = _as_list(array, tensor, lengths[tensor].axis, path)
        elif tensor not in sized_by_data:
            _check_shape(array, (rows, *tensor.shape[1:]) if rows else tensor.shape, path)
        if not (tensor.quantization and array.dtype.kind == "f"):
            check_type(array.dtype, tensor.dtype, path)
        if axis := _logits_axis(tensor, found[tensor], array):
            arrays[index] = _softmax(array, axis)
            note = f"{path} holds logits, so it was given the softmax that ends the model."
    preprocessing = str(model.preprocessing) if model.preprocessing else None
    return Reference(path, arrays, rows=rows, note=note, preprocessing=preprocessing)


def likely_cause(
    reference: Reference, graph: Graph, outputs: Sequence[Array], verdict: Verdict, agrees: bool
) -> str:
    """Say why outputs miss their reference. `agrees` says that they match those of `ref`."""
    if not agrees:
        check = option_name("compare_with", "ref")
        return f"The outputs differ from those of ref too. Find the layer with {check}."
    index = next(i for i, match in enumerate(verdict.matches) if not match.result.passed)
    tensor, theirs = graph.outputs[index], reference.arrays[index]
    theirs = (theirs if theirs.dtype.kind == "f" else tensor.real(theirs)).astype(np.float64)
    if outputs[index].size != theirs.size:
        return f"The reference has shape {theirs.shape}, and the output {outputs[index].shape}."
    ours = tensor.real(outputs[index]).astype(np.float64).reshape(theirs.shape)
    error = verdict.matches[index].result.relative_l2
    with np.errstate(all="ignore"):
        for cause, changed in _slips(ours.squeeze(), theirs.squeeze()):
            if compare(changed.ravel(), theirs.ravel()).relative_l2 < _EXPLAINED * min(error, 1):
                return f"The reference matches {cause}."
    start = "The outputs agree with those of ref"
    if error < _NEAR and reference.preprocessing:
        return (
            f"{start}, and the reference is only near, so its preprocessing probably differs. "
            f"Ours is: {reference.preprocessing}."
        )
    return f"{start}, so check that the reference is of the same input, weights and type."


def _slips(ours: Array, theirs: Array) -> Iterator[tuple[str, Array]]:
    """Yield the usual slips in making a reference, each with what it would make of our output."""
    if ours.size < 4 or ours.ndim > 4:
        return
    for order in list(permutations(range(ours.ndim)))[1:]:
        yield "once transposed: check the order of its axes", ours.transpose(order)
    for shift in (1, -1):
        yield "once shifted by one class: one side has a background class", np.roll(ours, shift, -1)
    yield "the softmax of our output, which holds logits", _softmax(ours, -1)
    if (theirs == np.rint(theirs)).all():
        scale = np.cov(ours.ravel(), theirs.ravel())[0, 1] / ours.var(ddof=1)
        zero = theirs.mean() - scale * ours.mean()
        cause = f"once dequantised, with a scale of {1 / scale:.3g} and a zero point of {zero:.0f}"
        yield cause, scale * ours + zero


def _check_shape(array: Array, shape: tuple[int, ...], path: str) -> None:
    if len(shape) == 2 and array.size in (shape[0] * (shape[1] - 1), shape[0] * (shape[1] + 1)):
        raise InputError(
            f"{path} has shape {array.shape}, but {shape} is needed. One side probably has a "
            "background class, which comes first: leave it out, or check the variant."
        )
    check_shape(array.shape, shape, path)


def _as_list(array: Array, tensor: Tensor, axis: int, path: str) -> Array:
    """Give an array the shape of an output whose `axis` may be shorter."""
    shape, from_end = list(tensor.shape), axis - len(tensor.shape)
    if array.ndim >= -from_end:
        shape[axis] = min(shape[axis], array.shape[from_end])
    check_shape(array.shape, tuple(shape), path)
    return array.reshape(shape)


def _logits_axis(tensor: Tensor, origin: Origin, array: Array) -> int | None:
    """Find the classes' axis, from the end, if a softmax's reference holds logits."""
    node, *others = origin.makers
    if others or not node or node.op != ops.Softmax() or (array == np.rint(array)).all():
        return None
    axes = [a for a in range(-array.ndim, 0) if array.shape[a] == node.output.shape[-1]]
    if not axes or not (array.min() < -0.01 or array.max() > 1.5):
        return None
    return -3 if tensor.layout == "NCHW" and -3 in axes else axes[-1]


def _softmax(logits: Array, axis: int) -> Array:
    terms = np.exp(logits.astype(np.float64) - logits.max(axis, keepdims=True))
    return np.asarray(terms / terms.sum(axis, keepdims=True))
