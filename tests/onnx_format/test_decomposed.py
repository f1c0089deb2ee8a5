"""The decompositions that both readers share, from ONNX and against ONNX Runtime."""

import numpy as np
import pytest

from graph_examples.formats.tflite.write import to_tflite
from graph_examples.graph.passes import optimize
from graph_examples.runtime import Session
from tests.backends.agreement import require_opencl
from tests.formats.oracles import as_exported, run_litert
from tests.onnx_format.models import Sketch, assert_close, read, run_in_runtime, to_model


def bilinear(shape, size, coordinates):
    options = {"mode": "linear", "coordinate_transformation_mode": coordinates}
    return lambda s: s.Resize(s.image(*shape), "", "", [*shape[:2], *size], **options)


CASES = {
    "prelu": lambda s: s.PRelu(s.image(1, 4, 3, 3), s.random(4, 1, 1)),
    "tanh_gelu": lambda s: s.Gelu(s.Mul(s.input(5, 40), 3.0), approximate="tanh"),
    "cube": lambda s: s.Pow(s.input(5, 4), 3.0),
    "mean_innermost": lambda s: s.ReduceMean(s.input(2, 5, 30), [-1]),
    "mean_of_all": lambda s: s.ReduceMean(s.input(2, 5, 3), keepdims=0),
    "mean_of_none": lambda s: s.Neg(s.ReduceMean(s.input(2, 5), noop_with_empty_axes=1)),
    "max_apart": lambda s: s.ReduceMax(s.input(2, 3, 4, 5, 2), [3, 0], keepdims=0),
    "sum_of_channels": lambda s: s.ReduceSum(s.image(2, 6, 3, 4), [1]),
    "depth_to_space": lambda s: s.DepthToSpace(s.image(2, 18, 2, 3), blocksize=3),
    "pixel_shuffle": lambda s: s.DepthToSpace(s.image(2, 12, 2, 3), blocksize=2, mode="CRD"),
    "space_to_depth": lambda s: s.SpaceToDepth(s.image(2, 3, 4, 6), blocksize=2),
    "bilinear": bilinear((2, 3, 4, 5), (8, 7), "half_pixel"),
    "bilinear_to_a_row": bilinear((1, 2, 5, 5), (1, 9), "pytorch_half_pixel"),
    "bilinear_in_bands": bilinear((1, 2, 70, 200), (141, 9), "align_corners"),
}


def built(name, folder):
    s = Sketch(20)
    model = s.model(CASES[name](s))
    return read(model, folder), s.feed, run_in_runtime(model, s.feed)


@pytest.mark.parametrize("target", ["ref", "neon", pytest.param("cl", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_runs_on_our_kernels(name, target, tmp_path):
    if target == "cl":
        require_opencl()
    graph, feed, expected = built(name, tmp_path)
    with Session(graph, target, fallback=False) as session:
        assert_close(session.run(*feed), expected, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_exports(name, tmp_path):
    graph, feed, expected = built(name, tmp_path)
    model = to_model(graph)
    assert any(node.op_type == "Resize" for node in model.graph.node) == ("bilinear" in name)
    assert_close(run_in_runtime(model, feed), expected, 1e-5)
    actual = run_litert(to_tflite(graph), as_exported(graph.inputs, feed))
    assert_close(actual, as_exported(graph.outputs, expected), 1e-5)


def test_the_work_of_a_resize_grows_only_with_its_pixels(tmp_path):
    s = Sketch()
    y = s.Resize(s.input(1, 1, 512, 512), "", np.float32([1, 1, 2, 2]), mode="linear")
    pieces = optimize(read(s.model(y), tmp_path), supports=lambda node: False)
    assert sum(node.output.size for node in pieces.nodes) < 12 * 1024**2
