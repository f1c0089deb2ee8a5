"""Starts ONNX Runtime, which the reader asks for constants and sizes, and `cpu` builds on."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnx

from graph_examples.graph import Array, Constant
from graph_examples.support import cpu
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory

FATAL_ONLY = 4
_SOURCE_PLACE = re.compile(
    r"\S+\.(?:cc|h|cpp):\d+ (?:.*?::\S+\(.*?\)(?: const)?(?: \[.*?\])?|\w+) "
)


class OrtError(TargetError):
    """ONNX Runtime refused a model or its inputs. The message is its own, without the noise."""


@cache
def runtime() -> Any:
    """Import the onnxruntime module, with telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The call below is too late for start-up events.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(FATAL_ONLY)
    return onnxruntime


def saturates() -> bool:
    """Whether ONNX Runtime multiplies by int8 weights here with 16-bit sums, which overflow."""
    return not cpu.is_arm() and not cpu.features() & {"avx512_vnni", "avx_vnni"}


def byte_count(constant: Constant) -> int:
    return math.prod(constant.shape) * constant.dtype.itemsize


def placeholder(name: str, constant: Constant, **entries: object) -> onnx.TensorProto:
    """Make an initializer whose values lie outside the model."""
    tensor = onnx.TensorProto(
        name=name,
        dims=constant.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(constant.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def _with_placeholders(model: onnx.ModelProto, weights: Mapping[str, Constant]) -> bytes:
    complete = onnx.ModelProto()
    complete.CopyFrom(model)
    complete.graph.initializer.extend(
        placeholder(name, constant, location="memory") for name, constant in weights.items()
    )
    return bytes(complete.SerializeToString())


class OrtSession:
    """Runs a model, or the file at a path, as it stands and on one thread.

    `weights` are initializers that the model lacks.
    """

    def __init__(self, model: onnx.ModelProto | str, weights: Mapping[str, Constant]) -> None:
        require_memory("ONNX Runtime", weights=2 * sum(map(byte_count, weights.values())))
        self._model = model if isinstance(model, str) else _with_placeholders(model, weights)
        # The session may read these in place for as long as it lives.
        self._arrays = {name: np.ascontiguousarray(c.load()) for name, c in weights.items()}
        with explained():
            self._values = list(map(runtime().OrtValue.ortvalue_from_numpy, self._arrays.values()))
        self._session = self._open()
        self._input_names = [value.name for value in self._session.get_inputs()]

    @property
    def output_shapes(self) -> list[list[int | str | None]]:
        with explained():
            return [output.shape for output in self._session.get_outputs()]

    @property
    def output_types(self) -> list[str]:
        with explained():
            return [output.type for output in self._session.get_outputs()]

    def run(self, *inputs: Array) -> list[Array]:
        with explained():
            return list(self._session.run(None, dict(zip(self._input_names, inputs, strict=True))))

    def _open(self) -> Any:
        return self._load(self._options())

    def _options(self) -> Any:
        options = runtime().SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = FATAL_ONLY
        options.graph_optimization_level = runtime().GraphOptimizationLevel.ORT_DISABLE_ALL
        return options

    def _load(self, options: Any) -> Any:
        with explained():
            if self._values:
                options.add_external_initializers(list(self._arrays), self._values)
            providers = ["CPUExecutionProvider"]
            return runtime().InferenceSession(self._model, options, providers, enable_fallback=0)


@contextmanager
def explained() -> Iterator[None]:
    """Turn whatever ONNX Runtime raises into an OrtError."""
    try:
        yield
    except Exception as error:  # Its exceptions share no narrower base.
        text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        text = _SOURCE_PLACE.sub("", text)
        raise OrtError(" ".join(text.split())[:300].rstrip(".")) from error
