"""Run, validate and time neural networks on Cortex-A and Mali boards."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import TYPE_CHECKING

from graph_examples.support.version import __version__ as __version__

# OpenBLAS's idle threads otherwise spin for a tenth of a second, on the cores that our kernels
# need. It reads this once, when NumPy is imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

# `python -m` imports a network and NumPy before the command line can take charge of Ctrl-C.
_module = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-m"] else ""
_is_command = _module.split(".")[0] == __name__
if _is_command and callable(signal.getsignal(signal.SIGINT)):
    signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
if _is_command:
    gc.set_threshold(10_000)  # Imports make many objects and little garbage.

if TYPE_CHECKING:
    from graph_examples.check.layers import LayerComparison, compare_layers, dump_layers
    from graph_examples.cli import run_network
    from graph_examples.frames.frame import Frame
    from graph_examples.graph import layers
    from graph_examples.graph.stream import Stream, SubStream
    from graph_examples.jobs import export, load, prepare, preprocess, run
    from graph_examples.jobs.evaluation import evaluate
    from graph_examples.jobs.result import Result
    from graph_examples.jobs.sweeping import benchmark
    from graph_examples.jobs.writing import write_bundle, write_golden
    from graph_examples.measure.sweep import Sweep
    from graph_examples.measure.timing import Timing, time_runs
    from graph_examples.quantize import dequantize, paddle_dequantize, paddle_quantize
    from graph_examples.quantize import quantize as quantize_values
    from graph_examples.quantize.comparison import FloatComparison, compare_with_float
    from graph_examples.runtime import Session
    from graph_examples.support.errors import (
        FaultError,
        GraphExamplesError,
        InputError,
        TargetError,
    )
    from graph_examples.zoo import Example, FileNames, Model, Network, Preprocessing, TensorInfo

__all__ = [
    "Example",
    "FaultError",
    "FileNames",
    "FloatComparison",
    "Frame",
    "GraphExamplesError",
    "InputError",
    "LayerComparison",
    "Model",
    "Network",
    "Preprocessing",
    "Result",
    "Session",
    "Stream",
    "SubStream",
    "Sweep",
    "TargetError",
    "TensorInfo",
    "Timing",
    "benchmark",
    "compare_layers",
    "compare_with_float",
    "dequantize",
    "dump_layers",
    "evaluate",
    "export",
    "layers",
    "load",
    "paddle_dequantize",
    "paddle_quantize",
    "prepare",
    "preprocess",
    "quantize_values",
    "run",
    "run_network",
    "time_runs",
    "write_bundle",
    "write_golden",
]

_HOMES = {
    "jobs": ("export", "load", "prepare", "preprocess", "run"),
    "measure.timing": ("Timing", "time_runs"),
    "check.layers": ("LayerComparison", "compare_layers", "dump_layers"),
    "jobs.evaluation": ("evaluate",),
    "jobs.result": ("Result",),
    "jobs.sweeping": ("benchmark",),
    "jobs.writing": ("write_bundle", "write_golden"),
    "measure.sweep": ("Sweep",),
    "cli": ("run_network",),
    "frames.frame": ("Frame",),
    "graph.stream": ("Stream", "SubStream"),
    "quantize": ("dequantize", "paddle_dequantize", "paddle_quantize", "quantize_values"),
    "quantize.comparison": ("FloatComparison", "compare_with_float"),
    "runtime": ("Session",),
    "support.errors": ("FaultError", "GraphExamplesError", "InputError", "TargetError"),
    "zoo": ("Example", "FileNames", "Model", "Network", "Preprocessing", "TensorInfo"),
}


def __getattr__(name: str) -> object:
    """Import on first use, so that a command pays only for what it runs."""
    if name == "layers":
        return import_module(f"{__name__}.graph.layers")
    for home, names in _HOMES.items():
        if name in names:
            # Here `quantize` is the subpackage, so the function goes by a longer name.
            return getattr(import_module(f"{__name__}.{home}"), name.removesuffix("_values"))
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
