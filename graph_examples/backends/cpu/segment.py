"""One ONNX Runtime session, whose profile and errors speak of our layers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from graph_examples.backends.base import Step
from graph_examples.backends.cpu.tuned_session import TunedSession
from graph_examples.formats.onnx.engine import OrtError, saturates
from graph_examples.formats.onnx.protos import fixed_shape
from graph_examples.formats.onnx.write.translate import translate
from graph_examples.graph import Array, Graph
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory

# ONNX Runtime names a fused node after the nodes or values it replaces, so this tag survives.
_TAG = re.compile(r"<layer (\d+)>")


class Segment:
    def __init__(self, graph: Graph, threads: int) -> None:
        self.graph = graph
        busiest = max(sum(t.nbytes for t in n.inputs + n.outputs) for n in graph.nodes)
        require_memory("This network on cpu", tensors=busiest)
        with self._explained("load"):
            unsigned = set(graph.constants() if saturates() else ())
            translation = translate(_tagged(graph), unsigned_weights=unsigned)
            self._session = TunedSession(translation.model, translation.weights, threads)
        self._fixed = [fixed_shape(v.type) is not None for v in translation.model.graph.output]

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        with self._explained("run"):
            outputs = self._session.run(*inputs)
        for tensor, array, fixed in zip(self.graph.outputs, outputs, self._fixed, strict=True):
            if fixed and array.shape != tensor.shape:
                raise TargetError(
                    f"ONNX Runtime gave '{tensor.name}' the shape {array.shape}, where the ONNX "
                    f"standard gives {tensor.shape}. Check the layer that makes it."
                )
        return outputs

    def profile(self, inputs: Sequence[Array], steps: list[Step]) -> list[Array]:
        """Run, and append a step for each kernel, and one for each layer that needed none."""
        outputs = self.run(inputs)
        with self._explained("profile"):
            events = self._session.profile(*inputs)
        timed: list[tuple[int | None, str, float]] = []
        busy_until = 0
        for event in events:
            # The kernels inside a loop or a branch are already in its time.
            if event["name"].endswith("_kernel_time") and event["ts"] + 1 >= busy_until:
                busy_until = event["ts"] + event["dur"]
                tag = _TAG.search(event["name"])
                timed.append((int(tag[1]) if tag else None, event["args"]["op_name"], event["dur"]))
        for index, node in enumerate(self.graph.nodes):
            own = [(kernel, time) for layer, kernel, time in timed if layer == index]
            kernels = "+".join(list(dict.fromkeys(kernel for kernel, _ in own))[:4])
            milliseconds = sum(time for _, time in own) / 1e3
            steps.append(Step(node.name, kernels or "fused or elided", milliseconds))
        steps += [Step(None, kernel, time / 1e3) for layer, kernel, time in timed if layer is None]
        return outputs

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except OrtError as error:
            cause = _TAG.sub(lambda tag: self.graph.nodes[int(tag[1])].name, str(error))
            raise TargetError(
                f"ONNX Runtime cannot {action} the model: {cause}. "
                "Check the model and its inputs, or upgrade onnxruntime."
            ) from error


def _tagged(graph: Graph) -> Graph:
    tags = {node: f"<layer {index}>" for index, node in enumerate(graph.nodes)}
    ends = {t: replace(t, name=tags[node]) for t, node in graph.producers().items()}
    nodes = [
        replace(
            node,
            name=tags[node],
            inputs=tuple(ends.get(tensor, tensor) for tensor in node.inputs),
            outputs=tuple(ends[tensor] for tensor in node.outputs),
        )
        for node in graph.nodes
    ]
    return Graph(graph.inputs, nodes, [ends[tensor] for tensor in graph.outputs])
