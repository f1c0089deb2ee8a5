"""Bundles take a C compiler's time, so all these tests are slow ones."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from graph_examples.backends.neon import NeonCompiler
from graph_examples.graph import Tensor
from tests.bundle.boards import fake_board, start
from tests.cli.conftest import cli, tiny, tiny_folder  # noqa: F401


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
