"""Makes the input for a model that is given none: one on which a check can fail."""

from dataclasses import replace
from typing import Any

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.fixed_point import to_codes
from graph_examples.graph.guards import input_bounds
from graph_examples.model import feeding
from graph_examples.model.description import Model, Preprocessing
from graph_examples.support.samples import SAMPLE_IMAGE, sample_path

# The strength of each input in turn, for a model that the one before saturates. The last is
# noise even for a picture model, as a detector may find nothing in the photograph.
_GAINS = (1.0, 1 / 16, 1 / 256, 16.0, 1.0)
ATTEMPTS = len(_GAINS)
_NEED_POSITIVE = ("log", "sqrt", "rsqrt", "pow", "reciprocal")


def default_inputs(model: Model, attempt: int = 0) -> list[Array]:
    """Make seeded inputs: a photograph, normal noise, ids from all over their table, or a mask.

    Each further `attempt` has another strength, and other noise.
    """
    arrays, gain = [], _GAINS[attempt % ATTEMPTS]
    places = feeding.picture_inputs(model.graph)
    for index, tensor in enumerate(model.graph.inputs):
        feeding.blank_input(tensor)  # It refuses an input that memory cannot hold.
        if model.preprocessing and index in places and attempt != ATTEMPTS - 1:
            values = tensor.real(_photographs(model, model.preprocessing, index)) * gain
        else:
            values = _noise(model.graph, tensor, np.random.default_rng([index, attempt]), gain)
        values = to_codes(values, tensor) if tensor.quantization else values
        arrays.append(np.asarray(values, tensor.dtype, order="C"))
    return arrays


def _photographs(model: Model, wanted: Preprocessing, place: int) -> Array:
    """Fill a batch with the sample, moved further in each row and input, so that none is alike."""
    from accessors.pictures import read_picture

    if not model.knows_pixels:  # Of the usual ranges, 0..1 is the least likely to overflow.
        model = replace(model, knows_pixels=True, preprocessing=replace(wanted, deviation=(255,)))
    array = feeding.picture_input(model, [read_picture(sample_path(SAMPLE_IMAGE))], place)
    rows = feeding.as_nchw(model.graph, array, place)
    rows[...] = np.roll(rows, feeding.picture_inputs(model.graph).index(place), axis=3)
    for row in range(1, len(rows)):
        rows[row] = np.roll(rows[0], row * max(rows.shape[3] // len(rows), 1), axis=2)
    return array


def _noise(graph: Graph, tensor: Tensor, random: "np.random.Generator", gain: float) -> Array:
    shape = tensor.shape
    if tensor.quantization:
        codes = np.iinfo(tensor.dtype)
        return tensor.real(random.integers(codes.min, codes.max + 1, shape)) * gain
    if shape and ("mask" in tensor.name.lower() or tensor.dtype == bool):
        length = shape[-1]  # A text that fills three quarters of its room.
        return np.broadcast_to(np.arange(length) < length - length // 4, shape)
    if not tensor.is_float:
        count = _id_count(graph, tensor) if tensor.dtype.itemsize > 1 else 128
        return np.asarray(random.integers(0, count, shape))
    noise = np.asarray(gain * random.standard_normal(shape))
    return np.asarray(np.abs(noise)) if _must_be_positive(graph, tensor) else noise


def _readers(graph: Graph, tensor: Tensor, through: Any) -> list[tuple[Node, Tensor]]:
    """List the nodes that read `tensor`, or what nodes of the kinds `through` make of it."""
    reached, readers = {tensor}, []
    for node in graph.nodes:
        for read in reached.intersection(node.inputs):
            readers.append((node, read))
            is_index = isinstance(node.op, ops.Gather) and read is node.inputs[1]
            if isinstance(node.op, through) and not is_index:
                reached.update(node.outputs)
    return readers


def _id_count(graph: Graph, tensor: Tensor) -> int:
    """Find how many ids the tables that an input indexes have. With no table, 0 and 1 are safe."""
    counts = []
    for node, read in _readers(graph, tensor, ops.Movement | ops.Cast | ops.Guard):
        if isinstance(node.op, ops.Gather) and read is node.inputs[1]:
            counts.append(node.inputs[0].shape[node.op.axis])
        elif node.op == ops.Compare("equal"):  # One-hot, against a constant list of the ids.
            counts += [t.shape[-1] for t in node.inputs if t.constant and t.size > 2]
    return min(counts or [2, input_bounds(graph).get(tensor, (0, 1))[1] + 1])


def _must_be_positive(graph: Graph, tensor: Tensor) -> bool:
    """Say whether an input meets a root, a logarithm or the unknown before it meets weights."""
    through = ops.Movement | ops.Convert | ops.Eltwise | ops.Affine | ops.Pool | ops.Reduce
    for node, _ in _readers(graph, tensor, through):
        last = node.op.activation if isinstance(node.op, ops.Eltwise | ops.Affine) else node.op
        if isinstance(last, ops.Opaque) or getattr(last, "function", "") in _NEED_POSITIVE:
            return True
    return False
