"""Weights that are read through images."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph_examples.backends.base import Options
from graph_examples.backends.cl import device, tuner, tuner_file
from graph_examples.backends.cl.program import ClProgram
from graph_examples.backends.cl.tiles import Features, find_family
from graph_examples.backends.ref import RefProgram
from graph_examples.runtime import Session
from tests.backends import cases
from tests.backends.agreement import assert_agrees_with_ref
from tests.cl import graphs
from tests.cl.test_families import kernels_run, pretend_dots, sliced_convolutions


@pytest.fixture(autouse=True)
def _needs_images(opened):
    if not opened.info.image_side:
        pytest.skip("This OpenCL device has no images")


def pretend_mali(patch):
    pretend_dots(patch)
    patch.setattr(device, "detect_features", lambda info: Features(True, True, info.image_side))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_each_type_of_texel(dtype, monkeypatch):
    pretend_mali(monkeypatch)
    graph, feed = cases.build(graphs.PRODUCTS, dtype)
    assert_agrees_with_ref(graph, feed, "cl", cl_tiles="valhall")
    assert kernels_run(graph, feed, "valhall").count(" image") == 2


@pytest.mark.parametrize(
    ("inputs", "filters", "side", "images"),
    [(32, 8, 32, 1), (32, 8, 31, 0), (4, 64, 16, 1), (4, 64, 15, 0), (4, 4, 0, 0)],
)
def test_weights_beyond_the_devices_limit_stay_in_a_buffer(opened, inputs, filters, side, images):
    graph, feed = cases.build(cases.conv((1, 3, 3, inputs), filters), "float32")
    valhall = find_family("valhall", opened.family)
    small = replace(opened, family=valhall, features=Features(image_side=side))
    compiled = small.compiler(Options()).compile(graph)
    assert sum(bool(buffer.texel) for buffer in compiled.schedule.buffers) == images
    (actual,), (expected,) = ClProgram(small, compiled).run(feed), RefProgram(graph).run(feed)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(("tiles", "image"), [("valhall", False), ("bifrost", True)])
def test_the_tuner_may_choose_otherwise(tiles, image, tmp_path, monkeypatch):
    def clock(ready, feed):
        return 2 - (("image" in ready.profile(feed)[1].kernel) == image)

    monkeypatch.setattr(tuner, "layer_milliseconds", clock)
    monkeypatch.setattr(tuner, "schedules", lambda *_: ())
    graph, feed = cases.build(cases.conv((1, 3, 3, 8), 8), "float32")
    path = tmp_path / "tuned.json"
    Session(graph, "cl", Options(cl_tiles=tiles, tuner=True, tuner_file=path), fallback=False)
    ((plan,),) = (plans.values() for plans in tuner_file.read(path).values())
    assert plan.image == image == ("image" in kernels_run(graph, feed, tiles, tuner_file=path))
    assert image != ("image" in kernels_run(graph, feed, tiles))


@pytest.mark.slow
@given(case=sliced_convolutions(), dtype=st.sampled_from(["float32", "float16", "int8", "uint8"]))
def test_any_convolution(case, dtype):
    with pytest.MonkeyPatch.context() as patch:
        pretend_mali(patch)
        assert_agrees_with_ref(*cases.build(case, dtype), "cl", cl_tiles="valhall")
