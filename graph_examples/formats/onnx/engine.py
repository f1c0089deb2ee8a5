"""ONNX Runtime, set up one way for the `cpu` target and for folding constants."""

import json
import math
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graph_examples.graph import Array, Constant
from graph_examples.support import cpu
from graph_examples.support.errors import TargetError
from graph_examples.support.limits import require_memory
from graph_examples.support.notices import warn

_FATAL_ONLY = 4
_SLOW_SECONDS = 0.25
_SOURCE_PLACE = re.compile(
    r"\S+\.(?:cc|h|cpp):\d+ (?:.*?::\S+\(.*?\)(?: const)?(?: \[.*?\])?|\w+) "
)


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


def saturates() -> bool:
    """Whether ONNX Runtime multiplies by int8 weights here with 16-bit sums, which overflow."""
    return not cpu.is_arm() and not cpu.features() & {"avx512_vnni", "avx_vnni"}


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
        require_memory("ONNX Runtime", weights=2 * sum(map(byte_count, weights.values())))
        complete = onnx.ModelProto()
        complete.CopyFrom(model)
        complete.graph.initializer.extend(
            placeholder(name, constant, location="memory") for name, constant in weights.items()
        )
        self._model = complete.SerializeToString()
        self._input_names = [value.name for value in model.graph.input]
        self._threads, self._optimize = threads, optimize
        self._slow = True
        # The session may read these in place for as long as it lives.
        self._arrays = {name: np.ascontiguousarray(c.load()) for name, c in weights.items()}
        with _our_errors():
            self._values = list(map(runtime().OrtValue.ortvalue_from_numpy, self._arrays.values()))
        self._unsaturated = optimize and saturates()
        self._session = self._open_best()

    @property
    def output_shapes(self) -> list[list[int | str | None]]:
        with _our_errors():
            return [output.shape for output in self._session.get_outputs()]

    def run(self, *inputs: Array) -> list[Array]:
        return self._run(self._session, inputs)

    def profile(self, *inputs: Array) -> list[dict[str, Any]]:
        """The events of one warm run, in order. A session profiles only once, so this opens one."""
        with tempfile.TemporaryDirectory() as folder:
            session = self._open(profile_prefix=f"{folder}/profile")
            for _ in range(2):
                self._run(session, inputs)
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        return sorted((e for e in events if e["ts"] >= start), key=lambda e: (e["ts"], -e["dur"]))

    def _open_best(self) -> Any:
        """Its optimiser fails on some sound models, so give up one setting at a time."""
        try:
            return self._open()
        except EngineError:
            if not self._optimize:
                raise
        if self._unsaturated:  # This one fails on layers that share a zero point.
            self._unsaturated = False
            with suppress(EngineError):
                session = self._open()
                warn("ONNX Runtime's int8 sums may saturate in this model, as the CPU has no VNNI.")
                return session
        self._optimize = False
        session = self._open()
        warn("ONNX Runtime's optimiser fails on this model, so cpu runs it slowly, as it stands.")
        return session

    def _open(self, profile_prefix: str = "") -> Any:
        ort = runtime()
        options = ort.SessionOptions()
        options.intra_op_num_threads = self._threads
        options.log_severity_level = _FATAL_ONLY
        options.enable_profiling, options.profile_file_prefix = bool(profile_prefix), profile_prefix
        if not self._optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Another target may want the cores straight after a run.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(self._unsaturated)))
        # By default it would round float activations to 8 bits where only weights are quantised.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        with _our_errors():
            if self._values:
                options.add_external_initializers(list(self._arrays), self._values)
            providers = ["CPUExecutionProvider"]
            return ort.InferenceSession(self._model, options, providers, enable_fallback=0)

    def _run(self, session: Any, inputs: Sequence[Array]) -> list[Array]:
        options = runtime().RunOptions()
        options.log_severity_level = _FATAL_ONLY
        call = partial(
            session.run, None, dict(zip(self._input_names, inputs, strict=True)), options
        )
        start = time.perf_counter()
        with _our_errors():
            if self._slow and threading.current_thread() is threading.main_thread():
                # Python sees Ctrl-C only between native calls, so wait while another thread calls.
                with ThreadPoolExecutor(1) as worker:
                    try:
                        outputs = worker.submit(call).result()
                    finally:
                        options.terminate = True
            else:
                outputs = call()
        self._slow = time.perf_counter() - start > _SLOW_SECONDS
        return list(outputs)


@contextmanager
def _our_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions share no narrower base.
        text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
        text = _SOURCE_PLACE.sub("", text)
        raise EngineError(" ".join(text.split())[:300].rstrip(".")) from error
