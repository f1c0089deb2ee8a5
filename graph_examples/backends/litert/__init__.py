"""LiteRT with XNNPACK: a baseline for any network, and the fallback for a TFLite file."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ai_edge_litert import __version__ as litert_version

from graph_examples.backends.base import Device, Options, Step
from graph_examples.formats.tflite.engine import LITERT_ERRORS, LiteRtSession
from graph_examples.formats.tflite.write.emit import emit
from graph_examples.formats.tflite.write.encode import encode
from graph_examples.formats.tflite.write.lower import lower_for_tflite
from graph_examples.graph import Array, Graph, Node, ops
from graph_examples.support import cpu
from graph_examples.support.errors import InputError, TargetError


@contextmanager
def _explained(action: str) -> Iterator[None]:
    try:
        yield
    except LITERT_ERRORS as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise TargetError(
            f"LiteRT cannot {action} the model: {cause}. "
            "Check the model and its inputs, or upgrade ai-edge-litert."
        ) from error


class LiteRtProgram:
    """A graph as a TFLite file: our export of it, or the file that its one opaque node holds."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        first = graph.nodes[0]
        if isinstance(first.op, ops.Opaque):
            content, self._inputs, self._outputs = first.op.model, graph.inputs, first.outputs
        else:
            lowered = lower_for_tflite(graph, ())  # Its float16 ends have become float32.
            content, self._inputs = encode(emit(lowered)), lowered.inputs
            self._outputs = tuple(graph.outputs)
        shapes = dict(enumerate(tensor.shape for tensor in self._inputs))
        with _explained("load"):
            self._session: LiteRtSession | None = LiteRtSession(content, threads, shapes)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        assert self._session is not None
        pairs = zip(inputs, self._inputs, strict=True)
        with _explained("run"):
            results = self._session.run([x.astype(t.dtype, copy=False) for x, t in pairs])
        values = dict(zip(self._outputs, results, strict=True))
        return [values[t].astype(t.dtype, copy=False) for t in self._graph.outputs]

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        """Time the run as one step, since XNNPACK takes the layers as one."""
        start, nodes = time.perf_counter(), self._graph.nodes
        self.run(inputs)
        span = nodes[0].name if len(nodes) == 1 else f"{nodes[0].name} to {nodes[-1].name}"
        return [Step(span, "LiteRT", 1e3 * (time.perf_counter() - start))]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Run a fresh copy with every layer as an output."""
        nodes = self._graph.nodes
        exposed = Graph(self._graph.inputs, nodes, [node.output for node in nodes])
        outputs = LiteRtProgram(exposed, self._threads).run(inputs)
        return zip((node.name for node in nodes), outputs, strict=True)

    def close(self) -> None:
        self._session = None


class LiteRtBackend:
    def __init__(self, options: Options) -> None:
        driver = f"LiteRT {litert_version} with XNNPACK"
        self.device = Device(cpu.cores()[0].model, "cpu", options.thread_count, driver)

    def supports(self, node: Node) -> bool:
        if isinstance(node.op, ops.Opaque):
            return node.op.runtime == "litert"
        inputs = [tensor for tensor in dict.fromkeys(node.inputs) if tensor.constant is None]
        try:
            lower_for_tflite(Graph(inputs, [node], list(node.outputs)), ())
        except InputError:
            return False
        return True

    def compile(self, graph: Graph) -> LiteRtProgram:
        return LiteRtProgram(graph, self.device.threads)


def open_backend(options: Options) -> LiteRtBackend:
    return LiteRtBackend(options)
