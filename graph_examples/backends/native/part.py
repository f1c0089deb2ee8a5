"""A compiled model in the form that a bundle's C reads."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graph_examples.backends.base import Step
from graph_examples.backends.compiler import Compiled, TensorPlace
from graph_examples.backends.native.data_file import Fields
from graph_examples.graph import Array, Tensor


class Place(NamedTuple):
    """Where a tensor lies in a target's memory, in bytes. It is the C's `ge_place`."""

    buffer: int
    offset: int
    rows: int
    row_bytes: int
    pitch: int

    @staticmethod
    def of(place: TensorPlace) -> "Place":
        rows = math.prod(place.shape[:-1])
        size = math.prod(place.shape) * np.dtype(place.dtype).itemsize
        if rows == 1 or not size or place.strides[-2] * rows == size:
            return Place(place.buffer, place.offset, 1, size, size)
        return Place(place.buffer, place.offset, rows, size // rows, place.strides[-2])


@dataclass(frozen=True, kw_only=True)
class CompiledPart:
    """A graph as a target's C runs it."""

    fields: Fields  # The target's own share of model.bin.
    weights: Array
    places: dict[Tensor, Place]  # Of the inputs and outputs.
    steps: list[Step]  # The rows of a profile, with no times.
    stops: list[int]  # For each layer, where the C's `compute_part` must stop to have run it.
    assembly: str = ""
    features: Sequence[str] = ()  # What the processor must have.


def input_and_output_places(compiled: Compiled) -> dict[Tensor, Place]:
    tensors = compiled.graph.inputs + compiled.graph.outputs
    return dict(zip(tensors, map(Place.of, [*compiled.inputs, *compiled.outputs]), strict=True))


def layer_steps(compiled: Compiled) -> list[Step]:
    layers = zip(compiled.graph.nodes, compiled.layers, strict=True)
    return [Step(node.name, layer.kernel, 0) for node, layer in layers]
