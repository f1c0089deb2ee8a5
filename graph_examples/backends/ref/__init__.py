"""The oracle: plain NumPy operators with float64 sums, one node at a time."""

import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graph_examples.backends.base import Device, Options, Step
from graph_examples.backends.ref import floats, indices, integers, movement
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.passes.decompose import decompose
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory


def kernel_for(node: Node) -> Callable[..., Array] | None:
    """Look up the function that computes a node, from its operator and its types."""
    if isinstance(node.op, ops.Movement):
        return movement.KERNELS.get(type(node.op))
    if type(node.op) in indices.KERNELS:
        return indices.KERNELS[type(node.op)]
    return (floats.KERNELS if _in_floats(node) else integers.KERNELS).get(type(node.op))


def has_kernel(node: Node) -> bool:
    return kernel_for(node) is not None


def _in_floats(node: Node) -> bool:
    return all(tensor.is_float for tensor in (*node.inputs[:1], node.output))


def evaluate(node: Node, inputs: Sequence[Array]) -> Array:
    """Compute one node's output from the values of all its inputs."""
    with np.errstate(all="ignore"):
        return np.array(unrounded(node, inputs), node.output.dtype, order="C")


def unrounded(node: Node, inputs: Sequence[Array]) -> Array:
    """Do the work of `evaluate`, but for giving the result the output's type."""
    kernel = kernel_for(node)
    if kernel is None:
        raise TargetError(f"Target ref has no kernel for '{node.name}' ({node.op.kind}).")
    if _in_floats(node) and not isinstance(node.op, ops.Movement | ops.DetectionOutput):
        inputs = [array.astype(np.float64, copy=False) for array in inputs]
    with np.errstate(all="ignore"):
        return np.asarray(kernel(node, node.op, *inputs)).reshape(node.output.shape)


class RefProgram:
    """Runs a graph as it stands, but for decomposing the operators that have no kernel here."""

    def __init__(self, graph: Graph) -> None:
        graph = decompose(graph, has_kernel)
        largest = max(
            (t.size for node in graph.nodes for t in node.inputs + node.outputs), default=0
        )
        weights = sum(tensor.nbytes for tensor in graph.constants())
        require_memory("This network on ref", weights=weights, tensors=32 * largest)
        self._graph = graph
        self._constants = {tensor: tensor.values() for tensor in graph.constants()}
        self._last_reader = {tensor: node for node in graph.nodes for tensor in node.inputs}

    @property
    def digest(self) -> str:
        return digest(source_digest(), np.__version__)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = self._bind(inputs)
        for node in self._graph.nodes:
            self._advance(node, values)
        return [values[tensor].copy() for tensor in self._graph.outputs]

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        values, steps = self._bind(inputs), []
        for node in self._graph.nodes:
            start = time.perf_counter()
            self._advance(node, values)
            steps.append(
                Step(node.name, f"numpy {node.op.kind}", 1e3 * (time.perf_counter() - start))
            )
        return steps

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        values = self._bind(inputs)
        for node in self._graph.nodes:
            yield node.name, self._advance(node, values)

    def close(self) -> None:
        self._constants.clear()

    def _bind(self, inputs: Sequence[Array]) -> dict[Tensor, Array]:
        return self._constants | dict(zip(self._graph.inputs, inputs, strict=True))

    def compute(self, node: Node, inputs: list[Array]) -> list[Array]:
        """Give each of a node's outputs. A subclass may compute them another way."""
        return [evaluate(node, inputs)]

    def _advance(self, node: Node, values: dict[Tensor, Array]) -> Array:
        results = self.compute(node, [values[tensor] for tensor in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
        for tensor in set(node.inputs).difference(self._graph.outputs):
            if self._last_reader[tensor] is node:
                del values[tensor]
        return values[node.output]


class RefBackend:
    device = Device("NumPy, float64 sums", "cpu", threads=1)

    def supports(self, node: Node) -> bool:
        return has_kernel(node)

    def compile(self, graph: Graph) -> RefProgram:
        return RefProgram(graph)


def open_backend(options: Options) -> RefBackend:
    return RefBackend()
