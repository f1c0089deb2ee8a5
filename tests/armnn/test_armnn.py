"""The armnn target, on whichever of Arm NN's backends this machine has."""

import re
import subprocess
import sys

import numpy as np
import pytest

from graph_examples.backends import open_backend
from graph_examples.backends.armnn import library
from graph_examples.backends.base import Options
from graph_examples.backends.ref import RefProgram
from graph_examples.formats import read_model
from graph_examples.formats.tflite.read import from_tflite
from graph_examples.runtime import Session
from graph_examples.support.errors import TargetError
from tests.formats import graphs
from tests.formats.oracles import assert_close, random_feed, run_litert
from tests.formats.small_models import small_model

FALL_BACK = {"activations", "conversions", "pad", "l2_pool", "lrn", "lrn_any_power"}
FALL_BACK |= {"transposed_groups", "rarer_activations", "extremes", "resizes", "border_pads", "gru"}
FALL_BACK |= {"arg_maxima", "first_maxima", "gathers", "composed_gathers", "comparisons", "casts"}
FALL_BACK |= {"top_k", "spectra", "prefixes", "grid_samples"}
FALL_BACK |= {name for name in graphs.ALL if re.search("matmul|attention|layer_norm", name)}
FLOAT_CASES = [name for name in graphs.ALL if name not in FALL_BACK]


@pytest.fixture
def backend():
    try:
        return open_backend("armnn", Options())
    except TargetError as error:
        pytest.skip(str(error))


@pytest.fixture
def without_pyarmnn(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "_MODULE", "pyarmnn_stand_in")
    monkeypatch.setattr(library, "DEBIAN_PACKAGES", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_float_layer_runs_with_no_fallback(name, backend):
    graph, feed = graphs.build(name, "float32")
    with Session(graph, "armnn", fallback=False) as session:
        assert_close(session.run(*feed), RefProgram(graph).run(feed), relative=1e-4)
    assert all(array.flags.writeable for array in feed)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", ["pointwise", "depthwise", "groups_of_4", "max_pool", "mean"])
def test_integer_layer(name, dtype, backend):
    graph, feed = graphs.build(name, dtype)
    with Session(graph, "armnn") as session:
        assert_close(session.run(*feed), RefProgram(graph).run(feed), steps=1)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("lrn", "float32"), ("pointwise", "float16"), ("dense", "int8"), ("depthwise_5x5", "uint8")],
)
def test_what_it_lacks_or_gets_wrong_falls_back(name, dtype, backend, capsys):
    graph, feed = graphs.build(name, dtype)
    with Session(graph, "armnn") as session:
        assert session.fallback_nodes == [node.name for node in graph.nodes]
        assert_close(session.run(*feed), RefProgram(graph).run(feed), steps=2)
    assert "armnn has no kernel" in capsys.readouterr().err


def test_trace_and_profile(backend):
    graph, feed = graphs.build("residual_block", "float32")
    with Session(graph, "armnn", fallback=False) as session:
        expected = dict(RefProgram(session.graph).trace(feed))
        traced, (row,) = session.trace(*feed), session.profile(*feed)
    assert list(traced) == list(expected)
    assert_close(traced.values(), expected.values(), relative=1e-4)
    assert backend.device.name == f"Arm NN {row.kernel}"


def test_small_network(backend):
    content = small_model("separable", "float32")
    graph = from_tflite(content, "small")
    feed = random_feed(graph)
    with Session(graph, "armnn", fallback=False) as session:
        assert_close(session.run(*feed), run_litert(content, feed), relative=1e-4)


def test_public_network(backend, shared):
    graph = read_model(shared / "models/vww_96_float.tflite")
    feed = random_feed(graph)
    with Session(graph, "armnn", fallback=False) as session:
        np.testing.assert_allclose(session.run(*feed), RefProgram(graph).run(feed), atol=1e-4)


def test_a_named_backend_is_that_one_or_an_error(backend):
    for name in ("GpuAcc", "CpuAcc", "CpuRef"):
        try:
            outcome = open_backend("armnn", Options(device=name.lower())).device.name
        except TargetError as error:
            outcome = str(error)
        assert outcome == f"Arm NN {name}" or f"no working {name} backend" in outcome


def test_an_unknown_device_gets_a_warning(backend, capsys):
    assert open_backend("armnn", Options(device="CpuAc")).device == backend.device
    assert "ignores --device=CpuAc" in capsys.readouterr().err


def test_debian_s_folder_stays_off_the_path(backend):
    script = (
        "import sys; from graph_examples.backends.armnn.library import import_pyarmnn; "
        "before = list(sys.path); import_pyarmnn(); assert sys.path == before"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_absence_gives_the_install_line(without_pyarmnn):
    with pytest.raises(TargetError, match="apt install python3-pyarmnn libarmnn-"):
        open_backend("armnn", Options())


def test_a_build_for_another_python_gives_the_cure(without_pyarmnn):
    (without_pyarmnn / "pyarmnn_stand_in.py").write_text("import _built_for_another_python")
    for _ in range(2):
        with pytest.raises(TargetError, match="virtual environment with /usr/bin/python3"):
            open_backend("armnn", Options())
