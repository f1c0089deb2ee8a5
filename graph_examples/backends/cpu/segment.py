"""One ONNX Runtime session, whose profile and errors speak of our layers."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from graph_examples.backends.base import Step
from graph_examples.backends.cpu.tuned_session import TunedSession, reporting
from graph_examples.formats.onnx.engine import saturates
from graph_examples.formats.onnx.protos import fixed_shape
from graph_examples.formats.onnx.write.translate import translate
from graph_examples.graph import Array, Graph, Node
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory

# ONNX Runtime names a fused node after the nodes or values it replaces, so this tag survives.
_TAG = re.compile(r"<layer (\d+)>")


class Segment:
    """Runs our translation of a graph whose nodes can share one opset."""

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
            timed = self._session.profile(*inputs)
        by_layer: dict[int | None, list[Step]] = {}
        for step in timed:
            tag = _TAG.search(step.layer or "")
            by_layer.setdefault(int(tag[1]) if tag else None, []).append(step)
        for index, node in enumerate(self.graph.nodes):
            own = by_layer.get(index, [])
            kernels = "+".join(list(dict.fromkeys(step.kernel for step in own))[:4])
            milliseconds = sum(step.milliseconds for step in own)
            steps.append(Step(node.name, kernels or "fused or elided", milliseconds))
        steps += [replace(step, layer=None) for step in by_layer.get(None, [])]
        return outputs

    def _explained(self, action: str) -> AbstractContextManager[None]:
        nodes = self.graph.nodes
        return reporting(action, lambda text: _TAG.sub(lambda tag: nodes[int(tag[1])].name, text))


def _tagged(graph: Graph) -> Graph:
    """Name each node and its outputs after its place in the graph."""
    tags = {node.name: f"<layer {index}>" for index, node in enumerate(graph.nodes)}

    def tag(steps: Steps, node: Node) -> Node:
        name = tags[node.name]
        return replace(node, name=name, outputs=tuple(replace(t, name=name) for t in node.outputs))

    return rewrite(graph, [tag], once=True)
