"""Other people's runtimes, which say what our files must compute."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from graph_examples.backends.ref import RefProgram
from graph_examples.formats import Goldens

PACKAGES = {"TOSA": "tosa-tools", "ONERT": "onert"}


def run_litert(content, feed, reference=True):
    kernels = litert.OpResolverType[
        "BUILTIN_REF" if reference else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    ]
    interpreter = litert.Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    for detail, array in zip(interpreter.get_input_details(), feed, strict=True):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def run_outside(tool, *arguments):
    """TOSA and ONERT each live in a virtual environment of their own, which a variable names."""
    variable = f"GRAPH_EXAMPLES_{tool}_PYTHON"
    if not os.environ.get(variable):
        pytest.skip(f"{PACKAGES[tool]} is not set up: {variable} must name its Python")
    done = subprocess.run(
        [os.environ[variable], "-I", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-2000:]
    return done.stdout


def run_tosa(folder, jobs):
    """From (file content, inputs) to the outputs' bytes, by name. An invalid graph is left out."""
    for name, (content, feed) in jobs.items():
        (folder / f"{name}.tosa").write_bytes(content)
        signless = [array.view(np.int8) if array.dtype == np.uint8 else array for array in feed]
        np.savez(folder / f"{name}.npz", *signless)
    run_outside("TOSA", Path(__file__).with_name("tosa_runner.py"), folder)
    results = {name: folder / f"{name}.out.npz" for name in jobs}
    return {name: list(np.load(path).values()) for name, path in results.items() if path.exists()}


def run_onert(package, feed):
    inputs, outputs = package.with_name("inputs.npz"), package.with_name("outputs.npz")
    np.savez(inputs, *feed)
    run_outside("ONERT", Path(__file__).with_name("onert_runner.py"), package, inputs, outputs)
    return list(np.load(outputs).values())


def random_feed(graph, seed=0):
    rng = np.random.default_rng(seed)
    return [
        rng.standard_normal(tensor.shape).astype(tensor.dtype)
        if tensor.is_float
        else rng.integers(0, 256, tensor.shape, np.uint8).view(tensor.dtype)
        for tensor in graph.inputs
    ]


def goldens_of(graph):
    feed = random_feed(graph)
    return Goldens(feed, RefProgram(graph).run(feed))


def as_exported(tensors, arrays):
    """An exported model has NHWC images at its ends."""
    return [
        np.ascontiguousarray(array.transpose(0, 2, 3, 1)) if tensor.layout == "NCHW" else array
        for tensor, array in zip(tensors, arrays, strict=True)
    ]


def assert_close(actual, expected, steps=0, relative=2e-5):
    """Codes within `steps`; floats within a share of the largest value."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        error = np.abs(ours.astype(np.float64) - theirs).max()
        if theirs.dtype.kind != "f":
            assert ours.dtype == theirs.dtype
            assert error <= steps
        else:
            half = np.float16 in (ours.dtype, theirs.dtype)
            assert error <= (4e-3 if half else relative) * np.abs(theirs).max()
