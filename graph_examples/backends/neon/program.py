"""A compiled graph that is loaded here, and can be run, profiled and traced."""

import time
from collections.abc import Iterator, Sequence

from graph_examples.backends.base import Step
from graph_examples.backends.neon import CompiledNeon
from graph_examples.backends.neon.loader import LoadedModel
from graph_examples.frames.fitting import FrameInput
from graph_examples.graph import Array
from graph_examples.support.affinity import Cores


class NeonProgram:
    def __init__(self, compiled: CompiledNeon, cores: Cores | None = None) -> None:
        self._compiled, self._graph, self._model = compiled, compiled.graph, compiled.code
        self._loaded, self._cores = LoadedModel(self._model, cores), cores
        self._step_count = self._model.table.step_count
        self._unfused: NeonProgram | None = None

    @property
    def digest(self) -> str:
        return self._model.digest

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return self._loaded.run(inputs)

    def run_frames(self, inputs: Sequence[Array | FrameInput]) -> list[Array]:
        return self._loaded.run_frames(inputs)

    def places(self) -> list[Array]:
        return [p.within(self._loaded.arena) for p in self._model.inputs + self._model.outputs]

    def compute(self) -> None:
        self._loaded.threads.run(0, self._step_count)

    def profile(self, inputs: Sequence[Array]) -> list[Step]:
        started = time.monotonic_ns()
        with self._loaded.reading(inputs):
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
        """Yield each node's output. One that fusion hides comes from an unfused program."""
        if not self._unfused and (traceable := self._compiled.traceable()) is not self._compiled:
            self._unfused = NeonProgram(traceable, self._cores)
        unfused = self._unfused.trace(inputs) if self._unfused else None
        self._loaded.copy_in(inputs)
        reached = 0
        for node, layer in zip(self._graph.nodes, self._model.nodes, strict=True):
            if layer.end_step > reached:
                self._loaded.threads.run(reached, layer.end_step)
                reached = layer.end_step
            hidden = next(unfused) if unfused else None
            if place := layer.output:
                yield node.name, place.read(self._loaded.arena[place.offset :], node.output)
            elif hidden:
                yield hidden

    def close(self) -> None:
        self._loaded.close()
        if self._unfused:
            self._unfused.close()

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
