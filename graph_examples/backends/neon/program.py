"""A graph ready to run here: its compiled model, from the cache if it can be, once loaded."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from graph_examples.backends.base import Step
from graph_examples.backends.neon import operators
from graph_examples.backends.neon.compiled import CompiledModel
from graph_examples.backends.neon.loader import LoadedModel
from graph_examples.backends.neon.settings import CompileSettings
from graph_examples.graph import Array, Graph
from graph_examples.support.digest import digest, source_digest


def _compiled(graph: Graph, settings: CompileSettings) -> CompiledModel:
    key = digest(graph.fingerprint(), repr(settings), source_digest())
    if (model := CompiledModel.cached(key)) is None:
        from graph_examples.backends.neon.compiler import compile_graph

        model = compile_graph(graph, settings)
        model.store(key)
    return model


class NeonProgram:
    def __init__(self, graph: Graph, settings: CompileSettings) -> None:
        self._graph, self._settings = operators.rewrite(graph), settings
        self._model = _compiled(self._graph, settings)
        self._loaded = LoadedModel(self._model)
        self._twin: NeonProgram | None = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._loaded.run(inputs)

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        started = time.monotonic_ns()
        self._loaded.copy_in(inputs)
        launched = time.monotonic_ns()
        self._loaded.threads.run(0, self._model.table.step_count, profiling=True)
        returned = time.monotonic_ns()
        self._loaded.copy_out()
        copied = time.monotonic_ns()
        return [
            Step(None, "copy in", (launched - started) / 1e6),
            *self._layer_times(launched),
            Step(None, "copy out", (copied - returned) / 1e6),
        ]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Yield each node's output. Rows that only pass through a ring come from a twin program."""
        layers, twin = self._model.nodes, None
        if not all(layer.output for layer in layers):
            settings = replace(self._settings, keeps_rows=True)
            self._twin = self._twin or NeonProgram(self._graph, settings)
            twin = self._twin.trace(inputs)
        self._loaded.copy_in(inputs)
        reached = 0
        for node, layer in zip(self._graph.nodes, layers, strict=True):
            if layer.end_step > reached:
                self._loaded.threads.run(reached, layer.end_step)
                reached = layer.end_step
            kept = next(twin) if twin else None
            if layer.output:
                values = layer.output.within(self._loaded.arena).copy()
                if values.dtype != node.output.dtype:  # The plan has changed the codes' sign.
                    values = (values.view("uint8") ^ 0x80).view(node.output.dtype)
                yield node.name, values
            elif kept:
                yield kept

    def close(self) -> None:
        self._loaded.close()
        if self._twin:
            self._twin.close()

    def _layer_times(self, launched: int) -> Iterator[Step]:
        """Time each layer. Those fused into one step divide its time as they divided its work."""
        stamps, work = self._loaded.threads.times()
        edges, layers = [launched, *stamps.tolist()], self._model.nodes
        totals: dict[tuple[int, int], int] = {}
        for layer, worked in zip(layers, work.tolist(), strict=False):
            span = layer.first_step, layer.end_step
            totals[span] = totals.get(span, 0) + worked
        for node, layer, worked in zip(self._graph.nodes, layers, work.tolist(), strict=False):
            share = worked / max(totals[layer.first_step, layer.end_step], 1)
            elapsed = edges[layer.end_step] - edges[layer.first_step]
            yield Step(node.name, layer.kernel, share * elapsed / 1e6)
