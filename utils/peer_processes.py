"""Measures whole processes: a warm start, a cold compile and peak memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graph_examples import jobs
from graph_examples.formats.onnx import write_onnx
from graph_examples.support.samples import SAMPLE_IMAGE, sample_path
from utils.peer_race import RunnerError
from utils.peer_runners import NO_TELEMETRY, load_model


def warm_start(network: str, threads: int, rounds: int) -> tuple[float, float, str]:
    """Median seconds of ours and of a bare ONNX Runtime script, and the source of the weights.

    The weights are those of a run with no flags, since finding them is part of starting.
    """
    model, image = jobs.load(network), str(sample_path(SAMPLE_IMAGE))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.onnx")
        write_onnx(model.graph, file)
        commands = [
            _command(network, "neon", threads, f"--image={image}"),
            [str(Path(__file__).with_name("peer_bare.py")), str(file), image, str(threads)],
        ]
        times = [[_seconds(command) for command in commands] for _ in range(1 + rounds)]
    ours, bare = map(statistics.median, zip(*times[1:], strict=True))
    return ours, bare, model.weights.source


def cold_compile(network: str, target: str, threads: int) -> float:
    """Seconds to prepare and run once with every cache empty: PoCL compiles at the first launch."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {"XDG_CACHE_HOME": folder, "POCL_CACHE_DIR": f"{folder}/pocl"}
        timing = _result(network, target, threads, caches)["timing_ms"]
    return float(timing["prepare"] + timing["first_run"]) / 1e3


def warm_memory(network: str, threads: int) -> tuple[float, float]:
    """MB at the peak of a warm run on neon, and MB of weights."""
    _result(network, "neon", threads, {})
    weights = sum(tensor.nbytes for tensor in load_model(network).graph.constants())
    return _result(network, "neon", threads, {})["peak_rss_mb"], weights / 1e6


def _command(network: str, target: str, threads: int, *flags: str) -> list[str]:
    common = f"--target={target}", f"--threads={threads}", "--no-fallback"
    return ["-m", f"graph_examples.{network}", *common, *flags]


def _result(network: str, target: str, threads: int, environment: Mapping[str, str]) -> Any:
    command = _command(network, target, threads, "--weights=random", "--json=-")
    return json.loads(_python(command, environment))


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    _python(command, {})
    return time.perf_counter() - start


def _python(command: list[str], environment: Mapping[str, str]) -> str:
    done = subprocess.run(
        [sys.executable, *command],
        env={**os.environ, **NO_TELEMETRY, **environment},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RunnerError(f"python {' '.join(command)} failed: {done.stderr.strip()}")
    return done.stdout
