import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from graph_examples.backends import TARGETS, open_backend
from graph_examples.backends.base import Options
from graph_examples.formats import write_model
from graph_examples.graph import Tensor
from graph_examples.support.errors import TargetError
from tests.backends.agreement import require_opencl
from tests.measure.small import residual_network

GOLDEN = ["--load=g/input.h5", "--reference=g/expected.h5"]
needs_hdf5_tools = pytest.mark.skipif(not shutil.which("h5diff"), reason="hdf5-tools is absent")


def require(target):
    if target == "cl":
        require_opencl()
    elif target == "armnn":
        try:
            open_backend(target, Options())
        except TargetError as error:
            pytest.skip(str(error))


def inject_fault(monkeypatch, target, layer):
    """Make `target` alone compile one layer with one bias a little off."""
    backend = type(open_backend(target, Options()))
    compile_graph = backend.compile

    def spoiled(node):
        x, weights, bias, *rest = node.inputs
        values = bias.values().copy()
        values[1] += 0.01
        return replace(node, inputs=(x, weights, Tensor.of(bias.name, values), *rest))

    def compile_with_fault(self, graph):
        assert any(node.name == layer for node in graph.nodes)
        nodes = (spoiled(node) if node.name == layer else node for node in graph.nodes)
        return compile_graph(self, graph.with_nodes(nodes))

    monkeypatch.setattr(backend, "compile", compile_with_fault)


@pytest.mark.parametrize("target", ["neon", "cl", "cpu"])
def test_an_injected_fault_is_named(command, command_json, monkeypatch, target):
    require(target)
    run = "run", "small.tflite", f"--target={target}", "--no-fallback"
    status, healthy = command_json(*run, "--compare-with=ref")
    assert status == 0
    assert command("run", "small.tflite", "--target=ref", "--dump-layers=other")[0] == 0
    layer = healthy["layers"]["layers"][2]["name"]
    inject_fault(monkeypatch, target, layer)
    for other in ("ref", "other"):
        status, printed, _ = command(*run, f"--compare-with={other}")
        assert status == 1
        assert f"First layer out of tolerance: {layer}\n" in printed


@pytest.mark.slow
@pytest.mark.parametrize("data_type", ["F32", "F16"])
def test_a_healthy_deep_network_passes(command, data_type):
    flags = "--weights=random", f"--type={data_type}", "--compare-with=ref"
    assert command("run", "resnet50", *flags)[0] == 0


@pytest.mark.parametrize("target", TARGETS)
def test_goldens_pass_until_one_value_changes(command, target):
    require(target)
    assert command("golden", "small.tflite", "-o", "g")[0] == 0
    run = "run", "small.tflite", f"--target={target}", "--no-fallback", *GOLDEN
    assert command(*run)[0] == 0
    with h5py.File("g/expected.h5", "r+") as file:
        file["value/0"][0, 3, 2, 1] += 0.01
    status, printed, _ = command(*run)
    assert status == 1
    assert "319 out of 320 matches" in printed


def test_a_network_has_nhwc_goldens_and_nchw_twins(command):
    model = "lenet", "--weights=random", "--target=ref"
    assert command("golden", *model, "--image=cat.ppm", "-o", "g")[0] == 0
    twin = np.load("g/input.npy")
    with h5py.File("g/input.h5") as file:
        assert twin.shape[1:] == (1, 28, 28)
        np.testing.assert_array_equal(file["value/0"], twin.transpose(0, 2, 3, 1))
    record = json.loads(Path("g/golden.json").read_text())
    assert (record["variant"], record["weights"]["source"]) == ("acl", "synthetic")
    assert command("run", *model, "--image=cat.ppm", "--reference=g/expected.h5")[0] == 0
    assert command("run", *model, "--input=g/input.npy", "--reference=g/expected.npy")[0] == 0


def test_8_bit_goldens_with_several_outputs_keep_their_codes(command):
    graph, _ = residual_network("uint8")
    graph.outputs.append(graph.nodes[0].output)
    write_model(graph, "two.tflite")
    assert command("golden", "two.tflite", "-o", "g")[0] == 0
    with h5py.File("g/expected.h5") as file:
        np.testing.assert_array_equal(file["value/1"], np.load("g/expected_1.npy"), strict=True)
        assert file["value/1"].dtype == np.uint8
    twins = "--input=g/input.npy", "--reference=g/expected.npz"
    assert command("run", "two.tflite", "--atol=0", *twins)[0] == 0
    status, _, error = command("run", "small.tflite", *GOLDEN)
    assert status == 2
    assert "has type uint8" in error


@needs_hdf5_tools
def test_the_hdf5_tools_see_the_form_of_one_and_accept_our_dump(command):
    command("golden", "small.tflite", "-o", "g")
    command("run", "small.tflite", "--load=g/input.h5", "--dump=out.h5")
    header = subprocess.check_output(["h5dump", "-H", "g/expected.h5"], text=True)
    words = " ".join(header.split())
    assert 'GROUP "name" { ATTRIBUTE "0" { DATATYPE H5T_STRING' in words
    assert 'GROUP "value" { DATASET "0" { DATATYPE H5T_IEEE_F32BE' in words
    diff = ["h5diff", "-d", "0.001", "out.h5", "g/expected.h5", "/value"]
    same = subprocess.run(diff, capture_output=True)
    assert (same.returncode, same.stdout) == (0, b"")
    with h5py.File("out.h5", "r+") as file:
        file["value/0"][0, 0, 0, 0] += 0.01
    assert subprocess.run(diff, capture_output=True).returncode == 1


@pytest.mark.slow
@pytest.mark.parametrize("target", ["neon", "cl"])
def test_the_reported_times_add_up_to_the_wall_clock(target):
    """By a clock outside the process, which also sees Python shut down."""
    require(target)
    flags = f"--target={target}", "--weights=random", "--iterations=100", "--json=-"
    start = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-m", "graph_examples.squeezenet_v1_1", *flags]
    )
    wall = 1e3 * (time.perf_counter() - start)
    timing = json.loads(printed)["timing_ms"]
    before = sum(timing[phase] for phase in ("startup", "load", "prepare", "first_run"))
    assert 0.75 * wall < before + 100 * timing["mean"] < 1.02 * wall
