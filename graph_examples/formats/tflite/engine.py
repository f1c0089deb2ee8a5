"""Starts LiteRT, which `litert` builds on, and the reader asks about files that we cannot run.

Run as a script, it tries a file and prints its inputs and outputs. So it imports nothing of ours.
"""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

LITERT_ERRORS = (RuntimeError, ValueError)


class LiteRtSession:
    """A model in LiteRT, with XNNPACK. `shapes` resizes inputs, by their places.

    It runs the first subgraph, or else a `signature`, whose inputs and outputs go by name order.
    """

    def __init__(
        self,
        content: bytes,
        threads: int,
        shapes: Mapping[int, Sequence[int]],
        signature: str | None = None,
    ) -> None:
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        self._shapes = shapes
        self._runner = None
        if signature is not None:  # A runner resizes and allocates as it is called.
            self._runner = self._interpreter.get_signature_runner(signature)
            self._names = sorted(self._runner.get_input_details())
            return
        self._inputs = self._interpreter.get_input_details()
        for place, shape in shapes.items():
            if list(shape) != self._inputs[place]["shape"].tolist():
                self._interpreter.resize_tensor_input(self._inputs[place]["index"], list(shape))
        self._interpreter.allocate_tensors()
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Run once. A model's variables keep their values from one run to the next."""
        if self._runner:
            results = self._runner(**dict(zip(self._names, inputs, strict=True)))
            return [*map(np.asarray, _by_name(results))]
        for details, array in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(details["index"], array)
        self._interpreter.invoke()
        return [np.asarray(self._interpreter.get_tensor(index)) for index in self._outputs]

    def describe(self) -> list[list[dict[str, Any]]]:
        """Describe the inputs and the outputs, as they are now, in plain values."""
        owner = self._runner or self._interpreter
        sides = [owner.get_input_details(), owner.get_output_details()]
        inputs, outputs = (
            [
                {
                    "shape": details["shape"].tolist(),
                    "dtype": np.dtype(details["dtype"]).str,
                    "quantization": details["quantization"],
                }
                for details in (_by_name(side) if self._runner else side)
            ]
            for side in sides
        )
        for place, shape in self._shapes.items():
            inputs[place]["shape"] = list(shape)
        return [inputs, outputs]


def _by_name(values: Mapping[str, Any]) -> list[Any]:
    return [values[name] for name in sorted(values)]


def _try_out(shapes: list[tuple[int, list[int]]], signature: str | None) -> None:
    """Print a line for the model on stdin once it loads, and another once it has run on zeros."""
    try:
        session = LiteRtSession(sys.stdin.buffer.read(), 1, dict(shapes), signature)
        inputs, outputs = session.describe()
    except LITERT_ERRORS as error:
        print(json.dumps(str(error)))
        return
    print(json.dumps([inputs, outputs]), flush=True)
    with suppress(*LITERT_ERRORS):  # Zeros need not be a valid input.
        session.run([np.zeros(details["shape"], details["dtype"]) for details in inputs])
        print(json.dumps(session.describe()))


if __name__ == "__main__":
    _try_out(*json.loads(sys.argv[1]))
