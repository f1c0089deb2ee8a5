"""ONNX Runtime, set up one way for the `cpu` target and for folding constants."""

import math
import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnx

from graph_examples.graph import Array, Constant
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory

_FATAL_ONLY = 4
_SLOW_SECONDS = 0.25
_SETTINGS = {
    "session.force_spinning_stop": "1",  # Another target may want the cores straight after a run.
    "session.x64quantprecision": "1",  # Without VNNI, the usual 8-bit kernels saturate.
}


class EngineError(TargetError):
    """ONNX Runtime refused a model or its inputs. The message is its own, without the noise."""


@cache
def runtime() -> Any:
    """The onnxruntime module, with telemetry off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # The call below is too late for start-up events.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    onnxruntime.set_default_logger_severity(_FATAL_ONLY)
    return onnxruntime


def byte_count(constant: Constant) -> int:
    return math.prod(constant.shape) * constant.dtype.itemsize


def placeholder(name: str, constant: Constant, **entries: object) -> onnx.TensorProto:
    """An initializer whose values lie outside the model."""
    tensor = onnx.TensorProto(
        name=name,
        dims=constant.shape,
        data_type=onnx.helper.np_dtype_to_tensor_dtype(constant.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


class Engine:
    """One session. `weights` are the model's large initializers, which it does not hold itself."""

    def __init__(
        self,
        model: onnx.ModelProto,
        weights: Mapping[str, Constant],
        *,
        threads: int = 1,
        optimize: bool = False,
    ) -> None:
        ort = runtime()
        size = sum(map(byte_count, weights.values()))
        require_memory("ONNX Runtime", weights=2 * size)
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _FATAL_ONLY
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        for key, value in _SETTINGS.items():
            options.add_session_config_entry(key, value)
        complete = onnx.ModelProto()
        complete.CopyFrom(model)
        complete.graph.initializer.extend(
            placeholder(name, constant, location="memory") for name, constant in weights.items()
        )
        # The session may read these in place for as long as it lives.
        self._arrays = [np.ascontiguousarray(constant.load()) for constant in weights.values()]
        with _our_errors():
            self._values = [ort.OrtValue.ortvalue_from_numpy(array) for array in self._arrays]
            if weights:
                options.add_external_initializers(list(weights), self._values)
            self._session = ort.InferenceSession(
                complete.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
            )
        self._input_names = [value.name for value in model.graph.input]
        self._slow = True

    @property
    def output_shapes(self) -> list[list[int | str | None]]:
        with _our_errors():
            return [output.shape for output in self._session.get_outputs()]

    def run(self, *inputs: Array, profile_prefix: str | None = None) -> list[Array]:
        """With a prefix, the run leaves its profile in a JSON file whose path starts so."""
        options = runtime().RunOptions()
        options.log_severity_level = _FATAL_ONLY
        if profile_prefix:
            options.enable_profiling, options.profile_file_prefix = True, profile_prefix
        arguments = None, dict(zip(self._input_names, inputs, strict=True)), options
        start = time.perf_counter()
        with _our_errors():
            if self._slow and threading.current_thread() is threading.main_thread():
                # Python sees Ctrl-C only between native calls, so wait while another thread calls.
                with ThreadPoolExecutor(1) as worker:
                    try:
                        outputs = worker.submit(self._session.run, *arguments).result()
                    finally:
                        options.terminate = True
            else:
                outputs = self._session.run(*arguments)
        self._slow = time.perf_counter() - start > _SLOW_SECONDS
        return list(outputs)


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions share no narrower base.
        text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ .*?\)(?: const)?(?: \[with .*?\])? ", "", text)
        raise EngineError(" ".join(text.split())[:300].rstrip(".")) from error
