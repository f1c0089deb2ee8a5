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
    """A model in LiteRT, with XNNPACK. `shapes` resizes inputs, by their places."""

    def __init__(self, content: bytes, threads: int, shapes: Mapping[int, Sequence[int]]) -> None:
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        self._inputs = self._interpreter.get_input_details()
        for place, shape in shapes.items():
            if list(shape) != self._inputs[place]["shape"].tolist():
                self._interpreter.resize_tensor_input(self._inputs[place]["index"], list(shape))
        self._interpreter.allocate_tensors()
        self._outputs = [details["index"] for details in self._interpreter.get_output_details()]

    def run(self, inputs: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Run once. A model's variables keep their values from one run to the next."""
        for details, array in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(details["index"], array)
        self._interpreter.invoke()
        return [np.asarray(self._interpreter.get_tensor(index)) for index in self._outputs]

    def ends(self) -> list[list[dict[str, Any]]]:
        """Describe the inputs and the outputs, as they are now, in plain values."""
        both = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        return [
            [
                {
                    "name": details["name"],
                    "shape": details["shape"].tolist(),
                    "dtype": np.dtype(details["dtype"]).str,
                    "quantization": details["quantization"],
                }
                for details in end
            ]
            for end in both
        ]


def _try_out(shapes: Mapping[int, Sequence[int]]) -> None:
    """Print a line for the model on stdin once it loads, and another once it has run on zeros."""
    try:
        session = LiteRtSession(sys.stdin.buffer.read(), 1, shapes)
        ends = session.ends()
    except LITERT_ERRORS as error:
        print(json.dumps(str(error)))
        return
    print(json.dumps(ends), flush=True)
    with suppress(*LITERT_ERRORS):  # Zeros need not be a valid input.
        session.run([np.zeros(end["shape"], end["dtype"]) for end in ends[0]])
        print(json.dumps(session.ends()))


if __name__ == "__main__":
    _try_out(dict(json.loads(sys.argv[1])))
