"""Keeps what the passes make of a graph, so that a warm start neither imports nor runs them.

An entry refers to the source graph's own nodes and tensors by number, and holds no constant's
values. If a derived constant is loaded after all, the passes run then.
"""

import io
import pickle
from functools import cached_property
from typing import Any

from graph_examples.graph.constant import Array, Constant
from graph_examples.graph.graph import Graph, Node, Supports
from graph_examples.graph.passes import optimize
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest

_CACHE_KIND = "optimised-graphs"
_LEAST_NODES = 8  # A few layers are not worth an entry.


def optimize_cached(graph: Graph, supports: Supports) -> Graph:
    """Return what `optimize` would, from the cache if `supports` still gives the same answers."""
    if len(graph.nodes) < _LEAST_NODES:
        return optimize(graph, supports=supports)
    entry = _Entry(graph, supports)
    if (content := cache.load(_CACHE_KIND, entry.key)) is not None:
        answers, *fields = entry.decode(content)
        if all(supports(node) == answer for node, answer in answers.items()):
            return Graph(*fields)
    result, answers = entry.computed
    cache.store(
        _CACHE_KIND, entry.key, entry.encode([answers, result.inputs, result.nodes, result.outputs])
    )
    return result


class _Entry:
    def __init__(self, graph: Graph, supports: Supports) -> None:
        self._graph, self._supports = graph.with_nodes(graph.nodes), supports
        inner = (tensor for node in graph.nodes for tensor in node.inputs + node.outputs)
        tensors = [*dict.fromkeys([*graph.inputs, *inner, *graph.outputs])]
        constants = (tensor.constant for tensor in tensors if tensor.constant)
        self._shared = [*graph.nodes, *(node.op for node in graph.nodes), *tensors, *constants]
        names = [(n.name, n.fused) for n in graph.nodes], [(t.name, t.layout) for t in tensors]
        # Targets that decompose different layers get entries of their own.
        whole = [node.op.primitive or supports(node) for node in graph.nodes]
        self.key = digest(graph.fingerprint(), repr((names, whole)), source_digest())

    @cached_property
    def computed(self) -> tuple[Graph, dict[Node, bool]]:
        """The optimised graph, and all that the passes asked of the target."""
        answers: dict[Node, bool] = {}

        def supports(node: Node) -> bool:
            return answers.setdefault(node, self._supports(node))

        return optimize(self._graph, supports=supports), answers

    def encode(self, value: object) -> bytes:
        numbers = {id(each): number for number, each in enumerate(self._shared)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, each: object) -> object:
                if isinstance(each, Constant) and id(each) not in numbers:
                    return each.shape, each.dtype, each.digest
                return numbers.get(id(each))

        Pickler(file := io.BytesIO()).dump(value)
        return file.getvalue()

    def decode(self, content: memoryview) -> Any:
        shared, load = self._shared, self._load

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, reference: Any) -> object:
                if isinstance(reference, int):
                    return shared[reference]
                shape, dtype, key = reference
                return Constant(shape, dtype, key, lambda: load(key))

        return Unpickler(io.BytesIO(content)).load()

    def _load(self, key: str) -> Array:
        return self._constants[key].load()

    @cached_property
    def _constants(self) -> dict[str, Constant]:
        result, answers = self.computed
        tensors = [*result.constants(), *(x for node in answers for x in node.inputs)]
        return {tensor.constant.digest: tensor.constant for tensor in tensors if tensor.constant}
