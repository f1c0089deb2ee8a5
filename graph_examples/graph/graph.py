"""Nodes, and the graph that keeps them in running order."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graph_examples.graph import ops
from graph_examples.graph.tensor import Layout, Quantization, Shape, Tensor
from graph_examples.support.digest import digest
from graph_examples.support.errors import GraphError


@dataclass(frozen=True, eq=False)
class Node:
    """One layer. `fused` names the layers that passes have merged into it."""

    name: str
    op: ops.Op
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    fused: tuple[str, ...] = ()

    @property
    def output(self) -> Tensor:
        """The first output, which is the only one of all but opaque nodes."""
        return self.outputs[0]

    @property
    def operands(self) -> dict[str, Tensor]:
        """The inputs by their names. A repeated operand's entry is the first of its tensors."""
        return {o.name: x for o, x in zip(self.op.operands, self.inputs, strict=False)}

    def operand(self, name: str) -> Tensor:
        """Return the input that the operator calls `name`."""
        return self.operands[name]

    @property
    def residual(self) -> Tensor | None:
        """The tensor that the layer adds before its activation, if it has fused one."""
        return self.operands.get("residual")

    def with_operands(self, **changes: Tensor | None) -> "Node":
        """Return a copy with the named inputs replaced. None leaves an optional one out."""
        operands = self.operands | changes
        inputs = [operands.pop(operand.name, None) for operand in self.op.operands]
        if operands:
            raise GraphError(f"Operator {self.op.kind} has no operand '{min(operands)}'.")
        return replace(self, inputs=(*filter(None, inputs), *self.inputs[len(inputs) :]))

    @property
    def flops(self) -> int:
        return self.op.flops(self)


class Resizing(NamedTuple):
    """How a model takes other shapes: each input's open axes, and the graph for any shapes.

    None stands for an input whose very rank is open.
    """

    open_axes: Sequence[Sequence[int] | None]
    graph_for: Callable[[Sequence[Shape]], "Graph"]


class TensorNote(NamedTuple):
    """What TFLite's own metadata says of an input or an output."""

    name: str
    is_picture: bool
    channels: int | None  # Of a picture's colour space.
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    labels: tuple[str, ...]
    box_order: tuple[int, ...]  # Of boxes: the columns of the left, top, right and bottom.
    has_score_calibration: bool


@dataclass(frozen=True)
class ModelFile:
    """The file that a graph was read from, which its format's own runtime runs as it is."""

    runtime: Literal["cpu", "litert"]
    source: bytes | str = field(repr=False)  # Its content, or the path of an ONNX file.
    stamp: tuple[int, int] | None = None  # That path's size and time, when it was read.
    signatures: tuple[str, ...] = ()
    signature: str | None = None  # The one that the graph is.
    subgraph: int = 0  # That signature's.
    differs: str = ""  # Why the runtime computes something else than the graph does, if it does.
    fixed_inputs: Mapping[int, Tensor] = field(default_factory=dict)  # By their places in the file.
    resizing: Resizing | None = None
    input_notes: tuple[TensorNote, ...] = ()  # One for each of the graph's inputs, or none.
    output_notes: tuple[TensorNote, ...] = ()

    @staticmethod
    def stamp_of(path: str | os.PathLike[str]) -> tuple[int, int]:
        """Return what changes whenever a file is written."""
        status = os.stat(path)
        return status.st_size, status.st_mtime_ns


Supports = Callable[[Node], bool]  # Whether a target or a format takes a node as it is.


@dataclass(eq=False)
class Graph:
    """A model as nodes in running order, each with a name that is unique in the graph.

    `metadata` is the text that a file carries beside it. Passes drop it. Only the graph that a
    reader returns has a `file`: no copy does, not even one by `dataclasses.replace`.
    """

    inputs: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    file: ModelFile | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._names = {node.name for node in self.nodes}
        self._counts: dict[str, int] = {}  # The last number that each wanted name was given.

    def add_input(
        self,
        name: str,
        shape: Shape,
        dtype: DTypeLike = np.float32,
        quantization: Quantization | None = None,
        layout: Layout | None = None,
    ) -> Tensor:
        self.inputs.append(Tensor(name, shape, np.dtype(dtype), quantization, layout=layout))
        return self.inputs[-1]

    def add(
        self,
        op: ops.Op,
        *inputs: Tensor,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        quantization: Quantization | None = None,
        layout: Layout | None = None,
    ) -> Tensor:
        """Append a node and return its output, which by default is typed like its first input."""
        name = self.unique_name(name or op.kind)
        output_type = inputs[0].dtype if dtype is None else np.dtype(dtype)
        if (plain := op.plain_output()) is not None:
            output_type = plain
        elif output_type.kind != "f":
            fixed = op.fixed_quantization(output_type)
            quantization = quantization or fixed or inputs[0].quantization
        try:
            op.operands_of(len(inputs))
            shape = op.shape(*(tensor.shape for tensor in inputs))
            if min(shape, default=1) < 1 or not all(tensor.size for tensor in inputs):
                raise GraphError("a tensor would be empty")
            output = Tensor(name, shape, output_type, quantization, layout=layout)
            op.check_types(inputs, output)
        except (ValueError, IndexError) as error:
            given = ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in inputs)
            cause = error if isinstance(error, GraphError) else "their number or shapes are wrong"
            raise GraphError(
                f"Layer '{name}' ({op.kind}) cannot take {given}: {str(cause).rstrip('.')}."
            ) from error
        self.nodes.append(Node(name, op, inputs, (output,)))
        return output

    def add_opaque(
        self, op: ops.Opaque, inputs: Sequence[Tensor], outputs: Sequence[Tensor], name: str
    ) -> None:
        self.nodes.append(Node(self.unique_name(name), op, tuple(inputs), tuple(outputs)))

    def unique_name(self, wanted: str) -> str:
        """Reserve `wanted` as a node's name, with a number after it if it is taken."""
        name, count = wanted, self._counts.get(wanted, 1)
        while name in self._names:
            count += 1
            name = f"{wanted}_{count}"
        self._names.add(name)
        self._counts[wanted] = count
        return name

    def with_nodes(self, nodes: Iterable[Node]) -> "Graph":
        """Return a graph with the same inputs and outputs."""
        return Graph(list(self.inputs), list(nodes), list(self.outputs))

    def with_outputs(self, outputs: Iterable[Tensor]) -> "Graph":
        """Return a graph with the same inputs and nodes, which gives these tensors."""
        return Graph(list(self.inputs), list(self.nodes), list(outputs))

    @staticmethod
    def of_nodes(nodes: Sequence[Node], outputs: Iterable[Tensor]) -> "Graph":
        """Make a graph of some nodes. Its inputs are the variables that they read from outside."""
        made = {tensor for node in nodes for tensor in node.outputs}
        read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
        inputs = [tensor for tensor in read if tensor not in made and tensor.constant is None]
        return Graph(inputs, list(nodes), list(outputs))

    def split(self, key: Callable[[Node], object]) -> list["Graph"]:
        """Cut the graph wherever `key` changes. A part gives what later ones read, and outputs."""
        consumers, given, parts = self.consumers(), set(self.outputs), []
        for _, run in groupby(self.nodes, key):
            inside = set(nodes := list(run))
            made = (tensor for node in nodes for tensor in node.outputs)
            outputs = [t for t in made if t in given or not inside.issuperset(consumers.get(t, ()))]
            parts.append(Graph.of_nodes(nodes, outputs))
        return parts

    def producers(self) -> dict[Tensor, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def consumers(self) -> dict[Tensor, list[Node]]:
        """Return the readers of each tensor that has any, once for each time they read it."""
        readers: dict[Tensor, list[Node]] = {}
        for node in self.nodes:
            for tensor in node.inputs:
                readers.setdefault(tensor, []).append(node)
        return readers

    def constants(self) -> list[Tensor]:
        read = [*(tensor for node in self.nodes for tensor in node.inputs), *self.outputs]
        return [tensor for tensor in dict.fromkeys(read) if tensor.constant]

    @property
    def flops(self) -> int:
        return sum(node.flops for node in self.nodes)

    def fingerprint(self) -> str:
        """Return a digest of everything that decides the outputs, names apart."""
        numbers: dict[Tensor, int] = {}

        def describe(tensors: Iterable[Tensor]) -> str:
            return ";".join(
                f"{numbers.setdefault(t, len(numbers))}{t.shape}{t.dtype.str}{t.quantization}"
                f"{t.constant and t.constant.digest}"
                for t in tensors
            )

        parts: list[str | bytes] = [describe(self.inputs)]
        for node in self.nodes:
            parts += [repr(node.op), describe(node.inputs + node.outputs)]
            if isinstance(node.op, ops.Opaque):
                parts.append(node.op.model)
            elif isinstance(node.op, ops.Activation) and node.op.points:
                parts.append(repr(node.op.points))
        return digest(*parts, describe(self.outputs))
