"""A device that fails, at any stage, is passed over with its cause and cure."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from graph_examples.backends.base import Options
from graph_examples.backends.cl import backend, device, discovery
from graph_examples.backends.ref import RefProgram
from graph_examples.measure.checkup import find_working_device, why_unavailable
from graph_examples.runtime import Session
from graph_examples.support.errors import InputError, TargetError
from tests.backends import cases

cl = pytest.importorskip("pyopencl")

GRAPH, FEED = cases.build(cases.dense((4, 8), 8), "float32")
ZEN5 = "clBuildProgram failed: BUILD_PROGRAM_FAILURE\n\nerror: unknown target CPU 'generic'\n"
# By stage: the call that fails, what the driver says, and our cause and cure.
FAULTS = {
    "context": ("Context", "DEVICE_NOT_AVAILABLE", "cannot start: DEVICE_NOT", "Update its driver"),
    "memory": ("Buffer", "MEM_OBJECT_ALLOCATION_FAILURE", "cannot allocate", "smaller batch"),
    "build": ("Program", ZEN5, "unknown target CPU 'generic'.", "apt install pocl-opencl-icd"),
    "queue": ("CommandQueue", "INVALID_VALUE", "cannot launch", "Update its driver"),
    "launch": ("enqueue_nd_range_kernel", "OUT_OF_RESOURCES", "OUT_OF_RESOURCES", "smaller batch"),
}


@pytest.fixture
def fail(opened, monkeypatch):
    """The working device poses as two. `fail(stage, *indices)` breaks a stage on some of them."""
    Session(GRAPH, "cl", fallback=False).close()  # So that a warm start is what fails.
    devices = [replace(opened.info, index=index) for index in range(2)]
    monkeypatch.setitem(discovery._devices_by_process, os.getpid(), devices)
    monkeypatch.delenv(discovery.FIRST_DEVICE_VARIABLE, raising=False)
    current = []

    def context(info):
        current[:] = [info.index]
        return cl.Context([info.handle])

    monkeypatch.setattr(device, "_context", context)

    def arm(stage, *indices):
        name, text, *_ = FAULTS[stage]
        real = getattr(cl, name)

        def faulty(*arguments, **keywords):
            if current[0] in indices:
                raise cl.RuntimeError(text)
            return real(*arguments, **keywords)

        monkeypatch.setattr(cl, name, faulty)

    return arm


def assert_right(session):
    np.testing.assert_allclose(session.run(*FEED)[0], RefProgram(GRAPH).run(FEED)[0], atol=1e-5)


@pytest.mark.parametrize("stage", FAULTS)
def test_the_next_device_steps_in_and_then_neon(fail, capsys, stage):
    fail(stage, 0, 1)
    session = Session(GRAPH, "cl")
    assert (session.target, list(session.devices), len(session.passed_over)) == (
        "neon",
        ["neon"],
        2,
    )
    assert_right(session)
    first, second = capsys.readouterr().err.splitlines()
    assert "device 0 (" in first and first.endswith("Falling back to device 1.")
    assert "device 1 (" in second and second.endswith("Falling back to neon.")
    _, _, cause, cure = FAULTS[stage]
    assert cure in first.partition(cause)[2]


@pytest.mark.parametrize("stage", ["context", "launch"])
def test_a_second_device_that_works_runs_the_network(fail, stage):
    fail(stage, 0)
    session = Session(GRAPH, "cl")
    assert (session.target, len(session.passed_over)) == ("cl", 1)
    assert_right(session)


@pytest.mark.parametrize("how", [{"fallback": False}, {"options": Options(device="0")}])
@pytest.mark.parametrize("stage", ["context", "build"])
def test_unless_the_device_was_demanded(fail, stage, how):
    fail(stage, 0)
    with pytest.raises(TargetError, match=FAULTS[stage][2]):
        Session(GRAPH, "cl", **how)


def test_the_environment_may_name_the_device_to_try_first(fail, monkeypatch, capsys):
    fail("build", 0)
    monkeypatch.setenv(discovery.FIRST_DEVICE_VARIABLE, "1")
    assert_right(Session(GRAPH, "cl", fallback=False))
    assert capsys.readouterr().err == ""


def test_a_pinned_layer_falls_back_too(fail):
    fail("build", 0, 1)
    session = Session(GRAPH, "ref", op_targets={"dense": "cl"})
    assert (session.target, session.fallback_nodes) == ("neon", [GRAPH.nodes[0].name])
    assert_right(session)


def test_a_dead_device_is_not_tuned(fail, tmp_path):
    fail("launch", 0, 1)
    options = Options(tuner=True, tuner_mode="rapid", tuner_file=tmp_path / "tuned.json")
    assert Session(GRAPH, "cl", options).target == "neon"
    assert not options.tuner_file.exists()


def test_a_network_too_large_for_the_device(opened, monkeypatch, capsys):
    monkeypatch.setattr(
        backend,
        "open_device",
        lambda *given: replace(device.open_device(*given), max_buffer_bytes=9),
    )
    assert Session(GRAPH, "cl").target == "neon"
    assert "largest buffer" in capsys.readouterr().err
    with pytest.raises(InputError, match="largest buffer"):
        Session(GRAPH, "cl", fallback=False)


def test_checks_tell_a_device_that_works_from_one_that_is_listed(fail):
    fail("build", 0)
    assert find_working_device() == 1
    assert "pocl-opencl-icd" in why_unavailable("cl", Options()).reason
    assert why_unavailable("cl", Options(device="1")) is None
    fail("launch", 1)
    assert "unknown target CPU" in find_working_device().reason


@pytest.mark.parametrize("version", ["3.0-rc2", "3.1+debian"])
def test_pocl_is_not_left_to_abort_for_want_of_a_linker(opened, monkeypatch, version):
    pocl = replace(opened.info, driver=f"Portable Computing Language {version}")
    monkeypatch.setitem(discovery._devices_by_process, os.getpid(), [pocl])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TargetError, match=r"no linker.* binutils"):
        Session(GRAPH, "cl", Options(cl_cache=False), fallback=False)


@pytest.mark.slow
def test_the_command_survives_a_compiler_that_really_fails(opened, tmp_path, pytestconfig):
    result = tmp_path / "result.json"
    command = [sys.executable, "-m", "graph_examples.lenet", "--target=cl", f"--json={result}"]
    flags = {"PYOPENCL_BUILD_OPTIONS": "-Dget_global_id=("}  # Unlike PoCL's, every driver gets it.
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=os.environ | flags, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(result.read_text())["target"] == "neon"
    assert "Unset PYOPENCL_BUILD_OPTIONS." in done.stderr.partition("cannot build kernels")[2]
    assert "Target : Neon" in done.stdout and f"Passed over : {opened.info.name}" in done.stdout


def test_binaries_built_with_other_flags_are_not_reused(opened, monkeypatch):
    Session(GRAPH, "cl", fallback=False).close()
    monkeypatch.setenv("PYOPENCL_BUILD_OPTIONS", "-Dget_global_id=(")
    with pytest.raises(TargetError, match="cannot build"):
        Session(GRAPH, "cl", fallback=False)
