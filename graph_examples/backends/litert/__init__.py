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
from graph_examples.graph import Array, Graph, Node, Tensor, ops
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


class _Part:
    """A graph as a TFLite file: the one that it was read from, an opaque node's, or our export."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self.inputs, self.outputs, self._fixed = graph.inputs, graph.outputs, False
        self._given, signature = graph.inputs, None
        if (file := graph.file) and isinstance(file.source, bytes):
            content, signature = file.source, file.signature if file.subgraph else None
        elif isinstance(op := (node := graph.nodes[0]).op, ops.Opaque):
            content, signature, self._fixed = op.model, op.signature, not op.varies
            self.inputs = self._given = list(node.inputs)
            self.outputs = list(node.outputs)
        else:
            lowered = lower_for_tflite(graph, ())  # It takes and gives float32 for float16.
            content, self._given = encode(emit(lowered)), lowered.inputs
        shapes = dict(enumerate(tensor.shape for tensor in self._given))
        with _explained("load"):
            self._session = LiteRtSession(content, threads, shapes, signature)

    def run(self, values: dict[Tensor, Array]) -> None:
        """Add its outputs to `values`, which has its inputs."""
        pairs = zip(self.inputs, self._given, strict=True)
        arrays = ((x.values() if x.constant else values[x], given) for x, given in pairs)
        with _explained("run"):
            results = self._session.run([x.astype(t.dtype, copy=False) for x, t in arrays])
        for tensor, array in zip(self.outputs, results, strict=True):
            if self._fixed and array.shape != tensor.shape:
                raise TargetError(
                    f"LiteRT gave '{tensor.name}' the shape {array.shape}, and before that "
                    f"{tensor.shape}. Run the whole file with --target=litert."
                )
            values[tensor] = array.astype(tensor.dtype, copy=False)


class LiteRtProgram:
    """Runs a graph's file, or else each opaque node and each stretch of layers between them."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self._graph = graph
        self._threads = threads
        self.digest = f"LiteRT {litert_version}"
        is_whole = graph.file or not any(isinstance(node.op, ops.Opaque) for node in graph.nodes)
        parts = [graph] if is_whole else graph.split(lambda n: isinstance(n.op, ops.Opaque) and n)
        self._parts = [_Part(part, threads) for part in parts]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = dict(zip(self._graph.inputs, inputs, strict=True))
        for part in self._parts:
            part.run(values)
        return [values[tensor] for tensor in self._graph.outputs]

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
        self._parts.clear()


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
