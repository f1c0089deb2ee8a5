"""The float graph that a narrow model follows layer for layer, and runs that set them side by side.

A layer has the same name in both graphs, and that is how their values are paired.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graph_examples.graph import Array, Graph, Node, Tensor, ops
from graph_examples.graph.passes import optimize
from graph_examples.graph.rewrite import Steps, rewrite
from graph_examples.graph.verify import graph_pass
from graph_examples.model.default_inputs import default_inputs
from graph_examples.model.description import Model
from graph_examples.model.feeding import retyped_inputs
from graph_examples.quantize.calibration import cache_key
from graph_examples.quantize.dynamic_int8 import suits_dynamic
from graph_examples.quantize.int8 import equalized
from graph_examples.quantize.observation import Samples, Values, exposing, run_for_values
from graph_examples.quantize.retyping import ElementType, Retyper
from graph_examples.runtime.feeds import Feed, in_order
from graph_examples.support.digest import digest, source_digest

_FLOAT = ElementType(np.dtype(np.float32))


def has_float_form(model: Model) -> bool:
    """Test whether a model was converted from float, or is stored in F16."""
    return model.original is not None or model.data_type == "F16"


def float_graph(model: Model) -> Graph:
    """Make the F32 graph with the layers of a narrow model, and the gains that equalising gave."""
    stored = (model.original or model).graph
    if model.data_type.startswith("Q") and not suits_dynamic(model.original or model):
        return equalized(stored, model.calibration)[0]
    return optimize(widened(stored))


def widened(graph: Graph) -> Graph:
    """Make a graph that is stored in F16 compute in F32. Any other comes back as it is."""
    if not any(node.output.dtype == np.float16 for node in graph.nodes):
        return graph
    return _widen(optimize(graph))


@graph_pass
def _widen(graph: Graph) -> Graph:
    retyper = Retyper(graph)

    def retype(node: Node) -> Node:
        if isinstance(node.op, ops.Opaque) or node.output.dtype != np.float16:
            return retyper.kept(node)
        inputs = [
            retyper.read(t, _FLOAT if t.is_float else ElementType(t.dtype, t.quantization))
            for t in node.inputs
        ]
        return retyper.typed(node, inputs, _FLOAT)

    return retyper.apply(retype)


def float_samples(model: Model, inputs: Sequence[Feed]) -> Samples:
    """Restate one run's inputs as the float form takes them.

    With no inputs, give the calibration samples, or else the default input.
    """
    stored = model.original or model
    if inputs:
        return [retyped_inputs(in_order(model.graph.inputs, inputs), model.graph, stored.graph)]
    return model.calibration if len(model.calibration) else [default_inputs(stored)]


def comparison_key(model: Model, inputs: Sequence[Feed]) -> str:
    """Digest all that a comparison on `float_samples` rests on. No weight or picture is read."""
    stored = model.original or model
    given = [*model.calibration, *(float_samples(model, inputs) if inputs else ())]
    return digest(
        cache_key(given) if given else source_digest(),
        f"{len(model.calibration)} {stored.preprocessing}",
        stored.graph.fingerprint(),
        model.graph.fingerprint(),
        *(node.name for node in model.graph.nodes),
        *(tensor.name for tensor in stored.graph.outputs),
    )


def paired_values(wide: Graph, narrowed: Graph, layers: Mapping[str, Array]) -> Values:
    """Key the real numbers that the layers of `narrowed` made by the tensors of `wide`."""
    narrow = {node.name: node.output for node in narrowed.nodes if node.name in layers}
    return {
        node.output: narrow[node.name].real(layers[node.name]).astype(node.output.dtype, copy=False)
        for node in wide.nodes
        if node.name in narrow and narrow[node.name].shape == node.output.shape
    }


class LayersApart:
    """Runs the layers of a float graph on given values of the `cut` tensors, not on its own.

    What a narrow layer made, less what its float form makes of the same inputs, is its own error.
    """

    def __init__(self, wide: Graph, cut: Iterable[Tensor]) -> None:
        self._cut = list(cut)
        given = {tensor: replace(tensor) for tensor in self._cut}

        def read_given(steps: Steps, node: Node) -> Node:
            return replace(node, inputs=tuple(given.get(t, t) for t in node.inputs))

        apart = Graph([*wide.inputs, *given.values()], wide.nodes)
        self.session = exposing(rewrite(apart, [read_given], once=True), wide.producers(), "cpu")

    def run(self, inputs: Sequence[Array], narrow: Values) -> Values:
        """Return what each layer makes of `inputs` and of the `narrow` values before it."""
        return run_for_values(self.session, [*inputs, *(narrow[t] for t in self._cut)])
