"""What it means for a target to agree with `ref`."""

import numpy as np
import pytest

from graph_examples.backends import open_backend
from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError

RELATIVE_ERROR = {"float32": 2e-5, "float16": 4e-3}
# ONNX Runtime requantises in floats, so its codes may differ by a step at each layer.
STEPS = {"cpu": 2}


def require_opencl():
    """Skip on a board with no OpenCL device. On x86-64 the `pocl` extra always supplies one."""
    try:
        open_backend("cl", Options())
    except (TargetError, ImportError) as error:
        from graph_examples.support.cpu import is_arm

        if not is_arm():
            raise
        pytest.skip(str(error))


def assert_agrees_with_ref(graph, feed, target, **options):
    """Run twice, so that a kernel that leans on untouched memory is found out."""
    if target == "cl":
        require_opencl()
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
            assert error <= STEPS.get(target, 0), tensor.name
