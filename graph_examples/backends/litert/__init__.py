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
    """A graph as a TFLite file: the one that it was read from, or else our export of it."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        self._inputs, self._outputs, signature = graph.inputs, tuple(graph.outputs), None
        if (file := graph.file) and isinstance(file.source, bytes):
            content, signature = file.source, file.signature if file.subgraph else None
        elif isinstance(op := graph.nodes[0].op, ops.Opaque):
            content, signature, self._outputs = op.model, op.signature, graph.nodes[0].outputs
        else:
            lowered = lower_for_tflite(graph, ())  # It takes and gives float32 for float16.
            content, self._inputs = encode(emit(lowered)), lowered.inputs
        self.digest = f"LiteRT {litert_version}"
        shapes = dict(enumerate(tensor.shape for tensor in self._inputs))
        with _explained("load"):
            self._session: LiteRtSession | None = LiteRtSession(content, threads, shapes, signature)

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
        exposed = self._graph.with_outputs(node.output for node in nodes)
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
        try:
            lower_for_tflite(Graph.of_nodes([node], node.outputs), ())
        except InputError:
            return False
        return True

    def compile(self, graph: Graph) -> LiteRtProgram:
        return LiteRtProgram(graph, self.device.threads)


def open_backend(options: Options) -> LiteRtBackend:
    return LiteRtBackend(options)
