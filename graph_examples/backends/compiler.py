"""Compiling with no device: the seam that `neon` and `cl` share.

A `Compiler` knows what it compiles for, which need not be present. What it gives is a value that
this machine loads, `kernels` prints, a bundle holds or a board is sent.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from graph_examples.backends.base import Options
from graph_examples.graph import Array, Graph, Node, Tensor

if TYPE_CHECKING:
    from graph_examples.backends.cl.compiler import ClCompiler
    from graph_examples.backends.neon import NeonCompiler

Architecture = Literal["aarch64", "x86_64"]
COMPILED_TARGETS = ("neon", "cl")


class TensorPlace(NamedTuple):
    """Where a tensor lies in one of a model's buffers. The offset and the strides are in bytes."""

    offset: int
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: str  # 8-bit codes may be held with the other sign than their tensor's.
    buffer: int = 0

    @property
    def span(self) -> int:
        """The bytes from the first element to the end of the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return sum((size - 1) * stride for size, stride in steps) + np.dtype(self.dtype).itemsize

    def within(self, buffer: Array) -> Array:
        """View the elements in the whole of their buffer."""
        return np.ndarray(self.shape, self.dtype, buffer.data, self.offset, self.strides)

    def read(self, span: Array, tensor: Tensor) -> Array:
        """Copy the tensor's values out of bytes that begin at its first element."""
        if not tensor.size:
            return np.empty(self.shape, tensor.dtype)
        values = np.ndarray(self.shape, self.dtype, span.data, 0, self.strides).copy()
        if values.dtype == tensor.dtype:
            return values
        return (values.view(np.uint8) ^ 0x80).view(tensor.dtype)


class Layer(Protocol):
    """How one node of a compiled graph runs."""

    @property
    def kernel(self) -> str:
        """What a profile calls its code."""

    @property
    def output(self) -> TensorPlace | None:
        """Where its result lies once it has run, or None if fusion keeps that out of memory."""


class SourceFile(NamedTuple):
    """A kernel's text, with the layers that use it if it belongs to certain ones."""

    text: str
    layers: Sequence[str] = ()


class Compiled(Protocol):
    """A graph's code, its calls, and the places of its tensors."""

    @property
    def graph(self) -> Graph:
        """The graph as the target has restated it. `layers` has an entry for each of its nodes."""

    @property
    def layers(self) -> Sequence[Layer]: ...

    @property
    def inputs(self) -> Sequence[TensorPlace]: ...

    @property
    def outputs(self) -> Sequence[TensorPlace]: ...

    def packed_weights(self) -> Array:
        """Return the bytes that the kernels read their constants from."""

    def listing(self) -> dict[str, SourceFile]:
        """Return each distinct kernel, as assembly or OpenCL C, by its file's name."""

    def traceable(self) -> "Compiled":
        """Return a model in which every layer's output reaches memory: this one, if it does."""


class Compiler(Protocol):
    """A target on a certain processor or GPU, which `name` names."""

    @property
    def target(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def architecture(self) -> Architecture: ...

    @property
    def options(self) -> Options: ...

    @property
    def native_half(self) -> bool:
        """Whether F16 is multiplied in half precision, and not only stored so."""

    def supports(self, node: Node) -> bool: ...

    def compile(self, graph: Graph) -> Compiled:
        """Compile an optimised graph whose nodes are all supported."""


def compiler_class(target: str) -> "type[NeonCompiler | ClCompiler]":
    """Import the compiler of one of `COMPILED_TARGETS`. Its `supports` needs no instance."""
    if target == "cl":
        from graph_examples.backends.cl.compiler import ClCompiler

        return ClCompiler
    from graph_examples.backends.neon import NeonCompiler

    return NeonCompiler


def compiler_for(
    target: str, options: Options, machine: str = "host", gpu: str | None = None
) -> Compiler:
    """Make the compiler for a named processor or GPU, or else for this machine's."""
    return compiler_class(target).named(options, machine, gpu)
