"""A graph ready to run: its executable, weights, arena and threads."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graph_examples.backends.base import Step
from graph_examples.backends.neon.executable import Executable
from graph_examples.backends.neon.pool import Pool, allocate
from graph_examples.backends.neon.settings import Settings
from graph_examples.graph import Array, Graph
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest
from graph_examples.support.limits import require_memory


def _prepare(graph: Graph, settings: Settings) -> tuple[Executable, Array]:
    key = digest(graph.fingerprint(), repr(settings), source_digest())
    if (stored := cache.load("neon-plan", key)) is not None:
        executable = Executable.parse(stored)
        if (weights := cache.load("neon-weights", executable.weights_key)) is not None:
            return executable, np.frombuffer(weights, np.uint8)
    from graph_examples.backends.neon.build import build

    executable, packed = build(graph, settings)
    cache.store("neon-plan", key, executable.serialise())
    return executable, packed


class NeonProgram:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self._graph, self._settings = graph, settings
        self._executable, weights = _prepare(graph, settings)
        require_memory("This network", tensors=self._executable.arena_bytes)
        self._arena = allocate(self._executable.arena_bytes)
        self._inputs = [place.within(self._arena) for place in self._executable.inputs]
        self._outputs = [place.within(self._arena) for place in self._executable.outputs]
        self._pool = Pool(self._executable, self._arena, weights, settings.threads)
        self._twin: NeonProgram | None = None

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        self._copy_in(inputs)
        self._pool.run(0, self._executable.step_count)
        return self._copy_out()

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        started = time.monotonic_ns()
        self._copy_in(inputs)
        launched = time.monotonic_ns()
        self._pool.run(0, self._executable.step_count, profiling=True)
        returned = time.monotonic_ns()
        self._copy_out()
        copied = time.monotonic_ns()
        return [
            Step(None, "copy in", (launched - started) / 1e6),
            *self._layer_times(launched),
            Step(None, "copy out", (copied - returned) / 1e6),
        ]

    def trace(self, inputs: Sequence[Array]) -> Iterator[tuple[str, Array]]:
        """Rows that only pass through a ring come from a twin whose routines write them out."""
        layers, twin = self._executable.layers, None
        if not all(layer.output for layer in layers):
            settings = replace(self._settings, keeps_rows=True)
            self._twin = self._twin or NeonProgram(self._graph, settings)
            twin = self._twin.trace(inputs)
        self._copy_in(inputs)
        reached = 0
        for node, layer in zip(self._graph.nodes, layers, strict=True):
            if layer.end_step > reached:
                self._pool.run(reached, layer.end_step)
                reached = layer.end_step
            kept = next(twin) if twin else None
            if layer.output:
                yield node.name, layer.output.within(self._arena).copy()
            elif kept:
                yield kept

    def close(self) -> None:
        self._pool.close()
        if self._twin:
            self._twin.close()

    def _copy_in(self, inputs: Sequence[Array]) -> None:
        for place, array in zip(self._inputs, inputs, strict=True):
            place[...] = array

    def _copy_out(self) -> list[Array]:
        return [place.copy() for place in self._outputs]

    def _layer_times(self, launched: int) -> Iterator[Step]:
        """Layers that are fused into one step divide its time as they divided its work."""
        stamps, work = self._pool.times()
        edges, layers = [launched, *stamps.tolist()], self._executable.layers
        totals: dict[tuple[int, int], int] = {}
        for layer, worked in zip(layers, work.tolist(), strict=False):
            span = layer.first_step, layer.end_step
            totals[span] = totals.get(span, 0) + worked
        for node, layer, worked in zip(self._graph.nodes, layers, work.tolist(), strict=False):
            share = worked / max(totals[layer.first_step, layer.end_step], 1)
            elapsed = edges[layer.end_step] - edges[layer.first_step]
            yield Step(node.name, layer.kernel, share * elapsed / 1e6)
