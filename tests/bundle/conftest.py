"""Bundles take a C compiler's time, so all these tests are slow ones."""

import json
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from graph_examples import write_bundle
from graph_examples.backends.neon import NeonCompiler
from graph_examples.graph import Tensor
from tests.bundle.boards import fake_board, start
from tests.bundle.detectors import write_detector
from tests.cli.conftest import cli, tiny, tiny_folder  # noqa: F401

SANITIZE = "-fsanitize=address,undefined", "-fno-sanitize-recover=all"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def zig():
    if not find_spec("ziglang"):
        pytest.skip("ziglang is not installed")


@pytest.fixture
def system_opencl():
    """A bundle cannot see the PoCL that pip installs."""
    if not Path("/etc/OpenCL/vendors/pocl.icd").exists():
        pytest.skip("pocl-opencl-icd is not installed")


@pytest.fixture
def board(request, tmp_path, monkeypatch):
    with fake_board(getattr(request, "param", "adb"), tmp_path, monkeypatch) as made:
        yield made


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def emulating(core, folder):
    """The command that runs a bundle as `core`, with no library in sight."""
    needs("qemu-aarch64-static")
    (empty := folder.parent / "empty").mkdir(exist_ok=True)
    return "qemu-aarch64-static", "-cpu", core, "-L", empty, folder / "run"


@pytest.fixture
def bundled(tiny, cli, tmp_path):  # noqa: F811
    def make(flags="", model="tiny.onnx", folder="bundle"):
        outcome = cli(f"bundle {model} -o {folder} {flags}")
        assert outcome.status == 0, outcome.err
        return tmp_path / folder

    return make


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    """A detector's bundle, which its Makefile has built again with the sanitisers."""
    needs("make", "cc")
    pytest.importorskip("ziglang")
    folder = tmp_path_factory.mktemp("sanitized")
    write_bundle(write_detector(folder / "m.onnx", "segment"), folder, name="m")
    built = start("make", "-C", folder, f"CFLAGS=-Wall -Werror {' '.join(SANITIZE)}")
    assert built.returncode == 0, built.stderr
    return folder


def result_of(*words):
    """The JSON of a bundle's `run`, which must pass."""
    done = start(*words, "--json=-")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def spoil_layer(monkeypatch, name, gain=1.5):
    """Make neon compile one layer with its weights multiplied by `gain`."""
    compile_graph = NeonCompiler.compile

    def spoilt(node):
        x, weights, *rest = node.inputs
        return replace(node, inputs=(x, Tensor.of("spoilt", gain * weights.values()), *rest))

    def compile_spoilt(compiler, graph):
        nodes = [spoilt(node) if node.name == name else node for node in graph.nodes]
        return compile_graph(compiler, graph.with_nodes(nodes))

    monkeypatch.setattr(NeonCompiler, "compile", compile_spoilt)
