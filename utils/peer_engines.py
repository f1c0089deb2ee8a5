"""LiteRT and ncnn, each set up as its makers advise.

The estimator runs this file under emulation, so it imports nothing of ours.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class LiteRt:
    """LiteRT with its default delegate, XNNPACK."""

    def __init__(self, file: str, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(file, num_threads=threads)
        self._interpreter.allocate_tensors()
        self._inputs = self._interpreter.get_input_details()
        self._outputs = self._interpreter.get_output_details()

    def feed(self, inputs: Sequence[Array]) -> None:
        for details, array in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(details["index"], array)

    def run(self) -> None:
        self._interpreter.invoke()

    def outputs(self) -> list[Array]:
        return [self._interpreter.get_tensor(details["index"]) for details in self._outputs]

    def outside_xnnpack(self) -> list[str]:
        """The kinds of the operators that are left to LiteRT's slower kernels."""
        # Delegates are listed last, so they take the place of the operators that they replace.
        operators = self._interpreter._get_ops_details()
        producers = {tensor: operator for operator in operators for tensor in operator["outputs"]}
        kinds, seen, wanted = set(), set(), [details["index"] for details in self._outputs]
        while wanted:
            operator = producers.get(wanted.pop())
            if operator and operator["index"] not in seen:
                seen.add(operator["index"])
                kinds.add(operator["op_name"])
                wanted.extend(operator["inputs"])
        return sorted(kinds - {"DELEGATE"})


class Ncnn:
    """ncnn with its defaults: Winograd, packed layouts, pooled memory and, if `half`, fp16."""

    def __init__(self, structure: str, weights: str, threads: int, half: bool) -> None:
        import ncnn

        self._net, self._matrix = ncnn.Net(), ncnn.Mat
        options = self._net.opt
        options.num_threads, options.use_vulkan_compute = threads, False
        options.use_fp16_storage = options.use_fp16_packed = options.use_fp16_arithmetic = half
        if self._net.load_param(structure) or self._net.load_model(weights):
            raise RuntimeError(f"ncnn cannot load {structure}")
        # pnnx numbers them in the model's order: in0, in1, and so on.
        self._input_names = [f"in{number}" for number in range(len(self._net.input_names()))]
        self._output_names = [f"out{number}" for number in range(len(self._net.output_names()))]
        self._inputs: Sequence[Array] = []
        self._results: list[list[Any]] = []

    def feed(self, inputs: Sequence[Array]) -> None:
        self._inputs = inputs

    def run(self) -> None:
        """ncnn has no batch, so it takes the images in turn."""
        self._results = [self._run_one(image) for image in zip(*self._inputs, strict=True)]

    def outputs(self) -> list[Array]:
        return [np.stack(list(map(np.array, rows))) for rows in zip(*self._results, strict=True)]

    def _run_one(self, inputs: Sequence[Array]) -> list[Any]:
        with self._net.create_extractor() as extractor:
            for name, array in zip(self._input_names, inputs, strict=True):
                extractor.input(name, self._matrix(array))
            answers = [extractor.extract(name) for name in self._output_names]
        if any(status for status, _ in answers):
            raise RuntimeError("ncnn failed to run the network")
        return [matrix for _, matrix in answers]
