"""What a bundle is compiled for, and what that gives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from graph_examples.backends.base import Options, Step
from graph_examples.bundle.data_file import Fields
from graph_examples.graph import Array, Graph, Node, Tensor

Architecture = Literal["aarch64", "x86_64"]
TARGETS = ("neon", "cl")


class Place(NamedTuple):
    """Where a tensor lies in a target's memory, in bytes. It is the C's `ge_place`."""

    buffer: int
    offset: int
    rows: int
    row_bytes: int
    pitch: int

    @staticmethod
    def of(tensor: Tensor, buffer: int, offset: int, strides: Sequence[int]) -> "Place":
        rows = math.prod(tensor.shape[:-1])
        if rows == 1 or not tensor.size or strides[-2] * rows == tensor.nbytes:
            return Place(buffer, offset, 1, tensor.nbytes, tensor.nbytes)
        return Place(buffer, offset, rows, tensor.nbytes // rows, strides[-2])


@dataclass(frozen=True, kw_only=True)
class CompiledPart:
    """A graph as a target's C runs it."""

    fields: Fields  # The target's own share of model.bin.
    weights: Array
    places: dict[Tensor, Place]  # Of the inputs and outputs.
    steps: list[Step]  # The rows of a profile, with no times.
    assembly: str = ""
    features: Sequence[str] = ()  # What the processor must have.


class Destination(Protocol):
    """A target on a processor or a GPU that need not be present."""

    @property
    def target(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def architecture(self) -> Architecture: ...

    @property
    def options(self) -> Options: ...

    @property
    def native_half(self) -> bool: ...

    def supports(self, node: Node) -> bool: ...

    def compile(self, graph: Graph) -> CompiledPart:
        """Compile an optimised graph whose nodes are all supported."""
