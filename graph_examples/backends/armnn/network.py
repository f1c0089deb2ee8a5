"""A graph handed to Arm NN as a TFLite file, on one of its backends and no other."""

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graph_examples.formats.lowering.rules import split_groups
from graph_examples.formats.tflite.subgraph import Subgraph
from graph_examples.formats.tflite.write.emit import emit
from graph_examples.formats.tflite.write.encode import encode
from graph_examples.formats.tflite.write.lower import lower_for_tflite
from graph_examples.graph import Array, Graph
from graph_examples.support.errors import TargetError


def translate(graph: Graph) -> Subgraph:
    return emit(lower_for_tflite(graph, [split_groups]))


class ComputeDevice:
    """One of Arm NN's backends, such as CpuAcc, in a runtime."""

    def __init__(self, armnn: Any, runtime: Any, name: str) -> None:
        self.armnn = armnn
        self.runtime = runtime
        self.name = name

    def optimize(self, subgraph: Subgraph) -> tuple[Any, Any]:
        """Return the parser and the optimised network, or raise TargetError."""
        armnn = self.armnn
        with self.reporting(), tempfile.NamedTemporaryFile(suffix=".tflite") as file:
            file.write(encode(subgraph))
            file.flush()
            parser = armnn.ITfLiteParser()
            optimized, _ = armnn.Optimize(
                parser.CreateNetworkFromBinaryFile(file.name),
                [armnn.BackendId(self.name)],
                self.runtime.GetDeviceSpec(),
                armnn.OptimizerOptions(),
            )
        return parser, optimized

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise TargetError(
                f"Arm NN's {self.name} failed: {cause}. Choose another target."
            ) from error


class LoadedNetwork:
    def __init__(self, engine: ComputeDevice, graph: Graph) -> None:
        self._engine = engine
        self._shapes = [tensor.shape for tensor in graph.outputs]
        parser, optimized = engine.optimize(translate(graph))
        with engine.reporting():
            names = parser.GetSubgraphInputTensorNames(0)
            self._inputs = [parser.GetNetworkInputBindingInfo(0, name) for name in names]
            names = parser.GetSubgraphOutputTensorNames(0)
            self._outputs = [parser.GetNetworkOutputBindingInfo(0, name) for name in names]
            self._id, _ = engine.runtime.LoadNetwork(optimized)
        self.close = weakref.finalize(self, engine.runtime.UnloadNetwork, self._id)

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        armnn = self._engine.armnn
        with self._engine.reporting():
            # pyarmnn makes the arrays that it is given read-only, so it gets views.
            given = armnn.make_input_tensors(self._inputs, [array.view() for array in inputs])
            results = armnn.make_output_tensors(self._outputs)
            self._engine.runtime.EnqueueWorkload(self._id, given, results)
        return [
            tensor.get_memory_area().reshape(shape)
            for (_, tensor), shape in zip(results, self._shapes, strict=True)
        ]
