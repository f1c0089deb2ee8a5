"""An ONNX Runtime session that is set up for speed, and can be profiled and interrupted."""

import json
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import onnx

from graph_examples.backends.base import Step
from graph_examples.formats.onnx.engine import (
    FATAL_ONLY,
    OrtError,
    OrtSession,
    explained,
    runtime,
    saturates,
)
from graph_examples.graph import Array, Constant
from graph_examples.support.errors import TargetError
from graph_examples.support.notices import warn

_SLOW_SECONDS = 0.25


@contextmanager
def reporting(action: str, reword: Callable[[str], str] = str) -> Iterator[None]:
    """Say which action ONNX Runtime failed in, and what to do."""
    try:
        yield
    except OrtError as error:
        raise TargetError(
            f"ONNX Runtime cannot {action} the model: {reword(str(error))}. "
            "Check the model and its inputs, or upgrade onnxruntime."
        ) from error


class TunedSession(OrtSession):
    """Runs a model with all of ONNX Runtime's optimisations, on `threads`."""

    def __init__(
        self, model: onnx.ModelProto | str, weights: Mapping[str, Constant], threads: int
    ) -> None:
        self._threads = threads
        self._optimize = self._slow = True
        self._unsaturated = saturates()
        super().__init__(model, weights)

    def run(self, *inputs: Array) -> list[Array]:
        return self._run(self._session, inputs)

    def profile(self, *inputs: Array) -> list[Step]:
        """Time each of ONNX Runtime's nodes in one warm run, in a session opened for that."""
        with tempfile.TemporaryDirectory() as folder:
            options = self._options()
            options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
            session = self._load(options)
            for _ in range(2):
                self._run(session, inputs)
            events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        steps, busy_until = [], start
        for event in sorted(events, key=lambda event: (event["ts"], -event["dur"])):
            node = event["name"].removesuffix("_kernel_time")
            # The kernels inside a loop or a branch are already in its time.
            if node != event["name"] and event["ts"] + 1 >= busy_until:
                busy_until = event["ts"] + event["dur"]
                steps.append(Step(node, event["args"]["op_name"], event["dur"] / 1e3))
        return steps

    def _open(self) -> Any:
        """Open the session, giving up settings in turn: the optimiser fails on some models."""
        with suppress(OrtError):
            return super()._open()
        if isinstance(fixed := self._model, bytes):
            self._model = _with_open_inputs(fixed)
            with suppress(OrtError):  # It finds fault with a branch that these sizes never take.
                return super()._open()
            self._model = fixed
        if self._unsaturated:  # This one fails on layers that share a zero point.
            self._unsaturated = False
            with suppress(OrtError):
                session = super()._open()
                warn("ONNX Runtime's int8 sums may saturate in this model, as the CPU has no VNNI.")
                return session
        self._optimize = False
        session = super()._open()
        warn("ONNX Runtime's optimiser fails on this model, so cpu runs it slowly, as it stands.")
        return session

    def _options(self) -> Any:
        options = super()._options()
        options.intra_op_num_threads = self._threads
        if self._optimize:
            options.graph_optimization_level = runtime().GraphOptimizationLevel.ORT_ENABLE_ALL
        # Another target may want the cores straight after a run.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(self._unsaturated)))
        # By default it would round float activations to 8 bits where only weights are quantised.
        options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
        return options

    def _run(self, session: Any, inputs: Sequence[Array]) -> list[Array]:
        options = runtime().RunOptions()
        options.log_severity_level = FATAL_ONLY
        call = partial(
            session.run, None, dict(zip(self._input_names, inputs, strict=True)), options
        )
        start = time.perf_counter()
        with explained():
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


def _with_open_inputs(serialized: bytes) -> bytes:
    model = onnx.load_model_from_string(serialized)
    for value in model.graph.input:
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()
    return bytes(model.SerializeToString())
