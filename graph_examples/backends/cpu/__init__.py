"""ONNX Runtime: the portable fallback, and the baseline for an ONNX file."""

from collections.abc import Callable, Iterator, Sequence

from graph_examples.backends.base import Device, Options, Step
from graph_examples.backends.cpu.file_program import FileProgram
from graph_examples.backends.cpu.segment import Segment
from graph_examples.formats.onnx.engine import runtime
from graph_examples.formats.onnx.write.opaque import opset_of
from graph_examples.formats.onnx.write.translate import OLDEST_OPSET, has_writer
from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.support import cpu


def _split(graph: Graph) -> list[Graph]:
    """Cut the graph around opaque nodes whose opset is too old to share a model with the rest."""

    def is_old(node: Node) -> bool:
        return isinstance(node.op, ops.Opaque) and opset_of(node.op) < OLDEST_OPSET

    return graph.split(is_old)


class CpuProgram:
    """Runs our ONNX translation of a graph."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        self.digest = f"ONNX Runtime {runtime().__version__}"
        self._segments = [Segment(part, threads) for part in _split(graph)]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = self._through(self._segments, inputs, Segment.run)
        return [values[tensor] for tensor in self._graph.outputs]

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        steps: list[Step] = []
        self._through(self._segments, inputs, lambda segment, given: segment.profile(given, steps))
        return steps

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Run with every layer as an output, which keeps ONNX Runtime from fusing them."""
        nodes = self._graph.nodes
        exposed = self._graph.with_outputs(node.output for node in nodes)
        segments = [Segment(part, self._threads) for part in _split(exposed)]
        values = self._through(segments, inputs, Segment.run)
        return ((node.name, values[node.output]) for node in nodes)

    def close(self) -> None:
        self._segments.clear()

    def _through(
        self,
        segments: list[Segment],
        inputs: Sequence[Array],
        run: Callable[[Segment, list[Array]], list[Array]],
    ) -> dict[Tensor, Array]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        for segment in segments:
            results = run(segment, [values[tensor] for tensor in segment.graph.inputs])
            values.update(zip(segment.graph.outputs, results, strict=True))
        return values


class CpuBackend:
    def __init__(self, options: Options) -> None:
        driver = f"ONNX Runtime {runtime().__version__}"
        self.device = Device(cpu.cores()[0].model, "cpu", options.thread_count, driver)

    def supports(self, node: Node) -> bool:
        if isinstance(node.op, ops.Opaque):
            return node.op.runtime == "cpu"
        return has_writer(node) or bool(ops.dynamic_span(node.op))  # Which `translate` spells out.

    def compile(self, graph: Graph) -> CpuProgram | FileProgram:
        if graph.file and graph.file.runtime == "cpu":
            return FileProgram(graph.file, self.device.threads)
        return CpuProgram(graph, self.device.threads)


def open_backend(options: Options) -> CpuBackend:
    return CpuBackend(options)
