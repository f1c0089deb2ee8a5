"""What it means for a target to agree with `ref`."""

import os
from functools import cache

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.cl.discovery import FIRST_DEVICE_VARIABLE, choose_device
from graph_examples.backends.ref import RefProgram
from graph_examples.measure.checkup import find_working_device
from graph_examples.measure.isolation import Failure
from graph_examples.runtime import Session

RELATIVE_ERROR = {"float32": 2e-5, "float16": 4e-3}
# ONNX Runtime requantises in floats, so its codes may differ by a step at each layer.
STEPS = {"cpu": 2}
# Such as "device=llvmpipe,cl_tiles=valhall", to try `cl` on another driver and with other tiles.
CL_OPTIONS = dict(pair.split("=") for pair in os.environ.get("TEST_CL", "").split(",") if pair)
NO_OPENCL = "No OpenCL device works."


def require_opencl():
    """Make a working device the default, in child processes too, or skip if there is none."""
    found = _working_device()
    if isinstance(found, Failure):
        pytest.skip(f"{NO_OPENCL} {found.reason}")
    if found != choose_device(None).index:
        os.environ[FIRST_DEVICE_VARIABLE] = str(found)


@cache
def _working_device():
    """The probe uses none of our generators, so a fault in them fails tests and skips none."""
    return find_working_device(use_cache=False)


def assert_agrees_with_ref(graph, feed, target, **options):
    """Run twice, so that a kernel that leans on untouched memory is found out."""
    if target == "cl":
        require_opencl()
        options = CL_OPTIONS | options
    expected = RefProgram(graph).run(feed)
    with Session(graph, target, Options(**{"threads": 2} | options), fallback=False) as session:
        session.run(*(np.flip(array) for array in feed))
        actual = session.run(*feed)
    narrowest = "float16" if any(array.dtype == np.float16 for array in feed) else "float32"
    for tensor, ours, theirs in zip(graph.outputs, actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), tensor.name
        error = np.abs(ours.astype(np.float64) - theirs).max()
        if tensor.is_float:
            relative = max(RELATIVE_ERROR[narrowest], RELATIVE_ERROR[tensor.dtype.name])
            assert error <= relative * np.abs(theirs).max(), tensor.name
        else:
            assert error <= (STEPS.get(target, 0) if tensor.quantization else 0), tensor.name
